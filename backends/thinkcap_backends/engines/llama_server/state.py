"""Where one turn stands on the server, as far as the other turns need to know."""

from array import array
from dataclasses import dataclass, field
from enum import Enum, auto

from thinkcap_backends.leg import Leg

_NEAR = 32  # A request with so few tokens left may end before another one arrives.


class Stage(Enum):
    """Once admitted, a turn goes round: a gap, a request that is sent and runs, and its end."""

    WAITING = auto()
    """It has yet to be admitted, and holds nothing on the server."""
    IN_A_GAP = auto()
    """It has no request out, so its slot, if it has one yet, is idle."""
    SENT = auto()
    """Its request has not been seen to start."""
    RUNNING = auto()
    HUNG_UP = auto()
    """We have hung up on its request, which the server takes a moment to notice."""
    VISITING = auto()
    """It is no turn over ids, but one request that is passed through. It only takes up cells."""


@dataclass(eq=False)
class SeatState:
    """One seat's entry in `Traffic`."""

    prompt: "array[int]" = field(default_factory=lambda: array("i"))
    cells: int = 0
    """How many ids its slot holds, or is about to."""
    stage: Stage = Stage.WAITING
    slot: int | None = None
    """The server tells it only at the end of a request."""
    cached: int = 0
    """How many ids its slot held when its last request ended."""
    branch_point: int = 0
    """Where its last message begins, if its slot has a checkpoint there."""
    has_gaps: bool = False
    """Another request is expected after this one."""
    limit: int = 0
    """The `n_predict` of its latest request."""
    left: int = 0
    """How many of those tokens are still to come."""
    borrowed: int = 0
    """How many of its cells are another choice's too."""
    priority: float = 0
    must_stay: bool = False
    """It cannot step out: no grammar can be taken up half way, and a shared request runs on."""
    steps_out: bool = False
    """It is leaving the context to the others for a while, so its cells count as free."""

    @property
    def admitted(self) -> bool:
        return self.stage not in (Stage.WAITING, Stage.VISITING)

    @property
    def made(self) -> int:
        return self.cells - len(self.prompt)

    @property
    def claim(self) -> int:
        """The cells to count for it. During a primer, the rest of its prompt is still to come."""
        return max(self.cells, len(self.prompt)) - self.borrowed

    @property
    def exposed(self) -> bool:
        """Whether a request that is sent now may find this turn's slot idle."""
        # Until its first request has ended, a turn has nothing in a slot that it could lose.
        is_busy = self.stage is Stage.RUNNING or (self.stage is Stage.SENT and not self.cached)
        return not is_busy or (self.has_gaps and self.left <= _NEAR)

    def send(self, leg: Leg, n_predict: int) -> None:
        self.stage, self.cells, self.borrowed = Stage.SENT, len(leg.ids), 0
        self.limit = self.left = n_predict
        self.has_gaps = not leg.final or n_predict < leg.limit
        self.priority, self.must_stay = leg.priority, leg.grammar is not None and not leg.ending

    def advance(self, prompt_tokens: int, made: int) -> None:
        self.stage, self.cells, self.left = Stage.RUNNING, prompt_tokens + made, self.limit - made

    def end(self, prompt_tokens: int, made: int, slot: int) -> None:
        """The server never commits the last token that it has made."""
        self.stage, self.slot = Stage.IN_A_GAP, slot
        self.cached = self.cells = prompt_tokens + made - 1

    def hang_up(self) -> None:
        self.stage, self.cached = Stage.HUNG_UP, self.cells
