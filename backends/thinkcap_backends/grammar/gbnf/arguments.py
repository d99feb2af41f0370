"""Rules for the arguments of a call, in a model's own notation."""

import re
from typing import Any

from thinkcap_backends.grammar.gbnf import listed
from thinkcap_backends.grammar.gbnf.members import Members, in_any_order, other_name
from thinkcap_backends.grammar.gbnf.notation import Grammar, literal
from thinkcap_backends.grammar.gbnf.schema import Values
from thinkcap_backends.grammar.keywords import members_of
from thinkcap_backends.grammar.limits import Unsupported
from thinkcap_backends.grammar.parameters import objects_in
from thinkcap_backends.grammar.shapes import Union
from thinkcap_backends.grammar.syntax import CALL_ID, Tags
from thinkcap_backends.grammar.tools import Toolset
from thinkcap_backends.leg import Json

_VARYING = re.compile(rf"(\s+|{CALL_ID})")


def arguments(grammar: Grammar, tools: Toolset) -> list[str]:
    """A rule for each tool. One whose schema is past a limit may be given any arguments."""
    free = _arguments(grammar, tools, {})
    rules = []
    for schema in tools.schemas.values():
        try:
            with grammar.attempt(), grammar.work.half():
                rules.append(_arguments(grammar, tools, schema))
        except (Unsupported, RecursionError):
            rules.append(free)
    return rules


def _arguments(grammar: Grammar, tools: Toolset, root: Json) -> str:
    notation, values = tools.syntax.arguments, Values(grammar, root, tools.plain_numbers, tools)
    make = (
        _Tagged(grammar, notation, values).object if isinstance(notation, Tags) else values.object
    )
    return grammar.either(map(make, objects_in(values.shapes, root)))


class _Tagged:
    """Arguments between tags. A value's closing tag is optional, because models forget it."""

    def __init__(self, grammar: Grammar, tags: Tags, values: Values) -> None:
        self._grammar = grammar
        self._tags = tags
        self._values = values
        self._known: dict[Union, str] = {}
        self._key = loose(tags.key.rstrip())
        self._end = grammar.rule(f'{loose(tags.end)} | "\\n"?')

    def object(self, schema: Json) -> str:
        parts, required = members_of(schema), set(schema.get("required", ()))
        named = {
            name: f"{self._key} {literal(name)} {self._value(part)}"
            for name, part in parts.items()
            if part is not False or name in required
        }
        other = None
        rest = "patternProperties" in schema or schema.get("additionalProperties", True)
        if rest is not False:
            name = other_name(self._grammar, parts, self._values.strings.bare_names(r'<>"\n'))
            other = f"{self._key} {name} {self._value(rest)}"
        inside = in_any_order(self._grammar, Members(named, required, other, '""'))
        return f"{inside}{'' if required else '?'}" if inside else '""'

    def _value(self, schema: Any) -> str:
        union = self._values.shapes.union(schema)
        self._grammar.work.spend(len(union) // 16)
        if union not in self._known:
            self._known[union] = self._grammar.either(self._forms(schema))
        return self._known[union]

    def _forms(self, schema: Any) -> list[str]:
        tags, choices = self._tags, self._values.shapes.of(schema) or [{}]
        typed = [(choice, self._values.shapes.types(choice)) for choice in choices]
        forms = [self._string(choice) for choice, types in typed if "string" in types or not types]
        if any(types - {"string"} or (tags.json_value and not types) for _, types in typed):
            lead = loose(tags.json_value or tags.value)
            forms.append(f"{lead} {self._not_a_string(schema, typed)} {self._end}")
        return forms

    def _not_a_string(self, schema: Any, typed: list[tuple[Json, frozenset[str]]]) -> str:
        """A string in quotes would be read with its quotes, so JSON is only for other types."""
        if self._tags.json_value or not any("string" in types for _, types in typed):
            return self._values.rule(schema)
        others = [choice | {"type": sorted(types - {"string"})} for choice, types in typed]
        return self._values.rule({"anyOf": [choice for choice in others if choice["type"]]})

    def _string(self, schema: Json) -> str:
        tags = self._tags
        if "enum" in schema:
            text = listed.rule(self._grammar, schema, listed.if_string)
        else:
            text = self._values.strings.bare(schema)
        if text:
            return f"{loose(tags.value)} {text} {self._end}"
        # The text may quote its closing tag, which ends it only where another tag follows.
        ends = {tags.end, tags.end.rstrip() if tags.may_run_on else tags.end}
        text = self._grammar.without(tuple(f"{end}<" for end in sorted(ends)))
        return f"{loose(tags.value.rstrip())} {text} {self._end}"


def loose(text: str) -> str:
    """`text`, with its white space optional."""
    rules = (
        "[0-9A-Za-z]{1,9}" if part == CALL_ID else literal(part) + "?" * part.isspace()
        for part in filter(None, _VARYING.split(text))
    )
    return " ".join(rules) or '""'
