"""A turn's events, gathered into the blocks of a response."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from thinkcap.core.events import (
    Answer,
    CallArguments,
    CallEnd,
    CallStart,
    Event,
    Logprobs,
    Outcome,
    Thought,
)
from thinkcap_backends.leg import Json

Kind = Literal["thought", "answer", "call"]


@dataclass
class Block:
    """A thought, a stretch of the answer or a call, with its place in the response."""

    kind: Kind
    index: int
    call_id: str = ""
    name: str = ""
    whole: bool = True
    parts: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.parts)


class Reply:
    """All that one turn has made so far, as blocks."""

    outcome: Outcome

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.blocks: list[Block] = []
        self.logprobs: list[Json] = []
        for event in events:
            self.add(event)

    @property
    def whole_blocks(self) -> list[Block]:
        """A call that broke off is left out, because the answer repeats its text."""
        return [block for block in self.blocks if block.whole]

    def text(self, kind: Kind) -> str:
        return "".join(block.text for block in self.blocks if block.kind == kind)

    def add(self, event: Event) -> None:
        match event:
            case Thought(text) | Answer(text):
                kind: Kind = "thought" if isinstance(event, Thought) else "answer"
                if not self.blocks or self.blocks[-1].kind != kind:
                    self.blocks.append(Block(kind, len(self.blocks)))
                self.blocks[-1].parts.append(text)
            case CallStart(call_id, name):
                self.blocks.append(Block("call", len(self.blocks), call_id, name, whole=False))
            case CallArguments(text):
                self.blocks[-1].parts.append(text)
            case CallEnd():
                self.blocks[-1].whole = True
            case Logprobs(entries):
                self.logprobs += entries
            case Outcome():
                self.outcome = event


def report(outcome: Outcome) -> Json:
    """The `thinkcap` object of a response."""
    fields: Json = {
        "mode": outcome.mode,
        "budget": outcome.budget,
        "ended_by": outcome.ended_by,
        "overrun": outcome.overrun,
        "reused": outcome.reused,
        "read": outcome.read,
    }
    if outcome.reread:
        fields["reread"] = outcome.reread
    if outcome.probes:
        fields |= {"probes": outcome.probes, "probe_tokens": outcome.probe_tokens}
    if outcome.remakes:
        fields["remakes"] = outcome.remakes
    if outcome.warnings:
        fields["warning"] = "; ".join(outcome.warnings)
    return fields


def openai_usage(outcomes: list[Outcome], prompts: int = 1) -> Json:
    """`outcomes` has the choices for the first of `prompts`, then those for the next."""
    firsts = outcomes[:: len(outcomes) // prompts]
    prompt = sum(outcome.prompt_tokens for outcome in firsts)
    completion = sum(outcome.completion_tokens for outcome in outcomes)
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": sum(o.cached_tokens for o in firsts)},
        "completion_tokens_details": {
            "reasoning_tokens": sum(outcome.reasoning_tokens for outcome in outcomes)
        },
    }
