"""Finds markers in text that arrives in pieces."""

import re
from collections.abc import Iterable


class Scanner:
    """Looks for one set of markers, and holds back what may be the start of one."""

    def __init__(self, markers: Iterable[str]) -> None:
        self._markers = sorted(set(markers), key=len, reverse=True)
        self._longest = len(self._markers[0]) if self._markers else 0
        initials = "".join({re.escape(marker[0]) for marker in self._markers})
        self._initial = re.compile(f"[{initials}]" if initials else "(?!)")

    def split(self, text: str, *, final: bool = False) -> tuple[str, str | None, str]:
        """Plain text, the first marker, and the rest.

        With no marker, the rest is what may yet become one. Pass it in again with the next piece.
        """
        candidate = self._initial.search(text)
        while candidate:
            at = candidate.start()
            tail = text[at : at + self._longest]
            for marker in self._markers:
                if tail.startswith(marker):
                    return text[:at], marker, text[at + len(marker) :]
                if not final and marker.startswith(tail):
                    return text[:at], None, tail
            candidate = self._initial.search(text, at + 1)
        return text, None, ""
