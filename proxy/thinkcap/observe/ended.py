"""What is known of a turn that is over, without its prompt or its reply."""

import time
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from thinkcap.core.events import Outcome
from thinkcap.runtime.run import Run
from thinkcap.runtime.usage import Spent
from thinkcap.turn.transitions import Turn
from thinkcap_backends.errors import EngineError, Failure, Rejected

_LONGEST_MESSAGE = 400
_LONGEST_NAME = 200  # Until an engine is found, the model's name is whatever the client sent.

Result = Literal["finished", "cut", "truncated", "failed", "abandoned"]


@dataclass(frozen=True)
class Trouble:
    """A failure, without the traceback that would keep its request in memory."""

    status: int
    code: str
    message: str
    may_quote: bool
    """Whether the message may hold a client's text, which only its own key may read."""
    route: str = ""
    at: float = field(default_factory=time.time)

    @classmethod
    def of(cls, failure: Failure, route: str = "") -> Self:
        message = str(failure)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
        may_quote = isinstance(failure, Rejected | EngineError)
        return cls(failure.status, failure.code, message, may_quote, route)


class Stages(NamedTuple):
    """In seconds. The rest of a turn's time goes to reading its prompt."""

    queued: float = 0
    thinking: float = 0
    answering: float = 0


@dataclass(frozen=True, kw_only=True)
class Ended:
    """A turn that has no `outcome` has a `problem`."""

    id: str = ""
    owner: str = ""
    holder: str = ""
    preset: str | None = None
    model: str = ""
    had_an_engine: bool = True
    kind: str = "other"
    budget: int | None = None
    budget_from: str | None = None
    outcome: Outcome | None = None
    problem: str | None = None
    trouble: Trouble | None = None
    tokens: Spent = field(default_factory=Spent)
    inherited: int = 0
    """The thinking tokens that a retry took over, which the abandoned turn has counted already."""
    seconds: float = 0
    stages: Stages = field(default_factory=Stages)
    at: float = field(default_factory=time.time)

    @classmethod
    def of(cls, run: Run, problem: str | None = None, trouble: Trouble | None = None) -> Self:
        now, terms = time.monotonic(), run.terms
        outcome = run.outcome and replace(run.outcome, prompt=None, stop_string=None, warnings=())
        return cls(
            id=run.id,
            owner=run.owner,
            holder=run.holder,
            preset=run.preset,
            model=run.model[:_LONGEST_NAME],
            had_an_engine=terms is not None,
            kind=run.kind,
            budget=terms.budget if terms else None,
            budget_from=terms.budget_from if terms else None,
            outcome=outcome,
            problem=problem,
            trouble=trouble,
            tokens=_spent(run),
            inherited=run.inherited.thinking,
            seconds=now - run.started,
            stages=_stages(run, now),
        )

    @property
    def result(self) -> Result:
        if self.outcome is None:
            return "failed" if self.trouble else "abandoned"
        if self.outcome.finish == "length":
            return "truncated"
        return "finished" if self.outcome.ended_by in (None, "model") else "cut"

    @property
    def words(self) -> tuple[str, ...]:
        """Those of its series in the record. A client can choose none of them freely."""
        model = self.model if self.had_an_engine else ""
        ended_by = (self.outcome.ended_by or "none") if self.outcome else ""
        given = self.owner, self.preset, model, self.kind, self.budget_from, ended_by, self.result
        return tuple(word or "" for word in given)


def _spent(run: Run) -> Spent:
    """A turn that failed or was abandoned has cost something too, unless it never began."""
    if run.outcome:
        return Spent.of(run.outcome)
    if isinstance(run.turn, Turn) and run.turn.completion_tokens:
        return Spent.of(run.turn)
    return Spent(thinking=run.thought_tokens)


def _stages(run: Run, now: float) -> Stages:
    if not run.ledger or run.ledger.seated_at is None:
        return Stages(queued=now - run.started)
    first = run.ledger.first_token_at or now
    until = run.ledger.thought_until or first
    return Stages(run.ledger.seated_at - run.started, until - first, now - until)
