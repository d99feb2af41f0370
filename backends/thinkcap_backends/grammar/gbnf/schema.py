"""A JSON schema, as a grammar for its values.

llama-server has its own converter, but no route that returns the result, and a call's grammar has
to wrap it in the model's syntax.
"""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from thinkcap_backends.grammar.gbnf import listed, numbers
from thinkcap_backends.grammar.gbnf.members import Members, in_any_order, in_order, other_name
from thinkcap_backends.grammar.gbnf.notation import MOST_REPEATS, Grammar, literal
from thinkcap_backends.grammar.gbnf.strings import Strings
from thinkcap_backends.grammar.keywords import members_of
from thinkcap_backends.grammar.limits import Impossible, TooLarge, Unsupported
from thinkcap_backends.grammar.shapes import ANYTHING, Shape, Shapes, Union
from thinkcap_backends.grammar.syntax import GEMMA_QUOTE
from thinkcap_backends.grammar.tools import Toolset
from thinkcap_backends.leg import Json

T = TypeVar("T")

_TYPES = ("object", "array", "string", "number", "boolean", "null")
_IMPLIED_TYPES = {
    "object": ("properties", "additionalProperties", "required"),
    "array": ("items", "prefixItems"),
    "string": ("pattern", "format", "minLength", "maxLength"),
}
_SPACE = r'(" " | "\n" [ \t]{0,24})?'  # bounded, or a model may pad for ever
_DEEPEST = 30


