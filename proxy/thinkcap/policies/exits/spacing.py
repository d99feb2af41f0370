"""How far apart a turn's probes are."""

import math

from thinkcap.turn.policy import Probe, ProbeKind, TurnView

_HORIZON = 16_384  # tokens over which scarce probes are spread


def probe_at(due: int, kind: ProbeKind, turn: TurnView, limit: int = 0) -> Probe | None:
    """`due` is a length of thought. No probe comes before the floor."""
    after = max(due, turn.limits.floor) - turn.thought_tokens
    return Probe(kind, after, limit) if turn.spare_probes > 0 else None


def spread(due: int, turn: TurnView, most: float = math.inf) -> int:
    """`due`, or later if probes are scarce: each follows the last by one factor, up to `most`."""
    length, horizon = turn.thought_tokens, min(turn.limits.thinking, _HORIZON)
    factor = (horizon / length) ** (1 / max(turn.spare_probes, 1))
    return max(due, int(length * min(factor, most)))
