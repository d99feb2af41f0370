"""A model's Jinja chat template, rendered in a sandbox the way llama-server renders it."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from thinkcap_backends.errors import Rejected, SetupError
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat

# This pair only marks text for training. Another block keeps its effect on white space.
_GENERATION_TAG = re.compile(r"(\{%-?\s*)(end)?generation(\s*-?%\})")


class ChatTemplate:
    def __init__(self, source: str, bos: str = "", eos: str = "") -> None:
        environment = SandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", "jinja2.ext.do"],
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {
            "raise_exception": _refuse,
            "strftime_now": lambda pattern: datetime.now().strftime(pattern),
            "bos_token": bos,
            "eos_token": eos,
        }
        self._knows_developer = "developer" in source
        try:
            self._template = environment.from_string(_GENERATION_TAG.sub(_plain_block, source))
        except jinja2.TemplateSyntaxError as error:
            raise SetupError(
                f"the chat template is broken at line {error.lineno} ({error.message}): "
                "pass a working one with --chat-template"
            ) from error

    def render(self, chat: Chat, *, generation_prompt: bool = True) -> str:
        variables = {"enable_thinking": True, **chat.variables}
        variables["add_generation_prompt"] = generation_prompt
        if chat.tools:
            variables["tools"] = list(chat.tools)
        try:
            return self._template.render(
                variables, messages=[self._adapt(message) for message in chat.messages]
            )
        except Exception as error:  # a template is a program, and may fail in any way
            raise Rejected(f"the model's chat template refuses this request: {error}") from error

    def _adapt(self, message: Json) -> Json:
        adapted = {**message, "content": message.get("content") or ""}
        if message["role"] == "developer" and not self._knows_developer:
            adapted["role"] = "system"
        if thought := message.get("reasoning_content"):
            adapted |= {"thinking": thought, "reasoning": thought}
        if calls := message.get("tool_calls"):
            adapted["tool_calls"] = [_with_parsed_arguments(call) for call in calls]
        return adapted


def _with_parsed_arguments(call: Json) -> Json:
    function = call["function"]
    try:
        arguments = json.loads(function["arguments"] or "{}")
    except ValueError:
        return call
    return {**call, "function": {**function, "arguments": arguments}}


def _plain_block(tag: re.Match[str]) -> str:
    return f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}"


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, default=list, **options)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
