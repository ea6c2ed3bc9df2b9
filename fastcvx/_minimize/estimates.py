"""Tests by which a run without a proof claims that its error is small. `Goal` checks the claim."""

import math

from fastcvx.solvers.objective import Point, norm

# The estimate must beat the tolerance by this factor, so that its check seldom fails. Coordinate
# descent zigzags, so its recent steps understate what is left.
MARGIN, ZIGZAG_MARGIN = 5, 1000
# A gradient at this share of the first is rounding.
VANISHED = 1e-13
# Decreases are compared over three of this many stretches of the run. Uneven ones are taken to go
# on for `UNEVEN` times as long, and even ones for at most `EVEN` stretches.
STRETCHES, UNEVEN, EVEN = 16, 10, 30


class PlaneTest:
    """For methods whose `remaining` comes from a plane that lies below the function."""

    name = "the averaged tangent plane leaves at most {:g} of the decrease"

    def passes(self, point: Point, allowed: float) -> bool:
        return point.remaining <= allowed


class PlateauTest:
    """For runs that have only values to go by."""

    name = "the second half of the run gave under {:g} of the decrease"
    # Fewer values than this may agree by chance.
    LEAST = 10

    def __init__(self) -> None:
        self._lowest = [math.inf]

    def passes(self, point: Point, allowed: float) -> bool:
        lowest = self._lowest
        lowest.append(min(lowest[-1], point.value))
        earlier = lowest[max(min(len(lowest) - 1 - self.LEAST, len(lowest) // 2), 0)]
        return max(earlier, point.value) - lowest[-1] < allowed


class GradientTest:
    """For smooth functions: the decreases are closing in on a limit, or the gradient is gone."""

    name = "the error estimated from gradients is within {:g} of the decrease"

    def __init__(self, start: Point, has_prox: bool, zigzags: bool) -> None:
        self._has_prox, self._margin = has_prox, ZIGZAG_MARGIN if zigzags else MARGIN
        self._vanished = VANISHED * norm(start.gradient)
        self._lowest: list[float] = []

    def _extrapolated(self, point: Point) -> float:
        """The sum of the decreases to come, if they shrink as those of the last three stretches."""
        lowest, width = self._lowest, 1 + len(self._lowest) // STRETCHES
        if len(lowest) <= 3 * width:
            return math.inf
        a, b, c, d = lowest[-1 - 3 * width :: width]
        if not a - b > b - c > c - d:
            return point.value - d + UNEVEN * (a - d)
        ratio = max((c - d) / (b - c), (b - c) / (a - b))
        return point.value - d + (c - d) * min(ratio / (1 - ratio), EVEN)

    def passes(self, point: Point, allowed: float) -> bool:
        lowest = self._lowest
        lowest.append(lowest[-1] if lowest and lowest[-1] < point.value else point.value)
        if self._has_prox and point.landing is None:
            return False
        closing = self._extrapolated(point) <= allowed / self._margin
        return closing or norm(point.whole_gradient()) <= self._vanished
