"""Multiplies out `$ref`, `allOf`, `anyOf` and `oneOf`, so that nothing else has to know them."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote

from thinkcap_backends.grammar.keywords import demands, identity, json_type, merged
from thinkcap_backends.grammar.limits import TooLarge, Unsupported, Work
from thinkcap_backends.leg import Json

Shape = tuple[int, ...]
"""One way to meet a schema: the numbers of the sets of demands that all hold."""
Union = tuple[Shape, ...]
"""Every way to meet a schema. Equal unions allow the same values."""

ANYTHING: Union = ((),)
_MOST_PARTS = 20_000
_MOST_COMBINATIONS = 256
_DEEPEST = 100


class Shapes:
    """The ways to meet each part of one schema. Each part is worked out once."""

    def __init__(self, root: Any, work: Work, *, lenient: bool = False) -> None:
        """`lenient` takes a part that cannot be understood to allow anything."""
        self._root = root
        self._work = work
        self._lenient = lenient
        self._demands: list[Json] = []
        self._numbers: dict[Hashable, int] = {}
        self._merged: dict[Shape, Json] = {}
        # Each entry holds on to its schema, or Python could give the same id to another.
        self._known: dict[int, tuple[Json, Union, int]] = {}
        self._lists: dict[int, tuple[frozenset[str], frozenset[Hashable]]] = {}
        self._open: set[int] = set()

    def union(self, schema: Any) -> Union:
        return self._sized(schema)[0]

    def demands(self, shape: Shape) -> Json:
        if shape not in self._merged:
            parts = [self._demands[number] for number in shape]
            self._merged[shape] = merged(parts, self._work)
        return self._merged[shape]

    def of(self, schema: Any) -> list[Json]:
        """The demands of each way to meet `schema`."""
        union = self.union(schema)
        self._work.spend(len(union))
        return [self.demands(shape) for shape in union]

    def listed(self, demands: Json) -> tuple[frozenset[str], frozenset[Hashable]]:
        """The types and the identities of the values in an `enum`, which many parts may share."""
        values = demands.get("enum", ())
        if id(values) not in self._lists:  # `_merged` keeps each list alive
            self._work.spend(len(values) // 4)
            found = (
                frozenset(map(json_type, values)),
                frozenset(identity(v, self._work) for v in values),
            )
            self._lists[id(values)] = found
        return self._lists[id(values)]

    def types(self, demands: Json) -> frozenset[str]:
        """The types that the demands name, or that their listed values have."""
        return frozenset(demands.get("type", ())) or self.listed(demands)[0]

    def _sized(self, schema: Any) -> tuple[Union, int]:
        """The union, and how many parts the schema would have with its references written out."""
        self._work.spend()
        if isinstance(schema, bool):
            return ANYTHING if schema else (), 1
        if id(schema) not in self._known:
            try:
                self._known[id(schema)] = (schema, *self._entered(schema))
            except Unsupported as error:
                if isinstance(error, TooLarge) or not self._lenient:
                    raise
                self._known[id(schema)] = schema, ANYTHING, 1
        return self._known[id(schema)][1:]

    def _entered(self, schema: Any) -> tuple[Union, int]:
        if not isinstance(schema, dict):
            raise Unsupported(f"this part is malformed: {schema!r:.200}")
        if len(self._open) > _DEEPEST:
            raise Unsupported(f"it combines schemas more than {_DEEPEST} levels deep")
        self._open.add(id(schema))
        try:
            return self._expanded(schema)
        finally:
            self._open.remove(id(schema))

    def _expanded(self, schema: Json) -> tuple[Union, int]:
        # Inherited members come before a schema's own, and those before a branch's.
        union, size, own = ANYTHING, 1, self._own(schema)
        for key, choices in self._choices(schema):
            if key in ("anyOf", "oneOf"):
                union, own = self._both(union, own), ANYTHING
            sized = [self._sized(choice) for choice in choices]
            size += sum(count for _, count in sized)
            if size > _MOST_PARTS:
                raise Unsupported(f"written out, it has more than {_MOST_PARTS} parts")
            branches = [branch for branch, _ in sized]
            count = sum(map(len, branches))
            if min(len(union), count) > 1 and len(union) * count > _MOST_COMBINATIONS:
                continue  # This allows more, and the validator decides.
            branches = [self._both(union, branch) for branch in branches]
            union = branches[0] if len(branches) == 1 else self._any_of(branches)
        return self._both(union, own), size

    def _own(self, schema: Json) -> Union:
        self._work.spend(len(schema))
        if not (own := demands(schema, lenient=self._lenient)):
            return ANYTHING
        # Equal simple demands share a number, so a `type` beside each `$ref` costs nothing.
        simple = not any(isinstance(value, dict | list) for value in own.values())
        key = frozenset(own.items()) if simple else len(self._demands)
        if key not in self._numbers:
            self._numbers[key] = len(self._demands)
            self._demands.append(own)
        return ((self._numbers[key],),)

    def _choices(self, schema: Json) -> Iterator[tuple[str, list[Any]]]:
        """Lists of schemas, of which a value has to meet one from each."""
        if "$ref" in schema:
            yield "$ref", [self._target(schema["$ref"])]
        for key in ("allOf", "anyOf", "oneOf"):
            if key not in schema:
                continue
            if not isinstance(parts := schema[key], list):
                raise Unsupported(f"this part is malformed: {key} is {parts!r:.200}")
            yield from ((key, [part]) for part in parts) if key == "allOf" else [(key, parts)]

    def _target(self, reference: Any) -> Any:
        target = resolve(reference, self._root)
        if target is not None and id(target) not in self._open:
            return target
        if self._lenient:
            return True
        fault = "leads nowhere within the schema" if target is None else "is defined by itself"
        raise Unsupported(f"the reference {reference!r:.200} {fault}")

    def _both(self, first: Union, second: Union) -> Union:
        if ANYTHING in (first, second):
            return second if first == ANYTHING else first
        shapes = []
        for one in first:
            for other in second:
                self._work.spend(1 + (len(one) + len(other)) // 16)
                shapes.append(tuple(dict.fromkeys(one + other)))
        return tuple(shapes)

    def _any_of(self, branches: Sequence[Union]) -> Union:
        self._work.spend(sum(map(len, branches)) // 4)
        return tuple(dict.fromkeys(shape for branch in branches for shape in branch))


def resolve(reference: Any, root: Any) -> Any:
    """What a `$ref` inside the schema points to, or None."""
    if not isinstance(reference, str) or reference.partition("/")[0] != "#":
        return None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(root, list) and step.isdecimal() and len(step) < 10:
            root = root[int(step)] if int(step) < len(root) else None
        elif isinstance(root, dict):
            root = root.get(step.replace("~1", "/").replace("~0", "~"))
        else:
            return None
    return root
