"""OpenAI's text completions: a raw prompt, and raw text back with its markers."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictInt

from thinkcap.core.events import Answer, Event, Logprobs, Markup, Outcome, Pace, Progress, Thought
from thinkcap.core.request import Request
from thinkcap.core.values import Count
from thinkcap.dialects.choices import ChoicesBody, ChoicesWriter
from thinkcap.dialects.dialect import Order, choices_of
from thinkcap.dialects.sampling import read_sampling
from thinkcap.dialects.thinking import read_thinking
from thinkcap.dialects.wire import FAIL_FAST, MOST_CHOICES, invalid, validate
from thinkcap_backends.leg import Json


def _as_several(prompt: Any) -> Any:
    several = isinstance(prompt, list) and not any(isinstance(item, int) for item in prompt[:1])
    return prompt if several else [prompt]


class _Body(ChoicesBody):
    prompt: Annotated[
        list[str | Annotated[list[Annotated[StrictInt, Field(ge=0)]], FAIL_FAST]],
        Field(min_length=1, fail_fast=True),
        BeforeValidator(_as_several),
    ]
    logprobs: Annotated[Count, Field(le=100)] | None = None
    echo: bool = False
    suffix: str = ""


def read(raw: Json) -> Order:
    body = validate(_Body, raw)
    if body.suffix:
        raise invalid("suffix", "use /infill to fill in the middle")
    if body.echo and not all(isinstance(prompt, str) for prompt in body.prompt):
        raise invalid("echo", "it needs a prompt in text")
    if body.n * len(body.prompt) > MOST_CHOICES:
        raise invalid("prompt", f"prompts times n may be {MOST_CHOICES} at most")
    thinking, _ = read_thinking(raw)
    sampling = read_sampling(raw, _Body.model_fields)
    if body.logprobs is not None:
        sampling["n_probs"] = max(body.logprobs, 1)
    requests = [
        Request(
            prompt=prompt,
            model=body.model,
            thinking=thinking,
            max_tokens=body.most_tokens,
            stop=body.stop,
            schema=body.answer_schema,
            strict=body.response_format.is_strict,
            grammar=body.grammar or None,
            sampling=sampling,
            reports=body.reports,
        )
        for prompt in body.prompt
    ]
    choices = [choice for request in requests for choice in choices_of(request, body.n)]
    echoes = [str(choice.prompt) if body.echo else "" for choice in choices]
    return Order(choices, _TextWriter(body, echoes), body.stream)


class _TextWriter(ChoicesWriter):
    id_prefix = "cmpl-"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: _Body, echoes: list[str]) -> None:
        super().__init__(body, len(body.prompt))
        self._echoes = echoes

    def choice(self, index: int, events: list[Event]) -> Json:
        echo, self._echoes[index] = self._echoes[index], ""
        text = "".join([e.text for e in events if isinstance(e, Thought | Answer | Markup)])
        entries = [entry for e in events if isinstance(e, Logprobs) for entry in e.entries]
        return {"text": echo + text, "logprobs": {"content": entries} if entries else None}

    def begin(self) -> bytes:
        return b""

    def write(self, choice: int, events: list[Event]) -> bytes:
        for event in events:
            if isinstance(event, Progress | Pace):
                self.watch(choice, event)
        outcome = events[-1] if isinstance(events[-1], Outcome) else None
        return self.chunk(choice, self.choice(choice, events), outcome)
