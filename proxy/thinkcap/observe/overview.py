"""What is served and on which terms, in words, for the start-up text and the dashboard."""

from dataclasses import dataclass
from pathlib import PurePath

from thinkcap.config.settings import Settings
from thinkcap.config.terms import Terms, terms_for, with_preset
from thinkcap.core.request import Request
from thinkcap_backends.pool.member import Member
from thinkcap_backends.pool.pool import Pool


@dataclass(frozen=True)
class Overview:
    """Each list has every different value once. It is empty until an engine has been reached."""

    models: list[str]
    engines: list[str]
    contexts: list[str]
    budgets: list[str]
    presets: list[str]


def overview(pool: Pool, settings: Settings, owner: str = "") -> Overview:
    """The budgets are those of a request from that key which names none."""
    models = [str(model["id"]) for model in pool.models]
    engines = [engine for member in pool.members if (engine := member.only_engine)]

    def budget(name: str | None, fallback: str) -> str:
        request = with_preset(Request(model=name, owner=owner), settings)
        return _in_words(terms_for(request, settings, request.model or fallback))

    budgets = {_short_name(model): budget(None, model) for model in models or [""]}
    alike = list(dict.fromkeys(budgets.values()))
    return Overview(
        models=list(map(_short_name, models)),
        engines=[_engine(member) for member in pool.members if member.kind],
        contexts=list(dict.fromkeys(f"{engine.card.context:,} tokens" for engine in engines)),
        budgets=alike if len(alike) == 1 else [f"{m}: {text}" for m, text in budgets.items()],
        presets=[f"{name}: {budget(name, next(iter(models), ''))}" for name in settings.presets],
    )


def _short_name(model: str) -> str:
    """llama-server calls a model by its file's whole path."""
    return PurePath(model).name if model.endswith(".gguf") else model


def _engine(member: Member) -> str:
    if member.http or not member.engine:
        return f"{member.kind} at {member.source.name}"
    return f"{member.kind}, embedded, on {member.engine.card.device}"


def _in_words(terms: Terms) -> str:
    if terms.budget == 0:
        return "no thinking"
    tokens = terms.budget and f"{terms.budget:,} tokens"
    if terms.confidence is None:
        return tokens or "no limit"
    return f"until sure, at most {tokens}" if tokens else "until sure"
