"""Every way in which clients ask for a thinking budget."""

from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from thinkcap.core.request import Wishes
from thinkcap.core.values import Budget, Count, Loops, Seconds, Threshold, suggest
from thinkcap.dialects import limits
from thinkcap.dialects.wire import Wire, invalid, validate
from thinkcap.model.families.detect import EFFORTS
from thinkcap_backends.leg import Json

_NUMBERS = (
    "reasoning_budget_tokens",
    "reasoning_budget",
    "thinking_budget_tokens",
    "thinking_token_budget",
    "thinking_budget",
    "max_thinking_tokens",
    "reasoning.max_tokens",
    "thinking.budget_tokens",
    "nvext.max_thinking_tokens",
    "custom_params.thinking_budget",
    "chat_template_kwargs.thinking_budget",
    "chat_template_kwargs.reasoning_budget",
    "extra_body.google.thinking_config.thinking_budget",
)
_EFFORTS = (
    "reasoning_effort",
    "reasoning.effort",
    "output_config.effort",
    "chat_template_kwargs.reasoning_effort",
)
_SWITCHES = (
    "enable_thinking",
    "chat_template_kwargs.enable_thinking",
    "chat_template_kwargs.thinking",
    "reasoning.enabled",
)
# Each of these may be a switch or an effort, and the last two also an object.
_SHORTHANDS = ("think", "thinking", "reasoning")
_OFF = ("none", "off", "no_think", "disabled", "false")
_DEFAULT = ("", "auto", "default", "enabled", "true")

FIELDS = frozenset(
    {path.partition(".")[0] for path in (*_NUMBERS, *_EFFORTS, *_SWITCHES, *_SHORTHANDS)}
    | {"thinkcap", "reasoning_budget_message"}
)

_budget: TypeAdapter[Budget] = TypeAdapter(Budget)
_switch = TypeAdapter(bool)


class _Ours(Wire):
    grace: Count | None = None
    deadline: Seconds | None = None
    min_tokens: Count = 0
    loop: Loops | None = None
    confidence: Threshold | None = None


class _Fields(Wire):
    thinkcap: _Ours = _Ours()
    reasoning_budget_message: Annotated[str, Field(max_length=10_000)] | None = None
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)


def read_thinking(body: Json, *, only_if_asked: bool = False) -> tuple[Wishes, Json]:
    """What the request asks of thinking, and its variables for the chat template.

    `only_if_asked` is for an API whose models do not think by default. An effort does not ask.
    """
    fields = validate(_Fields, body)
    variables = dict(fields.chat_template_kwargs)
    limits.check_count(variables, limits.MOST_VARIABLES, "variables", "chat_template_kwargs")
    for name in (body.get("thinkcap") or {}).keys() - _Ours.model_fields.keys():
        raise invalid(
            f"thinkcap.{name}", f"there is no such field{suggest(name[:40], _Ours.model_fields)}"
        )
    numbers = {
        path: number
        for path, value in _given(body, _NUMBERS).items()
        if (number := _number(path, value)) is not None
    }
    shorthands = {k: v for k, v in _given(body, _SHORTHANDS).items() if not isinstance(v, dict)}
    words = [_effort(path, value) for path, value in (_given(body, _EFFORTS) | shorthands).items()]
    switches = {path: _flag(path, value) for path, value in _given(body, _SWITCHES).items()}
    disabled = str(_at(body, "thinking.type")).strip().lower() == "disabled"

    off = disabled or 0 in numbers.values() or "none" in words or False in switches.values()
    if not off and len(set(numbers.values())) > 1:
        listed = " and ".join(f"{path} is {number}" for path, number in numbers.items())
        raise invalid(next(iter(numbers)), f"the request names different budgets: {listed}")

    # Templates get these as the types they expect. The effort is fitted to the model later.
    for name in ("thinking_budget", "reasoning_budget", "enable_thinking", "thinking"):
        variables.pop(name, None)
        if (value := (numbers | switches).get(f"chat_template_kwargs.{name}")) not in (
            None,
            "auto",
        ):
            variables[name] = value
    variables.pop("reasoning_effort", None)
    if switches:
        variables["enable_thinking"] = not off

    exclude = _at(body, "reasoning.exclude")
    budget = 0 if off else next(iter(numbers.values()), None)
    thinking = Wishes(
        budget=None if budget == "auto" else budget,
        auto=budget == "auto",
        unasked=only_if_asked and not (numbers or switches or _given(body, ("think", "thinking"))),
        confidence=fields.thinkcap.confidence,
        effort=None if off else next(filter(None, words), None),
        wrap_up=fields.reasoning_budget_message,
        hidden=_flag("reasoning.exclude", exclude or False)
        or _at(body, "thinking.display") == "omitted",
        grace=fields.thinkcap.grace,
        deadline=fields.thinkcap.deadline,
        floor=fields.thinkcap.min_tokens,
        loop=fields.thinkcap.loop,
    )
    return thinking, variables


def _at(body: Any, path: str) -> Any:
    for step in path.split("."):
        body = body.get(step) if isinstance(body, dict) else None
    return body


def _given(body: Json, paths: tuple[str, ...]) -> Json:
    return {path: value for path in paths if (value := _at(body, path)) is not None}


def _number(path: str, value: Any) -> int | Literal["auto"] | None:
    try:
        if str(value).strip().lower() == "none":
            return 0
        return _budget.validate_python(value)
    except ValidationError:
        problem = (
            f"{str(value)[:40]!r} is no budget; give a whole number, auto, or -1 for the default"
        )
        raise invalid(path, problem) from None


def _effort(path: str, value: Any) -> str | None:
    word = str(value).strip().lower()
    if word in _OFF:
        return "none"
    if word in _DEFAULT or word == "-1":
        return None
    if word not in EFFORTS:
        raise invalid(path, f"{word[:40]!r} is no effort; choose from none, {', '.join(EFFORTS)}")
    return word


def _flag(path: str, value: Any) -> bool:
    try:
        return _switch.validate_python(value)
    except ValidationError:
        raise invalid(path, "it should be true or false") from None
