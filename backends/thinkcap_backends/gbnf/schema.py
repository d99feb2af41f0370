"""A JSON schema, as a grammar for its values.

llama-server has its own converter, but no route that returns the result, and a call's grammar has
to wrap it in the model's syntax.
"""

import json
from collections.abc import Sequence
from typing import Any

from thinkcap_backends.constraints.syntax import GEMMA_QUOTE
from thinkcap_backends.constraints.tools import resolve
from thinkcap_backends.gbnf import numbers
from thinkcap_backends.gbnf.notation import Grammar, Unsupported, literal, repeated
from thinkcap_backends.gbnf.pattern import Pattern
from thinkcap_backends.leg import Json

_TYPES = ("object", "array", "string", "number", "boolean", "null")
_IMPLIED_TYPES = {
    "object": ("properties", "additionalProperties", "required"),
    "array": ("items", "prefixItems"),
    "string": ("pattern", "format", "minLength", "maxLength"),
}
_DATE = r"[1-9]\d{3}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_FORMATS = {
    "date": f"^{_DATE}$",
    "time": f"^{_TIME}$",
    "date-time": f"^{_DATE}T{_TIME}$",
    "uuid": r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$",
}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_IGNORED = {
    *("not", "if", "multipleOf", "uniqueItems", "contains", "minProperties", "maxProperties"),
    *("patternProperties", "dependentRequired", "dependentSchemas"),
}
_CHARACTER = r'[^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" [0-9a-fA-F]{4})'
_MOST_VISITS = 20_000
_SPACE = r'(" " | "\n" [ \t]{0,24})?'  # bounded, or a model may pad for ever


