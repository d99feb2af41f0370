"""Finds a model among those that `/v1/models` lists."""

from collections.abc import Sequence

from thinkcap_backends.leg import Json


def named(models: Sequence[Json], name: str | None) -> Json | None:
    return next(
        (model for model in models if name in (model["id"], *model.get("aliases", ()))), None
    )


def meant(models: Sequence[Json], name: str | None) -> Json | None:
    """With just one model, any name means that one."""
    return models[0] if len(models) == 1 else named(models, name)
