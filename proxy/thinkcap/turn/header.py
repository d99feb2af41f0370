"""Makes sense of a message header that the model has garbled, on a channel format."""

import re
from dataclasses import dataclass

_LONGEST = 48  # characters; by then the model has left out the token that ends a header
_NAME = re.compile(r"\W*([A-Za-z]*)[^\w\s]*\s*")


@dataclass
class GarbledHeader:
    """What has followed the start of a header that is none of the family's markers."""

    thinking_channel: str
    text: str = ""
    tokens: int = 0

    @property
    def opens_thinking(self) -> bool:
        return self._name()[1].lower().startswith(self.thinking_channel)

    @property
    def overlong(self) -> bool:
        return len(self.text) > _LONGEST

    def without_its_end(self) -> tuple[str, str]:
        """The channel's name, and the message that must have begun after it."""
        return self.text[: self._name().end()], self.text[self._name().end() :]

    def _name(self) -> re.Match[str]:
        found = _NAME.match(self.text)
        assert found, "every part of the pattern is optional"
        return found
