"""The names that a client can choose from: the upstreams' models, and then the presets."""

from thinkcap.config.settings import Settings
from thinkcap.core.request import Request
from thinkcap_backends.errors import SetupError
from thinkcap_backends.leg import Json
from thinkcap_backends.listing import meant
from thinkcap_backends.pool.pool import Pool

# Clients disagree on where to look.
_CONTEXT_NAMES = (
    *("context_length", "context_window", "max_context_length"),
    *("max_model_len", "max_input_tokens"),
)


def listing(models: list[Json], pool: Pool, settings: Settings) -> list[Json]:
    def described(model: Json) -> Json:
        context = context_of(model["id"], pool)
        return model | {name: model.get(name) or context for name in _CONTEXT_NAMES if context}

    return with_presets(list(map(described, models)), settings)


def context_of(name: str, pool: Pool) -> int | None:
    """The most that one turn can count on."""
    contexts = (
        member.only_engine.card.context if member.only_engine else member.contexts.get(name)
        for member in pool.offering(name)
    )
    return min(filter(None, contexts), default=None)


def with_presets(models: list[Json], settings: Settings) -> list[Json]:
    """A preset is described as its model is, because clients look there for the context."""
    listed = {model["id"]: model for model in models}
    for name, preset in settings.presets.items():
        if model := meant(models, preset.model) if preset.model else next(iter(models), None):
            listed[name] = model | {"id": name} | ({"aliases": []} if "aliases" in model else {})
    return list(listed.values())


def check_preset(request: Request, pool: Pool) -> None:
    """The client did not name a model, so an error about one has to blame the preset."""
    names = [model["id"] for model in pool.models]
    if request.preset is None or request.model or len(names) < 2:
        return
    engines = [member.only_engine for member in pool.members if member.source.models]
    if not all(engines) or len({engine.card.identity for engine in engines if engine}) > 1:
        raise SetupError(
            f"the preset {request.preset!r} has to name its model, "
            f"since there are several: {', '.join(names)}"
        )
