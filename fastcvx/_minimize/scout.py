"""A search for a lower point that the units of the variables cannot mislead.

Without a proof, a method's own steps say little about the error on an ill-conditioned function.
The scout measures each coordinate's unit, and runs L-BFGS in those units on the coordinates that
are free to move, until nothing more is gained.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcvx._minimize import tolerance
from fastcvx._minimize.differences import NARROW
from fastcvx._minimize.problem import Problem
from fastcvx.prox import Box, Simplex
from fastcvx.solvers.line_search import EPS
from fastcvx.solvers.methods.lbfgs import lbfgs, memory_for
from fastcvx.solvers.objective import LinearMap, Objective, Offer, Point, Vector, norm

# Each round measures the units anew, and gains up to sixteen digits.
MAX_ROUNDS = 6
# Each probe halves the logarithm of a unit's error, or mends a factor of `MAX_FACTOR`.
MAX_PROBES, MAX_FACTOR = 16, 1e3
# Random probes scatter equal units: the `MIDDLE` quantiles by `SCATTER`, and a few by its square.
MIDDLE, SCATTER = (0.1, 0.5, 0.9), 3
# Over a tenth of a move, a smooth function has 1% of its bend and a kink 10%. The limit is between.
NARROWER, SMOOTH_BEND = 10, 0.05
# A unit starts at eps to this power of x, where a second difference is best. A level below
# `LEAST_LEVEL` would underflow in its products.
FIRST_UNIT, LEAST_LEVEL = 0.25, 1e-250
# Units are the widths over which the function changes by this many times the error allowed. At a
# kink a step of one unit then promises that much, and at a smooth minimum next to nothing.
LEVEL = 100
# A proximal step of this share of x shows the shortest subgradient to ten digits.
SHORT_STEP = 1e-6
# A point this many times as far out as the start has run off, if it keeps this share of its slope.
FAR, KEPT_SLOPE = 1e10, 1e-3
# A round ends after so many steps without a gain, and two more for each variable up to `MAX_IDLE`,
# as BFGS learns one direction at a time. Where a flat valley may yet show, each adds `IDLE` more.
IDLE, MAX_IDLE = 10, 50
# The rounding of the slopes is sampled this many ulps from x, a little beyond what a step meets.
JOLT = 2
# The search ends once a round gains this share of the error.
SETTLED = 0.1
# A stride is the logarithm of a factor on the distance from a bound. The longest still leaves some
# digits of that distance. A third of the sweeps lets a stride grow, and the rest home in.
SWEEPS, MAX_STRIDE = 60, 25
# A stride must shrink by more at a turn than it regains in the next two sweeps.
GROW, SHRINK = 1.5, 0.4
# A valley is searched both ways, in steps that range from the error of x to far beyond its travel.
SHARES = np.outer([1, -1], np.logspace(-4, 2, 7)).ravel()


@dataclass(frozen=True)
class Finding:
    """The lowest point that the scout found."""

    point: Point
    allowed: float
    """The error that `tol` allows beside that point."""
    noise: float
    """The least difference of values there that is not rounding."""
    settled: bool
    """Whether the last round gained next to nothing."""
    sure: bool
    """Whether it is smooth and flat there, or with kinks whether a search from afar came back."""
    run_off: bool


def has_run_off(problem: Problem, point: Point) -> bool:
    """Whether `point` is lower than the start, very far off, and still on a slope."""
    start, decrease = problem.start, problem.start.value - point.value
    if not (norm(point.x) > FAR * max(norm(start.x), 1.0) and decrease > 0):
        return False
    if norm(point.whole_gradient()) < KEPT_SLOPE * norm(start.gradient):
        return False
    # Past a minimum in huge units the function soon rises again, unless that is all rounding.
    beyond = point.x + 2 * (point.x - start.x)
    if problem.prox is not None and problem.prox.value(beyond) == math.inf:
        return False
    rises = problem.value_near(beyond) > point.value + decrease / 2
    return not rises or tolerance.value_noise(problem, point) > KEPT_SLOPE * decrease


class _Face(Objective):
    """The problem around `origin`, with the shortest subgradient: 0 where x is held.

    A point's cache is the true point. On a simplex the largest coordinate takes up what the others
    leave, which makes the constraint a box. With kinks, slopes are not cut off at a box, and it
    becomes one more kink once `walls` gives its slopes. `blocked` says that the domain was left,
    and `cut_short` that a smooth descent ran out of steps.
    """

    offers = Offer.GRADIENT
    inverse: Vector
    """The inverse of the curvature along each coordinate, for a descent."""
    _free: Any = None

    def __init__(self, problem: Problem, origin: Vector, smooth: bool) -> None:
        self._problem, self._prox, self.value_noise = problem, problem.prox, problem.value_noise
        self.origin, self.smooth, self.exact = origin, smooth, problem.base.exact
        self._total = self._prox.total if isinstance(self._prox, Simplex) else None
        self._last, self.box = origin.argmax(), self._prox if isinstance(self._prox, Box) else None
        if self._total is not None:
            self.box = Box(0)
        self.walls: Vector | None = None
        self.eps, self.blocked, self.cut_short = problem.base.eps, False, False

    def evaluate(self, x: Vector) -> Point:
        inside = x
        if self._total is not None:
            inside = np.maximum(x, 0)
            inside[self._last] = 0
            inside[self._last] = self._total - inside.sum()
        elif self._prox is not None and self.smooth:
            inside = np.where(np.sign(x) * self.origin < 0, 0.0, x)  # Penalties bend at zero.
        point = self._problem.probe(inside)
        if point.value == math.inf:
            self.blocked = True
            return point
        if self.walls is None or self.box is None:
            return Point(point.x, point.value, self._slope(point), cache=point)
        out = x - point.x
        out[self._last] *= self._total is None or inside[self._last] < 0
        slope = np.where(out != 0, np.sign(out) * self.walls, self._slope(point))
        return Point(point.x + out, point.value + np.abs(out).dot(self.walls), slope, cache=point)

    def preconditioner(self, point: Point) -> LinearMap:
        """The squared units on the coordinates that are free to move."""
        free = (point.gradient != 0) | (point.cache.gradient == 0) | (not self.smooth)
        if not np.array_equal(free, self._free):
            self._free, self._map = free, functools.partial(np.multiply, self.inverse * free)
        return self._map

    def _slope(self, point: Point) -> Vector:
        x, gradient = point.x, point.gradient
        if self._total is not None:
            gradient = gradient - gradient[self._last]
            return gradient * ((x > 0) | (gradient < 0) | (not self.smooth))
        if self._prox is None or (self.box is not None and not self.smooth):
            return gradient
        step: Any = SHORT_STEP * (norm(x) or 1.0) / (norm(gradient) or 1.0)
        if hasattr(self._prox, "prox_coordinate"):
            # A step for each coordinate, so that none is lost in rounding. At zero any will do.
            own = SHORT_STEP * np.abs(x) / np.abs(gradient)
            step = np.where((own > 0) & (own < math.inf), own, SHORT_STEP * step)
        return np.asarray((x - self._prox.prox(x - step * gradient, step)) / step)


def _units(face: _Face, point: Point, widths: Vector, level: float) -> Vector | None:
    """The widths over which the function changes by `level`; None if they are out of reach.

    Each probe moves all coordinates by about their widths, at random, and reads off the change in
    each slope. So the cost does not grow with the number of variables.
    """
    rng, size, walled = np.random.default_rng(0), len(widths), False
    least, most = LEVEL * face.eps * np.abs(point.x), np.full(size, math.inf)
    for _ in range(MAX_PROBES):
        moves = widths * rng.uniform(0.5, 1, (2, size)) * rng.choice([-1, 1], (2, size))
        targets = point.x + np.vstack([moves, -moves[0]])
        ends, earlier = [face.evaluate(target) for target in targets], widths
        if outside := [k for k, end in enumerate(ends) if end.value == math.inf]:
            # If the function has a pole at a bound, keep half the distance to it.
            reached = ends[outside[0]].x
            room = np.abs(reached - point.x)
            cut = (room < np.abs(targets[outside[0]] - point.x)) & (room > 0) & (room < widths)
            most = np.where(cut, room / 2, most)
            walled |= not cut.any()
            widths = np.minimum(widths, most) if cut.any() else widths / MAX_FACTOR
            continue
        change = np.max([np.abs(end.gradient - point.gradient) for end in ends], axis=0)
        shares = widths * (change + np.abs(point.gradient)) / level
        factors = np.where(shares > 0, shares**-0.5, 1.0).clip(1 / MAX_FACTOR, MAX_FACTOR)
        widths = np.minimum(np.maximum(widths * factors, least), most)
        if np.abs(np.log10(widths / earlier)).max() < 0.5:
            return widths
    return None if walled or (widths > earlier * LEVEL).any() else widths


def _evened(widths: Vector) -> Vector:
    """`widths` without the scatter of their probes, if most are equal. It would slow a descent."""
    low, usual, high = np.quantile(widths, MIDDLE)
    alike = np.maximum(widths / usual, usual / widths) < SCATTER**2
    return np.where(alike & (high < SCATTER * low), usual, widths)


def _is_level(face: _Face, point: Point, widths: Vector | None, level: float) -> bool:
    """Whether a step of one unit promises next to nothing, and the slopes do not jump."""
    if widths is None or not norm(point.gradient * widths / level) <= LEVEL**-0.5:
        return False
    if not face.exact:  # Finite differences round a kink off over their own least width.
        widths = np.maximum(widths, MAX_FACTOR * face.eps ** (2 / 3) * np.abs(point.x))
    move, bends = widths * np.random.default_rng(0).choice([-1, 1], len(widths)), []
    for way in move, move / NARROWER:
        ahead, behind = face.evaluate(point.x + way).cache, face.evaluate(point.x - way).cache
        if ahead is None or behind is None:
            return True
        bends.append(float(np.abs(ahead.gradient - behind.gradient) @ np.abs(ahead.x - behind.x)))
    return bends[1] <= max(bends[0] * SMOOTH_BEND, level / LEVEL)


def _descend(face: _Face, point: Point, allowed: float, steps: int) -> Point:
    """L-BFGS in the face's units, until neither the value nor the slope falls.

    A flat direction shows only once the slopes along the steep ones have fallen below its own.
    """
    size, smooth, inverse = len(point.x), face.smooth, face.inverse
    valleys = face.exact if smooth else size < MAX_IDLE
    patience = IDLE + min(2 * size, MAX_IDLE) + valleys * size * IDLE
    floor, least_gain = math.ulp(allowed * EPS**0.5), allowed / LEVEL
    if not face.exact:  # Finite differences are noise below this, and each step costs 2n calls.
        floor = max(floor, size * math.ulp(point.value) / NARROW)
    elif smooth:  # Slopes are rounding if the last bits of x change them as much.
        jolt = JOLT * face.eps * np.random.default_rng(0).normal(size=size)
        noise = face.evaluate(point.x * (1 + jolt)).gradient - point.gradient
        floor = max(floor, float(noise.dot(inverse * noise)))
    if not smooth:  # A flat valley shows only once the kinks beside it are met to many digits.
        least_gain = min(least_gain, LEVEL * math.ulp(point.value))
    best, idle, least = point, 0, math.inf
    iterates = lbfgs(face, point.x, memory_for(size), bold=smooth, kinks=not smooth)
    for count, point in enumerate(iterates):
        face.origin, face.cut_short = point.x, smooth and count == steps
        idle = 0 if point.value < best.value - least_gain else idle + 1
        best = point if point.value <= best.value else best
        promise = float(point.gradient.dot(inverse * point.gradient))
        if promise < least / 2**2:  # The slope has halved.
            idle, least = 0, promise
        if promise <= floor or idle > patience or count == steps:
            break
    return point if point.value <= best.value + allowed / LEVEL else best


def _along_bounds(face: _Face, point: Point, widths: Vector, box: Box, least: float) -> Point:
    """Search each coordinate's distance from its bounds on a logarithmic scale, all at once.

    Beside a pole a unit holds only as far as the pole is away, so L-BFGS barely moves there. Each
    coordinate goes by the sign of its own slope, with a stride that grows until the sign turns.
    A distance below `least` counts as none, which keeps the search clear of underflow.
    """
    best, signs = point, np.zeros(len(widths))
    room = np.minimum(point.x - box.lower, box.upper - point.x)
    strides = np.where(room > np.maximum(widths, least), widths / room, 1)
    for _ in range(SWEEPS):
        earlier, signs = signs, -np.sign(point.gradient)
        strides = np.minimum(strides * np.where(signs == earlier, GROW, SHRINK), MAX_STRIDE)
        below, above = point.x - box.lower, box.upper - point.x
        ahead, behind = np.where(signs > 0, (above, below), (below, above))
        ahead, behind = np.maximum(ahead - least, 0), np.maximum(behind, least)
        moves = np.minimum(-ahead * np.expm1(-strides), behind * np.expm1(strides))
        following = face.evaluate(point.x + signs * np.where(moves < math.inf, moves, 0))
        if following.value == math.inf:
            signs = np.zeros(len(widths))
        else:
            point, best = following, following if following.value < best.value else best
    return best


def _along_valley(problem: Problem, x: Vector, value: float, way: Vector) -> Vector:
    """Search by values along the `way` that the scout has come, as that follows any flat valley.

    Finite differences lose its slope long before its end.
    """
    for _ in range(SWEEPS):
        lowest, share = min((problem.value_near(x + share * way), share) for share in SHARES)
        if not lowest < value:
            break
        x, value = x + share * way, lowest
    return x


def scout(problem: Problem, x: Vector, tol: float, steps: int, *, smooth: bool) -> Finding:
    """Search from `x`, in rounds of at most so many `steps`."""
    eps, point = problem.base.eps, _Face(problem, x, smooth).evaluate(x)
    widths = eps**FIRST_UNIT * np.where(x != 0, np.abs(x), norm(x) or 1.0)
    gain, units, agreed, rng = math.inf, None, False, np.random.default_rng(0)
    for rounds in range(MAX_ROUNDS + 1):
        noise = tolerance.NOISE_MARGIN * tolerance.value_noise(problem, point)
        decrease = tolerance.near_decrease(problem, point)
        allowed = max(tolerance.strict(tol, point, decrease), noise)
        if gain <= max(allowed * SETTLED, noise) or rounds == MAX_ROUNDS:
            break
        level = LEVEL * max(allowed, LEVEL * eps * decrease, LEAST_LEVEL)
        level = level if smooth else max(level, min(decrease, LEVEL * gain), noise / eps**0.5)
        # Along a flat valley between kinks, only steps as long as x gain more than rounding.
        if wide := not smooth and rounds == 0 and len(x) < MAX_IDLE:
            level = max(level, float(np.abs(point.gradient).dot(np.abs(x))))
        face = _Face(problem, point.x, smooth)
        point = face.evaluate(point.x)
        # Slopes stand in for a change of value that is lost in rounding, but not across a kink.
        face.value_noise = max(face.value_noise, noise / (abs(point.value) or math.inf)) * smooth
        units = _units(face, point, widths, level)
        widths = widths if units is None else units
        earlier = point
        if face.box is not None and (face.blocked or rounds):
            least = EPS * level / (max(norm(point.gradient), norm(problem.start.gradient)) or 1.0)
            point = _along_bounds(_Face(problem, point.x, smooth), point, widths, face.box, least)
            if point is not earlier:
                units = _units(face, point, widths, level)
                widths = widths if units is None else units
        face.inverse = np.square((_evened(widths) if smooth else widths) / level**0.5)
        if smooth:
            point = _descend(face, point, allowed, steps)
        else:
            # No step descends from a kink, but BFGS steers along kinks that it meets from afar.
            face.walls = 2 * level / widths
            afar = face.evaluate(point.x + widths * rng.normal(size=len(x)))
            end = _descend(face, afar if afar.value < math.inf else point, allowed, steps)
            agreed = end.cache.value <= point.value + allowed and not face.blocked
            point = face.evaluate(end.cache.x) if end.cache.value < point.value else point
        if smooth and not face.exact:
            point = face.evaluate(_along_valley(problem, point.x, point.value, point.x - x))
        gain = math.inf if wide else earlier.value - point.value
    allowed = max(tolerance.at_minimum(problem, tol, point, max(gain, noise), smooth), noise)
    if smooth:
        agreed = _is_level(face, point, units, level)
        # A value of nearly zero may be all cancellation, however steady it looks.
        hidden = LEVEL * eps * tolerance.unit_decrease(problem, point) if not agreed else 0.0
        if not agreed and abs(point.value) < hidden:
            units = _units(face, point, widths + eps * norm(problem.start.x), LEVEL * hidden)
            agreed = _is_level(face, point, units, LEVEL * hidden)
    # A point below this one on the way back to x0 shows that the search is not over.
    settled = gain <= max(allowed * SETTLED, noise) and decrease >= -allowed and not face.cut_short
    run_off = has_run_off(problem, point)
    return Finding(point.cache, allowed, noise, settled, agreed, run_off)
