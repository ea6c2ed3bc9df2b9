"""The one loop that runs every method: stopping, history, callbacks, progress and `Result`."""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastcvx.solvers.objective import Iterates, Objective, Point
from fastcvx.solvers.progress import Progress
from fastcvx.solvers.result import Result
from fastcvx.solvers.status import Ending, Status, stalled

# A run has stalled when it has made no progress for this many iterations, nor for as many as it
# took to get there: subgradient methods improve ever more rarely.
PATIENCE = 200
# Progress is a pace that halves the gap that is left within a horizon of so many iterations. A
# method that knows the curvature gains digits in tens of steps, and a first-order one may need
# as many steps as the condition number.
SECOND_ORDER, FIRST_ORDER = 200, 2**16
# Progress is judged this many times within the patience, as every iteration would slow small runs.
JUDGEMENTS = 8
# Once the weights gain this share of the objective, a gap within `tol` is small beside that too.
FAIR_GAIN = 0.01
# A value is rounded by about this share of itself.
ROUNDING = 8 * math.ulp(1.0)


class Goal(Protocol):
    """When a run has succeeded."""

    def wanted(self, point: Point) -> float:
        """The proven gap that would end the run at `point`."""

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        """The name of the test that `point` passes, if any. `gap` is inf without a proof.

        `at_stall` says that the method can go no further than `point`.
        """


@dataclass(frozen=True)
class RelativeGap:
    """The estimators' goal: ``gap ≤ tol·(fun − gap)``, at weights that point the right way.

    With a small C or small units, a model without weights passes the first test and predicts
    nothing. So the error that is left must also be small beside what the weights gain over that
    model. `error_share` gives that ratio. Both of its terms may lie far below the rounding of
    `fun`, so it has to find them without subtracting values. It is 0 where rounding hides the
    error, as it does when no weights are the optimum. A run that has stalled need only pass the
    first test, as no step can mend what is left.
    """

    tol: float
    error_share: Callable[[Point], float] = lambda point: 0.0

    def wanted(self, point: Point) -> float:
        return point.value * self.tol / (1 + self.tol)

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        if not gap <= self.wanted(point) < math.inf:
            return None
        if at_stall or self.error_share(point) <= min(self.tol / FAIR_GAIN, self.tol**0.5):
            return f"the proven gap is within {self.tol:g} of the optimum"
        return None


class Bracket:
    """The lowest value of a run, the highest bound below it, and when they last made progress."""

    def __init__(self, horizon: float) -> None:
        self.lowest, self.bound, self.progressed_at = math.inf, -math.inf, 0
        self._horizon, self._marked, self._ceiling = horizon, (math.inf, -math.inf), math.inf
        self._earlier_bounds: list[float] = []

    def add(self, value: float, bound: float) -> None:
        """A bound above a value that was attained, earlier or later, is no bound."""
        if value < self.lowest:
            self.lowest, self._ceiling = value, value + ROUNDING * abs(value)
            while self.bound > self._ceiling:
                self.bound = self._earlier_bounds.pop()
        if self.bound < bound <= self._ceiling:
            self._earlier_bounds.append(self.bound)
            self.bound = bound

    def judge(self, nit: int, remaining: float, wanted: float) -> None:
        """Note progress if the gain since the last was fast enough for the gap that is left.

        Proofs are tried late, so the method's guess at that gap stands in for it. The guess
        counts double after each horizon, which ends a run whose guesses are far too low.
        """
        lowest, bound = self._marked
        gain = lowest - self.lowest + (self.bound - bound if self.bound > bound else 0.0)
        gap = self.lowest - self.bound
        guess = min(remaining, gap)
        guess = max(guess if guess < math.inf else 0.0, wanted, ROUNDING * abs(self.lowest))
        left = min(gap, guess * self._growth(nit))
        if gain > left * (self._growth(nit - self.progressed_at) - 1) or gain == math.inf:
            self._marked, self.progressed_at = (self.lowest, self.bound), nit

    def _growth(self, iterations: int) -> float:
        return float(2.0 ** min(iterations / self._horizon, sys.float_info.max_exp - 1))


@dataclass(frozen=True)
class Run:
    """A finished run: its last point, its best lower bound or -inf, and why it ended.

    `values` and `times` are its history, with one entry for each iterate from the start on.
    """

    point: Point
    bound: float
    ending: Ending
    values: list[float]
    times: list[float]

    def result(self) -> Result:
        """The run as users see it."""
        values = np.array(self.values)
        gaps = np.maximum(values - self.bound, 0.0)
        if values[-1] - gaps[-1] > self.bound > -math.inf:  # The subtraction rounded the gap down.
            gaps[-1] = math.nextafter(gaps[-1], math.inf)
        return Result(
            x=self.point.x,
            fun=float(self.point.value),
            gap=float(gaps[-1]) if self.bound > -math.inf else None,
            success=self.ending.status is Status.SUCCESS,
            message=self.ending.message,
            nit=len(values) - 1,
            history={"fun": values, "gap": gaps, "time": np.array(self.times)},
        )


def run(
    objective: Objective,
    iterates: Iterates,
    goal: Goal,
    *,
    max_iter: int | None = None,
    callback: Callable[[Point], object] | None = None,
    verbose: bool | int | None = False,
    patience: int = PATIENCE,
    horizon: float = FIRST_ORDER,
) -> Run:
    """Draw `iterates` until `goal` is met, the method stalls or `max_iter` steps are made.

    `callback` sees each iterate after the start, and may raise StopIteration to end the run.
    `horizon` sets the slowest pace that counts as progress.
    """
    started = time.perf_counter()
    values: list[float] = []
    times: list[float] = []
    bracket = Bracket(max(horizon, max_iter or 0))
    progress, stride = Progress(verbose, max_iter), 1 + patience // JUDGEMENTS
    point = next(iterates)
    try:
        while True:
            nit, wanted = len(values), goal.wanted(point)
            if point.bound > bracket.bound:
                bracket.add(point.value, point.bound)
            bracket.add(point.value, objective.lower_bound(point, wanted))
            if nit % stride == stride - 1:
                bracket.judge(nit, point.remaining, wanted)
            bound, improved_at = bracket.bound, bracket.progressed_at
            values.append(point.value)
            times.append(time.perf_counter() - started)
            progress.show(nit, times[-1], point.value, point.value - bound)
            passed = goal.met(point, point.value - bound)
            try:
                if callback is not None and nit > 0:
                    callback(point)
                if passed:
                    break
                if max_iter is not None and nit >= max_iter:
                    raise StopIteration(Ending(Status.MAX_ITER, str(max_iter)))
                if nit - improved_at > patience and nit > 2 * improved_at:
                    raise StopIteration(stalled(f"no progress in {nit - improved_at} iterations"))
                point = next(iterates)
            except StopIteration as stop:
                ending = stop.value if isinstance(stop.value, Ending) else Ending(Status.CALLBACK)
                if not passed:
                    last = objective.lower_bound(point, math.inf)  # It may refine the value.
                    bracket.add(point.value, last)
                    values[-1] = point.value
                    bound, at_stall = bracket.bound, ending.status is Status.STALLED
                    passed = goal.met(point, point.value - bound, at_stall=at_stall)
                break
    finally:
        progress.close()
        iterates.close()
    return Run(point, bound, Ending(Status.SUCCESS, passed) if passed else ending, values, times)
