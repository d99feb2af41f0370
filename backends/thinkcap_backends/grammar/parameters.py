"""What a tool's schema says of each argument, for the syntaxes that write values as bare text."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from thinkcap_backends.grammar.keywords import has_type, identity, members_of
from thinkcap_backends.grammar.limits import TooLarge, Work
from thinkcap_backends.grammar.shapes import Shapes, Union
from thinkcap_backends.leg import Json


@dataclass(frozen=True)
class Parameter:
    """The values that one argument may have."""

    types: frozenset[str] = frozenset()
    """Empty if the schema does not say."""
    lists: tuple[frozenset[Hashable], ...] = ()
    """If the schema lists the values, the `identity` of each is in one of these."""

    @property
    def holds_text(self) -> bool:
        """Whether a value may be a string that the schema does not list."""
        return not self.lists and (not self.types or "string" in self.types)

    def allows(self, value: Any) -> bool:
        if self.types and not has_type(value, self.types):
            return False
        return not self.lists or any(identity(value) in values for values in self.lists)


@dataclass(frozen=True)
class Signature:
    """One way to call a tool. A schema with `oneOf` or `anyOf` has several."""

    named: Mapping[str, Parameter]
    required: frozenset[str] = frozenset()
    other: Parameter | None = None
    """What an unlisted argument may be, if the schema asks for any."""

    def parameter(self, name: str) -> Parameter | None:
        return self.named.get(name, self.other)


def objects_in(shapes: Shapes, root: Any) -> list[Json]:
    """The demands of each way to call a tool, whose arguments are always an object."""
    found = [each for each in shapes.of(root) if "object" in each.get("type", ("object",))]
    # A tool that lists no parameters takes none, unlike an inner object that lists no members.
    closed = {"additionalProperties": False}
    return [closed | each if "properties" in each else each for each in found] or [{}]


def signatures_of(root: Any, work: Work) -> list[Signature]:
    shapes = Shapes(root, work, lenient=True)
    known: dict[Union, Parameter] = {}

    def parameter(schema: Any) -> Parameter:
        union = shapes.union(schema)
        work.spend(len(union) // 16)
        if union not in known:
            choices = shapes.of(schema)
            types = frozenset(kind for each in choices for kind in shapes.types(each))
            lists = tuple(shapes.listed(each)[1] for each in choices if "enum" in each)
            known[union] = Parameter(types, lists if len(lists) == len(choices) else ())
        return known[union]

    def signature(schema: Json) -> Signature:
        other = schema.get("additionalProperties", True)
        other = next(iter(schema.get("patternProperties", {}).values()), other)
        return Signature(
            {name: parameter(member) for name, member in members_of(schema).items()},
            frozenset(schema.get("required", ())),
            None if other is False else parameter(other),
        )

    try:
        with work.half():
            return [signature(schema) for schema in objects_in(shapes, root)]
    except (TooLarge, RecursionError):
        return []
