"""Works out from a chat template and a vocabulary how a model thinks and calls tools."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from thinkcap.core.events import CallArguments
from thinkcap.model.families.calls import CallReader
from thinkcap.model.families.family import FAMILIES, THINK, Family
from thinkcap_backends.errors import Failure, Rejected
from thinkcap_backends.grammar.syntax import HERMES, SYNTAXES, Syntax
from thinkcap_backends.grammar.tools import Toolset
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat
from thinkcap_backends.text.template import ChatTemplate

EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_EFFORT_VARIABLES = ("reasoning_effort", "reasoning_strength")

_QUESTION, _THOUGHT, _ANSWER, _OUTPUT = "Qprobe", "Rprobe", "Aprobe", "Oprobe"
_ARGUMENTS = {"count": 3, "text": " two\nlines "}
_PARAMETERS = {
    "type": "object",
    "properties": {
        "count": {"type": "integer", "description": "a number"},
        "text": {"type": "string", "description": "a text"},
    },
    "required": ["count", "text"],
}
_TOOL = {
    "type": "function",
    "function": {"name": "probe", "description": "a probe", "parameters": _PARAMETERS},
}
_CALL = {
    "id": "probe0001",
    "type": "function",
    "function": {"name": "probe", "arguments": json.dumps(_ARGUMENTS)},
}
_USER = {"role": "user", "content": _QUESTION}
_RESULT = {"role": "tool", "tool_call_id": _CALL["id"], "name": "probe", "content": _OUTPUT}
_TAG = r"(?:<[^<>\s]+>|\[/?[A-Z_]+\]|◁[^◁▷]+▷)"


@dataclass(frozen=True)
class Traits:
    """What a chat template shows about its model."""

    family: Family | None
    thinks: bool
    """False if the model has the markers but its template does not expect them."""
    syntax: Syntax | None
    renders_calls: bool
    """False if the template drops the calls of earlier turns."""
    efforts: tuple[str, ...]
    """The levels that the template accepts."""
    effort_variables: tuple[str, ...]
    user_opening: str = ""
    """What the template writes before a user's words."""
    tool_opening: str = ""
    """What it writes between a call and its result."""
    appended_roles: tuple[str, ...] = ()
    """The roles whose message can follow a tool's result and leave the text before it as it was."""
    switched_off: str = ""
    """What the template adds to the end of a prompt in order to switch thinking off."""


def detect(
    source: str, special: Collection[str], render: Callable[[Chat], str] | None = None
) -> Traits:
    """`special` spells the special tokens. `render` is for a template that is not Jinja."""
    probe = _Probe(source, render)
    family = probe.family()
    thinks = family is not None
    if family is None:
        dormant = (FAMILIES[name] for name in ("think", "ministral"))
        family = next(
            (f for f in dormant if f.start_marker in special or f.end_marker in source), None
        )
    call = probe.call()
    syntax = next((syntax for syntax in SYNTAXES.values() if _reads_back(syntax, call)), None)
    renders_calls = "lines" in call
    if not renders_calls and "<tool_call>" in source and "arguments" in source:
        syntax = HERMES  # SmolLM3's template asks for such calls, yet never writes one
    variables = tuple(name for name in _EFFORT_VARIABLES if name in source)
    efforts = probe.efforts(variables)
    openings = probe.user_opening(), call.partition(_OUTPUT)[0]
    roles = tuple(filter(probe.appends, ("system", "user")))
    return Traits(
        family,
        thinks,
        syntax,
        renders_calls,
        efforts,
        variables,
        *openings,
        roles,
        probe.switched_off(),
    )


