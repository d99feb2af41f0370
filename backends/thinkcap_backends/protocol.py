"""What the proxy asks of a backend: a source offers engines, and an engine offers seats."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Any, Literal, Protocol, runtime_checkable

from thinkcap_backends.chat_route import ChatRoute
from thinkcap_backends.conversation import Conversation
from thinkcap_backends.grammar.gbnf.compiler import compile_gbnf
from thinkcap_backends.grammar.kinds import Compiled, Constraint
from thinkcap_backends.leg import Cue, Fork, Json, Leg, LegReport, Tokens
from thinkcap_backends.media import Medium
from thinkcap_backends.slots import Slots
from thinkcap_backends.text.vocabulary import Vocabulary

_MOST_MEASURED = 4096
_SHIELD = "\x1a"  # no vocabulary merges this control character with its neighbours


@dataclass(frozen=True)
class Chat:
    """A conversation in OpenAI's chat format, and the variables for its template."""

    messages: Sequence[Json]
    tools: Sequence[Json] = ()
    variables: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LoadOptions:
    """How a client of Ollama's API wants its model to be held in memory."""

    runner: tuple[tuple[str, int], ...] = ()
    """Options such as `num_ctx`, a change in which makes Ollama load the model again."""
    keep_alive: float | None = None
    """In seconds after the turn. Below zero, it is for ever."""


@dataclass(frozen=True, eq=False)
class ModelCard:
    """The facts about a loaded model that do not change while it runs."""

    name: str
    fingerprint: str
    """Equal for two engines if they have the same vocabulary, template and shapes."""
    vocabulary: Vocabulary
    template: str
    context: int
    device: str
    mode: Literal["ids", "text"] = "ids"
    max_tokens: int | None = None
    """The engine's own limit for requests that name none."""
    ceiling: int | None = None
    """Its own limit for all requests."""
    build: str | None = None
    files: tuple[str, ...] = ()
    """The names of the model's file and of its adapters, where the engine tells them."""
    prefills: bool = True
    """Whether a last message from the assistant is continued, or answered."""
    senses: frozenset[str] = frozenset()
    """What it takes beside text: `vision`, `audio` and `video`."""
    verbose: bool = False
    """Whether the engine shows its prompt in every reply, as a server in debug mode does."""
    jinja: bool = True
    """Whether `template` is Jinja. If not, only the engine can render it."""
    thinking_field: str = "reasoning_content"
    """Where the engine's own chat route puts the thinking, and so where its clients look."""

    @cached_property
    def identity(self) -> tuple[str, ...]:
        """Equal for two engines if nothing shows that their weights differ.

        A fine-tune has its base model's fingerprint, so only names can tell the two apart.
        """
        return self.fingerprint, PurePath(self.name).name, *self.files


class Seat(Protocol):
    """One turn's hold on an engine, from its first leg to its last."""

    report: LegReport
    """Of the latest leg."""

    def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        """Run a leg. Closing the generator abandons it."""

    def stop(self) -> None:
        """End the running leg soon. What was in flight is still delivered, where it can be.

        A leg with an `Ending` may write that and go on instead.
        """


@runtime_checkable
class ShowsProgress(Protocol):
    """A seat that can tell how far the engine has read a leg's ids."""

    on_progress: Callable[[int, int], None] | None
    """Gets the number of ids that were cached, and the number that the engine holds by now."""


@runtime_checkable
class WritesEndings(Protocol):
    """A seat on which a whole turn can be one leg, and on which further legs have a price."""

    @property
    def spare_probes(self) -> float:
        """How many more the turn may make without harm to the engine's cache."""

    @property
    def why_no_probes(self) -> str | None:
        """What rules them out for now, whatever is spare."""

    def longest_ending(self, sampling: Mapping[str, Any]) -> float:
        """The largest `Ending.after` that the next leg may have."""


@runtime_checkable
class Forks(Protocol):
    """A seat on which a probe runs beside the thought, so that nothing has to be taken back."""

    async def fork(self, leg: Leg, probe: Leg) -> Fork:
        """Run both until either ends. They part at the last of the leg's ids."""

    def join(self, *, kept: bool) -> None:
        """Say whether the turn goes on from the probe or from its own leg."""


@runtime_checkable
class SharesCells(Protocol):
    """A seat whose turn may have to wait inside the engine, while others fill the context."""

    is_crowded_out: bool


