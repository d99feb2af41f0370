"""A model's Jinja chat template, rendered in a sandbox the way llama-server renders it."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import jinja2

from thinkcap_backends.errors import Rejected, SetupError
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.template_jinja import compile_template
from thinkcap_backends.text.template_quirks import defaults_of, missing_opener, quirks_of

_PROBE = "Xprobe"
_USER: Json = {"role": "user", "content": "Hello"}


class ChatTemplate:
    """Turns a conversation into the prompt that llama-server's /apply-template would give."""

    def __init__(self, source: str, bos: str = "", eos: str = "") -> None:
        try:
            self._template = compile_template(source, bos, eos)
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(
                f"the chat template is broken at line {error.lineno} ({error.message}): "
                "pass a working one with --chat-template"
            ) from error
        self._source = source
        self._quirks, self._defaults = quirks_of(source), defaults_of(source)
        turns = [_USER, {"role": "assistant", "content": "Hi"}, _USER | {"content": _PROBE}]
        self._needs_parts = not self._shows(turns) and self._shows(turns, in_parts=True)
        system = {"role": "system", "content": _PROBE}
        self._takes_system = self._shows([system, _USER], self._needs_parts)
        self._takes_objects = self._shows(_exchange({"key": _PROBE}), self._needs_parts)

    def render(self, chat: Chat, *, generation_prompt: bool = True) -> str:
        variables = _variables(self._defaults | dict(chat.variables))
        variables["add_generation_prompt"] = generation_prompt
        if chat.tools:
            variables["tools"] = list(chat.tools)
        try:
            prompt = self._template.render(variables, messages=self._adapt(chat))
        except Exception as error:  # a template is a program, and may fail in any way
            raise Rejected(f"the model's chat template refuses this request: {error}") from error
        return prompt + missing_opener(self._source, prompt) if generation_prompt else prompt

    def render_as_given(self, chat: Chat) -> str:
        """With no variables but the chat's, as vLLM and SGLang render. Empty if it is refused."""
        try:
            messages = self._adapt(chat)
            return self._template.render(
                chat.variables, messages=messages, add_generation_prompt=True
            )
        except Exception:
            return ""

    @property
    def placeholder(self) -> str:
        """What the template writes for an image. Empty if it takes none."""
        text = {"type": "text", "text": _PROBE}
        plain, seen = (
            self.render_as_given(Chat([_USER | {"content": parts}])).partition(_PROBE)
            for parts in ([text], [{"type": "image"}, text])
        )
        is_a_mere_insertion = plain[1:] == seen[1:] and seen[0].startswith(plain[0])
        added = seen[0].removeprefix(plain[0]) if is_a_mere_insertion else ""
        return "" if "'type'" in added else added  # It has only printed the list of parts.

    def _adapt(self, chat: Chat) -> list[Json]:
        messages = [self._plain(message) for message in chat.messages]
        if not self._takes_system and messages and messages[0]["role"] in ("system", "developer"):
            system, *messages = messages
            if messages:
                messages[0]["content"] = f"{system['content']}\n{messages[0]['content']}"
        for quirk in self._quirks:
            messages = quirk(messages, chat.variables)
        return list(map(_in_parts, messages)) if self._needs_parts else messages

    def _plain(self, message: Json) -> Json:
        """Only the fields that llama-server hands on, and none of them empty but the content."""
        plain = {"role": message["role"], "content": message.get("content") or ""}
        optional = ("reasoning_content", "name", "tool_call_id")
        plain |= {key: message[key] for key in optional if message.get(key)}
        if calls := message.get("tool_calls"):
            plain["tool_calls"] = [self._plain_call(call) for call in calls]
        return plain

    def _plain_call(self, call: Json) -> Json:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if self._takes_objects:
            with suppress(ValueError):
                arguments = json.loads(arguments or "{}")
        plain = {"type": "function", "function": {"name": name, "arguments": arguments}}
        return plain | {"id": call["id"]} if call.get("id") else plain

    def _shows(self, messages: list[Json], in_parts: bool = False) -> bool:
        """Whether the template takes these messages, and puts the probe among them in its text."""
        # Some templates insist on a thought, even an empty one.
        messages = [{"reasoning_content": ""} | (_in_parts(m) if in_parts else m) for m in messages]
        try:
            text = self._template.render(messages=messages, tools=[], add_generation_prompt=True)
        except Exception:
            return False
        return _PROBE in text


def _variables(given: Mapping[str, Any]) -> Json:
    """Add llama-server's defaults, and the names that other templates use for the same wish."""
    today = datetime.now()
    variables: Json = {
        "preserve_reasoning": True,
        "datetime": today.strftime("%b %d %Y"),
        "date_string": today.strftime("%d %b %Y"),
        **given,
    }
    implied: Json = {}
    if isinstance(keep := variables["preserve_reasoning"], bool):
        drops = ("clear_thinking", "truncate_history_thinking", "drop_thinking")
        implied |= {"preserve_thinking": keep, **dict.fromkeys(drops, not keep)}
    if (effort := variables.get("reasoning_effort")) and isinstance(effort, str):
        implied["reasoning_strength"] = effort
    return implied | variables


def _in_parts(message: Json) -> Json:
    content = message.get("content")
    if not isinstance(content, str):
        return message
    return message | {"content": [{"type": "text", "text": content}]}


def _exchange(arguments: Json) -> list[Json]:
    function = {"name": "tool", "arguments": arguments}
    call = {"id": "call00001", "type": "function", "function": function}
    return [
        _USER,
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": "Done", "tool_call_id": call["id"]},
    ]
