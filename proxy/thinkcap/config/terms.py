"""The terms on which one request may think: its own wishes, within the server's settings."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from thinkcap.config.sections import ThinkingSettings
from thinkcap.config.settings import DEFAULT_CONFIDENCE, DEFAULT_EFFORTS, Settings
from thinkcap.core.request import Request, Wishes

_SHARES = {"minimal": 1 / 16, "low": 1 / 4, "medium": 1, "high": 4, "xhigh": 16}
"""Of the budget that would apply if the request named no effort."""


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
    budget_from: str | None = None
    """The request, its effort, a kind of table in the settings, or the setting that is a limit."""
    audited: bool = False
    """The exit is only noted, and `fallback` does not apply."""
    fallback: int | None = None
    """Under `auto`, the length at which a thought with no exit is cut."""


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
    sections = _Sections(request, settings, model)
    wishes, preset = request.thinking, settings.presets.get(request.preset or "")
    if wishes.unasked and not (preset and "budget" in preset.model_fields_set):
        wishes = replace(wishes, budget=0, effort=None)
    named, source = _named(wishes, sections, settings)
    auto = named == "auto" or (source == "effort" and sections.value("budget") == "auto")
    confidence = _threshold(wishes, sections.value("confidence"), auto=auto)
    audited = confidence is not None and request.audit_draw < sections.value("audit")
    budget, fallback = named, None
    if named == "auto":
        fallback, source = sections.value("auto_limit"), "auto_limit"
        budget = None if audited else fallback
    grace = sections.value("grace", wishes.grace)
    ceilings = ["max_budget", "after_tool_budget"] if request.latest_results else ["max_budget"]
    for name in ceilings:
        for ceiling in sections.values(name):
            if budget is None or ceiling < budget:
                budget, source = ceiling, name
            grace = min(grace, ceiling - budget)
    return Terms(
        budget=budget,
        effort=wishes.effort,
        wrap_up=sections.value("wrap_up", wishes.wrap_up),
        grace=grace if budget else 0,
        deadline=sections.value("deadline", wishes.deadline),
        floor=wishes.floor,
        loop=next(iter(sections.values("loops")), True) if wishes.loop is None else wishes.loop,
        confidence=confidence,
        budget_from=None if budget is None else source,
        audited=audited,
        fallback=fallback,
    )


class _Sections:
    """The tables of settings that apply to one request, the most particular first."""

    def __init__(self, request: Request, settings: Settings, model: str) -> None:
        general, *for_model = settings.sections_for(model, request.model)
        sections = [
            ("preset", settings.presets.get(request.preset or "")),
            ("key", settings.keys.get(request.owner)),
            *(("model", section) for section in reversed(for_model)),
        ]
        self._all = [
            *((kind, section) for kind, section in sections if section),
            ("server", general),
        ]

    def source(self, name: str) -> tuple[str, ThinkingSettings]:
        return next((pair for pair in self._all if name in pair[1].model_fields_set), self._all[-1])

    def value(self, name: str, wish: Any = None) -> Any:
        return getattr(self.source(name)[1], name) if wish is None else wish

    def values(self, name: str) -> list[Any]:
        return [value for _, section in self._all if (value := getattr(section, name)) is not None]


def _named(wishes: Wishes, sections: _Sections, settings: Settings) -> tuple[Any, str]:
    """The budget before any ceiling, which may be `auto` or none, and where it comes from."""
    if wishes.auto or wishes.budget is not None:
        return "auto" if wishes.auto else wishes.budget, "request"
    source, section = sections.source("budget")
    usual, effort = section.budget, wishes.effort
    if effort is None:
        return usual, source
    if effort in _SHARES and effort not in settings.efforts and usual and usual != "auto":
        return max(int(usual * _SHARES[effort]), 1), "effort"
    return (DEFAULT_EFFORTS | settings.efforts)[effort], "effort"


def _threshold(wishes: Wishes, configured: float | bool | None, *, auto: bool) -> float | None:
    """A request that switches the exit on gets the server's threshold, if that has one."""
    switches = (wishes.confidence, wishes.auto or None, configured, auto)
    if next(switch for switch in switches if switch is not None) is False:
        return None
    numbers = (given for given in (wishes.confidence, configured) if isinstance(given, float))
    return next(numbers, DEFAULT_CONFIDENCE)
