"""Finding out what is wrong with a user's function, at little cost to a run where nothing is."""

import itertools
import math
from collections import deque
from typing import cast

import numpy as np

from fastcvx._minimize.callables import EPS, Callables, probe
from fastcvx._minimize.goals import untouched
from fastcvx._minimize.problem import Problem
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.objective import Iterates, Offer, Point, Vector, norm
from fastcvx.solvers.status import Ending, Status, stalled

UNBOUNDED = Ending(
    Status.UNBOUNDED, ": the function keeps falling far from x0, and seems to have no minimum"
)
LONG_RUN = 2**17
KINK = Ending(Status.KINK)


def refuted_slope(source: Callables, point: Point, direction: Vector) -> float | None:
    """The slope that the values show along the unit `direction`, if the gradient denies it.

    A convex function's subgradient lies between its backward and forward differences, at any
    width. Only four differences that agree with each other count, as rounding scatters them.
    """
    claimed, scale = float(point.gradient @ direction), max(norm(point.x), 1.0)
    value = source.value(point.x)
    for width in scale * np.logspace(-2, -10, 5):
        widths = width * np.array([1, -1, 0.13, -0.13])
        values = np.array([probe(source.value, point.x + w * direction) for w in widths])
        slopes = (values - value) / widths
        if not np.isfinite(slopes).all():
            continue
        noise = 1e3 * source.eps * abs(value) / width
        miss = max(slopes.min() - claimed, claimed - slopes.max())
        spread = np.ptp(slopes) + noise
        # Values that do not change at all may only be too coarse to show a narrow step.
        if miss > 10 * spread + 1e-4 * abs(claimed) and (slopes.all() or width > 1e-3 * scale):
            return float(slopes.mean())
        if spread <= 1e-4 * abs(claimed):
            break
    return None


def wrong_gradient(problem: Problem, x: Vector) -> Ending | None:
    """A message, if the user's gradient at `x` disagrees with the user's values."""
    source = problem.base
    if not (isinstance(source, Callables) and source.exact):
        return None
    nan, point = (source.nan, source.nan_at), source.evaluate(x)
    message = None
    for direction in point.gradient, np.random.default_rng(0).normal(size=len(x)):
        if problem.fixed_sum:
            direction = direction - direction.mean()
            direction -= direction.mean()
        if message is None and point.value < math.inf and direction.any():
            direction = direction / norm(direction)
            if (slope := refuted_slope(source, point, direction)) is not None:
                claimed = point.gradient @ direction
                message = Ending(
                    Status.WRONG_GRADIENT,
                    f"jac gives a slope of {claimed:.6g} where fun shows "
                    f"{slope:.6g}; fc.theory.check_gradient names the coordinate",
                )
    source.nan, source.nan_at = nan
    return message


def _falls_forever(problem: Problem, earlier: Point, point: Point) -> bool:
    """Whether the value still falls along the way from `earlier` to `point`, 10¹² times as far as
    the run has come."""
    lowest, way = point.value, point.x - earlier.x
    way *= max(norm(point.x), norm(point.x - problem.start.x)) / (norm(way) or 1.0)
    for stretch in np.logspace(2, 12, 6):
        x = point.x + stretch * way
        if problem.prox is not None and problem.prox.value(x) == math.inf:
            return False
        value = probe(lambda at: problem.evaluate(at).value, x)
        if not value < lowest:
            return False
        lowest = value
    return True


def _has_run_off(problem: Problem, point: Point, share: float) -> bool:
    """Whether `point` is lower than the start, very far off, and still has `share` of its slope."""
    start = problem.start
    far = norm(point.x) > 1e10 * max(norm(start.x), 1.0) and point.value < start.value
    return far and norm(point.whole_gradient()) >= share * norm(start.gradient)


def _scout_escapes(problem: Problem, point: Point) -> bool:
    """Whether L-BFGS runs off from `point`. It finds a ray that slower methods only near."""
    if problem.prox is not None or Offer.GRADIENT not in problem.offers:
        return False
    reach = 1e10 * max(norm(point.x), norm(problem.start.x))
    try:
        return any(norm(p.x) > reach for p in itertools.islice(lbfgs(problem, point.x, 30), 200))
    except (ArithmeticError, ValueError):
        return False


def _eps(problem: Problem) -> float:
    return problem.base.eps if isinstance(problem.base, Callables) else EPS


def value_noise(problem: Problem, point: Point) -> float:
    """The rounding error of the value at `point`, which cancellation can lift above eps·|f|."""
    eps, rng = _eps(problem), np.random.default_rng(0)
    nearby = (point.x * (1 + 4 * eps * rng.normal(size=len(point.x))) for _ in range(8))
    changes = [abs(probe(lambda at: problem.evaluate(at).value, x) - point.value) for x in nearby]
    return max(eps * abs(point.value), *(change if change < math.inf else 0 for change in changes))


