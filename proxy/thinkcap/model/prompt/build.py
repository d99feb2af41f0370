"""Renders and tokenizes a request's prompt, and sees where it leaves the model."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import orjson

from thinkcap.core.request import Request
from thinkcap.model.families.family import Family
from thinkcap.model.markers import Zone
from thinkcap.model.profile import Profile
from thinkcap.model.prompt.fallback import render
from thinkcap.model.prompt.guard import fragments, joiner_for
from thinkcap.model.prompt.media import MARK, marked
from thinkcap.model.prompt.memory import Memory, Recall
from thinkcap.model.prompt.once import awaited_once
from thinkcap_backends.errors import ContextExceeded, Rejected
from thinkcap_backends.grammar.syntax import HERMES, NAME
from thinkcap_backends.leg import Json
from thinkcap_backends.media import UNFILLED, Placed, filled_in
from thinkcap_backends.protocol import Chat, Engine

_CHARACTERS_PER_TOKEN = 8  # Real text has fewer, so a text with more is unlikely to fit.
_SLOW_TO_GUARD = 1 << 17
_LARGE = 1 << 20
_PIECE = 1 << 17


class PromptTooLong(ContextExceeded):
    """A prompt that leaves no room in the model's context, with the two lengths."""

    def __init__(self, tokens: int, context: int, *, at_least: bool = False) -> None:
        # Agents look for these words, and for the code, in order to compact.
        super().__init__(
            f"prompt is too long: {'over ' * at_least}{tokens} tokens > {context - 1} maximum. "
            f"This model's maximum context length is {context} tokens; shorten the prompt or give "
            "the engine a larger --ctx-size",
            param="messages",
        )
        self.tokens, self.context = tokens, context


@dataclass(frozen=True)
class Prompt:
    """The ids that open a turn, and the part of a response in which they leave the model."""

    ids: list[int]
    zone: Zone = Zone.BETWEEN
    expects_thought: bool = False
    recall: Recall | None = None
    warning: str | None = None
    joiner: str | None = None
    """Where the engine is given text, what keeps users' text from spelling special tokens."""
    media: tuple[Placed, ...] = ()
    rest: Sequence[int] = ()
    """The ids that follow those of `recall`, with one for each medium."""

    @property
    def known(self) -> int:
        """How many of its first tokens an earlier turn of the same cache scope had too."""
        return len(self.recall.ids) if self.recall else 0


