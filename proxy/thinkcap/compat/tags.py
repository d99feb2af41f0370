"""Reads tagged arguments by a function that gives their types, as before tools had signatures."""

from collections.abc import Callable
from dataclasses import dataclass

from thinkcap.model.families.arguments import Sink
from thinkcap.model.families.cursor import Cursor, Step
from thinkcap.model.families.tags import TagReader
from thinkcap_backends.constraints.parameters import Parameter, Signature
from thinkcap_backends.constraints.syntax import Tags


@dataclass(frozen=True, kw_only=True)
class _Asking(Signature):
    types: Callable[[str], set[str]]

    def parameter(self, name: str) -> Parameter:
        return Parameter(frozenset(self.types(name)))


def read_tags(
    cursor: Cursor, sink: Sink, tags: Tags, types: Callable[[str], set[str]]
) -> Step[None]:
    return TagReader(cursor, sink, tags, [_Asking({}, types=types)]).read()
