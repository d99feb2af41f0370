"""A grammar for tool calls, in a model's own syntax."""

import re
from collections.abc import Mapping
from typing import Any

from thinkcap_backends.constraints.kinds import Unsupported
from thinkcap_backends.constraints.syntax import CALL_ID, NAME, Tags
from thinkcap_backends.constraints.tools import Toolset, types_of
from thinkcap_backends.gbnf.notation import Grammar, literal, repeated
from thinkcap_backends.gbnf.schema import Values
from thinkcap_backends.leg import Json

_MOST_CALLS = 64  # a small model can repeat one call until its context is full


class Calls:
    """Adds rules for calls to one set of tools to a grammar."""

    def __init__(self, grammar: Grammar, tools: Toolset) -> None:
        self._grammar = grammar
        self._syntax = tools.syntax
        self._several = tools.several
        self._arguments = {name: self._read(schema) for name, schema in tools.schemas.items()}

    def section(self, opener: str, written: str) -> str | None:
        if not (first := self._call(opener, written)):
            return None
        another = self._grammar.rule(
            f"{_loose(self._syntax.between or '')} {self._call(opener, '')}"
        )
        more = repeated(another, 0, _MOST_CALLS - 1)
        return f"{first} {more if self._several else ''} {_loose(self._syntax.closer)}"

    def _call(self, opener: str, written: str) -> str | None:
        options = [
            f"{_loose(rest)} {arguments} {_loose(self._syntax.tail)}"
            for name, arguments in self._arguments.items()
            for head in self._syntax.heads_after(opener)
            if (rest := _remainder(head.replace(NAME, name), written)) is not None
        ]
        return self._grammar.either(options) if options else None

    def _read(self, root: Json) -> str:
        notation = self._syntax.arguments
        values = Values(self._grammar, root, lenient=True, gemma=notation == "gemma")
        try:
            schema = values.flattened(root)
            properties = dict(schema.get("properties", {}))
            required = [name for name in properties if name in schema.get("required", ())]
        except (Unsupported, TypeError, AttributeError, ValueError, RecursionError):
            schema, properties, required = {}, {}, []
        if isinstance(notation, Tags):
            members = {
                name: self._tagged(notation, literal(name), values, part, types_of(part, root))
                for name, part in properties.items()
            }
            if not members and "properties" not in schema:
                free = self._tagged(notation, r'[^<>"\n]+', values, True, set())
                return self._grammar.rule(f"({free})*")
            return self._any_order(members, required, '""')
        if not properties or schema.get("additionalProperties"):
            closed = {"additionalProperties": False} if "properties" in schema else {}
            return values.rule(closed | schema | {"type": "object"})
        members = {
            key: f"{values.key(key)} {values.rule(part)}" for key, part in properties.items()
        }
        order = sorted(required) if notation == "gemma" else required
        inside = self._any_order(members, order, f'"," {values.space}')
        return self._grammar.rule(f'"{{" {values.space} {inside} {values.space} "}}"')

    def _any_order(self, members: dict[str, str], required: list[str], comma: str) -> str:
        """Optional members may stand anywhere, so that a model that starts late loses none."""
        rule = self._grammar.rule
        needed = [rule(members[name]) for name in required]
        if len(needed) == len(members):
            return rule(f" {comma} ".join(needed) or '""')
        optional = self._grammar.either(m for name, m in members.items() if name not in required)
        most = len(members) - len(needed)  # a member may come twice, but not for ever
        further = rule(repeated(rule(f"{comma} {optional}"), 0, most))
        if not needed:
            return rule(f"({optional} {further})?")
        before = repeated(rule(f"{optional} {comma}"), 0, most)
        return rule(f"{before} " + f" {comma} ".join(f"{member} {further}" for member in needed))

    def _tagged(self, tags: Tags, key: str, values: Values, schema: Any, types: set[str]) -> str:
        closer = tags.end.strip()
        choices = schema.get("enum") if isinstance(schema, dict) else None
        if types == {"string"} and isinstance(choices, list) and choices:
            choice = self._grammar.either(literal(str(text)) for text in choices)
            value = f"{_loose(tags.value)} {choice} {_loose(tags.end)}"
        else:
            options = []
            if "string" in types or not types:
                after = _loose(tags.end.partition(closer)[2])
                text = self._grammar.through(closer)
                options.append(f"{_loose(tags.value.rstrip())} {text} {after}")
            if types != {"string"} and (tags.json_value or not options):
                lead = _loose(tags.json_value or tags.value)
                options.append(f"{lead} {values.rule(schema)} {_loose(tags.end)}")
            value = self._grammar.either(options)
        return f"{_loose(tags.key.rstrip())} {key} {value}"


def _loose(text: str) -> str:
    """`text`, with its white space optional."""
    parts = filter(None, re.split(rf"(\s+|{CALL_ID})", text))
    rules = (
        "[0-9A-Za-z]{1,9}" if part == CALL_ID else literal(part) + "?" * part.isspace()
        for part in parts
    )
    return " ".join(rules) or '""'


def _remainder(head: str, written: str) -> str | None:
    for character in "".join(written.split()):
        head = head.lstrip()
        if not head.startswith(character):
            return None
        head = head[1:]
    return head


def marker(text: str, special: Mapping[str, int]) -> str:
    """`text`, with each special token in it as that very token."""
    inside = sorted((spelling for spelling in special if spelling in text), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, inside))})", text) if inside else [text]
    return " ".join(f"<[{special[part]}]>" if part in special else literal(part) for part in parts)
