"""What a seat and a stream need to know of their llama-server."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from thinkcap_backends.llama_server.checkpoints import Checkpoints
from thinkcap_backends.llama_server.client import Client
from thinkcap_backends.llama_server.drain import Drain
from thinkcap_backends.llama_server.habits import Habits
from thinkcap_backends.llama_server.traffic import Traffic
from thinkcap_backends.protocol import ModelCard
from thinkcap_backends.slots import Slots


class Host(Protocol):
    """The server on which a seat runs its legs. `LlamaServer` is the one implementation."""

    card: ModelCard
    slots: Slots
    client: Client
    habits: Habits
    traffic: Traffic
    checkpoints: Checkpoints
    fragments: dict[bytes, int]
    has_control: bool
    drain: Drain | None

    def control_tokens_in(self, texts: Iterable[str]) -> list[str]: ...

    async def tokenize(self, fragments: Sequence[str], *, continues: bool = False) -> list[int]: ...
