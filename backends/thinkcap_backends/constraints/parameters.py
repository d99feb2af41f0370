"""What a tool's schema says of each argument, for the syntaxes that write values as bare text."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from thinkcap_backends.constraints.keywords import identity, json_type, members_of
from thinkcap_backends.constraints.limits import TooLarge, Work
from thinkcap_backends.constraints.shapes import Shapes, Union
from thinkcap_backends.leg import Json


@dataclass(frozen=True)
class Parameter:
    """The values that one argument may have."""

    types: frozenset[str] = frozenset()
    """Empty if the schema does not say."""
    values: frozenset[Hashable] | None = None
    """The `identity` of each, if the schema lists them."""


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


def types_in(choices: Iterable[Json]) -> set[str]:
    """The types that any of these demands name."""
    return {
        kind
        for each in choices
        for kind in each.get("type") or map(json_type, each.get("enum", ()))
    }


def signatures_of(root: Any, work: Work) -> list[Signature]:
    shapes = Shapes(root, work, lenient=True)
    known: dict[Union, Parameter] = {}

    def parameter(schema: Any) -> Parameter:
        union = shapes.union(schema)
        work.spend(len(union) // 16)
        if union not in known:
            choices = shapes.of(schema)
            work.spend(sum(len(each.get("enum", ())) for each in choices) // 4)
            values = frozenset(identity(v) for each in choices for v in each.get("enum", ()))
            listed = all("enum" in each for each in choices)
            known[union] = Parameter(frozenset(types_in(choices)), values if listed else None)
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
