"""The table of families."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Family:
    """The markers with which some models open and close their thinking."""

    name: str
    start: str
    """Opens the thinking. Like `end`, it includes the newlines that the template puts around it."""
    end: str
    header: str = ""
    """On a channel format, what begins each of the assistant's messages."""
    answers: tuple[str, ...] = ()
    """Markers that open the answer. We write the first."""
    ignored: tuple[str, ...] = ()
    """Markers that may follow the answer, and that the client should not see."""
    signs: tuple[str, ...] = ()
    """What gives the family away in a template, where that is not its start and end."""
    interleaves: bool = False
    """The model may go back to thinking in the middle of its answer."""

    @property
    def start_marker(self) -> str:
        return self.start.strip("\n")

    @property
    def end_marker(self) -> str:
        return self.end.strip("\n")

    @property
    def close(self) -> str:
        """The natural end, as we write it."""
        return self.end.rstrip("\n")

    @property
    def gap(self) -> str:
        """What lies between the natural end and the choice of an answer or a call."""
        return self.end.removeprefix(self.close) + self.header

    @property
    def answer(self) -> str:
        return self.answers[0] if self.answers else ""

    @property
    def forced_end(self) -> str:
        return self.close + self.gap + self.answer

    @property
    def header_parts(self) -> tuple[str, ...]:
        """On a channel format: what begins a header, the thinking's channel, and what ends one."""
        named = re.fullmatch(r"(.*\W)([a-z]+)(<[^<>]+>)", self.start_marker)
        if not (self.header and named):
            return ()
        shared = self.answer.startswith(named[1]) and self.answer.endswith(named[3])
        return named.groups() if shared else ()

    @property
    def markers(self) -> tuple[str, ...]:
        own = (self.start_marker, self.end_marker, self.header, *self.answers, *self.ignored)
        return tuple(filter(None, own))


THINK = Family("think", "<think>\n", "\n</think>\n\n")

_TABLE = (
    Family(
        "muse",
        " to=self<|message|>",
        "<|eom|>",
        header="<|start|>assistant",
        answers=(" to=user<|message|>", "<|message|>"),
    ),
    Family(
        "gpt-oss",
        "<|channel|>analysis<|message|>",
        "<|end|>",
        header="<|start|>assistant",
        answers=(
            "<|channel|>final<|message|>",
            "<|channel|>commentary<|message|>",
            "<|channel|>final <|constrain|>json<|message|>",
        ),
    ),
    Family(
        "gemma4", "<|channel>thought\n", "\n<channel|>", ignored=("<channel|>",), interleaves=True
    ),
    Family("ministral", "[THINK]", "[/THINK]"),
    Family("apertus", "<|inner_prefix|>", "<|inner_suffix|>"),
    Family(
        "apriel",
        "Here are my reasoning steps:\n",
        "\n[BEGIN FINAL RESPONSE]\n",
        ignored=("[END FINAL RESPONSE]",),
        signs=("[BEGIN FINAL RESPONSE]",),
    ),
    Family(
        "cohere",
        "<|START_THINKING|>",
        "<|END_THINKING|>",
        answers=("<|START_RESPONSE|>",),
        ignored=("<|END_RESPONSE|>",),
        signs=("<|START_THINKING|>", "<|START_RESPONSE|>"),
    ),
    Family(
        "cohere2",
        "<|START_THINKING|>",
        "<|END_THINKING|>",
        answers=("<|START_TEXT|>",),
        ignored=("<|END_TEXT|>",),
    ),
    Family(
        "granite",
        "<think>",
        "</think>",
        answers=("<response>",),
        ignored=("</response>",),
        signs=("<think></think>", "<response></response>"),
    ),
    Family(
        "inkling",
        "<|content_thinking|>",
        "<|end_message|>",
        header="<|message_model|>",
        answers=("<|content_text|>",),
    ),
    Family(
        "kimi-k3",
        "<|open|>think<|sep|>",
        "<|close|>think<|sep|>",
        answers=("<|open|>response<|sep|>",),
        ignored=("<|close|>response<|sep|>", "<|close|>message<|sep|>"),
    ),
    Family("solar", "<|think|>", "<|end|>", header="<|begin|>assistant", answers=("<|content|>",)),
    THINK,
)

FAMILIES = {family.name: family for family in _TABLE}
