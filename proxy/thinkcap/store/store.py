"""Streams and abandoned turns: in memory, bounded, and apart for each key."""

import asyncio
import time
from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TypeVar, cast

_COST_OF_AN_ENTRY = 2048


class Keepsake:
    """Something that the store can hold."""

    @property
    def size(self) -> int:
        """In bytes, roughly."""
        raise NotImplementedError

    @property
    def running(self) -> bool:
        """While it is, it neither expires nor is dropped."""
        return False

    def trim(self) -> None:
        """Give up what a running one can do without."""


K = TypeVar("K", bound=Keepsake)
_Key = tuple[type[Keepsake], Hashable]


@dataclass
class _Entry:
    value: Keepsake
    size: int
    used: float
    expiry: asyncio.TimerHandle | None = None


class Store:
    """When it is full, the key that holds the most loses what it used longest ago."""

    def __init__(self, seconds: float, megabytes: float) -> None:
        self._shelves: dict[str, OrderedDict[_Key, _Entry]] = {}
        self._sizes: Counter[str] = Counter()
        self.bound(seconds, megabytes)

    @property
    def enabled(self) -> bool:
        return bool(self._seconds and self._capacity)

    @property
    def size(self) -> int:
        return self._sizes.total()

    def bound(self, seconds: float, megabytes: float) -> None:
        self._seconds, self._capacity = seconds, megabytes * 1e6
        for owner, shelf in self._shelves.items():
            for key, entry in shelf.items():
                self._set_expiry(owner, key, entry)
        self._make_room()

    def put(self, owner: str, name: Hashable, value: Keepsake) -> None:
        self.take(owner, name, type(value))
        key, entry = (type(value), name), _Entry(value, _cost(value), time.monotonic())
        if value.running or (self.enabled and entry.size <= self._capacity):
            self._shelves.setdefault(owner, OrderedDict())[key] = entry
            self._sizes[owner] += entry.size
            self._set_expiry(owner, key, entry)
            self._make_room()

    def update(self, owner: str, name: Hashable, value: Keepsake) -> None:
        """It has grown or ended. One that has been deleted or replaced stays away."""
        shelf = self._shelves.get(owner)
        entry = shelf.get((type(value), name)) if shelf else None
        if entry and entry.value is value:
            self.put(owner, name, value)

    def get(self, owner: str, name: Hashable, kind: type[K]) -> K | None:
        """This counts as a use, so its time starts again."""
        if value := self.take(owner, name, kind):
            self.put(owner, name, value)
        return value

    def take(self, owner: str, name: Hashable, kind: type[K]) -> K | None:
        shelf = self._shelves.get(owner)
        if not shelf or (entry := shelf.pop((kind, name), None)) is None:
            return None
        self._sizes[owner] -= entry.size
        if entry.expiry:
            entry.expiry.cancel()
        return cast(K, entry.value)

    def all(self, owner: str, kind: type[K]) -> dict[Hashable, K]:
        entries = self._shelves[owner].items() if owner in self._shelves else ()
        return {name: e.value for (_, name), e in entries if isinstance(e.value, kind)}

    def _set_expiry(self, owner: str, key: _Key, entry: _Entry) -> None:
        if entry.expiry:
            entry.expiry.cancel()
        if not entry.value.running:
            left, (kind, name) = entry.used + self._seconds - time.monotonic(), key
            entry.expiry = asyncio.get_running_loop().call_later(left, self.take, owner, name, kind)

    def _make_room(self) -> None:
        owners, running_of = set(self._shelves), {}
        while owners and self.size > self._capacity:
            owner = max(owners, key=self._sizes.__getitem__)
            shelf = self._shelves[owner]
            if owner not in running_of:  # Thousands may have to go, so they are looked for once.
                running_of[owner] = [entry for entry in shelf.values() if entry.value.running]
            running = running_of[owner]
            oldest = next((key for key, e in shelf.items() if not e.value.running), None)
            # Running ones may take half of their key's share before they have to give way.
            if 2 * sum(e.size for e in running) > self._sizes[owner] and self._trim(owner, running):
                continue
            if oldest:
                self.take(owner, oldest[1], oldest[0])
            else:
                owners.remove(owner)

    def _trim(self, owner: str, running: list[_Entry]) -> bool:
        before = self._sizes[owner]
        for entry in running:
            entry.value.trim()
            self._sizes[owner] += _cost(entry.value) - entry.size
            entry.size = _cost(entry.value)
        return self._sizes[owner] < before


def _cost(value: Keepsake) -> int:
    return value.size + _COST_OF_AN_ENTRY
