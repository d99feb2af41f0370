"""The text of an answer on its way to the client."""

import re
from collections.abc import Callable, Sequence

from thinkcap.core.events import Answer, Event, Markup
from thinkcap.model.families.scanner import Scanner

_FENCE = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)
_SENTENCE_ENDS = (".", "!", "。")


class AnswerText:
    """Ends at a stop string, and holds back a marker until it is known to be markup or text."""

    def __init__(self, stop: Sequence[str], emit: Callable[[Event], None]) -> None:
        self.stop_string: str | None = None
        self.shown = False
        """Whether the client has been given more than white space."""
        self._emit = emit
        self._stops = Scanner(stop) if stop else None
        self._maybe_stop = ""
        self._parts: list[str] = []
        self._held = self._held_blank = ""
        """A marker with what came just before it, and the white space that has followed it."""
        self._markup_before: str | None = None

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def is_in_code(self, blank: str) -> bool:
        """`blank` is the line breaks that have been written since the text that it was given."""
        text = self.text + blank
        return bool(len(_FENCE.findall(text)) % 2 or text.rpartition("\n")[2].count("`") % 2)

    def is_at_a_break(self, blank: str) -> bool:
        """Whether it stands where a model would change course, and not where it would quote."""
        text = self.text + blank
        return f"\n{text}".endswith(("\n", *_SENTENCE_ENDS)) and not self.is_in_code(blank)

    def add(self, text: str) -> None:
        if self._held and not text.strip():
            self._held_blank += text
            return
        held, text = self._held, self._held_blank + text
        self._held = self._held_blank = ""
        if held and self._markup_before is not None and text.startswith(self._markup_before):
            self._pass_on("", final=True)
            self._emit(Markup(held))
        else:
            text = held + text
        self._pass_on(text)

    def hold(self, blank: str, marker: str, *, markup_before: str | None = None) -> None:
        """The marker is markup if the answer ends with it, or if `markup_before` comes next."""
        held = self._held + self._held_blank
        if marker in held:  # Only the last of two can be the real one.
            self._pass_on(held)
            held = ""
        self._held, self._held_blank = held + blank + marker, ""
        self._markup_before = markup_before

    def end(self) -> None:
        """Nothing more follows for now."""
        self._pass_on("", final=True)
        if self._held:
            self._emit(Markup(self._held + self._held_blank))
            self._held = self._held_blank = ""

    def _pass_on(self, text: str, *, final: bool = False) -> None:
        if self.stop_string is not None:
            return
        self._parts.append(text)
        if self._stops:
            text, self.stop_string, self._maybe_stop = self._stops.split(
                self._maybe_stop + text, final=final
            )
        if text:
            self.shown = self.shown or not text.isspace()
            self._emit(Answer(text))
