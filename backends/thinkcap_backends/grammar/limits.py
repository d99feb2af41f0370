"""Why a schema may not become a grammar, and the bound on the work of finding out."""

from collections.abc import Iterator
from contextlib import contextmanager

MOST_STEPS = 300_000


class Unsupported(Exception):
    """Part of a schema cannot be made a grammar."""


class Impossible(Unsupported):
    """Part of a schema allows no value, which is no fault where that part is optional."""


class TooLarge(Unsupported):
    """The whole is past a limit, so there is no use in going on with another part."""


class Work:
    """Counts the steps of one compilation, since a small schema can stand for an enormous one."""

    def __init__(self) -> None:
        self.spent = 0
        self._most = MOST_STEPS

    def spend(self, steps: int = 1) -> None:
        self.spent += steps
        if self.spent > self._most:
            raise TooLarge(f"it takes more than the limit of {MOST_STEPS} steps to compile")

    @contextmanager
    def half(self) -> Iterator[None]:
        """Allow half of the steps that are left, so that one tool cannot use up the others'."""
        most, self._most = self._most, (self.spent + self._most) // 2
        try:
            yield
        finally:
            self._most = most
