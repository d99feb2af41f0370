"""The embedded model, as the proxy sees it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from thinkcap_backends.engines.embedded.child import Child
from thinkcap_backends.engines.embedded.options import EmbeddedOptions
from thinkcap_backends.errors import EngineError, EngineLost, Rejected, Unreachable
from thinkcap_backends.leg import Json, Leg, LegReport, Tokens
from thinkcap_backends.protocol import Chat, Engine, ModelCard, Seat
from thinkcap_backends.sampling import logit_biases
from thinkcap_backends.text.vocabulary import Vocabulary


class EmbeddedEngine(Engine):
    """A model in a child process, which takes one turn at a time."""

    why_no_probes = None
    takes_a_cache_salt = True

    def __init__(self, options: EmbeddedOptions, child: Child, hello: Json) -> None:
        super().__init__(_card(options, hello), slots=1)
        self.child = child
        self._options = options
        self._leg_open = False
        self._reviving = asyncio.Lock()

    @classmethod
    async def start(cls, options: EmbeddedOptions) -> "EmbeddedEngine":
        return cls(options, *await Child.start(options))

    async def restart(self) -> None:
        """Replace the process, and keep the queue of turns."""
        await self.child.close()
        self.child, hello = await Child.start(self._options)
        self._leg_open = False
        if hello["fingerprint"] != self.card.fingerprint:
            self.card = _card(self._options, hello)

    async def revive(self) -> None:
        """Restart the process if it is gone, just once for all who ask."""
        async with self._reviving:
            if not self.child.alive:
                await self.restart()

    async def render(self, chat: Chat) -> str:
        prompt: str = await self._call("render", chat=chat)
        return prompt

    async def tokenize_each(self, texts: Sequence[str]) -> list[list[int]]:
        tokens: list[list[int]] = await self._call("tokenize", texts=texts)
        return tokens

    @asynccontextmanager
    async def seat(self, prompt: Sequence[int]) -> AsyncIterator[Seat]:
        async with self.slots.take():
            yield _EmbeddedSeat(self)

    async def run(self, leg: Leg, report: LegReport) -> AsyncGenerator[Tokens, None]:
        if not self.child.alive:
            raise Unreachable("the embedded engine is down")
        with suppress(Rejected, EngineError):
            while self._leg_open:  # what is left of an abandoned leg
                await self._receive(LegReport())
        sampling = {**leg.sampling, "logit_bias": logit_biases(leg)}
        fields = {"ids": leg.ids, "limit": leg.limit, "stop": leg.stop, "grammar": leg.grammar}
        fields |= {"forks": leg.forks, "opens": leg.opens, "aside": leg.aside, "sampling": sampling}
        self.child.send("generate", leg=fields)
        self._leg_open = True
        try:
            while self._leg_open:
                tokens = await self._receive(report)
                if tokens.ids:
                    yield tokens
        finally:
            if self._leg_open:
                self.child.send("abort")

    async def _call(self, operation: str, **arguments: Any) -> Any:
        """A turn that is still building its prompt has no driver to move it, so try once more."""
        card = self.card
        try:
            return await self.child.call(operation, **arguments)
        except EngineLost:
            await self.revive()
            if self.card is not card:  # the file now holds another model
                raise
        return await self.child.call(operation, **arguments)

    async def _receive(self, report: LegReport) -> Tokens:
        tokens = Tokens([])
        try:
            messages = await self.child.output()
        except EngineLost:
            self._leg_open = False
            raise
        for message in messages:
            if isinstance(message, int):
                tokens.ids.append(message)
            elif "logprob" in message:
                tokens.ids.append(message["id"])
                tokens.logprobs.append(message)
            else:
                self._leg_open = False
                if "param" in message:
                    raise Rejected(message["error"], param=message["param"])
                if "error" in message:
                    raise EngineError(message["error"])
                report.timings = message
                report.reused, report.read = message["cache_n"], message["prompt_n"]
        return tokens


class _EmbeddedSeat:
    def __init__(self, engine: EmbeddedEngine) -> None:
        self.report = LegReport()
        self._engine = engine

    def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        self.report = LegReport()
        return self._engine.run(leg, self.report)

    def stop(self) -> None:
        self._engine.child.send("stop")


def _card(options: EmbeddedOptions, hello: Json) -> ModelCard:
    pieces = [piece.encode("latin-1") for piece in hello["pieces"]]
    return ModelCard(
        name=Path(options.path).name,
        fingerprint=hello["fingerprint"],
        vocabulary=Vocabulary(
            pieces,
            special={token: pieces[token].decode(errors="replace") for token in hello["special"]},
            control=frozenset(hello["control"]),
            ends=frozenset(hello["ends"]),
            prefix=tuple(hello["prefix"]),
            pads=hello["pads"],
        ),
        template=hello["template"],
        context=hello["context"],
        device=hello["device"],
    )
