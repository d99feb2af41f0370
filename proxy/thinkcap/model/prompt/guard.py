"""Keeps users' text from becoming special tokens.

A break goes in after the first character of anything that spells one. It passes through the chat
template, and the prompt is then tokenized in the fragments between breaks.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from thinkcap.core.jsontext import mended
from thinkcap_backends.errors import Rejected
from thinkcap_backends.leg import Json

_BREAK = "\ufdd0\ufdd1"  # Unicode sets these two aside for a program's own use.
_BREAKS = re.compile(f"{_BREAK}|{re.escape(json.dumps(_BREAK)[1:-1])}")
_JOINERS = "\u2060\u2063\u2062\u2061\u2064"  # They are invisible, and have no width.


class Guard:
    """Breaks up whatever spells one of a model's special tokens in the text of a request."""

    def __init__(self, spellings: Collection[str], markers: Iterable[str]) -> None:
        """`spellings` are the tokens that shape a prompt, and `markers` what the model writes."""
        own = "\0".join(markers)
        self._any = _openings(spellings)
        self._foreign = _openings(spelling for spelling in spellings if spelling not in own)
        self.boundary = re.compile(f"({_alternatives(spellings) or '(?!)'})")

    def text(self, text: str) -> str:
        return self._any.sub(rf"\g<0>{_BREAK}", text)

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        return list(map(self.value, value)) if isinstance(value, list | tuple) else value

    def message(self, message: Json) -> Json:
        guarded: Json = self.value(message)
        # System prompts teach the markers, and clients send old thinking back inside the content.
        trusted = message["role"] in ("system", "developer", "assistant")
        if trusted and isinstance(message.get("content"), str):
            guarded["content"] = self._foreign.sub(rf"\g<0>{_BREAK}", message["content"])
        for call in guarded.get("tool_calls", ()):
            call["function"]["arguments"] = self._arguments(call["function"]["arguments"])
        return guarded

    def _arguments(self, arguments: str) -> str:
        """JSON may hide a token behind escapes, which the template would resolve."""
        if "\\" not in arguments:
            return arguments
        try:
            parsed = json.loads(arguments)
            plain = json.dumps(parsed, ensure_ascii=False)
            guarded = mended(json.dumps(self.value(parsed), ensure_ascii=False))
        except ValueError:
            return arguments
        except RecursionError:
            problem = "messages: the arguments of a call are nested too deeply"
            raise Rejected(problem, param="messages") from None
        return arguments if guarded == plain else guarded


def fragments(text: str) -> list[str]:
    return _BREAKS.split(text)


def joiner_for(text: str) -> str | None:
    """What stands for the breaks where a server takes only text. None if there are no breaks.

    It is a character that the text does not hold, so that each one in the reply is ours.
    """
    if not _BREAKS.search(text):
        return None
    unused = (each for each in _JOINERS if each not in text and f"\\u{ord(each):04x}" not in text)
    return next(unused, _JOINERS[-1])


def with_joiners(value: Any, joiner: str) -> Any:
    """A guarded value, for a server that will render it into a prompt by itself."""
    if isinstance(value, str):
        return _BREAKS.sub(joiner, value)
    if isinstance(value, dict):
        return {with_joiners(key, joiner): with_joiners(v, joiner) for key, v in value.items()}
    return [with_joiners(each, joiner) for each in value] if isinstance(value, list) else value


def _by_initial(texts: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for text in filter(None, texts):
        groups[re.escape(text[0])].append(text[1:])
    return groups


def _alternatives(texts: Collection[str]) -> str:
    """A pattern shaped like a trie, because there may be a thousand texts with one beginning."""
    options = [first + _alternatives(rests) for first, rests in _by_initial(texts).items()]
    return f"(?:{'|'.join(options)}){'?' * ('' in texts)}" if options else ""


def _openings(texts: Iterable[str]) -> re.Pattern[str]:
    groups = _by_initial(text for text in texts if len(text) > 1)
    options = [f"{first}(?={_alternatives(rests)})" for first, rests in groups.items()]
    return re.compile("|".join(options) or "(?!)")
