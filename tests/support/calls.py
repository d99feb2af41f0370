"""Reads calls with no engine."""

import json

from tests.support.toy import whole_calls
from thinkcap.model.families.calls import CallReader
from thinkcap_backends.grammar.syntax import SYNTAXES
from thinkcap_backends.grammar.tools import Toolset

SCHEMA = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "description": "d"},
        "count": {"type": "integer", "description": "d"},
        "list": {"type": "array", "items": {"type": "number"}, "description": "d"},
        "note": {"type": "string", "description": "d"},
    },
    "required": ["code"],
}


def read(name, pieces, schema=SCHEMA):
    syntax = SYNTAXES[name]
    reader = CallReader(Toolset(syntax, {"run": schema}), syntax.openers[0], str)
    for piece in pieces:
        if not reader.done:
            reader.decode(piece)
    if not reader.done:
        reader.flush()
    return reader


def parsed(reader):
    return [(name, json.loads(text)) for name, text in whole_calls(reader.events)]
