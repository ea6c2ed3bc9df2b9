"""Finding out what is wrong with a user's function, at little cost to a run where nothing is."""

import math
from collections import deque

import numpy as np

from fastcvx._minimize.callables import probe
from fastcvx._minimize.problem import Problem
from fastcvx._minimize.ready import Function
from fastcvx._minimize.scout import has_run_off
from fastcvx._minimize.tolerance import NOISE_MARGIN, value_noise
from fastcvx.solvers.line_search import chord
from fastcvx.solvers.objective import Point, Vector, nearest, norm
from fastcvx.solvers.status import Ending, Status, stalled

UNBOUNDED = Ending(
    Status.UNBOUNDED, ": the function keeps falling far from x0, and seems to have no minimum"
)
KINK = Ending(Status.KINK)
# A run's first steps are checked against convexity, more of them if a proof rests on it, and then
# one in `CHECK_EVERY`. Its trend is checked from `FIRST_TREND` on, at each doubling.
FIRST_CHECKS, FIRST_CHECKS_OF_A_PROOF, CHECK_EVERY, FIRST_TREND = 3, 32, 16, 32
# A difference of values is beyond doubt at this many times their noise.
CERTAIN = 100
# The gradient is tested after this many steps without a decrease, and the run ends after this many
# in a row that met NaN.
MAX_IDLE, MAX_NAN_STEPS = 5, 100
# A run labours, as at a kink, if it takes this many gradients for a step, or this many steps.
LABOURED_STEP, LABOURED_RUN = 4, 512
# Slopes are measured over these shares of x, at offsets in no simple ratio, which rounding cannot
# mimic. A gradient may be off by `SLOPE_ERROR` without harm.
WIDTHS, OFFSETS, SLOPE_ERROR = np.logspace(-2, -10, 5), np.array([1, -1, 0.13, -0.13]), 1e-4
# A step confirms the gradient if the trapezoid rule misses by at most this share of its bend, and
# refutes convexity if its slope falls by `CONCAVE` of itself.
TRAPEZOID, CONCAVE = 0.05, 1e-3
# A ray is followed to these multiples of the run's length. A value or a step of `HUGE` times the
# first is on its way to overflow.
STRETCHES, HUGE = np.logspace(2, 12, 6), 1e100
# Over `WIDER` times the width, a smooth gradient changes that much more and a kink's no more.
# `JUMP` lies between the two. One direction may run almost along a kink, so several are tried.
WIDER, JUMP, KINK_DIRECTIONS = 10, 3, 3
# Finite differences round a kink off over their own width, which this share of x exceeds.
PAST_DIFFERENCES = 3e-5
# A gradient is tested on a chord of this share of x, which has room for all but the widest width.
CHORD = 1e-3


def refuted_slope(source: Function, point: Point, direction: Vector) -> float | None:
    """The slope that the values show along the unit `direction`, if the gradient denies it.

    A convex function's subgradient lies between its backward and forward differences, at any
    width. Only four differences that agree with each other count, as rounding scatters them.
    """
    claimed, scale = float(point.gradient @ direction), max(norm(point.x), 1.0)
    value = source.value_at(point.x)
    for width in scale * WIDTHS:
        widths = width * OFFSETS
        values = np.array([probe(source.value_at, point.x + w * direction) for w in widths])
        slopes = (values - value) / widths
        if not np.isfinite(slopes).all():
            continue
        noise = CERTAIN * NOISE_MARGIN * source.eps * abs(value) / width
        miss = max(slopes.min() - claimed, claimed - slopes.max())
        spread = np.ptp(slopes) + noise
        # Values that do not change at all may only be too coarse to show a narrow step.
        if miss > NOISE_MARGIN * spread + SLOPE_ERROR * abs(claimed) and (
            slopes.all() or width == WIDTHS[0] * scale
        ):
            return float(slopes.mean())
        if spread <= SLOPE_ERROR * abs(claimed):
            break
    return None


