"""Where checkpoints go. The places are those of llama-server's chat route."""

from collections.abc import Collection
from itertools import pairwise

from thinkcap_backends.engines.embedded.options import BATCH
from thinkcap_backends.leg import Leg
from thinkcap_backends.media import around

MOST = 32
TAIL = 4
"""The next turn may render this many of a prompt's last tokens differently."""
_FAR_APART = 8192


def places(leg: Leg, reused: int, existing: Collection[int]) -> set[int]:
    """The lengths at which to leave one, while the leg's ids are read from `reused` on."""
    end = len(leg.ids)
    chosen = {*leg.branch_points[-1:], end - TAIL, end - TAIL - BATCH}
    if end - reused < TAIL + BATCH:
        chosen.add(reused)
    latest = max(existing, default=None)
    for branch_point in leg.branch_points:
        if branch_point >= max(reused, 1) and (
            latest is None or branch_point > latest + _FAR_APART
        ):
            chosen.add(latest := branch_point)
    chosen = {split.end if (split := around(leg.media, place)) else place for place in chosen}
    return {place for place in chosen if max(reused, 1) <= place < end and place not in existing}


def least_useful(existing: Collection[int]) -> int:
    """The earliest that has another shortly before it, or else the earliest of all."""
    pairs = pairwise(sorted(existing))
    return next((late for early, late in pairs if late - early <= _FAR_APART), min(existing))
