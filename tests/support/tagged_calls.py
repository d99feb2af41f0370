"""Writes calls in each syntax, and checks them against reader and grammar."""

import json

from tests.support.calls import parsed, read
from tests.support.gbnf import call_grammar
from thinkcap_backends.grammar.gbnf.listed import in_gemma
from thinkcap_backends.grammar.syntax import CALL_ID, NAME, SYNTAXES, Tags
from thinkcap_backends.grammar.tools import Toolset

TAGGED = [name for name, syntax in SYNTAXES.items() if isinstance(syntax.arguments, Tags)]
TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def tool(optional=(), **properties):
    return {"properties": properties, "required": [p for p in properties if p not in optional]}


FIND = tool(["depth"], path=TEXT, name=TEXT, limit=WHOLE, depth=WHOLE)


def body(name, arguments, unclosed=()):
    """A call up to its tail, with the arguments in the order given."""
    syntax = SYNTAXES[name]
    head, tags = syntax.heads[0][1].replace(NAME, "run").replace(CALL_ID, "0"), syntax.arguments
    if tags == "json":
        return head + json.dumps(arguments)
    if tags == "gemma":
        return head + "{" + ",".join(f"{k}:{in_gemma(v)}" for k, v in arguments.items()) + "}"
    for key, value in arguments.items():
        bare = isinstance(value, str)
        lead = tags.value if bare else tags.json_value or tags.value
        head += f"{tags.key}{key}{lead}{value if bare else json.dumps(value)}"
        head += "\n" if key in unclosed else tags.end
    return head


def call(name, arguments, unclosed=()):
    return body(name, arguments, unclosed) + SYNTAXES[name].tail + SYNTAXES[name].closer


def grammar(name, schema):
    return call_grammar(Toolset(SYNTAXES[name], {"run": schema}), SYNTAXES[name].openers[0], "")


def check(judge, name, schema, text, *calls):
    assert judge.accepts(grammar(name, schema), text), text
    for pieces in ([text], text):
        reader = read(name, pieces, schema)
        assert (parsed(reader), reader.rest.strip()) == ([("run", each) for each in calls], "")