def wrong_gradient(problem: Problem, x: Vector) -> Ending | None:
    """An ending, if the user's gradient at or beside `x` disagrees with the user's values."""
    source = problem.base
    if not (source.foreign and source.exact):
        return None
    with source.probed():
        point = source.evaluate(x)
        for way in -point.gradient, np.random.default_rng(0).normal(size=len(x)):
            at, end = point, x + CHORD * max(norm(x), 1.0) / (norm(way) or 1.0) * way
            if (inside := nearest(problem.prox, end)) is not end:
                # The middle of a chord has room on both sides within the constraint.
                at, way = source.evaluate((x + inside) / 2), inside - x
            if at.value < math.inf and norm(way) > 0:
                way = way / -norm(way)
                if (slope := refuted_slope(source, at, way)) is not None:
                    return Ending(
                        Status.WRONG_GRADIENT,
                        f"jac gives a slope of {at.gradient @ way:.6g} where fun shows "
                        f"{slope:.6g}; fc.theory.check_gradient names the coordinate",
                    )
    return None


def _falls_forever(problem: Problem, earlier: Point, point: Point) -> bool:
    """Whether the value still falls along the way from `earlier` to `point`, 10¹² times as far as
    the run has come."""
    lowest, way = point.value, point.x - earlier.x
    way *= max(norm(point.x), norm(point.x - problem.start.x)) / (norm(way) or 1.0)
    for stretch in STRETCHES:
        x = point.x + stretch * way
        if problem.prox is not None and problem.prox.value(x) == math.inf:
            return False
        value = problem.value_near(x)
        if not value < lowest:
            return False
        lowest = value
    return True


def at_kink(problem: Problem, point: Point) -> bool:
    """Whether the gradient jumps near `point`. A smooth one changes in proportion to the width."""
    source, start = problem.base, problem.start
    if not (source.foreign and point.gradient.size):
        return False
    size = max(norm(point.x), norm(point.x - start.x)) or 1.0
    width = math.sqrt(source.eps) * size if source.exact else PAST_DIFFERENCES * max(size, 1.0)

    def jump(move: Vector) -> float:
        ahead, behind = problem.probe(point.x + move), problem.probe(point.x - move)
        return norm(ahead.gradient - behind.gradient)

    least = source.eps ** (1 / 3) * norm(start.gradient)  # Above the noise of any difference.
    for way in np.random.default_rng(0).normal(size=(KINK_DIRECTIONS, len(point.x))):
        move = width / norm(way) * way
        if least < (near := jump(move)) < math.inf and jump(WIDER * move) < JUMP * near:
            return True
    return False


