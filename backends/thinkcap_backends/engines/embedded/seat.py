"""One turn on the embedded engine, as the proxy sees it."""

from collections.abc import AsyncGenerator, Callable

from thinkcap_backends.engines.embedded.child import Child
from thinkcap_backends.engines.embedded.faults import heard
from thinkcap_backends.errors import Unreachable
from thinkcap_backends.leg import Fork, Json, Leg, LegReport, Tokens
from thinkcap_backends.sampling import logit_biases

_SENT_AS_THEY_ARE = ("ids", "limit", "stop", "grammar", "branch_points", "opens", "priority")
_NO_ROOM_IN_RAM = "a turn had to leave the full context, and --cache-ram had no room for it"


class EmbeddedSeat:
    """The worker keeps a sequence under the turn's number until it leaves."""

    def __init__(self, child: Child, turn: int) -> None:
        self.report = LegReport()
        self.on_progress: Callable[[int, int], None] | None = None
        self.is_crowded_out = False
        self._child, self._turn = child, turn
        self._has_begun = False

    async def generate(self, leg: Leg) -> AsyncGenerator[Tokens, None]:
        """A leg that is abandoned runs until the turn starts another or leaves."""
        with self._child.channel() as channel:
            self._start({channel: leg})
            end = None
            while end is None:
                end = await self._receive(channel, tokens := Tokens([]))
                if tokens.ids:
                    yield tokens
            self.report = _report(end)

    async def fork(self, leg: Leg, probe: Leg) -> Fork:
        with self._child.channel() as channel, self._child.channel() as aside:
            self._start({channel: leg, aside: probe})
            made, end = await self._all_of(aside)
            ahead, own_end = await self._all_of(channel)
        self.report = _report(own_end)
        return Fork(made, _report(end), "broken_off" not in end, ahead)

    def join(self, *, kept: bool) -> None:
        self._send("join", kept=kept)

    def stop(self) -> None:
        self._send("stop")

    def leave(self) -> None:
        self._send("leave")

    def _send(self, operation: str, **arguments: object) -> None:
        if self._has_begun:
            self._child.send(operation, turn=self._turn, **arguments)

    def _start(self, legs: dict[int, Leg]) -> None:
        if not self._child.alive:
            raise Unreachable("the embedded engine is down")
        media = () if self._has_begun else next(iter(legs.values())).media  # The worker keeps them.
        self.report, self._has_begun = LegReport(), True
        fields = [(channel, _fields(leg)) for channel, leg in legs.items()]
        self._send("generate", legs=fields, media=media)

    async def _all_of(self, channel: int) -> tuple[Tokens, Json]:
        tokens, end = Tokens([]), None
        while end is None:
            end = await self._receive(channel, tokens)
        return tokens, end

    async def _receive(self, channel: int, tokens: Tokens) -> Json | None:
        """Add what has arrived to `tokens`. Return the leg's last message, once that has come."""
        messages: list[int | Json] = await self._child.output(channel)
        for message in messages:
            if isinstance(message, int):
                tokens.ids.append(message)
            elif "logprob" in message:
                tokens.ids.append(message["id"])
                tokens.logprobs.append(message)
            elif "progress" in message:
                if self.on_progress:
                    self.on_progress(*message["progress"])
            elif "crowded_out" in message:
                self.is_crowded_out = message["crowded_out"]
            elif "error" in message:
                raise heard(message)
            else:
                return message
        return None


def _fields(leg: Leg) -> Json:
    sampling = {**leg.sampling, "logit_bias": logit_biases(leg)}
    return {name: getattr(leg, name) for name in _SENT_AS_THEY_ARE} | {"sampling": sampling}


def _report(end: Json) -> LegReport:
    report = LegReport(**end["report"])
    report.advice = _NO_ROOM_IN_RAM if report.read_again else None
    return report
