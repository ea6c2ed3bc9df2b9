"""Tests by which a run without a proof claims that its error is small. `Goal` checks the claim."""

import math

from fastcvx.solvers.objective import Point, norm

# A run this short may not have met every curvature yet, and a few more steps cost little.
SHORT_RUN = 30
# An estimate within this factor of the error allowed may pass after one more step.
NEARLY = 100
# A gradient at this share of the first is rounding.
VANISHED = 1e-13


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
    """For smooth functions: the gradient has shrunk, and with it the decrease that it promises.

    A small gradient alone misleads on a badly scaled function, and a small change alone at a kink
    or in a narrow valley.

    Attributes
    ----------
    least_curvature : float
        Along the last steps.
    """

    name = "the error estimated from gradients is within {:g} of the decrease"

    def __init__(self, start: Point, tol: float, has_prox: bool, margin: float) -> None:
        self._start, self._tol, self._has_prox, self._margin = start, tol, has_prox, margin
        self._first_slope, self._previous = norm(start.gradient), start
        self._lowest: list[float] = []
        self._leaps_until = 2 if has_prox else SHORT_RUN // 2
        self.least_curvature, self._close = math.inf, False

    def _extrapolated(self, point: Point) -> float:
        """The sum of the decreases to come, if they shrink as those of the last three stretches.

        Uneven decreases are taken to go on for 10 times as long, and even ones for 30 stretches.
        """
        lowest, width = self._lowest, 1 + len(self._lowest) // 16
        if len(lowest) <= 3 * width:
            return math.inf
        a, b, c, d = lowest[-1 - 3 * width :: width]
        if not a - b > b - c > c - d:
            return point.value - d + 10 * (a - d)
        ratio = max((c - d) / (b - c), (b - c) / (a - b))
        return point.value - d + (c - d) * min(ratio / (1 - ratio), 30)

    def passes(self, point: Point, allowed: float) -> bool:
        previous, self._previous, lowest = self._previous, point, self._lowest
        lowest.append(lowest[-1] if lowest and lowest[-1] < point.value else point.value)
        close, self._close, short = self._close, False, len(lowest) <= SHORT_RUN
        allowed /= self._margin
        # A run that is under way does not end in one leap, so its last decrease rules most out.
        if len(lowest) > self._leaps_until and lowest[-2] - point.value > NEARLY * allowed:
            return False
        if self._has_prox and point.landing is None:
            return False
        gradient = point.whole_gradient()
        if not (slope := norm(gradient)):
            return True
        if len(lowest) == 2 and self._has_prox:
            self._first_slope = max(self._first_slope, slope)
        if slope > self._tol ** (1 / 3) * self._first_slope:
            return False
        left = self._extrapolated(point)
        if left > allowed and not short and slope > VANISHED**0.5 * self._first_slope:
            return False

        step = point.x - previous.x
        if not (length := norm(step)):
            return False
        step /= length
        curvature = float((gradient - previous.whole_gradient()).dot(step)) / length
        if not curvature > 0:
            return False
        self.least_curvature = min(self.least_curvature, curvature)
        # On the line of the last step, the minimum is `further` away.
        along = abs(float(gradient.dot(step)))
        further = along / curvature
        if along * further > allowed or further > self._tol**0.5 * norm(point.x - self._start.x):
            return False
        # Either the gradient is too small to matter at any curvature seen lately, as the last
        # one foretold, or the values are closing in on a limit.
        at_most = slope / self.least_curvature * slope
        self._close = at_most <= NEARLY * allowed
        settled = at_most <= allowed and (close or slope <= VANISHED * self._first_slope)
        # A flat direction with a share s of the decrease shows once the gradient is at √(s/κ).
        deep = not short or slope <= self._tol**0.75 * self._first_slope
        return deep and (settled or left <= allowed)
