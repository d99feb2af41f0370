"""The calls of a reply, as far as they have gone to the client."""

from thinkcap.core.events import CallArguments, CallEnd, CallStart, Event


class SentCalls:
    """Puts each call together again from its events."""

    def __init__(self) -> None:
        self.whole: list[str] = []
        """Each one's name and arguments."""
        self._latest: list[str] = []

    @property
    def any_begun(self) -> bool:
        return bool(self._latest)

    def note(self, event: Event) -> None:
        if isinstance(event, CallStart):
            self._latest = [event.name]
        elif isinstance(event, CallArguments):
            self._latest.append(event.text)
        elif isinstance(event, CallEnd):
            self.whole.append("".join(self._latest))
