"""What each kind of server implements in order to stand behind `--upstream`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from thinkcap_backends.errors import UnknownModel
from thinkcap_backends.leg import Json
from thinkcap_backends.listing import meant
from thinkcap_backends.net.http import Http
from thinkcap_backends.protocol import Engine
from thinkcap_backends.text.tokenizer_files import TokenizerFiles


@dataclass(frozen=True)
class UpstreamOptions:
    """The settings that apply to every upstream."""

    files: TokenizerFiles
    """For a server whose model's own files cannot be found."""
    api_key: str | None = None
    stall_seconds: float = 120
    load_seconds: float = 120
    context: int | None = None
    shared_context: bool = False
    slots: int | None = None
    """Turns at once, for a server that does not say."""


class Server(ABC):
    """One kind of server, as it may be found at one address."""

    kind: str
    """Its name, for messages."""

    def __init__(self, http: Http, options: UpstreamOptions) -> None:
        self.http = http
        self.options = options
        self.models: list[Json] = []
        self.capacity: int | None = None
        """How many models a router keeps loaded, with 0 for any number. None if it is no router."""
        self.loaded: frozenset[str] = frozenset()
        """Models that are in memory beyond that number, and can be used without unloading one."""

    @abstractmethod
    async def recognize(self) -> bool:
        """Whether this kind is there now. It is also the health check, so it has to be quick."""

    @abstractmethod
    async def only_engine(self) -> Engine | None:
        """The engine that was just recognized, or None if there is one for each model."""

    async def engine_for(self, model: str | None) -> Engine:
        """A router's engine for one model, which this may load."""
        engine = await self.only_engine()
        assert engine, "a router overrides this"
        return engine

    def forget(self) -> None:  # noqa: B027
        """The address has stopped answering, so what comes back may be something else."""

    def listing_for(self, model: str | None) -> Json:
        if (listing := meant(self.models, model)) is None:
            names = ", ".join(known["id"] for known in self.models)
            raise UnknownModel(f"there is no model {model!r}; choose from: {names}", param="model")
        return listing

    async def list_models(self) -> None:
        self.models = (await self.http.json("/v1/models"))["data"]
