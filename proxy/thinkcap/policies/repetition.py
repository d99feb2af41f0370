"""Finds a text that ends in the same stretch over and over."""

_CLUE = 128


def repeated_unit(text: str, *, longest: int, repeats: int, run: int) -> str | None:
    """The shortest unit that `text` ends in `repeats` times, and for `run` characters at least."""
    clue, end = text[-_CLUE:], len(text)
    earliest = max(end - _CLUE - longest, 0)
    while (found := text.rfind(clue, earliest, end - 1)) >= 0:
        end = found + len(clue)
        period = len(text) - end
        length = max(run, repeats * period)
        if length <= len(text) and text.endswith(text[-length:-period]):
            return text[-period:]
    return None


class TokenLoop:
    """Watches tokens for an exact repetition that has gone on for `run` tokens."""

    LONGEST_PERIOD = 1000
    REPEATS = 4
    _CHECK_EVERY = 16

    def __init__(self, run: int) -> None:
        self._run = run
        # One character a token, so that the searching is done by `str`.
        self._history = ""
        self._fresh: list[str] = []

    def fires(self, token: int) -> bool:
        self._fresh.append(chr(token % 0x110000))
        if len(self._fresh) < self._CHECK_EVERY:
            return False
        self._history = self._history[-self.LONGEST_PERIOD * self.REPEATS :] + "".join(self._fresh)
        self._fresh.clear()
        unit = repeated_unit(
            self._history, longest=self.LONGEST_PERIOD, repeats=self.REPEATS, run=self._run
        )
        return unit is not None
