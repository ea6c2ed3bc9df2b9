"""When `minimize` has succeeded, and when it never will.

A run first claims success by a cheap test against the decrease from x0. The claim stands at once
if the start was near and there is a proof, or nothing in the run is suspect. Otherwise the scout
looks for the minimum, and the run must come within the tolerance of what it finds.
"""

import math
from collections import deque

import numpy as np

from fastcvx._minimize import lockstep, tolerance
from fastcvx._minimize.estimates import DEPTH, GradientTest, PlaneTest, PlateauTest
from fastcvx._minimize.problem import Problem
from fastcvx._minimize.scout import Finding, scout
from fastcvx.solvers.factor import inverse_of
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Offer, Point, norm
from fastcvx.solvers.status import Ending, stalled

# Up to this many variables the scout is cheap, and checks every claim that has no proof.
FEW_VARIABLES = 20
# A round of the scout takes `SHORT` steps and `STEPS` more for each variable. Past `MANY_VARIABLES`
# it takes about as many as the run has, so that it never costs many times the run.
STEPS, MANY_VARIABLES = 40, 100
# A run of this many iterations is not a short one, and one of `LONG` calls the scout unasked.
SHORT, LONG = 100, 1024
# The best point of a method for kinks improves only now and then, so its pace shows this late.
LONG_WITH_KINKS = 2**14
# A run has stalled if at its pace it would need more iterations than this, or than `max_iter`.
LONGEST = 2**18
# The largest condition number at which the last steps of a long run tell its error.
TRUSTED_CONDITION = 1e5
# A slope at this share of its first hides no error at any condition number that float64 can hold.
VANISHED = 1e-11
# A slope is stuck if the last `RECENT` steps, or as many of them as were near the end, have
# changed it by less than this share.
STUCK, RECENT = 0.03, 8
# Variables are in raw units if their slopes over the `EARLY` steps differ more than chance allows:
# the largest is so many times their mean, or so many times √n times the least.
ABOVE_MEAN, ABOVE_LEAST, EARLY = 20, 50, 4
# A run with a step for each variable has learnt their units, unless the slopes differ by this
# factor, whose square float64 cannot hold.
LEARNT = 1e8
# The methods whose own estimate can stand, with the factor by which it must beat the tolerance.
# Coordinate descent zigzags, so its recent steps understate what is left.
MARGINS = {"lbfgs": 5, "fista": 5, "cd": 1000}
# A run has stalled if nothing has improved for `IDLE` steps, nor since it was shorter by `GROWN`.
IDLE, GROWN = 10, 1.5
# A run goes on from the scout's point at most this often.
MAX_ADOPTIONS = 20


def _curvature(first: Point, second: Point) -> float:
    """The mean curvature between two points, without the prox term."""
    way = second.x - first.x
    length = norm(way) or math.inf
    return float((second.gradient - first.gradient).dot(way / length)) / length