class Values:
    """Adds rules for the parts of one schema to a grammar. Each part is compiled once."""

    def __init__(
        self, grammar: Grammar, root: Any, plain_numbers: bool, tools: Toolset | None = None
    ) -> None:
        """With `tools` it is one of theirs. Members may then come in any order, and what cannot be
        expressed is left free."""
        self._grammar = grammar
        self._plain_numbers = plain_numbers
        self._lenient = tools is not None
        self._gemma = tools is not None and tools.syntax.arguments == "gemma"
        self._quote = tools.special.get(GEMMA_QUOTE) if tools else None
        self.space = grammar.rule(_SPACE)
        self.shapes = Shapes(root, grammar.work, lenient=self._lenient)
        self.strings = Strings(grammar, lenient=self._lenient)
        self._comma = f'"," {self.space}'
        self._unions: dict[Union, str | Impossible] = {}
        self._bodies: dict[Shape, str] = {}
        self._open: dict[Union, str | None] = {}
        """The unions that are being compiled, each with a name if something inside refers to it."""
        self._postponed: list[tuple[Union, str]] = []
        self._depth = 0

    def rule(self, schema: Any) -> str:
        rule = self._rule(self.shapes.union(schema))
        self._catch_up()
        return rule

    def object(self, schema: Json) -> str:
        """A rule for an object with these demands, as `shapes` gives them."""
        rule = self._grammar.rule(self._object(schema))
        self._catch_up()
        return rule

    def key(self, name: str) -> str:
        return f'{literal(name if self._gemma else listed.in_json(name))} ":" {self.space}'

    def _catch_up(self) -> None:
        while self._postponed and not self._depth:
            self._compile(*self._postponed.pop())

    def _rule(self, union: Union) -> str:
        self._grammar.work.spend(1 + len(union) // 16)
        if union == ANYTHING:
            return self._any()
        if union in self._open:
            name = self._open[union] = self._open[union] or self._grammar.reserve()
            return name
        if union not in self._unions and self._depth < _DEEPEST:
            self._compile(union, None)
        elif union not in self._unions:  # a long chain of references would overflow Python's stack
            name = self._unions[union] = self._grammar.reserve()
            self._postponed.append((union, name))
        if isinstance(found := self._unions[union], Impossible):
            raise Impossible(*found.args)
        return found

    def _compile(self, union: Union, name: str | None) -> None:
        self._open[union] = name
        self._depth += 1
        found: str | Impossible
        try:
            found = self._either(self._body, union)
        except Unsupported as error:
            if isinstance(error, TooLarge) or not (self._lenient or isinstance(error, Impossible)):
                raise
            found = self._any() if self._lenient else Impossible(*error.args)
        self._depth -= 1
        if name := self._open.pop(union):
            # Rules that refer to an impossible part must still lead somewhere.
            self._grammar.define(name, found if isinstance(found, str) else self._any())
        self._unions[union] = found

    def _either(self, make: Callable[[T], str], choices: Iterable[T]) -> str:
        """The choices that allow some value."""
        options, why = [], "it allows no value"
        for choice in choices:
            try:
                options.append(make(choice))
            except Impossible as error:
                why = str(error)
        if not options:
            raise Impossible(why)
        return self._grammar.either(options)

    def _body(self, shape: Shape) -> str:
        if shape not in self._bodies:
            schema = self.shapes.demands(shape)
            if "enum" in schema:
                return self._listed(schema)
            implied = [kind for kind, keys in _IMPLIED_TYPES.items() if schema.keys() & keys]
            kinds = schema.get("type", implied or _TYPES)
            self._bodies[shape] = self._either(partial(self._typed, schema), kinds)
        return self._bodies[shape]

    def _listed(self, schema: Json) -> str:
        spellings = [listed.in_gemma] if self._gemma else [listed.in_json, json.dumps]
        if not (rule := listed.rule(self._grammar, schema, *spellings)):
            raise Impossible("its list of choices allows no value")
        return rule

    def _any(self) -> str:
        made: list[str] = self._grammar.once(("any", self._gemma), list)
        if not made:
            made.append(self._grammar.reserve())
            self._grammar.define(made[0], self._either(partial(self._typed, {}), _TYPES))
        return made[0]

    def _typed(self, schema: Json, kind: str) -> str:
        match kind:
            case "object":
                return self._object(schema)
            case "array":
                return self._array(schema)
            case "string" if self._gemma:
                return self.strings.gemma(schema, self._quote)
            case "string":
                return self.strings.json(schema)
            case "integer" | "number":
                self._grammar.work.spend(10)
                make = numbers.integer if kind == "integer" else numbers.number
                return make(schema, self._plain_numbers)
        return '"true" | "false"' if kind == "boolean" else '"null"'

    def _optional(self, schema: Any) -> str | None:
        """None if no value fits, so that the member or item has to be left out."""
        try:
            return None if schema is False else self._rule(self.shapes.union(schema))
        except Impossible:
            return None

    def _array(self, schema: Json) -> str:
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        places = [self._optional(part) for part in schema.get("prefixItems", [])[:most]]
        *fixed, item = [*places, self._optional(schema.get("items", True))]
        if None in fixed:
            fixed, item = fixed[: fixed.index(None)], None
        if item is None:
            most = len(fixed)
        if most is not None and most < least:
            raise Impossible("an array allows fewer items than its minimum")
        inside, count = "", len(fixed)
        if most is None or most > count:
            more = max(least - count - 1, 0), most and most - count - 1
            inside = f"{item} {self._grammar.repeat(f'{self._comma} {item}', *more)}"
        for count in reversed(range(len(fixed))):
            after = inside and f"({self._comma} {inside}){'?' * (least <= count + 1)}"
            inside = self._grammar.rule(f"{fixed[count]} {after}")
        return self._bracketed("[]", inside, may_be_empty=not least)

    def _object(self, schema: Json) -> str:
        required, named = set(schema.get("required", ())), {}
        parts = members_of(schema)
        self._grammar.work.spend(len(parts))
        for name, part in parts.items():
            needed = name in required
            if value := self._rule(self.shapes.union(part)) if needed else self._optional(part):
                named[name] = f"{self.key(name)} {value}"
        members = Members(named, required, self._other_member(schema, parts), self._comma)
        least, most = schema.get("minProperties", 0), schema.get("maxProperties")
        if members.other and not named and most != 0 and max(least, most or 0) <= MOST_REPEATS:
            more = max(least - 1, 0), most and most - 1
            inside = (
                f"{members.other} {self._grammar.repeat(f'{self._comma} {members.other}', *more)}"
            )
        else:
            inside = (in_any_order if self._lenient else in_order)(self._grammar, members)
        if least and not inside:
            raise Impossible("an object allows fewer members than its minimum")
        return self._bracketed("{}", inside, may_be_empty=not required and not least)

    def _other_member(self, schema: Json, parts: Json) -> str | None:
        """Unlisted members are allowed only where the schema asks for them, or lists none."""
        patterns = schema.get("patternProperties", {})
        asked = schema.get("minProperties", 0) > len(parts) or not schema.get("properties")
        other = schema.get("additionalProperties", asked and not patterns)
        options = []
        for pattern, part in patterns.items():
            if value := self._optional(part):
                options.append((self._matching_name(pattern), value))
        if (value := self._optional(other)) and (name := self._other_name(schema, parts)):
            options.append((name, value))
        members = [f'{name} ":" {self.space} {value}' for name, value in options]
        return self._grammar.either(members) if members else None

    def _matching_name(self, pattern: str) -> str:
        if self._gemma:
            return self._unlisted(())
        return Strings(self._grammar, lenient=True).json({"pattern": pattern})

    def _other_name(self, schema: Json, parts: Json) -> str | None:
        if parts or self._gemma or "propertyNames" not in schema:
            return self._unlisted(parts)
        return self._optional({"allOf": [{"type": "string"}, schema["propertyNames"]]})

    def _unlisted(self, names: Iterable[str]) -> str:
        if self._gemma:
            return other_name(self._grammar, names, self.strings.bare_names(":{}"))
        if not names:
            return self.strings.json({})
        return f'"\\"" {other_name(self._grammar, names, self.strings.json_names())} "\\""'

    def _bracketed(self, brackets: str, inside: str, *, may_be_empty: bool) -> str:
        inside = inside and f"({inside} {self.space}){'?' * may_be_empty}"
        return f'"{brackets[0]}" {self.space} {inside} "{brackets[1]}"'
