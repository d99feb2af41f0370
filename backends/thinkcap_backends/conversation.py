"""How a turn is tied to the earlier turns of its conversation, and so to their cache."""

import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Self, TypeVar

import orjson

from thinkcap_backends.leg import Json

T = TypeVar("T")

_REMEMBERED = 10_000


@dataclass(frozen=True)
class Conversation:
    """Digests of the messages that the last turn was given, and of those that this one is."""

    before: bytes | None
    now: bytes
    first: bytes | None = None
    """Of those that the first turn was given, if this is a later one."""

    @classmethod
    def of(cls, owner: str, messages: Sequence[Json]) -> Self:
        digest, earlier = hashlib.sha256(owner.encode()), []
        for message in messages:
            if message["role"] == "assistant":
                earlier.append(digest.digest())
            digest.update(orjson.dumps(message))
        return cls(earlier[-1] if earlier else None, digest.digest(), next(iter(earlier), None))


class Homes(Generic[T]):
    """Where recent turns ran. The one that ran longest ago is forgotten first."""

    def __init__(self) -> None:
        self._homes: OrderedDict[bytes, T] = OrderedDict()

    def of(self, turn: bytes | None) -> T | None:
        return self._homes.get(turn or b"")

    def note(self, turn: bytes, home: T) -> None:
        self._homes[turn] = home
        self._homes.move_to_end(turn)
        if len(self._homes) > _REMEMBERED:
            self._homes.popitem(last=False)