class Prompts:
    """Builds the prompts for one engine, and remembers the ids that they were made of."""

    def __init__(
        self, engine: Engine, profile: Profile, memory: Memory, lane: asyncio.Lock
    ) -> None:
        """Large prompts take `lane` one at a time, because building one makes several copies."""
        self._lane = lane
        self._engine = engine
        self._profile = profile
        self._memory = memory
        self._vocabulary = engine.card.vocabulary

    async def build(
        self, request: Request, variables: Mapping[str, Any], *, must_fit: bool = True
    ) -> Prompt:
        card = self._engine.card
        key = "prompt", card.identity, card.context, must_fit
        prompt = await awaited_once(request, key, lambda: self._build(request, variables, must_fit))
        if must_fit:
            self._check_length(len(prompt.ids))
        return prompt

    def remember(self, prompt: Prompt, response: Sequence[int]) -> None:
        if recall := prompt.recall:
            guard = self._profile.guard
            self._memory.remember(recall, prompt.rest, response, guard, self._vocabulary)

    async def _build(
        self, request: Request, variables: Mapping[str, Any], must_fit: bool
    ) -> Prompt:
        if request.prompt is not None:
            return await self._raw(request.prompt)
        messages, media = marked(request.messages)
        request = replace(request, messages=messages)
        # The size of the JSON counts all that the guard walks through, however it is nested.
        size = len(orjson.dumps([request.messages, request.tools, dict(variables)], default=str))
        async with self._lane if size > _LARGE else nullcontext():
            if must_fit and size > _LARGE:
                await self._check_samples(_sure_to_be_read(request.messages), guard=True)
            if size > _SLOW_TO_GUARD:
                chat = await asyncio.to_thread(self._guarded, request, variables)
            else:
                chat = self._guarded(request, variables)
            prompt = await self._chat(request, chat, must_fit, has_media=bool(media))
        if not media:
            return prompt
        if prompt.ids.count(UNFILLED) != len(media):
            problem = "the model's template leaves out a message that holds an image or a sound"
            raise Rejected(f"messages: {problem}", param="messages")
        ids, placed = filled_in(prompt.ids, media)
        return replace(prompt, ids=ids, media=placed)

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

    async def _chat(
        self, request: Request, chat: Chat, must_fit: bool, *, has_media: bool
    ) -> Prompt:
        profile, card = self._profile, self._engine.card
        *earlier, last = chat.messages
        unfinished = last["role"] == "assistant" and not last.get("tool_calls")
        continued = unfinished and (card.prefills or request.continues is not None)
        rendered = await render(
            self._engine, replace(chat, messages=earlier) if continued else chat
        )
        begun = last if continued else {}
        text = rendered.text
        if chat.variables.get("enable_thinking") is False:
            text += self._missing_switch(text)
        text, zone, expects_thought = self._continue(text, begun, request.continues)

        if card.mode == "text" or (has_media and self._engine.retokenizes_media):
            joiner = joiner_for(text)
            text = joiner.join(fragments(text)) if joiner else text
            ids = [*self._vocabulary.prefix, *await self._tokenize_around_media(text, must_fit)]
            return Prompt(ids, zone, expects_thought, warning=rendered.warning, joiner=joiner)
        scope = card.fingerprint + request.cache_scope
        recall = self._memory.recall(scope, text, profile.guard, self._vocabulary)
        rest = await self._tokenize_around_media(recall.rest, must_fit)
        ids = [*self._vocabulary.prefix, *recall.ids, *rest]
        return Prompt(ids, zone, expects_thought, recall, rendered.warning, rest=rest)

    def _guarded(self, request: Request, variables: Mapping[str, Any]) -> Chat:
        guard, traits = self._profile.guard, self._profile.traits
        messages = list(map(guard.message, request.messages))
        if traits.syntax is HERMES and not traits.renders_calls:
            messages = list(map(_with_calls_in_content, messages))
        return Chat(messages, guard.value(request.listed_tools), guard.value(dict(variables)))

    def _missing_switch(self, text: str) -> str:
        """Under `--no-jinja` llama-server leaves out the template's empty block of thinking.

        The turn would insert one, but that would take tokens from a short reply.
        """
        family, switch = self._profile.family, self._profile.traits.switched_off
        if family is None or family.start_marker not in switch:
            return ""
        _, _, expects_thought = self._continue(text, {}, None)
        return switch if expects_thought else ""

    def _continue(self, text: str, begun: Json, part: str | None) -> tuple[str, Zone, bool]:
        """Add what the client wrote of the response. Gives text, zone and `expects_thought`."""
        family = self._profile.family
        thought = begun.get("reasoning_content") or ""
        answer = "" if part == "reasoning_content" else begun.get("content") or ""
        answers = bool(answer) or part == "content"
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
        if thought or (answers and expects_thought and not family.header):
            text, is_open = text + ("" if is_open else family.start) + thought, True
        if answers:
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

    async def _tokenize_around_media(self, text: str, must_fit: bool) -> list[int]:
        first, *others = text.split(MARK)
        ids = await self._tokenize(first, must_fit)
        for other in others:
            ids += [UNFILLED, *await self._tokenize(other, must_fit)]
        return ids

    async def _tokenize(self, text: str, must_fit: bool) -> list[int]:
        if must_fit:
            await self._check_samples([text])
        if must_fit or len(text) <= _LARGE:
            return await self._engine.tokenize(fragments(text))
        # A count may be of any length. In pieces it holds up nobody, and is out by a few tokens.
        ids: list[int] = []
        for start in range(0, len(text), _PIECE):
            piece = fragments(text[start : start + _PIECE])
            ids += await self._engine.tokenize(piece, continues=start > 0)
        return ids

    async def _check_samples(self, texts: Sequence[str], *, guard: bool = False) -> None:
        """The beginning of a huge prompt is enough to refuse it, at a fraction of the cost."""
        context, half = self._engine.card.context, sum(map(len, texts)) // 2
        if half <= context * _CHARACTERS_PER_TOKEN:
            return
        length = 2 * context
        while length < half:
            sample = _beginning(texts, length)
            if guard:
                sample = await asyncio.to_thread(self._profile.guard.text, sample)
            ids = await self._engine.tokenize(fragments(sample))
            self._check_length(len(ids), at_least=True)
            length *= 2

    def _check_length(self, tokens: int, *, at_least: bool = False) -> None:
        if tokens >= (context := self._engine.card.context):
            raise PromptTooLong(tokens, context, at_least=at_least)


def _sure_to_be_read(messages: Sequence[Json]) -> list[str]:
    """The assistant's own text is not, because a template may drop the thinking in it."""
    contents = (message.get("content") for message in messages if message["role"] != "assistant")
    calls = (call for message in messages for call in message.get("tool_calls", ()))
    arguments = (call["function"]["arguments"] for call in calls)
    return [text for text in (*contents, *arguments) if isinstance(text, str)]


def _beginning(texts: Sequence[str], length: int) -> str:
    taken = []
    for text in texts:
        taken.append(text[:length])
        length -= len(taken[-1])
    return "".join(taken)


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
