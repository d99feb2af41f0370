"""Keeps checkpoints and other conversations within `--cache-ram`, and finds the best start."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from thinkcap_backends.engines.embedded import checkpoints
from thinkcap_backends.engines.embedded.memory import ContextMemory, State
from thinkcap_backends.leg import Leg

_COPIES_PER_READ = 32  # a rough guess at how much faster a token's state is copied than read
_MOST_ASIDE = 256  # each new prompt is compared with all of them


@dataclass(eq=False)
class _Conversation:
    ids: list[int] = field(default_factory=list)
    prompt_length: int = 0
    """Where its latest response begins."""
    checkpoints: dict[int, State] = field(default_factory=dict)
    """Partial states, by the number of ids that each has seen."""
    shortest: int = 0
    """How far it can be cut back without a checkpoint."""
    salt: object = None
    """Only a leg with the same `cache_salt` may use any of it."""

    def reusable(self, shared: int) -> int:
        """How many of its first `shared` ids need not be read again."""
        if shared >= self.shortest:
            return shared
        return max((place for place in self.checkpoints if place <= shared), default=0)

    def is_worth_keeping(self, shared: int) -> bool:
        """Whether someone may come back for what follows its first `shared` ids.

        A prompt that differs only from the response on is a regeneration or the next turn, and a
        copy for each of those would fill the memory with responses that nobody asks for again.
        """
        lost = len(self.ids) - shared
        if shared < self.prompt_length - checkpoints.TAIL:
            return lost * _COPIES_PER_READ > len(self.ids)
        return lost > shared


class Cache:
    """Knows which ids the context holds, and which it can be brought back to without reading."""

    def __init__(self, memory: ContextMemory, mebibytes: int | None) -> None:
        self._memory = memory
        self._limit = math.inf if mebibytes is None else mebibytes << 20
        self._current = _Conversation()
        self._aside: dict[_Conversation, State] = {}
        """With their whole states, the one that was used longest ago first."""
        self._has_logits = False
        self._before_probe: State | None = None

    @property
    def length(self) -> int:
        return len(self._current.ids)

    @property
    def size(self) -> int:
        """The bytes in use."""
        return self._size_with(self._aside)

    def prepare(self, leg: Leg) -> set[int]:
        """Hold the longest possible beginning of the leg. Return where it needs checkpoints."""
        ids, held = leg.ids, self._current.ids
        salt = leg.sampling.get("cache_salt")
        extends = ids[: len(held)] == held and (len(ids) > len(held) or self._has_logits)
        if not extends or salt != self._current.salt or (leg.opens and len(ids) > len(held)):
            self._seek(ids[:-1], salt)  # the last id has to be read, to get the logits after it
            self._current.salt = salt
        self._mark_way_back(leg)
        if not leg.opens:
            return set()
        self._current.prompt_length = len(ids)
        if not self._memory.forgets or not self._limit:
            return set()
        return checkpoints.places(leg, self.length, self._current.checkpoints)

    def extend(self, ids: Sequence[int]) -> None:
        """Note that the context has read these."""
        self._current.ids += ids
        self._has_logits = True

    def checkpoint(self) -> None:
        kept, size = self._current.checkpoints, self._memory.size(partial=True)
        if size > self._limit:
            return
        if len(kept) == checkpoints.MOST:
            del kept[checkpoints.least_useful(kept)]
        self._make_room(size)
        while self.size + size > self._limit:
            del kept[checkpoints.least_useful(kept)]
        if (state := self._memory.copy(size, partial=True)) is not None:
            kept[self.length] = state

    def undo_batch(self) -> None:
        """Drop whatever a batch that did not finish has left in the context."""
        self._has_logits = False
        if self._memory.forgets or not self._memory.cut(self.length):
            self._clear()

    def _mark_way_back(self, leg: Leg) -> None:
        """A probe's checkpoint lasts until the thought goes on, so it pushes out no other."""
        current, memory = self._current, self._memory
        if leg.aside and not leg.opens and self._before_probe is not None:
            return  # This one may go on from the last, but the way back is the same.
        if (spent := self._before_probe) is not None:
            current.checkpoints = {at: s for at, s in current.checkpoints.items() if s is not spent}
            self._before_probe = None
        if leg.aside and memory.forgets and self.length not in current.checkpoints:
            self._before_probe = memory.copy(memory.size(partial=True), partial=True)
            if self._before_probe is not None:
                current.checkpoints[self.length] = self._before_probe

    def _seek(self, ids: Sequence[int], salt: object) -> None:
        current = self._current
        current.shortest = self._memory.shortest(self.length)
        # Of equals, the first wins: the current one, and then the latest.
        every = (current, *reversed(self._aside))
        shared = {one: _shared(one.ids, ids) if one.salt == salt else 0 for one in every}
        best = max(shared, key=lambda one: one.reusable(shared[one]))
        if current.is_worth_keeping(shared[current]):
            self._set_aside(sparing=best)
        if best is not current:
            self._take_up(best, keep=best.is_worth_keeping(shared[best]))
        self._cut_back(min(shared[best], self.length))

    def _set_aside(self, sparing: _Conversation) -> None:
        current, size = self._current, self._memory.size(partial=False)
        if self._size_with(self._aside.keys() & {sparing}) + size > self._limit:
            return  # what cannot fit even alone must not push the others out
        self._make_room(size, sparing)
        if (state := self._memory.copy(size, partial=False)) is not None:
            shortest = self._memory.shortest(self.length, copied=True)
            self._aside[_branch(replace(current, shortest=shortest))] = state

    def _take_up(self, conversation: _Conversation, *, keep: bool) -> None:
        state = self._aside.pop(conversation)
        self._clear()
        if not self._memory.restore(state, partial=False):
            self._clear()
            return
        self._current = _branch(conversation)
        if keep:
            self._aside[conversation] = state

    def _cut_back(self, shared: int) -> None:
        current, memory = self._current, self._memory
        if shared == self.length:
            return
        self._has_logits = False
        length = shared
        if not (shared >= max(memory.shortest(self.length), 1) and memory.cut(shared)):
            length = max((place for place in current.checkpoints if place <= shared), default=0)
            restored = length and memory.restore(current.checkpoints[length], partial=True)
            if not (restored and memory.cut(length)):
                self._clear()
                return
        del current.ids[length:]
        current.checkpoints = {at: s for at, s in current.checkpoints.items() if at <= length}

    def _make_room(self, size: int, sparing: _Conversation | None = None) -> None:
        for conversation in list(self._aside):
            if len(self._aside) <= _MOST_ASIDE and self.size + size <= self._limit:
                break
            if conversation is not sparing:
                del self._aside[conversation]

    def _size_with(self, aside: Collection[_Conversation]) -> int:
        # Conversations that began alike share their early checkpoints.
        owners = (self._current, *aside)
        partial = {id(state): len(state) for one in owners for state in one.checkpoints.values()}
        return sum(partial.values()) + sum(len(self._aside[one]) for one in aside)

    def _clear(self) -> None:
        self._memory.clear()
        self._current, self._has_logits = _Conversation(salt=self._current.salt), False


def _branch(conversation: _Conversation) -> _Conversation:
    return replace(
        conversation, ids=conversation.ids.copy(), checkpoints=conversation.checkpoints.copy()
    )


def _shared(first: list[int], second: Sequence[int]) -> int:
    """The length of their common beginning."""
    length = min(len(first), len(second))
    if first[:length] == second[:length]:
        return length
    return next(n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
