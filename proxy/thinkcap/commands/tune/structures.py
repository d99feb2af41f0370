"""Compares JSON and tool calls by their structure. A reply's calls are stored as a JSON list."""

import json
import re
from typing import Any

_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL | re.IGNORECASE)
_ANSWER_KEYS = ("answer", "final_answer", "label", "result", "choice", "class", "category")
_MOST_WORDS = 4  # a longer value is an explanation


def parsed(text: str) -> Any:
    """The object or array that is all of `text`, or None."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict | list) else None


def is_all_of(reply: str) -> bool:
    fenced = _FENCED.fullmatch(reply.strip())
    return parsed(fenced[1] if fenced else reply) is not None


def found_in(reply: str) -> Any:
    """The whole reply, its last fenced block, or what stands between its outermost brackets."""
    bracketed = re.search(r"[\[{].*[\]}]", reply, re.DOTALL)
    texts = [reply, *_FENCED.findall(reply)[::-1], bracketed[0] if bracketed else ""]
    return next((value for text in texts if (value := parsed(text)) is not None), None)


def main_value(value: Any) -> str:
    """What a structure answers when a single value is expected. For a call, that is its name."""
    if calls := _calls(value):
        return " or ".join(dict.fromkeys(call["name"] for call in calls))
    if isinstance(value, dict) and value:
        fields = {key.lower(): item for key, item in value.items()}
        named = (fields[key] for key in _ANSWER_KEYS if key in fields)
        short = (item for item in fields.values() if len(str(item).split()) <= _MOST_WORDS)
        return main_value(next(named, next(short, "")))
    if isinstance(value, list):
        return " or ".join(map(main_value, value))
    return value if isinstance(value, str) else json.dumps(value)


def same(given: Any, expected: Any) -> bool:
    """Calls may come in any order, and so may the members of an object."""
    made, wanted = _calls(given), _calls(expected)
    if made and wanted:
        return sorted(map(_canonical, made)) == sorted(map(_canonical, wanted))
    return _canonical(given) == _canonical(expected)


def _calls(value: Any) -> list[dict[str, Any]]:
    """From one call or a list, with or without OpenAI's wrapping. Empty for anything else."""
    if isinstance(value, dict):
        value = value.get("tool_calls", [value])
    calls = []
    for item in value if isinstance(value, list) else ():
        call = item.get("function", item) if isinstance(item, dict) else None
        if not (
            isinstance(call, dict) and isinstance(call.get("name"), str) and "arguments" in call
        ):
            return []
        arguments = call["arguments"]
        arguments = parsed(arguments) if isinstance(arguments, str) else arguments
        calls.append({"name": call["name"], "arguments": arguments or {}})
    return calls


def _canonical(value: Any) -> str:
    """1 and 1.0 are the same number, and neither is `true`."""
    whole = json.loads(json.dumps(value), parse_float=_whole_if_possible)
    return json.dumps(whole, sort_keys=True)


def _whole_if_possible(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number
