"""When `minimize` has succeeded, and when it never will.

A run first claims success by a cheap test. The claim stands if there is a proof, or if a Newton
step is measured to gain next to nothing. Otherwise the scout looks for the minimum, and the run
must come within the tolerance of what it finds.
"""

import math

import numpy as np

from fastcvx._minimize import tolerance
from fastcvx._minimize.decrement import gains_little
from fastcvx._minimize.estimates import VANISHED, GradientTest, PlaneTest, PlateauTest
from fastcvx._minimize.problem import Problem
from fastcvx._minimize.scout import Finding, scout
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Point
from fastcvx.solvers.status import Ending, stalled

# A round of the scout takes `SHORT` steps and `STEPS` more for each variable up to so many.
STEPS, MANY_VARIABLES = 40, 100
# A run of this many iterations is not a short one, and one of `LONG` calls the scout unasked.
SHORT, LONG = 100, 1024
# A run gains four digits of the gradient. A check of its claim needs up to four times as many.
CHECK_LENGTH = 4
# The best point of a method for kinks improves only now and then, so its pace shows this late.
LONG_WITH_KINKS = 2**14
# A run has stalled if at its pace it would need more iterations than this, or than `max_iter`.
LONGEST = 2**18
# A value is not the rest of a minimum of 0 if the error that is left is at most this share of it.
NOT_ZERO = 0.01
# A run has stalled if nothing has improved for `IDLE` steps, nor since it was shorter by `GROWN`.
IDLE, GROWN = 10, 1.5
# A run goes on from the scout's point at most this often.
MAX_ADOPTIONS = 20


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
        The scout's latest. `sure` repeats its own, and is false without one.
    """

    def __init__(
        self, problem: Problem, method: str, tol: float, max_iter: int | None, *,
        bounded: bool, eager: bool,
    ) -> None:  # fmt: skip
        self._problem, self._method, self._tol, self._bounded = problem, method, tol, bounded
        self._longest, self._adoptions = max(LONGEST, max_iter or 0), MAX_ADOPTIONS
        self._eager, self.rescued, self.sure = eager, False, False
        self.smooth = not problem.slow and method not in ("sgd", "smoothing")
        self._test: GradientTest | PlaneTest | PlateauTest
        if method in ("subgradient", "smoothing"):
            self._test = PlaneTest()
        elif method in ("sgd", "mirror"):
            self._test = PlateauTest()
        else:
            self._test = GradientTest(problem.start, problem.prox is not None, method == "cd")
        self._name = self._test.name.format(tol)
        self._proven = bounded and (problem.base.exact or problem.optimum is not None)
        if bounded:
            gap = "proven gap" if self._proven else "gap by finite differences"
            self._name = f"the {gap} is within {tol:g} of the decrease"
        self.found: Finding | None = None
        self._first, self._allowed, self._claimed = problem.start.value, math.inf, False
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
            return self._verdict(point, gap, at_stall)
        self._gap, found, wanted = gap, self.found, self._wanted
        if found is not None:
            wanted = max(wanted, self._tol * (self._first - point.value))
        if gap <= wanted if self._bounded else self._test.passes(point, wanted):
            if not self._claimed and self._stands(point, gap):
                return self._name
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
        """Whether a claim needs no scout. If it came too soon, the run has yet to make it."""
        problem, tol, found = self._problem, self._tol, self.found
        decrease = tolerance.near_decrease(problem, point)
        allowed = max(tolerance.strict(tol, point, decrease), 2 * ROUNDING * abs(point.value))
        if not problem.scoutable:
            # Nothing tells whether the minimum is 0, so its value can only square `tol`.
            self._allowed = max(allowed, tol * tol * decrease)
            return self._wanted <= 2 * self._allowed
        if self._proven and gap <= allowed and not found:
            return True
        if self.smooth and not found and 2 * allowed < self._wanted < NOT_ZERO * abs(point.value):
            self._allowed = allowed
            return False
        self._claimed = True
        beaten = found and point.value - found.point.value > allowed
        if beaten or self._proven or not isinstance(self._test, GradientTest):
            return False
        gone = np.abs(point.whole_gradient()) <= VANISHED * np.abs(problem.start.gradient)
        if gone.all() and allowed >= tol * (self._first - point.value):  # The start was near.
            return True
        with problem.base.probed():
            return gains_little(problem, point, allowed, SHORT + CHECK_LENGTH * self._count)

    def _scout(self, point: Point, at_stall: bool = False) -> None:
        size, found = len(point.x), self.found
        steps = SHORT + STEPS * min(size, MANY_VARIABLES)
        if self.smooth and (self._claimed or at_stall):
            steps = max(steps, CHECK_LENGTH * self._count)
        elif size > MANY_VARIABLES:  # Such a search must not cost many times the run.
            steps = min(max(self._count, SHORT), LONG)
        lowest = point if found is None or point.value < found.point.value else found.point
        with self._problem.base.probed():
            self.found = scout(self._problem, lowest.x, self._tol, steps, smooth=self.smooth)
        self._allowed, self.sure = self.found.allowed, self.found.sure
        self._scouted_at = self._count

    def _confirmed(self, point: Point) -> bool:
        """Whether the scout has found the minimum, as far as anything shows."""
        found = self.found
        if found is None or point.value < found.point.value - found.allowed:
            return False
        # With kinks a search seldom comes back in many dimensions, so the run's claim stands in.
        backed = self._proven or (not self.smooth and self._problem.base.exact)
        return found.settled and (found.sure or backed or self._method == "sgd")

    def _verdict(self, point: Point, gap: float, at_stall: bool = False) -> str | None:
        """The test that `point` passes beside what the scout has found."""
        found = self.found
        if found is None or found.run_off:
            return None
        excess = point.value - found.point.value
        if at_stall and self._proven and gap <= found.noise:
            return "the proven gap is at rounding level"
        level = found.settled and found.sure and excess <= tolerance.NOISE_MARGIN * found.noise
        if at_stall and self.smooth and level:
            return "the gradient is at rounding level"
        if self._adopts(point, found):
            return None  # The next iterate is the scout's.
        if excess > found.allowed or (self._bounded and gap > found.allowed):
            return None
        if not (self._confirmed(point) and (self._claimed or found.sure)):
            return None
        searched = f"a search in the function's own units gains under {self._tol:g} of the decrease"
        return self._name if self._claimed else searched

    def better(self, point: Point, *, at_stall: bool = False) -> Point | None:
        """The scout's point, if the run is to go on from there."""
        if at_stall and self._problem.scoutable and not self._confirmed(point):
            self._scout(point, at_stall)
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
