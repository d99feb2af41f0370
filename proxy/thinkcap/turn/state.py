"""Where a turn stands: its ids, which only grow, and what is left of its limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from thinkcap.core.events import Finish, Reason
from thinkcap.model.markers import Zone
from thinkcap.model.script import Insert, Script
from thinkcap.turn.limits import Limits
from thinkcap.turn.reader import Reader
from thinkcap.turn.watches import Watch
from thinkcap_backends.constraints.tools import Toolset
from thinkcap_backends.vocabulary import Vocabulary

MOST_NUDGES = 8


@dataclass(frozen=True)
class Brief:
    """What a request asks of its turn."""

    prompt: Sequence[int]
    vocabulary: Vocabulary
    limits: Limits
    script: Script | None = None
    """None for a model with no thinking."""
    expects_thought: bool = False
    """The prompt leaves it to the model to open its thinking."""
    grammar: str | None = None
    """For all that follows the thinking. Empty allows any answer, but no call."""
    tools: Toolset | None = None
    stop: tuple[str, ...] = ()
    banned: tuple[int, ...] = ()
    watches: Sequence[Watch] = ()


class State:
    def __init__(self, brief: Brief, reader: Reader) -> None:
        self.brief = brief
        self.limits = brief.limits
        self.reader = reader
        self.ids = list(brief.prompt)
        self.prompt_tokens = len(self.ids)
        self.finish: Finish | None = None
        self.undecided = brief.expects_thought and brief.script is not None
        """The model has begun neither its thinking nor its answer."""
        self.wanted_cut: Reason | None = None
        self.cut_by: Reason | None = None
        """Why we ended the thinking, once we have."""
        self.overrun = 0
        self.closings = 0
        self.nudges = 0
        self._thought_at_closing = 0
        reader.muted = brief.grammar is not None

    @property
    def completion_tokens(self) -> int:
        return len(self.ids) - self.prompt_tokens

    @property
    def thought_tokens(self) -> int:
        return self.reader.thought_tokens

    @property
    def ended_by(self) -> Reason | None:
        return self.cut_by or ("model" if self.thought_tokens else None)

    @property
    def may_think(self) -> bool:
        """Whether a cut now would make a difference."""
        thinking = self.reader.zone in (Zone.THOUGHT, Zone.DRAFT)
        return not self.finish and (self.undecided or thinking)

    @property
    def room(self) -> int:
        return self.limits.max_tokens - self.completion_tokens

    def allowance(self, *, with_grace: bool = False) -> int:
        """Thinking tokens left. An earlier part of the answer may have used some of the room."""
        if self.closings:
            return self._thought_at_closing - self.thought_tokens
        limits = self.limits
        most = min(limits.thinking + limits.grace * with_grace, limits.ceiling)
        return min(most - self.thought_tokens, self.room - limits.reserve // 2)

    @property
    def below_floor(self) -> bool:
        """Whether the model would be made to think on if it stopped now."""
        script = self.brief.script
        if not script or self.thought_tokens >= self.limits.floor:
            return False
        if self.wanted_cut or self.nudges == MOST_NUDGES:
            return False
        return self.allowance() > 0 and self.room - self.limits.reserve > len(script.nudge.ids)

    @property
    def watching_start(self) -> bool:
        """The model may not begin an answer of its own, so we look at each token first."""
        return self.undecided and (self.brief.grammar is not None or self.below_floor)

    def cut(self, reason: Reason) -> None:
        """End the thinking as soon as the engine can be stopped."""
        self.wanted_cut = self.wanted_cut or reason

    def accept(self, token: int, now: float = 0) -> None:
        """Add a token that the model made."""
        reader = self.reader
        before = reader.thought_tokens
        self.ids.append(token)
        reader.decode(token)
        if self.wanted_cut:
            self.overrun = max(self.overrun + reader.thought_tokens - before, 0)
        elif reader.zone is Zone.THOUGHT:
            for watch in self.brief.watches:
                if watch.fires(token, now):
                    self.cut(watch.reason)
        if self.undecided and reader.zone is not Zone.BETWEEN:
            self.undecided = False
        if reader.stop_string is not None:
            self.end("stop")

    def insert(self, *inserts: Insert, as_thought: bool = False) -> None:
        """Add tokens of ours, unless they would leave no room for one of the model's."""
        for insert in inserts:
            if insert.ids and not self.finish:
                if len(insert.ids) >= self.room:
                    self.end("length")
                    return
                self.ids += insert.ids
                (self.reader.quote if as_thought else self.reader.write)(insert.text)

    def note_closing(self) -> None:
        """We are about to close a block, after which there is no more thinking to allow."""
        self.reader.settle()
        self.closings += 1
        self.undecided = False
        self._thought_at_closing = self.thought_tokens

    def end(self, finish: Finish, last_token: int | None = None) -> None:
        if last_token is not None:
            self.ids.append(last_token)
        self.reader.flush()
        self.finish = "tool_calls" if finish == "stop" and self.reader.calls else finish
