"""The fields that go on to the engine."""

from collections.abc import Collection
from itertools import islice
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from thinkcap.core import seeds
from thinkcap.core.values import Count, Integer, Number, Numeric
from thinkcap.dialects import limits, thinking
from thinkcap.dialects.wire import FAIL_FAST, Wire, validate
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

Bias = Annotated[Number | Literal[False], Field(union_mode="left_to_right")]
_Texts = Annotated[list[str], FAIL_FAST]


class _Sampling(Wire):
    """Those that we know are checked here, so that every engine takes and refuses the same."""

    model_config = ConfigDict(extra="allow")

    seed: Annotated[int, Numeric] | None = None
    temperature: Number | None = None
    dynatemp_range: Number | None = None
    dynatemp_exponent: Number | None = None
    top_k: Integer | None = None
    top_p: Number | None = None
    min_p: Number | None = None
    typical_p: Number | None = None
    top_n_sigma: Number | None = None
    xtc_probability: Number | None = None
    xtc_threshold: Number | None = None
    min_keep: Count | None = None
    repeat_last_n: Integer | None = None
    repeat_penalty: Annotated[Number, Field(gt=0)] | None = None
    presence_penalty: Number | None = None
    frequency_penalty: Number | None = None
    dry_multiplier: Number | None = None
    dry_base: Number | None = None
    dry_allowed_length: Count | None = None
    dry_penalty_last_n: Integer | None = None
    dry_sequence_breakers: _Texts | None = None
    mirostat: Annotated[Count, Field(le=2)] | None = None
    mirostat_tau: Number | None = None
    mirostat_eta: Number | None = None
    adaptive_target: Number | None = None
    adaptive_decay: Number | None = None
    samplers: _Texts | str | None = None
    ignore_eos: bool | None = None
    n_probs: Annotated[Count, Field(le=100)] | None = None
    logit_bias: dict[str, Bias] | Annotated[list[tuple[int | str, Bias]], FAIL_FAST] | None = None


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