class Values:
    """Adds rules for the parts of one schema to a grammar."""

    def __init__(
        self, grammar: Grammar, root: Any, *, lenient: bool = False, gemma: bool = False
    ) -> None:
        """`lenient` leaves free what cannot be expressed. `gemma` is that model's notation."""
        self.space = grammar.rule(_SPACE)
        self.unenforced: set[str] = set()
        """Keywords that were met, and that the rules do not hold a value to."""
        self._grammar = grammar
        self._root = root
        self._lenient = lenient
        self._gemma = gemma
        self._references: dict[str, str] = {}
        self._anything: str | None = None
        self._visits = 0

    def rule(self, schema: Any) -> str:
        try:
            return self._grammar.rule(self._body(schema))
        except (Unsupported, TypeError, AttributeError, ValueError, RecursionError) as error:
            if self._lenient:
                return self._any()
            if isinstance(error, Unsupported):
                raise
            raise Unsupported(f"this part is malformed: {json.dumps(schema)[:200]}") from error

    def key(self, name: str) -> str:
        return f'{literal(name if self._gemma else self._dump(name))} ":" {self.space}'

    def flattened(self, schema: Json) -> Json:
        """The schema with what `$ref` and `allOf` add to it merged in."""
        self._spend()
        merged = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        parts = [self._target(schema["$ref"])] if "$ref" in schema else []
        for part in [*parts, *schema.get("allOf", ())]:
            merged = _merge(self.flattened(part), merged)
        return merged

    def _body(self, schema: Any) -> str:
        if schema is True:
            return self._any()
        if "$ref" in schema:
            return self._reference(schema["$ref"])
        schema = self.flattened(schema)
        self.unenforced |= {key for key in _IGNORED if schema.get(key)}
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return self._either([literal(self._dump(value)) for value in values])
        for key in ("anyOf", "oneOf"):
            if key in schema:
                shared = {name: value for name, value in schema.items() if name != key}
                return self._either([self.rule(_merge(shared, part)) for part in schema[key]])
        implied = [kind for kind, keys in _IMPLIED_TYPES.items() if any(k in schema for k in keys)]
        kinds = schema.get("type", implied or None)
        if kinds is None:
            return self._any()
        kinds = [kinds] if isinstance(kinds, str) else kinds
        return self._either([self._typed(kind.lower(), schema) for kind in kinds])

    def _either(self, options: Sequence[str]) -> str:
        if not options:
            raise Unsupported("an empty list of choices allows no value")
        return " | ".join(options)

    def _spend(self) -> None:
        """References can make a small schema stand for an enormous one."""
        self._visits += 1
        if self._visits > _MOST_VISITS:
            raise Unsupported(f"it has more than {_MOST_VISITS} parts")

    def _target(self, reference: str) -> Any:
        if (target := resolve(reference, self._root)) is None:
            raise Unsupported(f"the reference {reference!r} leads nowhere within the schema")
        return target

    def _reference(self, reference: str) -> str:
        if reference not in self._references:
            target = self._target(reference)
            self._refuse_cycle(target, {reference})
            name = self._references[reference] = self._grammar.reserve()
            self._grammar.define(name, self.rule(target))
        return self._references[reference]

    def _refuse_cycle(self, schema: Any, seen: set[str]) -> None:
        """A reference that comes back to itself before any text would be left recursion."""
        if not isinstance(schema, dict):
            return
        self._spend()
        if (reference := schema.get("$ref")) in seen:
            raise Unsupported(f"the reference {reference!r} is defined by itself")
        if reference:
            self._refuse_cycle(self._target(reference), seen | {reference})
        for part in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            self._refuse_cycle(part, seen)

    def _any(self) -> str:
        if self._anything is None:
            self._anything = self._grammar.reserve()
            kinds = [self._typed(kind, {}) for kind in _TYPES]
            self._grammar.define(self._anything, self._either(kinds))
        return self._anything

    def _typed(self, kind: str, schema: Json) -> str:
        match kind:
            case "object":
                return self._object(schema)
            case "array":
                return self._array(schema)
            case "string":
                return self._string(schema)
            case "integer":
                return numbers.integer(schema)
            case "number":
                if (body := numbers.number(schema)) == numbers.NUMBER:
                    self.unenforced |= _BOUNDS & schema.keys()
                return body
            case "boolean":
                return '"true" | "false"'
            case "null":
                return '"null"'
        raise Unsupported(f"there is no type {kind!r}")

    def _string(self, schema: Json) -> str:
        quote = literal(GEMMA_QUOTE if self._gemma else '"')
        if expression := schema.get("pattern") or _FORMATS.get(schema.get("format", "")):
            try:
                if inside := Pattern(self._grammar, escaped=not self._gemma).translate(expression):
                    self.unenforced |= {"minLength", "maxLength"} & schema.keys()
                    return f"{quote} {inside} {quote}"
            except Unsupported:
                if not self._lenient:
                    raise
            self.unenforced.add("pattern")
        if self._gemma:
            return f"{quote} {self._grammar.through(GEMMA_QUOTE)}"
        character = self._grammar.rule(_CHARACTER)
        inside = repeated(character, schema.get("minLength", 0), schema.get("maxLength"))
        return f"{quote} {inside} {quote}"

    def _array(self, schema: Json) -> str:
        items, comma = schema.get("items", True), f'"," {self.space}'
        least, most = schema.get("minItems", 0), schema.get("maxItems")
        if fixed := schema.get("prefixItems", items if isinstance(items, list) else None):
            inside = f" {comma} ".join(map(self.rule, fixed))
        elif most == 0 or items is False:
            inside = ""
        else:
            item = self.rule(items)
            others = repeated(f"{comma} {item}", max(least - 1, 0), most and most - 1)
            inside = f"({item} {others}){'' if least else '?'}"
        return f'"[" {self.space} {inside} {self.space} "]"'

    def _object(self, schema: Json) -> str:
        """Members come in the schema's order, and unlisted ones only where it asks for them."""
        required = schema.get("required", ())
        properties = dict(schema.get("properties", {}))
        properties |= {name: True for name in required if name not in properties}
        comma, rule = f'"," {self.space}', self._grammar.rule
        # Built from the end: what may stand first, and what may follow an earlier member.
        first = later = '""'
        extra = schema.get("additionalProperties", not properties)
        if extra is not False:
            key = "[^:{}]+" if self._gemma else self.rule({"type": "string"})
            member = rule(f'{key} ":" {self.space} {self.rule(extra)}')
            later = rule(f"({comma} {member})*")
            first = rule(f"({member} {later})?")
        for name in reversed(sorted(properties) if self._gemma else properties):
            if properties[name] is False:
                continue
            present = f"{self.key(name)} {self.rule(properties[name])} {later}"
            first, later = (
                rule(present + ("" if name in required else f" | {first}")),
                rule(f"{comma} {present}" + ("" if name in required else f" | {later}")),
            )
        return f'"{{" {self.space} {first} {self.space} "}}"'

    def _dump(self, value: Any) -> str:
        if self._gemma and isinstance(value, str):
            return GEMMA_QUOTE + value + GEMMA_QUOTE
        return json.dumps(value, ensure_ascii=False)


def _merge(base: Json, other: Any) -> Json:
    if other is True:
        return base
    merged: Json = base | other
    if "properties" in merged:
        merged["properties"] = base.get("properties", {}) | other.get("properties", {})
    if "required" in merged:
        merged["required"] = [*base.get("required", ()), *other.get("required", ())]
    return merged