class _Probe:
    def __init__(self, source: str, render: Callable[[Chat], str] | None) -> None:
        self._source, self._elsewhere = source, render
        self._template: ChatTemplate | None = None
        # llama-server's Jinja may understand one that ours does not, and its text tells a lot.
        with suppress(Failure):
            self._template = None if render else ChatTemplate(source)

    def family(self) -> Family | None:
        opening = self._after_question([_USER], prompt=True)
        reply: Json = {"role": "assistant", "content": _ANSWER, "reasoning_content": _THOUGHT}
        turn = self._after_question([_USER, reply])
        # Some of Ollama's renderers show a past thought only beside a call.
        calling = reply | {"content": "", "tool_calls": [_CALL]}
        loop = self._after_question([_USER, calling, _RESULT], tools=[_TOOL])
        evidence = self._source + opening + turn + loop
        for family in FAMILIES.values():
            if all(sign in evidence for sign in family.signs or family.markers[:2]):
                if family is not THINK:
                    return family
                return _derive(opening, turn) or self._padded_like_the_switch()
        return _derive(opening, turn)

    def call(self) -> str:
        reply = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
        return self._after_question([_USER, reply, _RESULT], tools=[_TOOL])

    def switched_off(self) -> str:
        on, off = (self._render([_USER], (), True, {"enable_thinking": v}) for v in (True, False))
        return off.removeprefix(on) if on and off.startswith(on) else ""

    def appends(self, role: str) -> bool:
        reply: Json = {"role": "assistant", "reasoning_content": _THOUGHT, "tool_calls": [_CALL]}
        loop: list[Json] = [{"role": "system", "content": "Sprobe"}, _USER, reply]
        before, after = (
            self._render([*loop, _RESULT, *later], [_TOOL], True, {}).partition(_OUTPUT)
            for later in ([], [{"role": role, "content": _ANSWER}])
        )
        return before[0] == after[0] and _ANSWER in after[2]

    def user_opening(self) -> str:
        """What comes before a user's words both after a system prompt and after an answer."""
        system = {"role": "system", "content": _ANSWER}
        reply = {"role": "assistant", "content": _ANSWER}
        rendered = (self._render(m, (), True, {}) for m in ([system, _USER], [_USER, reply, _USER]))
        first, later = (t.rpartition(_QUESTION)[0].rpartition(_ANSWER)[2] for t in rendered)
        shared = next(later[n:] for n in range(len(later) + 1) if first.endswith(later[n:]))
        # Some templates put the system prompt inside the first user message.
        return shared if re.search(_TAG, shared) else later

    def efforts(self, variables: Sequence[str]) -> tuple[str, ...]:
        def render(level: str) -> str:
            return self._render([_USER], (), True, dict.fromkeys(variables, level))

        if not variables:
            return ()
        if "nonsense" in render("nonsense"):  # it prints any word, but the model knows only these
            return ("low", "medium", "high")
        return tuple(level for level in EFFORTS if render(level))

    def _padded_like_the_switch(self) -> Family:
        """For templates that drop old thinking: their empty block shows the newlines."""
        off = self._render([_USER], (), True, {"enable_thinking": False})
        block = re.search(r"</think>(\n+)$", off)
        return replace(THINK, end="\n</think>" + block[1]) if block else THINK

    def _after_question(
        self, messages: list[Json], *, tools: Sequence[Json] = (), prompt: bool = False
    ) -> str:
        variables = {"thinking": True, "reasoning_effort": "high"}
        return self._render(messages, tools, prompt, variables).rpartition(_QUESTION)[2]

    def _render(
        self, messages: list[Json], tools: Sequence[Json], prompt: bool, variables: dict[str, Any]
    ) -> str:
        chat = Chat(messages, tools, variables)
        with suppress(Rejected):
            if self._elsewhere:
                return self._elsewhere(chat)
            if self._template:
                return self._template.render(chat, generation_prompt=prompt)
        return ""


def _derive(opening: str, turn: str) -> Family | None:
    """Read the markers off a rendered turn. `opening` is the same up to the model's first word."""
    found = re.match(f"(.*){_THOUGHT}(\n*{_TAG}\n*)(.*?){_ANSWER}", turn, re.DOTALL)
    if not found:
        return None
    before, end, after = found.groups()
    own = before.removeprefix(opening) if before.startswith(opening) else ""
    tag = re.search(f"{_TAG}\n*$", before)
    if not tag:
        return None
    start = own.lstrip("\n") if own.strip() else tag[0]
    lead = before.removesuffix(start)
    header = next((after[:n] for n in range(len(after), 0, -1) if lead.endswith(after[:n])), "")
    answer = after.removeprefix(header)
    name = THINK.name if start.strip() == THINK.start_marker else "derived"
    return Family(name, start, end, header.strip() and header, (answer,) if answer.strip() else ())


def _reads_back(syntax: Syntax, rendered: str) -> bool:
    opener = syntax.openers[0]
    if opener not in rendered:
        return False
    reader = CallReader(Toolset(syntax, {"probe": _PARAMETERS}), opener, str)
    reader.decode(rendered.partition(opener)[2])
    arguments = next((e.text for e in reader.events if isinstance(e, CallArguments)), "")
    return reader.calls > 0 and json.loads(arguments) == _ARGUMENTS
