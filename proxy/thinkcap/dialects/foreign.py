"""Items and blocks of types that we have no class for. Each release of an SDK adds some."""

import base64
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import orjson
from pydantic import ConfigDict, Discriminator

from thinkcap.dialects.message_list import Part, Unshown
from thinkcap.dialects.wire import Wire
from thinkcap_backends.leg import Json

_BOOKKEEPING = frozenset(
    {"type", "id", "call_id", "tool_use_id", "status", "caller", "cache_control", "signature"}
)
_TEXT_TYPES = ("data:text/", "data:application/json")


class Foreign(Wire):
    """An object of which we know only the type."""

    model_config = ConfigDict(extra="allow")

    type: str

    @property
    def label(self) -> str:
        return f"an item of type {self.type[:40]!r}"

    def get(self, key: str) -> Any:
        return (self.model_extra or {}).get(key)

    def string(self, *keys: str) -> str:
        """The first of these members that holds a text."""
        values = map(self.get, keys)
        return next((value for value in values if value and isinstance(value, str)), "")

    @property
    def substance(self) -> Json:
        """Its members, without ids and without what is opaque to a model."""
        members: Json = _readable(self.model_extra or {})
        return {key: value for key, value in members.items() if key not in _BOOKKEEPING}

    @property
    def as_part(self) -> Part:
        """For a part of a user's or an assistant's message."""
        return self.string("text") or Unshown(self.label)

    @property
    def as_text(self) -> str:
        """For a part of a tool's result, where a model expects data in any form."""
        return self.string("text") or text_of(self.substance)


def by_type(known: Collection[str]) -> Discriminator:
    """Chooses between the tags `Known` and `Foreign`. Known types are checked strictly."""

    def choose(given: Any) -> str:
        kind = given.get("type") if isinstance(given, dict) else None
        return "Foreign" if isinstance(kind, str) and kind not in known else "Known"

    return Discriminator(choose)


def text_of(value: Any) -> str:
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def file_part(data: Any) -> Part:
    """A file that came as a data URL is shown if it is text."""
    if isinstance(data, str) and data.startswith(_TEXT_TYPES):
        with suppress(ValueError):
            return base64.b64decode(data.partition(";base64,")[2]).decode() or Unshown("a file")
    return Unshown("a file")


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_readable, value))
    if isinstance(value, dict):
        opaque = ("data",) if value.get("type") == "base64" else ()
        kept = (key for key in value if not key.startswith("encrypted_") and key not in opaque)
        return {key: _readable(value[key]) for key in kept}
    is_file = isinstance(value, str) and value.startswith("data:") and ";base64," in value[:100]
    return "(a file)" if is_file else value
