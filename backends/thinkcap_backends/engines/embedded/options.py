"""How to load the embedded engine's model."""

from dataclasses import dataclass

DEFAULT_CONTEXT = 32_768  # a model's full context can take more memory than its weights
DEFAULT_CACHE_RAM = 8192  # MiB, as in llama-server
DEFAULT_SLOTS = 4
MOST_SLOTS = 128  # llama.cpp has 256 sequences, and each turn needs a second one for its probes.
BATCH = 512
FOR_SEVERAL_MODELS = (
    "to serve several models, run llama-server's router (llama-server --models-dir FOLDER) or "
    "Ollama, and pass its address to --upstream"
)


@dataclass(frozen=True)
class EmbeddedOptions:
    """The settings that the worker process is started with."""

    path: str
    context: int | None = None
    """0 is the model's own."""
    threads: int | None = None
    gpu_layers: int | None = None
    template: str | None = None
    cache_ram: int | None = DEFAULT_CACHE_RAM
    """MiB for checkpoints and for conversations that are set aside. None is no limit."""
    stall_timeout: float = 120
    """Seconds without a sign of life after which the worker counts as frozen."""
    slots: int = DEFAULT_SLOTS
    projector: str | None = None

    @property
    def pulse_seconds(self) -> float:
        """Between two signs of life from a worker that has no tokens to send."""
        return min(self.stall_timeout / 4, 1)