class Engine(ABC):
    """One loaded model. What it can do beyond running legs, it says here and in its card."""

    chat_route: ChatRoute | None = None
    """Its own way to serve a chat, if it has one."""

    why_no_probes: str | None = "this engine does not take token ids"
    """None if it gives true probabilities, and can take a few tokens back at no cost."""

    block = 1
    """Its cache keeps only whole blocks of this many tokens."""

    swaps_conversations = True
    """A slot holds one at a time, and `--cache-ram` decides whether the others are kept."""

    takes_a_cache_salt = False
    """Whether legs share cached tokens only if their `cache_salt` is the same."""

    retokenizes_media = False
    """Whether it tokenizes a prompt with media again, so that only a joiner guards users' text."""

    refuses_bad_grammars = False
    """Otherwise it may ignore one, and only a token that it makes can prove that one holds."""

    def __init__(self, card: ModelCard, slots: int) -> None:
        self.card = card
        self.slots = Slots(slots)
        self._measured: dict[bytes, int | None] = {}

    @abstractmethod
    async def render(self, chat: Chat) -> str:
        """The prompt up to the assistant's next turn, without the vocabulary's prefix."""

    @abstractmethod
    def seat(self, prompt: Sequence[int]) -> AbstractAsyncContextManager[Seat]:
        """Hold a slot for a turn. It waits for one only if `admits` says no."""

    def seat_in(
        self, conversation: Conversation | None, prompt: Sequence[int]
    ) -> AbstractAsyncContextManager[Seat]:
        """The same, for an engine that has several caches and must know which one to use."""
        return self.seat(prompt)

    async def loaded_with(self, options: LoadOptions) -> "Engine":
        """The same model as a request wants it loaded, where a request has a say in that."""
        return self

    async def tokens_of(self, medium: Medium) -> int | None:
        """What `measure` has said of it."""
        if medium.digest not in self._measured:
            if len(self._measured) > _MOST_MEASURED:
                del self._measured[next(iter(self._measured))]
            self._measured[medium.digest] = await self.measure(medium)
        return self._measured[medium.digest]

    async def measure(self, medium: Medium) -> int | None:
        """How many tokens it makes of a medium, or None if only its chat route takes that.

        It raises `Rejected` if it cannot read the medium.
        """
        return None

    def unhonoured(self, fields: Mapping[str, Any]) -> list[str]:
        """The names of a request's sampling fields that will have no effect here."""
        return []

    def compile(self, constraint: Constraint) -> Compiled | None:
        """A grammar for a leg. An engine that does not take GBNF has a compiler of its own."""
        return compile_gbnf(constraint)

    async def cue(self, text: str, *, forced: bool = False) -> Cue | None:
        """For an `Ending`. None if it cannot watch for this text, or, if `forced`, write it."""
        return None

    def admits(self, tokens: int) -> bool:
        """Whether a turn with a prompt of this length may start now."""
        return self.slots.has_room

    def visit(self) -> AbstractAsyncContextManager[object]:
        """Hold a slot for a request that goes to the engine as it is."""
        return self.slots.take()

    @property
    def advice(self) -> Sequence[str]:
        """The engine's settings that cost re-reads, each with its cure."""
        return ()

    @property
    def caveats(self) -> Sequence[str]:
        """What works less well on this engine, and that no setting cures."""
        return ()

    @abstractmethod
    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenize every text on its own, recognizing special tokens."""

    async def tokenize(self, fragments: Sequence[str], *, continues: bool = False) -> list[int]:
        """Tokenize a text so that no token spans two of its fragments.

        `continues` says that the text follows other text, as an insertion does.
        """
        vocabulary = self.card.vocabulary
        # A padding tokenizer would put a space into mid-text, so a shield takes it instead.
        shields = [
            _SHIELD * (vocabulary.pads and (continues or index > 0))
            for index in range(len(fragments))
        ]
        texts = [shield + fragment for shield, fragment in zip(shields, fragments, strict=True)]
        ids: list[int] = []
        for shield, tokens in zip(shields, await self.tokenize_each(texts), strict=True):
            if shield:
                tokens = tokens[1 if shield in vocabulary.text(tokens[:1]) else 2 :]
            ids += tokens
        return ids


class Source(Protocol):
    """Where engines come from: an upstream's URL, or the embedded engine's process.

    A source may also have `http`, if requests can be passed through to it, and `capacity` and
    `loaded`, if it loads models on demand, and `is_silent`, if it can tell that it may be frozen.
    """

    name: str
    models: list[Json]
    """As `/v1/models` lists them, when last seen."""

    async def check(self) -> Engine | None:
        """Raise unless it can take a request. Return its engine, if it has just one."""

    async def engine(self, model: str | None) -> Engine: ...

    async def close(self) -> None: ...
