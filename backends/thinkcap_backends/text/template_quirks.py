"""What llama-server changes in a conversation for the sake of one family's template.

Like llama-server, this recognizes a family by pieces of its template's text.
"""

from collections.abc import Callable, Mapping
from typing import Any

from thinkcap_backends.leg import Json

Quirk = Callable[[list[Json], Mapping[str, Any]], list[Json]]
"""Takes the messages and the template's variables, and gives new messages."""


def quirks_of(source: str) -> list[Quirk]:
    def has(*signs: str) -> bool:
        return all(sign in source for sign in signs)

    harmony = has("<|channel|>")
    known: list[tuple[bool, Quirk]] = [
        (not harmony, _developer_as_system),
        (has("You have access to the following functions in JSONSchema format"), _trimmed),
        (harmony and not has("<|constrain|>xml", "rfl:parameter"), _thought_replaces_preamble),
        (has("<|tool_list_start|>") or has("List of tools: "), _thought_as_field),
        (has("[SYSTEM_PROMPT]", "[TOOL_CALLS]", "[ARGS]") and not has("[CALL_ID]"), _as_parts),
        (has("<|ifm|im_start|>", "<ifm|tool_calls>"), _always_a_thought),
        (has("[source_lang_code]", "[target_lang_code]"), _with_languages),
    ]
    return [quirk for applies, quirk in known if applies]


def defaults_of(source: str) -> Json:
    """llama-server asks for thinking wherever it can parse it, and it cannot parse Apertus's."""
    return {"enable_thinking": "Deliberation: " not in source}


def missing_opener(source: str, prompt: str) -> str:
    """After a call that came with text, Gemma 4's template ends the turn and opens no other."""
    ended = prompt.endswith("<turn|>\n") and "'<|tool_call>call:'" in source
    return "<|turn>model\n" if ended else ""


def _developer_as_system(messages: list[Json], _: object) -> list[Json]:
    return [m | {"role": "system"} if m["role"] == "developer" else m for m in messages]


def _trimmed(messages: list[Json], _: object) -> list[Json]:
    """StepFun's models fall into loops after stray white space."""
    texts = ("content", "reasoning_content")
    return [m | {key: m[key].strip(" \t\n\v\f\r") for key in texts if key in m} for m in messages]


def _thought_as_field(messages: list[Json], _: object) -> list[Json]:
    return [
        m | {"thinking": m["reasoning_content"]} if "reasoning_content" in m else m
        for m in messages
    ]


def _thought_replaces_preamble(messages: list[Json], variables: object) -> list[Json]:
    """gpt-oss's template refuses a call that comes with both a thought and text."""
    return [
        _without(m, "content") if "thinking" in m and "tool_calls" in m else m
        for m in _thought_as_field(messages, variables)
    ]


def _as_parts(messages: list[Json], _: object) -> list[Json]:
    """Ministral takes a thought as a part of the content."""

    def convert(message: Json) -> Json:
        thought = message.get("reasoning_content")
        parts = [{"type": "thinking", "thinking": thought}] if thought else []
        parts.append({"type": "text", "text": message["content"]})
        return _without(message, "reasoning_content") | {"content": parts}

    return [convert(m) if m["role"] in ("system", "assistant") else m for m in messages]


def _always_a_thought(messages: list[Json], _: object) -> list[Json]:
    return [{"reasoning_content": ""} | m if m["role"] == "assistant" else m for m in messages]


def _with_languages(messages: list[Json], variables: Mapping[str, Any]) -> list[Json]:
    """TranslateGemma wants each request to name its two languages."""
    codes = {key: variables.get(key, "en-GB") for key in ("source_lang_code", "target_lang_code")}
    return [
        m | {"content": [{"type": "text", "text": m["content"], **codes}]}
        if m["role"] == "user"
        else m
        for m in messages
    ]


def _without(message: Json, key: str) -> Json:
    return {name: value for name, value in message.items() if name != key}
