"""The one loop that runs every method: stopping, history, callbacks, progress and `Result`."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastcvx.solvers.objective import Iterates, Objective, Point
from fastcvx.solvers.progress import Progress
from fastcvx.solvers.result import Result

# A run has stalled when neither the value nor the bound has improved for this many iterations,
# nor for as many as it took to get there: subgradient methods improve ever more rarely.
PATIENCE = 200


class Goal(Protocol):
    """When a run has succeeded."""

    def wanted(self, point: Point) -> float:
        """The proven gap that would end the run at `point`."""

    def met(self, point: Point, gap: float) -> str | None:
        """The name of the test that `point` passes, if any. `gap` is inf without a proof."""


@dataclass(frozen=True)
class RelativeGap:
    """The estimators' goal, ``gap ≤ tol·(fun − gap)``."""

    tol: float

    def wanted(self, point: Point) -> float:
        return point.value * self.tol / (1 + self.tol)

    def met(self, point: Point, gap: float) -> str | None:
        if gap <= self.wanted(point) < math.inf:
            return f"the proven gap is within {self.tol:g} of the optimum"
        return None


def run(
    objective: Objective,
    iterates: Iterates,
    goal: Goal,
    *,
    max_iter: int | None = None,
    callback: Callable[[Point], object] | None = None,
    verbose: bool | int | None = False,
    by_remaining: bool = False,
    patience: int = PATIENCE,
) -> Result:
    """Draw `iterates` until `goal` is met, the method stalls or `max_iter` steps are made.

    `callback` sees each iterate after the start, and may raise StopIteration to end the run.
    `by_remaining` counts it as progress when `Point.remaining` nears the gap that is wanted.
    """
    started = time.perf_counter()
    values: list[float] = []
    times: list[float] = []
    lowest, bound, improved_at = math.inf, -math.inf, 0
    least_excess = math.inf
    progress = Progress(verbose, max_iter)
    point = next(iterates)
    try:
        while True:
            nit, wanted = len(values), goal.wanted(point)
            if point.value < lowest:
                lowest, improved_at = point.value, nit
            for proven in objective.lower_bound(point, wanted), point.bound:
                if proven > bound:
                    bound, improved_at = proven, nit
            if by_remaining and point.remaining < least_excess * wanted:
                least_excess, improved_at = point.remaining / wanted, nit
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
                    raise StopIteration(f"reached max_iter={max_iter}")
                if nit - improved_at > patience and nit > 2 * improved_at:
                    raise StopIteration(f"stalled: no progress in {nit - improved_at} iterations")
                point = next(iterates)
            except StopIteration as stop:
                reason = stop.value or "stopped by the callback"
                if not passed:
                    bound = max(bound, objective.lower_bound(point, math.inf))
                    passed = goal.met(point, point.value - bound)
                break
    finally:
        progress.close()
        iterates.close()
    fun = np.array(values)
    gaps = np.maximum(fun - bound, 0.0)
    return Result(
        x=point.x,
        fun=float(point.value),
        gap=float(gaps[-1]) if bound > -math.inf else None,
        success=passed is not None,
        message=passed or reason,
        nit=nit,
        history={"fun": fun, "gap": gaps, "time": np.array(times)},
    )
