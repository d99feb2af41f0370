"""The fields that go on to the engine."""

from collections.abc import Collection
from itertools import islice
from typing import Annotated

from pydantic import ConfigDict, Field

from thinkcap.core import seeds
from thinkcap.core.sampling import Sampling
from thinkcap.core.values import Count, Numeric
from thinkcap.dialects import limits, thinking
from thinkcap.dialects.wire import Wire, validate
from thinkcap_backends.leg import Json

# These steer a leg, so a client's values would break the turn.
_OURS = frozenset(
    """prompt n_predict max_tokens max_completion_tokens n n_cmpl stop stream stream_options echo
    grammar json_schema response_fields return_tokens return_progress verbose timings_per_token
    sse_ping_interval preserved_tokens generation_prompt logprobs n_keep n_discard model messages
    reasoning_control reasoning_budget_start_tag reasoning_budget_end_tag reasoning_budget_end_tags
    continue_final_message add_generation_prompt
    """.split()  # noqa: SIM905
)
_BIASES_AT_ONCE = 1000


class _Sampling(Wire, Sampling):
    model_config = ConfigDict(extra="allow")

    seed: Annotated[int, Numeric] | None = None
    n_probs: Annotated[Count, Field(le=100)] | None = None


SAMPLING_FIELDS = frozenset(_Sampling.model_fields)


def read_sampling(body: Json, understood: Collection[str]) -> Json:
    """Every field that thinkcap has no use for itself, whether or not it knows the name."""
    rest = {
        name: value
        for name, value in body.items()
        if name not in understood and name not in _OURS and name not in thinking.FIELDS
    }
    limits.check_sampling(rest)
    # pydantic collects an error for each wrong member of an object, which for many takes seconds.
    if isinstance(biases := rest.get("logit_bias"), dict) and len(biases) > _BIASES_AT_ONCE:
        entries = iter(biases.items())
        while some := dict(islice(entries, _BIASES_AT_ONCE)):
            validate(_Sampling, {"logit_bias": some})
    sampling = validate(_Sampling, rest).model_dump(exclude_none=True)
    if (seed := sampling.pop("seed", -1)) not in (-1, seeds.RANDOM_SEED):
        sampling["seed"] = seeds.in_range(seed)
    return sampling
