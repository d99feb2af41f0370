"""The table of tool-call syntaxes. One description drives the reader and the grammar."""

import re
from dataclasses import dataclass
from typing import Literal

NAME = "\0name\0"
CALL_ID = "\0id\0"
GEMMA_QUOTE = '<|"|>'


@dataclass(frozen=True)
class Tags:
    """Arguments written as `key` KEY `value` VALUE `end`, with strings left unquoted."""

    key: str
    value: str
    end: str
    json_value: str = ""
    """Stands in for `value` when the value is not a string."""
    may_run_on: bool = False
    """Some templates leave out the line break after `end`."""


@dataclass(frozen=True)
class Syntax:
    """A call is an opener, a head, arguments and a tail. White space outside values is optional."""

    name: str
    heads: tuple[tuple[str, str], ...]
    """Pairs of an opener and what follows it up to the arguments. Templates write the first."""
    arguments: Tags | Literal["json", "gemma"]
    tail: str = ""
    between: str | None = None
    """Leads from one call's tail to the next one's head. None if calls come singly."""
    closer: str = ""
    """Follows the last call."""
    id_length: int | None = None
    """For templates that insist on one."""
    stand_in: str | None = None
    """An opener that is really the start of the head, for models that forget the proper one."""

    @property
    def openers(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(opener for opener, _ in self.heads))

    def heads_after(self, opener: str) -> list[str]:
        return [head for own, head in self.heads if own == opener]

    def ways_on(self, opener: str) -> tuple[str, ...]:
        """What leads from one call's tail to another head like those after `opener`."""
        if self.between is None:
            return ()
        if opener == self.stand_in:
            return f"{self.between}\n{opener}", f"\n{opener}"
        return (self.between,)


def closers_in(text: str) -> list[str]:
    """The tags and brackets of a tail or a closer, any of which a model may forget."""
    return re.findall(r"<[^>]*>|[^\s<]+", text)


HERMES = Syntax(
    "hermes",
    (("<tool_call>", f'\n{{"name": "{NAME}", "arguments": '),),
    "json",
    tail="}\n</tool_call>",
    between="\n<tool_call>",
)


def _function_tags(name: str, tag: str, pad: str) -> Syntax:
    return Syntax(
        name,
        ((f"<{tag}>", f"\n<function={NAME}>\n"), ("<function=", f"{NAME}>\n")),
        Tags("<parameter=", f">{pad}", f"{pad}</parameter>\n"),
        tail=f"</function>\n</{tag}>",
        between=f"\n<{tag}>",
        stand_in="<function=",
    )


def _deepseek(name: str, head: str, tail: str) -> Syntax:
    return Syntax(
        name,
        (("<｜tool▁calls▁begin｜>", f"<｜tool▁call▁begin｜>{head}"),),
        "json",
        tail=f"{tail}<｜tool▁call▁end｜>",
        between="\n",
        closer="<｜tool▁calls▁end｜>",
    )


def _dsml(name: str, section: str) -> Syntax:
    return Syntax(
        name,
        ((f"<｜DSML｜{section}>", f'\n<｜DSML｜invoke name="{NAME}">\n'),),
        Tags(
            '<｜DSML｜parameter name="',
            '" string="true">',
            "</｜DSML｜parameter>\n",
            json_value='" string="false">',
        ),
        tail="</｜DSML｜invoke>",
        between="",
        closer=f"\n</｜DSML｜{section}>",
    )


_HARMONY_FORMATS = (" json", " <|constrain|>json", " code", "")
_HARMONY_CHANNELS = ("<|channel|>commentary", "<|channel|>analysis")

_TABLE = (
    HERMES,
    _function_tags("qwen-xml", "tool_call", "\n"),
    _function_tags("seed", "seed:tool_call", ""),
    Syntax(
        "glm",
        (("<tool_call>", f"{NAME}\n"),),
        Tags("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>\n", may_run_on=True),
        tail="</tool_call>",
        between="\n<tool_call>",
    ),
    Syntax(
        "muse",
        ((" to=", f'{NAME}<|message|><atem:function_calls>\n<atem:invoke name="{NAME}">\n'),),
        Tags('<atem:parameter name="', '">', "</atem:parameter>\n"),
        tail="</atem:invoke>\n</atem:function_calls>",
        between="<|eom|><|start|>assistant to=",
    ),
    Syntax(
        "gpt-oss",
        tuple(
            head
            for channel in _HARMONY_CHANNELS
            for kind in _HARMONY_FORMATS
            for head in (
                (" to=functions.", f"{NAME}{channel}{kind}<|message|>"),
                (f"{channel} to=functions.", f"{NAME}{kind}<|message|>"),
            )
        ),
        "json",
    ),
    Syntax(
        "mistral",
        (("[TOOL_CALLS]", f"{NAME}[ARGS]"), ("[TOOL_CALLS]", f"{NAME}[CALL_ID]{CALL_ID}[ARGS]")),
        "json",
        between="[TOOL_CALLS]",
        id_length=9,
    ),
    Syntax(
        "gemma4",
        (("<|tool_call>", f"call:{NAME}"),),
        "gemma",
        tail="<tool_call|>",
        between="<|tool_call>",
    ),
    _deepseek("deepseek", f"{NAME}<｜tool▁sep｜>", ""),
    _deepseek("deepseek-r1", f"function<｜tool▁sep｜>{NAME}\n```json\n", "\n```"),
    _dsml("deepseek-v3.2", "function_calls"),
    _dsml("deepseek-v4", "tool_calls"),
    Syntax(
        "kimi",
        (
            (
                "<|tool_calls_section_begin|>",
                f"<|tool_call_begin|>functions.{NAME}:{CALL_ID}<|tool_call_argument_begin|>",
            ),
        ),
        "json",
        tail="<|tool_call_end|>",
        between="",
        closer="<|tool_calls_section_end|>",
    ),
    Syntax(
        "minimax",
        (("<minimax:tool_call>", f'\n<invoke name="{NAME}">\n'),),
        Tags('<parameter name="', '">', "</parameter>\n"),
        tail="</invoke>",
        between="",
        closer="\n</minimax:tool_call>",
    ),
)

SYNTAXES = {syntax.name: syntax for syntax in _TABLE}
