"""How llama-server matches a request to what it has cached."""

from array import array
from bisect import bisect_left

_SIMILAR = 0.1
_WORTH_FETCHING = 0.25
_LEAST = 32  # ids. A template's opening alone is not worth keeping turns apart for.


def shared_length(one: "array[int]", other: "array[int]") -> int:
    """How many ids two prompts begin with in common."""
    lengths = range(1, min(len(one), len(other)) + 1)
    first, second = one.tobytes(), memoryview(other)
    return bisect_left(lengths, True, key=lambda length: not first.startswith(second[:length]))


def are_alike(one: "array[int]", other: "array[int]") -> bool:
    """Whether a request with either prompt would prefer the other's idle slot to an empty one."""
    shared = shared_length(one, other)
    return shared > _SIMILAR * min(len(one), len(other)) and (shared >= _LEAST or one == other)


def is_fetched(shared: int, held: int) -> bool:
    """Whether a request that shares this much of a state in RAM may take it from there."""
    return shared >= _WORTH_FETCHING * held
