"""The terms on which one request may think: its own wishes, within the server's settings."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from thinkcap.config.settings import DEFAULT_CONFIDENCE, DEFAULT_EFFORTS, Settings
from thinkcap.core.request import Request, Wishes


@dataclass(frozen=True)
class Terms:
    """A request's wishes, completed from the settings and held under their ceilings."""

    budget: int | None
    effort: str | None
    wrap_up: str
    grace: int
    deadline: float | None
    floor: int
    loop: bool | Literal["all"]
    confidence: float | None = None
    """The threshold for an early exit, if there is to be one."""


def with_preset(request: Request, settings: Settings) -> Request:
    """If it names a preset, it gets that one's model and defaults."""
    if (name := settings.preset_named(request.model)) is None:
        return request
    preset = settings.presets[name]
    return replace(
        request,
        preset=name,
        model=preset.model,
        max_tokens=preset.max_tokens if request.max_tokens is None else request.max_tokens,
        sampling={**preset.sampling, **request.sampling},
    )


def terms_for(request: Request, settings: Settings, model: str) -> Terms:
    preset = settings.presets.get(request.preset or "")
    own = settings.keys.get(request.owner), preset
    sections = [*settings.sections_for(model, request.model), *filter(None, own)]
    wishes = request.thinking
    if wishes.unasked and not (preset and "budget" in preset.model_fields_set):
        wishes = replace(wishes, budget=0, effort=None)

    def setting(name: str, wish: Any = None) -> Any:
        chosen = (section for section in sections[::-1] if name in section.model_fields_set)
        return getattr(next(chosen, settings), name) if wish is None else wish

    wished = "auto" if wishes.auto else wishes.budget
    if wished is None and wishes.effort is not None:
        named = (DEFAULT_EFFORTS | settings.efforts)[wishes.effort]
    else:
        named = setting("budget", wished)
    budget = setting("auto_limit") if named == "auto" else named
    grace = setting("grace", wishes.grace)
    limits = [section.max_budget for section in sections]
    if request.latest_results:
        limits += [section.after_tool_budget for section in sections]
    if ceilings := [limit for limit in limits if limit is not None]:
        budget = min(ceilings if budget is None else [budget, *ceilings])
        grace = min(grace, min(ceilings) - budget)
    loops = (wishes.loop, *(section.loops for section in sections[::-1]))
    return Terms(
        budget=budget,
        effort=wishes.effort,
        wrap_up=setting("wrap_up", wishes.wrap_up),
        grace=grace if budget else 0,
        deadline=setting("deadline", wishes.deadline),
        floor=wishes.floor,
        loop=next((loop for loop in loops if loop is not None), True),
        confidence=_threshold(wishes, setting("confidence"), auto=named == "auto"),
    )


def _threshold(wishes: Wishes, configured: float | bool | None, *, auto: bool) -> float | None:
    """A request that switches the exit on gets the server's threshold, if that has one."""
    switches = (wishes.confidence, wishes.auto or None, configured, auto)
    if next(switch for switch in switches if switch is not None) is False:
        return None
    numbers = (given for given in (wishes.confidence, configured) if isinstance(given, float))
    return next(numbers, DEFAULT_CONFIDENCE)
