"""A grammar for tool calls, in a model's own syntax."""

from thinkcap_backends.grammar.gbnf.arguments import arguments, loose
from thinkcap_backends.grammar.gbnf.notation import Grammar, literal
from thinkcap_backends.grammar.syntax import NAME, Syntax, Tags, closers_in
from thinkcap_backends.grammar.tools import Toolset


class Calls:
    """The rules for calls to one set of tools. All that takes long is done when it is made."""

    def __init__(self, tools: Toolset) -> None:
        syntax = self._syntax = tools.syntax
        values, frames = Grammar("a"), Grammar("c")
        rules = arguments(values, tools)
        self._arguments = dict(zip(tools.schemas, rules, strict=True))
        self._calls, self._rests = {}, {}
        tail = _some_of_them(syntax, syntax.tail)
        ending = _some_of_them(syntax, syntax.tail + syntax.closer)
        for opener in syntax.openers if tools.schemas else ():
            call = self._calls[opener] = frames.either(self._options(opener, ""))
            further = f"{tail} ({' | '.join(map(loose, syntax.ways_on(opener)))}) {call}"
            more = frames.repeat(further, 0, None) if tools.several else ""
            self._rests[opener] = frames.rule(f"{more} {ending}")
        self.rules = frames.rules() + values.rules()
        """To be added to any grammar that uses a `section`."""

    @classmethod
    def of(cls, tools: Toolset) -> "Calls":
        return tools.once("gbnf", lambda: cls(tools))

    def section(self, opener: str, written: str) -> str | None:
        """A run of calls from where the model has got to, or None if that fits no tool."""
        if opener not in self._calls:
            return None
        first = " | ".join(self._options(opener, written)) if written else self._calls[opener]
        return f"({first}) {self._rests[opener]}" if first else None

    def _options(self, opener: str, written: str) -> list[str]:
        written = "".join(written.split())
        return [
            f"{loose(rest)} {rule}"
            for head in self._syntax.heads_after(opener)
            for name, rule in self._arguments.items()
            if (rest := _remainder(head.replace(NAME, name), written)) is not None
        ]


def _some_of_them(syntax: Syntax, text: str) -> str:
    """At least one closer, since a reader could not tell a call with none from one cut off."""
    closers, spaced = closers_in(text), []
    for closer in closers:
        space, _, text = text.partition(closer)
        spaced.append(loose(space + closer))
    # A tagged argument brings its own line break, and a second one would be read as its value's.
    firsts = map(literal, closers) if isinstance(syntax.arguments, Tags) else spaced
    options = (
        " ".join([first, *(f"({later})?" for later in spaced[at + 1 :])])
        for at, first in enumerate(firsts)
    )
    return f"({' | '.join(options)})" if closers else '""'


def _remainder(head: str, written: str) -> str | None:
    for character in written:
        head = head.lstrip()
        if not head.startswith(character):
            return None
        head = head[1:]
    return head
