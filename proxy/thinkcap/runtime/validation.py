"""Holds a reply to what its request was promised: which tools, how many calls, valid values."""

from dataclasses import dataclass, field

from thinkcap.core.events import (
    Answer,
    CallArguments,
    CallEnd,
    CallStart,
    Emit,
    Event,
    Finish,
    Outcome,
)
from thinkcap.core.request import Request
from thinkcap.runtime.validators import validators
from thinkcap_backends.errors import InvalidReply

_MOST_TOLD = 4


@dataclass
class _Call:
    name: str
    arguments: list[str] = field(default_factory=list)
    whole: bool = False


@dataclass
class _Attempt:
    """One making of the calls, or of the answer under a schema."""

    answer: list[str] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)
    held: list[Event] = field(default_factory=list)
    sent: bool = False
    """Some of it has gone to the client."""
    faults: list[str] | None = None
    """The promises that it breaks, once it has been checked."""
    remarks: list[str] = field(default_factory=list)


class Validation:
    """Stands between a turn and its client, and keeps back what may yet have to be made again.

    A stream gets values as they are written. But a client may run a call as soon as it ends, so the
    end of a strict one waits for the check, and one that is not allowed is never sent at all.
    """

    def __init__(self, request: Request, emit: Emit) -> None:
        self._request = request
        self._emit = emit
        self._schemas = {f["name"]: f["parameters"] for f in (t["function"] for t in request.tools)}
        self._idle = not request.tools and request.schema is None
        self._attempt = _Attempt()
        self._in_surplus_call = False

    @property
    def held(self) -> list[Event]:
        return self._attempt.held

    def emit(self, events: list[Event]) -> None:
        if self._idle:
            self._emit(events)
            return
        attempt = self._attempt
        passed: list[Event] = []
        for event in filter(self._note, events):
            if attempt.held or self._has_to_wait(event):
                if isinstance(event, CallEnd) and not attempt.held:  # Keep all that is still here.
                    first = next((n for n, e in enumerate(passed) if self._is_value(e)), None)
                    if first is not None:
                        passed, attempt.held = passed[:first], passed[first:]
                attempt.held.append(event)
            else:
                passed.append(event)
        attempt.sent = attempt.sent or any(map(self._is_value, passed))
        self._emit(passed)

    async def calls_for_a_remake(self, finish: Finish) -> bool:
        """Whether the reply breaks a promise, and the client has seen none of it."""
        return bool(await self._faults(finish)) and not self._attempt.sent

    def start_again(self) -> None:
        self._attempt = _Attempt()

    async def passed(self, outcome: Outcome) -> Outcome:
        """Send what was kept back, or raise. What broke no promise but did not pass is named."""
        if faults := await self._faults(outcome.finish):
            raise InvalidReply("; ".join(faults[:_MOST_TOLD]))
        held, self._attempt.held = self._attempt.held, []
        if held:
            self._emit(held)
        outcome.warn(*self._attempt.remarks[:_MOST_TOLD])
        return outcome

    def _note(self, event: Event) -> bool:
        """Return whether the event is part of the reply. A call too many is not."""
        attempt, request = self._attempt, self._request
        if isinstance(event, CallStart):
            # A grammar would have ended the turn here, but there is none for a draft or on Ollama.
            one_only = request.tool_name or not request.parallel_calls
            self._in_surplus_call = bool(one_only) and any(call.whole for call in attempt.calls)
        match event:
            case CallStart() | CallArguments() | CallEnd() if self._in_surplus_call:
                return False
            case CallStart(_, name):
                validators.warm_up()
                attempt.calls.append(_Call(name))
            case CallArguments(text):
                attempt.calls[-1].arguments.append(text)
            case CallEnd():
                attempt.calls[-1].whole = True
            case Answer(text) if request.schema is not None:
                if not attempt.answer:
                    validators.warm_up()
                attempt.answer.append(text)
        return True

    def _is_value(self, event: Event) -> bool:
        request = self._request
        if isinstance(event, Answer):
            return request.schema is not None or request.tool_choice == "required"
        return isinstance(event, CallStart | CallArguments | CallEnd)

    def _has_to_wait(self, event: Event) -> bool:
        if not self._request.streamed:
            return self._is_value(event)
        if isinstance(event, CallEnd):
            return self._attempt.calls[-1].name in self._request.strict_tools
        return isinstance(event, CallStart) and self._is_ruled_out(event.name)

    def _is_ruled_out(self, name: str) -> bool:
        request = self._request
        allowed = {request.tool_name} if request.tool_name else request.allowed_tools
        return request.tool_choice == "none" or (allowed is not None and name not in allowed)

    async def _faults(self, finish: Finish) -> list[str]:
        attempt, request = self._attempt, self._request
        if attempt.faults is not None:
            return attempt.faults
        faults, values = [], {}
        for call in attempt.calls:
            name = call.name[:100]
            if self._is_ruled_out(call.name):
                faults.append(f"the model called {name}, which tool_choice does not allow")
            elif call.whole and call.name not in self._schemas:
                attempt.remarks.append(f"the model called {name}, which is not one of the tools")
            elif call.whole:
                strict, text = call.name in request.strict_tools, "".join(call.arguments) or "{}"
                values[f"the call to {name}", strict, text] = self._schemas[call.name]
        # A reply that ran out of tokens is not finished, and the finish reason says so.
        if finish == "stop" and request.tool_choice == "required":
            faults.append("the model made no whole call, though tool_choice asks for one")
        elif finish == "stop" and request.schema is not None:
            values["the answer", request.strict, "".join(attempt.answer)] = request.schema
        jobs = [(schema, text) for (_, _, text), schema in values.items()]
        findings = await validators.findings(jobs) if jobs else []
        for (subject, strict, _), finding in zip(values, findings, strict=True):
            if finding:
                kind = faults if strict and finding.failed else attempt.remarks
                kind.append(f"{subject} {finding.words}")
        attempt.faults, attempt.remarks = faults, list(dict.fromkeys(attempt.remarks))
        return faults
