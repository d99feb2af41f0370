"""Renders and tokenizes a request's prompt, and sees where it leaves the model."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from thinkcap.core.request import Request
from thinkcap.model.families.family import Family
from thinkcap.model.markers import Zone
from thinkcap.model.profile import Profile
from thinkcap.model.prompt.guard import fragments
from thinkcap.model.prompt.memory import Memory, Recall
from thinkcap_backends.constraints.syntax import HERMES, NAME
from thinkcap_backends.errors import ContextExceeded, Rejected
from thinkcap_backends.leg import Json
from thinkcap_backends.protocol import Chat, Engine

_CHARACTERS_PER_TOKEN = 8  # generous: a longer text is very likely too long
_LARGE = 1 << 20


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    zone: Zone = Zone.BETWEEN
    expects_thought: bool = False
    recall: Recall | None = None


class Prompts:
    def __init__(self, engine: Engine, profile: Profile, memory: Memory) -> None:
        self._engine = engine
        self._profile = profile
        self._memory = memory
        self._vocabulary = engine.card.vocabulary

    async def build(
        self, request: Request, variables: Mapping[str, Any], *, must_fit: bool = True
    ) -> Prompt:
        if request.prompt is not None:
            prompt = await self._raw(request.prompt)
        else:
            prompt = await self._chat(request, variables, must_fit)
        if must_fit:
            self._check_length(len(prompt.ids))
        return prompt

    def remember(self, prompt: Prompt, response: Sequence[int]) -> None:
        if recall := prompt.recall:
            rest = prompt.ids[len(self._vocabulary.prefix) + len(recall.ids) :]
            self._memory.remember(recall, rest, response, self._profile.guard, self._vocabulary)

    async def _raw(self, prompt: str | Sequence[int]) -> Prompt:
        if isinstance(prompt, str):
            text, ids = prompt, await self._tokenize(prompt, must_fit=True)
            ids = [*self._vocabulary.prefix, *ids]
        elif self._engine.card.mode == "text":
            raise Rejected("prompt: this upstream takes text, not token ids", param="prompt")
        else:
            try:
                text, ids = self._vocabulary.text(prompt), list(prompt)
            except IndexError:
                raise Rejected("prompt: an id is not in the vocabulary", param="prompt") from None
        if not ids:
            raise Rejected("prompt: it is empty", param="prompt")
        family = self._profile.family
        return Prompt(
            ids, Zone.THOUGHT if family and self._left_open(text, family) else Zone.BETWEEN
        )

    async def _chat(self, request: Request, variables: Mapping[str, Any], must_fit: bool) -> Prompt:
        profile, card = self._profile, self._engine.card
        if sum(len(message.get("content") or "") for message in request.messages) > _LARGE:
            chat = await asyncio.to_thread(self._guarded, request, variables)
        else:
            chat = self._guarded(request, variables)
        *earlier, last = chat.messages
        continued = card.prefills and last["role"] == "assistant" and not last.get("tool_calls")
        text = await self._engine.render(
            Chat(earlier, chat.tools, chat.variables) if continued else chat
        )
        text, zone, expects_thought = self._continue(text, last if continued else {})

        if card.mode == "text":
            return Prompt(await self._tokenize(text, must_fit), zone, expects_thought)
        scope = card.fingerprint + request.owner
        recall = self._memory.recall(scope, text, profile.guard, self._vocabulary)
        rest = await self._tokenize(recall.rest, must_fit)
        return Prompt([*self._vocabulary.prefix, *recall.ids, *rest], zone, expects_thought, recall)

    def _guarded(self, request: Request, variables: Mapping[str, Any]) -> Chat:
        guard, traits = self._profile.guard, self._profile.traits
        messages = list(map(guard.message, request.messages))
        if traits.syntax is HERMES and not traits.renders_calls:
            messages = list(map(_with_calls_in_content, messages))
        return Chat(messages, guard.value(request.tools), guard.value(dict(variables)))

    def _continue(self, text: str, begun: Json) -> tuple[str, Zone, bool]:
        """Add what the client wrote of the response. Gives text, zone and `expects_thought`."""
        family = self._profile.family
        thought, answer = begun.get("reasoning_content") or "", begun.get("content") or ""
        if family is None:
            return text + answer, Zone.ANSWER, False
        ending = text.rstrip()
        is_open = ending.endswith(family.start_marker.strip())
        # On a channel format, the user's message ends with the same marker as a thought.
        closed = family.start_marker + family.end_marker if family.header else family.end_marker
        is_closed = ending.removesuffix(family.header).endswith(closed)
        if family.header and family.header not in text[-len(family.header + family.start) :]:
            text += family.header
        if family.start_marker in answer or family.end_marker in answer:
            start = family.start_marker if is_open else ""
            text += answer.removeprefix(start)
            return text, Zone.THOUGHT if self._left_open(text, family) else Zone.ANSWER, False
        expects_thought = self._profile.traits.thinks and not is_open and not is_closed
        if thought or (answer and expects_thought and not family.header):
            text, is_open = text + ("" if is_open else family.start) + thought, True
        if answer:
            text += family.forced_end if is_open else family.answer
            return text + answer, Zone.ANSWER, False
        if is_open:
            return text, Zone.THOUGHT, False
        return text, Zone.BETWEEN, expects_thought

    def _left_open(self, text: str, family: Family) -> bool:
        _, start, after = text.rpartition(family.start_marker)
        boundaries = self._profile.guard.boundary.findall(after)
        ended = any(self._vocabulary.special_ids[b] in self._vocabulary.control for b in boundaries)
        return bool(start) and not ended and family.end_marker not in after

    async def _tokenize(self, text: str, must_fit: bool) -> list[int]:
        # A sample is enough to refuse a huge prompt, and spares everyone its ids.
        sample = self._engine.card.context * _CHARACTERS_PER_TOKEN
        while must_fit and sample < len(text) // 2:
            self._check_length(len(await self._engine.tokenize(fragments(text[:sample]))), "over ")
            sample *= 2
        return await self._engine.tokenize(fragments(text))

    def _check_length(self, tokens: int, qualifier: str = "") -> None:
        context = self._engine.card.context
        if tokens >= context:
            # Agents look for these words, and for the code, in order to compact.
            raise ContextExceeded(
                f"prompt is too long: {qualifier}{tokens} tokens > {context - 1} maximum. This "
                f"model's maximum context length is {context} tokens; shorten the prompt or give "
                "the engine a larger --ctx-size",
                param="messages",
            )


def _with_calls_in_content(message: Json) -> Json:
    """For a template that would drop the calls of earlier turns."""
    opener, head = HERMES.heads[0]
    calls = [
        opener
        + head.replace(NAME, json.dumps(function["name"], ensure_ascii=False)[1:-1])
        + (function["arguments"] or "{}")
        + HERMES.tail
        for function in (call["function"] for call in message.get("tool_calls", ()))
    ]
    if not calls:
        return message
    rest = {key: value for key, value in message.items() if key != "tool_calls"}
    return rest | {"content": "\n".join(filter(None, [message.get("content"), *calls]))}