class Goal:
    """The loop's goal for one run of `method`. A `max_iter` beyond `LONGEST` takes its place.

    Parameters
    ----------
    bounded : bool
        Whether the run will have a lower bound, and so goes by its gap.
    eager : bool
        Whether the run goes on from any lower point of the scout's. Otherwise only a smooth method
        that has stalled does, and is then `rescued`.

    Attributes
    ----------
    smooth : bool
        Whether the method counts on a smooth function, and so descends steadily.
    found : Finding or None
        The scout's latest.
    """

    def __init__(
        self, problem: Problem, method: str, tol: float, max_iter: int | None, *,
        bounded: bool, eager: bool,
    ) -> None:  # fmt: skip
        self._problem, self._method, self._tol, self._bounded = problem, method, tol, bounded
        self._longest, self._adoptions = max(LONGEST, max_iter or 0), MAX_ADOPTIONS
        self._eager, self.rescued = eager, False
        self.smooth = not problem.slow and method not in ("sgd", "smoothing")
        self._test: GradientTest | PlaneTest | PlateauTest
        if method in ("subgradient", "smoothing"):
            self._test = PlaneTest()
        elif method in ("sgd", "mirror"):
            self._test = PlateauTest()
        else:
            self._test = GradientTest(
                problem.start, tol, problem.prox is not None, MARGINS.get(method, 1)
            )
        self._name = self._test.name.format(tol)
        self._proven = bounded and (problem.base.exact or problem.optimum is not None)
        if bounded:
            gap = "proven gap" if self._proven else "gap by finite differences"
            self._name = f"the {gap} is within {tol:g} of the decrease"
        self.found: Finding | None = None
        self._first, self._allowed, self._claimed = problem.start.value, math.inf, False
        self._recent: deque[Point] = deque(maxlen=RECENT)
        self._early: list[Point] = []
        size = len(problem.start.x)
        self._kept = SHORT + size if size <= MANY_VARIABLES else lockstep.POINTS
        self._count = self._scouted_at = self._improved_at = 0
        self._wanted = self._gap = self._least_gap = self._lowest = math.inf
        self._milestones: list[tuple[float, float]] = []

    def wanted(self, point: Point) -> float:
        wanted = self._tol * (self._first - point.value)
        wanted = wanted if wanted < self._allowed else self._allowed
        rounding = 2 * ROUNDING * abs(point.value)
        self._wanted = wanted if wanted > rounding else rounding
        return self._wanted

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        if at_stall:
            return self._at_stall(point, gap)
        self._gap, found, wanted = gap, self.found, self._wanted
        self._recent.append(point)
        if self._count < self._kept:
            self._early.append(point)
        if found is not None:
            wanted = max(wanted, self._tol * (self._first - point.value))
        if gap <= wanted if self._bounded else self._test.passes(point, wanted):
            if found is None and self._stands(point, gap):
                return self._name
            self._claimed = self._problem.scoutable
        elif found is None:
            return None
        # An unsure scout tries again once the run has caught up, and has grown.
        due = found is None or (
            point.value - found.point.value <= found.allowed
            and self._count > GROWN * self._scouted_at
        )
        if self._claimed and due and not self._confirmed(point):
            self._scout(point)
        return self._verdict(point, gap)

    def _stands(self, point: Point, gap: float) -> bool:
        """Whether the first claim needs no scout."""
        problem, tol = self._problem, self._tol
        decrease = tolerance.near_decrease(problem, point)
        allowed = max(tolerance.strict(tol, point, decrease), 2 * ROUNDING * abs(point.value))
        if not problem.scoutable:
            # Nothing tells whether the minimum is 0, so its value can only square `tol`.
            wanted, self._allowed = self._wanted, max(allowed, tol * tol * decrease)
            return wanted <= 2 * self._allowed
        if self._proven:
            return gap <= allowed
        if not isinstance(self._test, GradientTest):
            return False
        if allowed >= tol * (self._first - point.value) and self._unsuspected(point):
            return True
        if Offer.HESSIAN in problem.offers and (self._method == "newton" or problem.base.nhev):
            hessian = problem.base.hessian(point)
            if not hasattr(hessian, "matvec"):  # Newton's decrement knows every direction.
                return bool(point.gradient.dot(inverse_of(hessian)(point.gradient)) <= allowed)
        return False

    def _unsuspected(self, point: Point) -> bool:
        """Whether a run from a near start shows no sign of a direction that it has missed."""
        start, gradient = self._problem.start, point.whole_gradient()
        if (np.abs(gradient) <= VANISHED * np.abs(start.gradient)).all():
            return True
        if len(gradient) <= FEW_VARIABLES or self._method not in MARGINS:
            return False
        # At a kink the values level off too, but the gradient stays.
        if norm(gradient) > self._tol ** (1 / 3) * norm(start.gradient):
            return False
        way = start.x - point.x
        if self._count > SHORT + len(way):  # The scout costs little beside such a run.
            return False
        if self._count > SHORT:
            flattest = min(_curvature(start, point), _curvature(self._recent[0], point))
            if not _curvature(start, self._early[1]) < TRUSTED_CONDITION * flattest:
                return False
        elif self._problem.prox is None and not self._problem.base.nhev:
            # A quadratic is solved this soon if its curvatures cluster, and one may lie far below.
            parabola = start.gradient.dot(way) / 2
            if math.isclose(parabola, start.value - point.value, rel_tol=self._tol**0.5):
                return False
        if self._in_raw_units():
            return False
        # A direction this flat keeps a slope below the one at which a run makes its claim.
        if len(self._early) > len(way) and lockstep.least_angle(self._early) < self._tol**DEPTH:
            return False
        # A coordinate in tiny units keeps its slope while the others move.
        stuck, least = gradient != 0, np.abs(gradient) * STUCK
        ceiling = max(point.value + self._wanted / STUCK, self._recent[-min(3, self._count)].value)
        for earlier in (earlier for earlier in self._recent if earlier.value <= ceiling):
            stuck &= np.abs(earlier.whole_gradient() - gradient) < least
            if not stuck.any():
                return not lockstep.has_twins(self._problem, self._early, point)
        return False

    def _in_raw_units(self) -> bool:
        """Whether the first slopes differ by more than the run can have made up for."""
        if self._problem.base.nhev:
            return False
        slopes = np.abs([point.gradient for point in self._early[:EARLY]]).max(axis=0)
        if len(self._early) > len(slopes):
            return bool(slopes.max() > LEARNT * slopes.min())
        ordinary = min(ABOVE_MEAN * slopes.mean(), ABOVE_LEAST * len(slopes) ** 0.5 * slopes.min())
        return bool(slopes.max() > ordinary)

    def _scout(self, point: Point) -> None:
        size, found = len(point.x), self.found
        steps = (
            SHORT + STEPS * size if size <= MANY_VARIABLES else min(max(self._count, SHORT), LONG)
        )
        lowest = point if found is None or point.value < found.point.value else found.point
        with self._problem.base.probed():
            self.found = scout(self._problem, lowest.x, self._tol, steps, smooth=self.smooth)
        self._allowed, self._scouted_at = self.found.allowed, self._count

    def _confirmed(self, point: Point) -> bool:
        """Whether the scout has found the minimum, as far as anything shows."""
        found = self.found
        if found is None or point.value < found.point.value - found.allowed:
            return False
        # With kinks a search seldom comes back in many dimensions, so the run's claim stands in.
        backed = self._proven or (not self.smooth and self._problem.base.exact)
        return found.settled and (found.sure or backed or self._method == "sgd")

    def _verdict(self, point: Point, gap: float) -> str | None:
        found = self.found
        if found is None or found.run_off:
            return None
        if self._adopts(point, found):
            return None  # The next iterate is the scout's.
        if self._bounded and gap > found.allowed:
            return None
        close = point.value - found.point.value <= found.allowed
        if not (close and self._confirmed(point)):
            return None
        if self._claimed:
            return self._name
        return (
            f"a search in the function's own units gains under {self._tol:g} of the decrease"
            if found.sure
            else None
        )

    def _at_stall(self, point: Point, gap: float) -> str | None:
        found = self.found
        if found is None or found.run_off:
            return None
        if gap <= found.noise and self._proven:
            return "the proven gap is at rounding level"
        excess = point.value - found.point.value
        if (
            self.smooth
            and found.settled
            and found.sure
            and excess <= tolerance.NOISE_MARGIN * found.noise
        ):
            return "the gradient is at rounding level"
        return self._verdict(point, gap)

    def better(self, point: Point, *, at_stall: bool = False) -> Point | None:
        """The scout's point, if the run is to go on from there."""
        if at_stall and self._problem.scoutable and not self._confirmed(point):
            self._scout(point)
        found = self.found
        if found is None or not self._adopts(point, found, at_stall):
            return None
        self._adoptions -= 1
        self.rescued |= not self._eager
        return found.point

    def _adopts(self, point: Point, found: Finding, at_stall: bool = False) -> bool:
        gain = point.value - found.point.value
        if not (self._adoptions and gain > found.noise):
            return False
        if not self._eager:
            return at_stall and found.sure and self.smooth and self._method != "mirror"
        # A method for kinks loses much by starting again.
        return self.smooth or at_stall or found.sure or (self._claimed and gain > found.allowed)

    def stall(self, point: Point) -> Ending | None:
        """Count the iterate `point`, and end a run that is too slow for the error that is left."""
        count = self._count = self._count + 1
        if point.value < self._lowest:
            self._lowest, self._improved_at = point.value, count
        elif self._gap < self._least_gap:
            self._least_gap, self._improved_at = self._gap, count
        elif self.smooth and count > IDLE + GROWN * self._improved_at:
            return stalled("the steps are at rounding level")
        if count < LONG or count.bit_count() > 1:
            return None
        if self._problem.scoutable and not self._confirmed(point):
            self._scout(point)
        estimate = self._least_gap = min(self._least_gap, self._gap)
        if not self._bounded:
            unclaimed = isinstance(self._test, PlaneTest) and not self._claimed
            estimate = point.remaining if unclaimed else 0.0
        self._milestones.append((self._lowest, estimate))
        if self._too_slow(self.wanted(point)):
            return stalled(f"at this pace tol is over {self._longest} iterations away")
        return None

    def _too_slow(self, wanted: float) -> bool:
        """Whether the last doublings of the run, if their pace held, would not reach `wanted`."""
        count, slow = self._count, self._problem.slow
        bursts = slow or self._method == "smoothing"
        span = 2 if bursts else 1
        if len(self._milestones) <= span or (bursts and count < LONG_WITH_KINKS):
            return False
        if self.found is None:
            return count >= self._longest or self._milestones[-1 - span] == self._milestones[-1]
        minimum = self.found.point.value
        before, now = (max(v - minimum, e) for v, e in self._milestones[-1 - span :: span])
        if now <= wanted:
            return before <= wanted
        if not now < before or not wanted > 0:
            return True
        spans = math.log(now / wanted) / math.log(before / now)
        # Errors fall by a steady factor for each step, or with kinks for each doubling.
        if slow:
            return span * spans > math.log2(self._longest / count) + span
        return count + spans * (count - count / 2**span) > self._longest
