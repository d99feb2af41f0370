"""Compiles a request's constraints once for all its choices, and away from the event loop."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from thinkcap_backends.errors import Rejected
from thinkcap_backends.grammar.kinds import (
    ClientGrammar,
    Compiled,
    Compiler,
    Constraint,
    OpenCall,
)
from thinkcap_backends.grammar.limits import Unsupported
from thinkcap_backends.grammar.syntax import Tags
from thinkcap_backends.grammar.tools import Toolset

# Every busy thread takes turns with the loop at Python's lock, so there are few of them.
_threads = ThreadPoolExecutor(2, "grammars")


class Grammars:
    """What holds one request's answer and its calls, in one engine's notation."""

    def __init__(self, compile: Compiler, tools: Toolset | None, answer: Constraint | None) -> None:
        self.tools = tools
        self._compile = compile
        self._constraint = answer
        self._answer: list[Compiled | None] = []
        self._work: asyncio.Future[None] | None = None

    @property
    def answer(self) -> Compiled | None:
        if not self._answer:
            constraint = self._constraint
            param = "grammar" if isinstance(constraint, ClientGrammar) else "response_format"
            self._answer.append(self._compiled(constraint, param) if constraint else None)
        return self._answer[0]

    async def prepare(self) -> None:
        """After this, neither `answer` nor the grammar of a call takes any time to speak of."""
        if self.tools or self._constraint:
            self._work = self._work or asyncio.wrap_future(_threads.submit(self._prepare))
            await asyncio.shield(self._work)  # other choices wait for it too

    def _prepare(self) -> None:
        if tools := self.tools:
            self._compiled(OpenCall(tools, tools.syntax.openers[0], ""), "tools")
            if isinstance(tools.syntax.arguments, Tags):
                _ = tools.signatures
        _ = self.answer

    def _compiled(self, constraint: Constraint, param: str) -> Compiled | None:
        try:
            return self._compile(constraint)
        except Unsupported as error:
            what = "the schema" if param == "response_format" else "it"
            raise Rejected(f"{param}: {what} cannot be compiled: {error}", param=param) from error
