"""Takes out of a reply the invisible character that text mode has put into its prompt."""

from collections.abc import Callable

from thinkcap.core.events import Emit, Event, Text
from thinkcap.model.families.scanner import Scanner

_ESCAPED_BACKSLASH = "\\\\"


class JoinerFilter:
    """Stands in for a turn's `emit`. A model that copies a user's text copies the joiner too."""

    def __init__(self, joiner: str, emit: Emit, has_ended: Callable[[], bool]) -> None:
        self._emit, self._has_ended = emit, has_ended
        # In JSON the model may write it as an escape.
        self._scanner = Scanner([joiner, f"\\u{ord(joiner):04x}", _ESCAPED_BACKSLASH])
        self._unfinished: Text | None = None
        """The end of the last text, which may be the beginning of an escape."""

    def emit(self, events: list[Event]) -> None:
        passed = [kept for event in events for kept in self._without_joiners(event)]
        if self._unfinished and self._has_ended():
            passed, self._unfinished = [*passed, self._unfinished], None
        self._emit(passed)

    def _without_joiners(self, event: Event) -> list[Event]:
        before, self._unfinished = self._unfinished, None
        passed: list[Event] = [before] if before and type(before) is not type(event) else []
        if not isinstance(event, Text):
            return [*passed, event]
        rest, kept = (before.text if before and not passed else "") + event.text, ""
        while True:
            plain, found, rest = self._scanner.split(rest)
            kept += plain + (found if found == _ESCAPED_BACKSLASH else "")
            if not found:
                break
        self._unfinished = type(event)(rest) if rest else None
        return [*passed, type(event)(kept)] if kept else passed