def at_rounding_level(problem: Problem, point: Point, noise: float = 0.0) -> bool:
    """Whether a gradient step is lost in the rounding of x, or gains less than `noise`."""
    if not point.gradient.size or (problem.prox is not None and point.landing is None):
        return False
    gradient, eps = point.whole_gradient(), _eps(problem)
    slope, size = norm(gradient), norm(point.x) or 1.0
    if slope <= 100 * eps * norm(point.gradient):
        return True
    # A kink also reverses the slope, but only a smooth function keeps raising it over this width.
    width = eps**0.25 * size
    for part in gradient, gradient * untouched(gradient, problem.start.gradient):
        if not (slope := norm(part)):
            continue
        try:
            nearby = problem.evaluate(point.x - width * (part / slope))
        except (ArithmeticError, ValueError):
            return False
        curvature = float((point.gradient - nearby.gradient) @ (part / slope)) / width
        if not curvature * width > 100 * slope:
            return False
        if slope / curvature > 100 * eps * size and slope / curvature * slope > noise:
            return False
    return True


def at_kink(problem: Problem, point: Point) -> bool:
    """Whether the gradient jumps near `point`. A smooth one changes in proportion to the width."""
    source, start = problem.base, problem.start
    if not (isinstance(source, Callables) and point.gradient.size):
        return False
    size = max(norm(point.x), norm(point.x - start.x)) or 1.0
    # Finite differences round a kink off over their own width.
    width = math.sqrt(source.eps) * size if source.exact else 3e-5 * max(size, 1.0)

    def jump(move: Vector) -> float:
        ahead, behind = source.evaluate(point.x + move), source.evaluate(point.x - move)
        return norm(ahead.gradient - behind.gradient)

    least = source.eps ** (1 / 3) * norm(start.gradient)
    # One direction may run almost along the kink.
    for way in np.random.default_rng(0).normal(size=(3, len(point.x))):
        move = width / norm(way) * way
        if least < (near := probe(jump, move)) < math.inf and probe(jump, 10 * move) < 3 * near:
            return True
    return False


