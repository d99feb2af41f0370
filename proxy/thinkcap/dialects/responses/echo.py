"""The settings that a response repeats, in the form that the Open Responses schema requires."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from thinkcap_backends.leg import Json

_AS_SENT: dict[str, tuple[Any, ...]] = {
    "background": (bool, False),
    "instructions": (str, None),
    "max_output_tokens": (int, None),
    "metadata": (dict, {}),
    "parallel_tool_calls": (bool, True),
    "previous_response_id": (str, None),
    "prompt_cache_key": (str, None),
    "safety_identifier": (str, None),
    "store": (bool, False),
}
"""Each field's type, and its value where the request has none of that type."""
# The schema allows no null for these, so OpenAI's defaults stand in for the engine's.
_SAMPLING = {"temperature": 1.0, "top_p": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_ALWAYS: Json = {
    "max_tool_calls": None,
    "service_tier": "default",
    "top_logprobs": 0,
    "truncation": "disabled",
}
_EFFORTS = ("none", "low", "medium", "high", "xhigh")
_SUMMARIES = ("auto", "concise", "detailed")


def echo(body: Json) -> Json:
    settings = {name: _typed(body, name, *usual) for name, usual in _AS_SENT.items()}
    for name, usual in _SAMPLING.items():
        settings[name] = usual
        with suppress(KeyError, TypeError, ValueError):
            settings[name] = float(body[name])
    reasoning = _typed(body, "reasoning", dict, {})
    effort = reasoning.get("effort")
    asked = {"effort": effort if effort in _EFFORTS else None, "summary": summary_asked(body)}
    return {
        **settings,
        **_ALWAYS,
        "reasoning": asked if reasoning else None,
        "text": {"format": _format(_typed(_typed(body, "text", dict, {}), "format", dict, {}))},
        "tool_choice": _choice(body.get("tool_choice") or "auto"),
        "tools": list(_tools(_typed(body, "tools", list, []))),
    }


def summary_asked(body: Json) -> str | None:
    reasoning = _typed(body, "reasoning", dict, {})
    asked = reasoning.get("summary") or reasoning.get("generate_summary")
    return asked if asked in _SUMMARIES else None


def _typed(owner: Json, name: str, kind: type, default: Any) -> Any:
    value = owner.get(name)
    return value if type(value) is kind else default


def _format(given: Json) -> Json:
    kind = str(given.get("type") or "text").strip().lower()
    if kind != "json_schema":
        return {"type": kind}
    return {
        "type": kind,
        "name": _typed(given, "name", str, "response"),
        "description": _typed(given, "description", str, None),
        "schema": None,  # Open Responses allows nothing else here.
        "strict": _typed(given, "strict", bool, True),
    }


def _choice(given: Any) -> Any:
    if isinstance(given, str):
        return given.strip().lower()
    allows_some = given.get("type") == "allowed_tools"
    return given | {"mode": given.get("mode") or "auto"} if allows_some else given


def _tools(tools: list[Json]) -> Iterator[Json]:
    """Those that the model was offered, which no hosted tool is."""
    for tool in tools:
        kind = tool.get("type") or "function"
        if kind == "function":
            required = dict.fromkeys(("description", "parameters", "strict"))
            yield required | tool | {"type": kind}
        elif kind in ("custom", "namespace"):
            yield tool
