"""When `minimize` has succeeded. No test changes if the function is scaled by a constant."""

import math

import numpy as np
from numpy.typing import NDArray

from fastcvx.solvers.objective import Point, Vector, norm

ROUNDING = 8 * math.ulp(1.0)


def untouched(gradient: Vector, first: Vector) -> NDArray[np.bool_]:
    """The coordinates that keep their first slope, as one in tiny units does while others move."""
    return np.abs(gradient - first) < 0.01 * np.abs(first) - 1e-16 * norm(first)


class Decrease:
    """The error must be within `tol` of the decrease so far. This base goes by a proven gap."""

    def __init__(self, start: Point, tol: float) -> None:
        self.start, self.tol = start, tol

    def wanted(self, point: Point) -> float:
        return max(self.tol * (self.start.value - point.value), ROUNDING * abs(point.value))

    def met(self, point: Point, gap: float) -> str | None:
        if gap <= self.tol * (self.start.value - point.value):
            return f"the proven gap is within {self.tol:g} of the decrease"
        if gap <= ROUNDING * abs(point.value):
            return "the proven gap is at rounding level"
        return None


class PlaneTest(Decrease):
    """For methods whose `remaining` comes from a plane that lies below the function."""

    def met(self, point: Point, gap: float) -> str | None:
        if point.remaining <= self.wanted(point):
            return f"the averaged tangent plane leaves at most {self.tol:g} of the decrease"
        return None


class _WithHistory(Decrease):
    def __init__(self, start: Point, tol: float) -> None:
        super().__init__(start, tol)
        self._lowest: list[float] = []
        self._previous: Point | None = None

    def _record(self, point: Point) -> None:
        self._lowest.append(min(point.value, self._lowest[-1]) if self._lowest else point.value)

    def _recent_change(self, point: Point, window: int) -> float:
        if window >= len(self._lowest):
            return math.inf
        return max(self._lowest[-1 - window], point.value) - self._lowest[-1]


class PlateauTest(_WithHistory):
    """For runs that have only values to go by."""

    def met(self, point: Point, gap: float) -> str | None:
        self._record(point)
        change = self._recent_change(point, max(10, len(self._lowest) // 2))
        if change < self.tol * (self.start.value - point.value):
            return f"the second half of the run gave under {self.tol:g} of the decrease"
        return None


class GradientTest(_WithHistory):
    """For smooth functions: the gradient has shrunk, and with it the decrease that it promises.

    A small gradient alone misleads on a badly scaled function, and a small change alone at a kink
    or in a narrow valley.
    """

    def __init__(self, start: Point, tol: float, has_prox: bool) -> None:
        super().__init__(start, tol)
        self._has_prox, self._first_slope = has_prox, norm(start.gradient)
        self._least_curvature, self._streak = math.inf, 0

    def met(self, point: Point, gap: float) -> str | None:
        previous, self._previous = self._previous, point
        if point is previous:
            return None
        self._record(point)
        if self._has_prox and point.prox_gradient is None:
            return None
        gradient = point.whole_gradient()
        slope = norm(gradient)
        if slope == 0:
            return "the gradient is zero"
        if len(self._lowest) == 2 and self._has_prox:
            self._first_slope = max(self._first_slope, slope)
        streak, self._streak = self._streak, 0
        if previous is None or slope > self.tol ** (1 / 3) * self._first_slope:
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
        allowed = self.tol * (self.start.value - point.value)
        # On the line of the last step, the minimum is `further` away.
        further = along / curvature
        if along * further > allowed or further > self.tol**0.5 * norm(point.x - self.start.x):
            return None
        # Either the gradient is far too small to matter at any curvature seen lately, and one
        # more step confirms it, or the last eighth of the run changed too little.
        if slope / self._least_curvature * slope <= 0.01 * allowed:
            self._streak = streak + 1
        settled = self._streak >= (1 if slope <= 1e-13 * self._first_slope else 2)
        if not settled and self._recent_change(point, max(3, len(self._lowest) // 8)) > allowed:
            return None
        if untouched(gradient, self.start.gradient).any():
            return None
        return f"the error estimated from gradients is within {self.tol:g} of the decrease"
