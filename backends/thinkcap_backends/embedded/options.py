"""How to load the embedded engine's model."""

from dataclasses import dataclass

DEFAULT_CONTEXT = 32_768  # a model's full context can take more memory than its weights


@dataclass(frozen=True)
class EmbeddedOptions:
    path: str
    context: int | None = None
    """0 is the model's own."""
    threads: int | None = None
    gpu_layers: int | None = None
    template: str | None = None