class Watch:
    """Looks at a method's iterates for a fault in the problem.

    Parameters
    ----------
    leave_kinks : bool
        Whether to end a run that labours at a kink, as another method will take over.

    Attributes
    ----------
    last : Point
        The latest iterate, which the caller sets.
    convex : bool
        False once the values and a right gradient have shown that the function is not.
    """

    def __init__(self, problem: Problem, tol: float, *, leave_kinks: bool) -> None:
        self._problem, self._source, self._tol = problem, problem.base, tol
        self._leave_kinks, self.convex = leave_kinks, True
        self._first_checks = FIRST_CHECKS_OF_A_PROOF if problem.alpha else FIRST_CHECKS
        self._checks_left = FIRST_CHECKS
        self._count = self._idle = self._nan_steps = self._calls = 0
        self.last = self._earlier = problem.start
        self._abyss = -HUGE * max(abs(problem.start.value), 1.0)
        # Where to test the gradient: None once the latest measurable step has confirmed it.
        self._doubtful: Vector | None = problem.start.x
        self._unchecked: deque[tuple[Point, Point]] = deque(maxlen=FIRST_CHECKS)

    def fault(self, point: Point) -> Ending | None:
        """What the step from `last` to `point` shows to be wrong."""
        count = self._count = self._count + 1
        if fault := self._bad_value(point):
            return fault
        if count > self._first_checks and count % CHECK_EVERY:
            self._unchecked.append((self.last, point))
            return None
        self._unchecked.clear()
        fault = self._bad_step(self.last, point)
        if not fault and count.bit_count() == 1:
            fault = self._bad_trend(point) if count >= FIRST_TREND else None
            self._earlier = point
        return fault

    def _noise(self, point: Point) -> float:
        return self._problem.value_noise * (abs(self._problem.start.value) + abs(point.value))

    def _bad_value(self, point: Point) -> Ending | None:
        problem, source = self._problem, self._source
        if source.bottomless or point.value < self._abyss:
            return UNBOUNDED
        if source.nan:
            self._nan_steps = self._nan_steps + 1 if source.nan_at > self._calls else 0
            self._calls = source.nfev
            if self._nan_steps == MAX_NAN_STEPS:
                return stalled("every step has to back off")
        if point.value < problem.floor and point.value < problem.floor - CERTAIN * max(
            self._noise(point), value_noise(problem, point)
        ):
            return wrong_gradient(problem, self.last.x) or Ending(
                Status.WRONG_CONSTANT,
                "the value fell below the bound that convexity and the given constants "
                "prove, so strong_convexity or optimum is too large",
            )
        self._idle += point.value >= self.last.value
        if self._idle == MAX_IDLE and point.value >= self.last.value:
            return wrong_gradient(problem, point.x)
        return None

    def _bad_step(self, before: Point, point: Point) -> Ending | None:
        problem, step = self._problem, point.x - before.x
        square = float(step.dot(step))
        if not square < HUGE**2:
            too_long = Ending(Status.DIVERGED, "the steps are too long")
            return UNBOUNDED if point.value <= before.value else too_long
        if not point.gradient.size or square == 0 or point.slack or before.slack:
            return None
        change, first, last = chord(problem, before, point)
        bend, noise = last - first, self._noise(point)
        if bend > noise / NOISE_MARGIN:
            # An error in the gradient that misses the trapezoid rule by this share of the bend
            # moves the minimum by share²·bend.
            miss = abs(change - (first + last) / 2) - noise / (CERTAIN * NOISE_MARGIN)
            share = max(miss, 0) / bend
            harmless = share * share * bend <= self._tol * (problem.start.value - point.value)
            self._doubtful = None if harmless and share <= TRAPEZOID else before.x
        # A convex function changes by no less than its first slope and no more than its last.
        if self._checks_left and not first - CERTAIN * noise <= change <= last + CERTAIN * noise:
            self._checks_left -= 1
            if fault := wrong_gradient(problem, before.x) or wrong_gradient(problem, point.x):
                return fault
            self.convex &= bend > -CONCAVE * abs(first)
        least = problem.alpha * square
        if problem.prox is not None and bend < least:
            if before.landing is None or point.landing is None:
                return None
            bend = float((point.whole_gradient() - before.whole_gradient()).dot(step))
        if (
            bend < (1 - 1 / CERTAIN) * least
            and least > CERTAIN * noise
            and square > SLOPE_ERROR**2 * point.x.dot(point.x)
        ):
            return wrong_gradient(problem, before.x) or Ending(
                Status.WRONG_CONSTANT,
                f"the curvature along a step was {bend / square:.6g}, "
                f"below strong_convexity={problem.alpha:g}",
            )
        return None

    def _bad_trend(self, point: Point) -> Ending | None:
        """Judge the second half of the run."""
        problem, source, count = self._problem, self._source, self._count
        if count == 2 * FIRST_TREND and (fault := self.doubt()):
            return fault
        with source.probed():
            if self._leave_kinks and self.convex:
                gradients = source.njev or source.nfev / (2 * len(point.x) + 1)
                laboured = gradients > LABOURED_STEP * count or count >= LABOURED_RUN
                if laboured and at_kink(problem, point):
                    return KINK
            unproven = problem.floor == -math.inf and problem.scoutable
            return UNBOUNDED if unproven and _falls_forever(problem, self._earlier, point) else None

    def doubt(self, *, by_values: bool = False) -> Ending | None:
        """A fault that the last steps show, which a run must pass before it counts as a success.

        A run that goes `by_values` may only have levelled off because NaN held it back.
        """
        source = self._source
        if by_values and source.nan and 2 * source.nan_at > source.nfev:
            return stalled(source.nan)
        while self._unchecked:
            if fault := self._bad_step(*self._unchecked.popleft()):
                return fault
        return None if self._doubtful is None else wrong_gradient(self._problem, self._doubtful)

    def cause(self, point: Point) -> Ending | None:
        """The fault that made a method stall or diverge at `point`, if there is one."""
        if self._source.bottomless or has_run_off(self._problem, point):
            return UNBOUNDED
        return wrong_gradient(self._problem, point.x) or self.doubt()

    def explained(self, stall: Ending, *, smooth: bool) -> Ending:
        """`stall` with its likely reason."""
        source = self._source
        if source.nan:
            return stall.adding(f", and {source.nan}")
        if smooth and self.convex and at_kink(self._problem, self.last):
            return KINK
        if 2 * source.outside_at > source.nfev:
            return stall.adding("; give a constraint that binds as prox, not as inf")
        if smooth and not source.exact:
            return stall.adding("; finite differences may be too coarse, so pass jac")
        return stall
