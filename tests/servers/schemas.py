"""Schemas that take the servers' puppet off its script."""

import json

# A key that begins with a hex digit is what a careless escape of its quote would corrupt.
SCHEMA = {
    "type": "object",
    "properties": {"answer": {"enum": ["yes", "no"]}, "decided": {"const": "é"}},
    "required": ["answer", "decided"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "verdict", "schema": SCHEMA}}


def letters(count):
    """A schema that takes the puppet off its script, where sampling shows."""
    schema = {"type": "string", "pattern": f"^[a-z]{{{count}}}$"}
    return {"type": "json_schema", "json_schema": {"name": "letters", "schema": schema}}


def is_a_verdict(answer):
    return json.loads(answer) in [{"answer": word, "decided": "é"} for word in ("yes", "no")]