class Watch:
    """Passes a method's iterates on, and ends the run when they show a fault in the problem.

    Parameters
    ----------
    rays : bool
        Whether the function may be probed far from the iterates.
    patience : int
        From this many iterations on, a run has stalled if doubling its length gains next to
        nothing.
    leave_kinks : bool
        Whether to end a run that labours at a kink, as another method will take over.

    Attributes
    ----------
    last : Point
        The latest iterate passed on.
    convex : bool
        False once the values and a right gradient have shown that the function is not.
    """

    def __init__(
        self,
        problem: Problem,
        tol: float,
        *,
        keep_path: bool,
        rays: bool,
        patience: int,
        leave_kinks: bool,
    ) -> None:
        self._leave_kinks = leave_kinks
        self._problem, self._tol, self._rays, self._patience = problem, tol, rays, patience
        self._source = problem.base if isinstance(problem.base, Callables) else None
        self._checks_left = 3 if self._source is not None and self._source.exact else 0
        self._idle = self._nan_run = self._calls = 0
        self.last, self._abyss = problem.start, -1e100 * max(abs(problem.start.value), 1.0)
        self.path = [problem.start.x] if keep_path else None
        # Where to test the gradient: None once the latest measurable step has confirmed it.
        self._doubtful: Vector | None = problem.start.x
        self._unchecked: deque[tuple[Point, Point]] = deque(maxlen=3)
        self.convex = True

    def over(self, iterates: Iterates) -> Iterates:
        earlier = self.last = next(iterates)
        count, milestone, floor = 0, 16, -math.inf
        early = 32 if self._problem.alpha else 3
        try:
            while True:
                yield self.last
                point, count = next(iterates), count + 1
                fault = self._bad_value(point)
                if not fault and (count <= early or count % 16 == 0):
                    fault = self._bad_step(self.last, point)
                    self._unchecked.clear()
                else:
                    self._unchecked.append((self.last, point))
                if fault:
                    return fault
                if count == milestone:
                    if count > 16 and (fault := self._bad_trend(earlier, floor, point, count)):
                        return fault
                    earlier, milestone, floor = point, 2 * milestone, self._problem.floor
                self.last = point
                if self.path is not None:
                    self.path.append(point.x)
        except StopIteration as stop:
            return cast(Ending, stop.value)

    def _noise(self, point: Point) -> float:
        return self._problem.value_noise * (abs(self._problem.start.value) + abs(point.value))

    def _bad_value(self, point: Point) -> Ending | None:
        problem, source = self._problem, self._source
        if source is not None:
            if source.bottomless:
                return UNBOUNDED
            self._nan_run = self._nan_run + 1 if source.nan_at > self._calls else 0
            self._calls = source.nfev
            if self._nan_run == 100:
                return stalled("every step has to back off")
        if point.value < self._abyss:
            return UNBOUNDED
        if point.value < problem.floor and point.value < problem.floor - 100 * max(
            self._noise(point), value_noise(problem, point)
        ):
            return wrong_gradient(problem, self.last.x) or Ending(
                Status.WRONG_CONSTANT,
                "the value fell below the bound that convexity and the given constants "
                "prove, so strong_convexity or optimum is too large",
            )
        self._idle += point.value >= self.last.value
        if self._idle == 5 and point.value >= self.last.value:
            if fault := wrong_gradient(problem, point.x):
                return fault
            if at_rounding_level(problem, self.last):
                return stalled("the steps are at rounding level")
        return None

    def _bad_step(self, before: Point, point: Point) -> Ending | None:
        problem, step = self._problem, point.x - before.x
        square = float(step.dot(step))
        if not square < 1e200:
            return (
                UNBOUNDED
                if point.value <= before.value
                else Ending(Status.DIVERGED, "the steps are too long")
            )
        if not point.gradient.size or square == 0 or point.slack or before.slack:
            return None
        first, last = float(before.gradient.dot(step)), float(point.gradient.dot(step))
        change, bend, noise = point.value - before.value, last - first, self._noise(point)
        if problem.prox is not None:
            change -= problem.prox.value(point.x) - problem.prox.value(before.x)

        if bend > noise / 10:
            # An error in the gradient that misses the trapezoid rule by this share of the bend
            # moves the minimum by share²·bend.
            share = max(abs(change - (first + last) / 2) - noise / 1000, 0) / bend
            harmless = share * share * bend <= self._tol * (problem.start.value - point.value)
            self._doubtful = None if harmless and share <= 0.05 else before.x
        # A convex function changes by no less than its first slope and no more than its last.
        if self._checks_left and not first - 100 * noise <= change <= last + 100 * noise:
            self._checks_left -= 1
            if fault := wrong_gradient(problem, before.x) or wrong_gradient(problem, point.x):
                return fault
            self.convex &= bend > -1e-3 * abs(first)
        least = problem.alpha * square
        if problem.prox is not None and bend < least:
            if before.landing is None or point.landing is None:
                return None
            bend = float((point.whole_gradient() - before.whole_gradient()).dot(step))
        if bend < 0.99 * least and least > 100 * noise and square > 1e-8 * point.x.dot(point.x):
            return wrong_gradient(problem, before.x) or Ending(
                Status.WRONG_CONSTANT,
                f"the curvature along a step was {bend / square:.6g}, "
                f"below strong_convexity={problem.alpha:g}",
            )
        return None

    def _bad_trend(self, earlier: Point, floor: float, point: Point, count: int) -> Ending | None:
        """Judge the second half of the run, which began at `earlier` with the bound `floor`."""
        problem = self._problem
        if count == 64 and (fault := self.doubt()):
            return fault
        if self._leave_kinks and self.convex and (source := self._source):
            gradients = source.njev or source.nfev / (2 * len(point.x) + 1)
            if (gradients > 4 * count or count >= 512) and at_kink(problem, point):
                return KINK
        gain, decrease = earlier.value - point.value, problem.start.value - point.value
        if self._rays and problem.floor == -math.inf:
            unabated = count >= 256 and gain > 0.4 * decrease
            if _falls_forever(problem, earlier, point) or (
                unabated and _scout_escapes(problem, point)
            ):
                return UNBOUNDED
            if count >= 256 and _has_run_off(problem, point, 0.1):
                return UNBOUNDED
            if unabated and count >= LONG_RUN:
                return Ending(
                    Status.UNBOUNDED,
                    f", or too ill-conditioned: no slowing down in {count} iterations",
                )
        least = self._tol / 1000 * decrease
        if count < self._patience or abs(gain) > least or problem.floor > floor + least:
            return None
        if norm(point.whole_gradient()) < 0.9 * norm(earlier.whole_gradient()):
            return None
        return stalled(f"next to no progress in {count // 2} iterations")

    def doubt(self) -> Ending | None:
        """A fault that the last steps show, which a run must pass before it counts as a success."""
        while self._unchecked:
            if fault := self._bad_step(*self._unchecked.popleft()):
                return fault
        return None if self._doubtful is None else wrong_gradient(self._problem, self._doubtful)

    def failure(self, ending: Ending) -> Ending:
        """The cause behind a method's `ending`, when it has stalled or diverged."""
        problem, point, source = self._problem, self.last, self._source
        if (source and source.bottomless) or _has_run_off(problem, point, 1e-3):
            return UNBOUNDED
        if fault := wrong_gradient(problem, point.x) or self.doubt():
            return fault
        return ending.adding(f", and {source.nan}") if source and source.nan else ending
