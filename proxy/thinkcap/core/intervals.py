"""95% intervals."""

import math
from dataclasses import dataclass

Z95 = 1.96


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """That of a proportion, which holds up for small samples."""
    centre, scale = successes + Z95**2 / 2, trials + Z95**2
    spread = Z95 * math.sqrt(successes * (trials - successes) / trials + Z95**2 / 4)
    return max((centre - spread) / scale, 0), min((centre + spread) / scale, 1)


@dataclass(frozen=True)
class Ratio:
    """The sums from which that of `sum(x) / sum(y)` follows, for a few dozen pairs or more."""

    count: int
    x: float
    y: float
    xx: float
    xy: float
    yy: float

    @property
    def interval(self) -> tuple[float, float]:
        ratio = self.x / self.y
        residue = max(self.xx - 2 * ratio * self.xy + ratio**2 * self.yy, 0)
        spread = Z95 * math.sqrt(residue * self.count / (self.count - 1)) / self.y
        return ratio - spread, min(ratio + spread, 1)
