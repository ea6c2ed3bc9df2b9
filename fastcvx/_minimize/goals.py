"""When `minimize` has succeeded. No test changes if the function is scaled by a constant."""

import math

import numpy as np
from numpy.typing import NDArray

from fastcvx.solvers.objective import Point, Vector, norm

ROUNDING = 8 * math.ulp(1.0)
# A run this short may not have met every curvature yet, and a few more steps cost little.
SHORT_RUN = 30


def untouched(gradient: Vector, first: Vector) -> NDArray[np.bool_]:
    """The coordinates that keep their first slope, as one in tiny units does while others move."""
    return np.abs(gradient - first) < 0.01 * np.abs(first) - 1e-16 * norm(first)


class Decrease:
    """The error must be within `tol` of the decrease so far. This base goes by a proven gap."""

    def __init__(self, start: Point, tol: float) -> None:
        self.start, self.tol = start, tol

    def at_stall(self, point: Point) -> str | None:
        """The name of a test that is enough once the method can go no further than `point`."""
        return None

    def wanted(self, point: Point) -> float:
        return max(self.tol * (self.start.value - point.value), ROUNDING * abs(point.value))

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        if gap <= self.tol * (self.start.value - point.value):
            return f"the proven gap is within {self.tol:g} of the decrease"
        if gap <= ROUNDING * abs(point.value):
            return "the proven gap is at rounding level"
        return None


class PlaneTest(Decrease):
    """For methods whose `remaining` comes from a plane that lies below the function."""

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        if point.remaining <= self.wanted(point):
            return f"the averaged tangent plane leaves at most {self.tol:g} of the decrease"
        return None


class _WithHistory(Decrease):
    def __init__(self, start: Point, tol: float) -> None:
        super().__init__(start, tol)
        self._lowest: list[float] = []
        self._previous: Point | None = None

    def _record(self, point: Point) -> None:
        lowest = self._lowest
        lowest.append(lowest[-1] if lowest and lowest[-1] < point.value else point.value)


class PlateauTest(_WithHistory):
    """For runs that have only values to go by."""

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        self._record(point)
        count = len(self._lowest)
        if count <= 10:
            return None
        earlier = max(self._lowest[-1 - max(10, count // 2)], point.value)
        if earlier - self._lowest[-1] < self.tol * (self.start.value - point.value):
            return f"the second half of the run gave under {self.tol:g} of the decrease"
        return None


class GradientTest(_WithHistory):
    """For smooth functions: the gradient has shrunk, and with it the decrease that it promises.

    A small gradient alone misleads on a badly scaled function, and a small change alone at a kink
    or in a narrow valley.

    Parameters
    ----------
    margin : float
        The factor by which an estimate of the error has to beat the tolerance.
    depth : float
        A short run also goes on until the gradient is ``tol**depth`` of the first. A flat direction
        with a share s of the decrease shows only once the gradient has fallen to √(s/κ).
    """

    def __init__(
        self, start: Point, tol: float, has_prox: bool, margin: float, depth: float
    ) -> None:
        super().__init__(start, tol)
        self._margin, self._depth, self._passed_at = margin, depth, math.inf
        self._name = f"the error estimated from gradients is within {tol:g} of the decrease"
        self._has_prox, self._first_slope = has_prox, norm(start.gradient)
        self._least_curvature, self._close = math.inf, False

    def at_stall(self, point: Point) -> str | None:
        return self._name if abs(self._passed_at - point.value) <= self.wanted(point) else None

    def _extrapolated(self, point: Point) -> float:
        """The sum of the decreases to come, if they shrink as those of the last three stretches."""
        lowest, width = self._lowest, 1 + len(self._lowest) // 16
        if len(lowest) <= 3 * width:
            return math.inf
        a, b, c, d = lowest[-1 - 3 * width :: width]
        if a == d:
            return point.value - d
        if not a - b > b - c > c - d:
            return point.value - d + 10 * (a - d)
        ratio = max((c - d) / (b - c), (b - c) / (a - b))
        return point.value - d + (c - d) * min(ratio / (1 - ratio), 30)

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        previous, self._previous = self._previous, point
        if point is previous:
            return None
        self._record(point)
        close, self._close = self._close, False
        allowed = self.tol * (self.start.value - point.value) / self._margin
        # A long run does not end in one leap, so its last decrease rules most iterates out.
        if len(self._lowest) > 16 and self._lowest[-2] - point.value > 100 * allowed:
            return None
        if self._has_prox and point.landing is None:
            return None
        gradient = point.whole_gradient()
        slope = norm(gradient)
        if slope == 0:
            return "the gradient is zero"
        if len(self._lowest) == 2 and self._has_prox:
            self._first_slope = max(self._first_slope, slope)
        if previous is None or slope > self.tol ** (1 / 3) * self._first_slope:
            return None
        left = self._extrapolated(point)
        if left > allowed and len(self._lowest) > SHORT_RUN and slope > 1e-7 * self._first_slope:
            return None

        step = point.x - previous.x
        length = norm(step)
        if length == 0:
            return None
        step /= length
        along = abs(float(gradient.dot(step)))
        curvature = float((gradient - previous.whole_gradient()).dot(step)) / length
        if not curvature > 0:
            return None
        self._least_curvature = min(self._least_curvature, curvature)
        # On the line of the last step, the minimum is `further` away.
        further = along / curvature
        if along * further > allowed or further > self.tol**0.5 * norm(point.x - self.start.x):
            return None
        # Either the gradient is too small to matter at any curvature seen lately, as the last
        # one foretold, or the values are closing in on a limit.
        at_most = slope / self._least_curvature * slope
        self._close = at_most <= 100 * allowed
        settled = at_most <= allowed and (close or slope <= 1e-13 * self._first_slope)
        if not settled and left > allowed:
            return None
        if untouched(gradient, self.start.gradient).any():
            return None
        self._passed_at = point.value
        if len(self._lowest) <= SHORT_RUN and slope > self.tol**self._depth * self._first_slope:
            return None
        return self._name
