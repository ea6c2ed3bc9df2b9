"""Plain maximum likelihood, whose optimum may be missing (separation) or not unique (collinearity).

Ordinary data pays for two small factorisations. A proven gap is a dual point with probabilities
inside (0, 1) and a gradient at rounding level; if even a sample of the rows has a Hessian far from
singular, that rounding hides nothing, so the optimum exists and is unique.
"""

import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.statistics.collinearity import find_relations, shortest, without_relations
from fastcvx.linear.statistics.null_space import (
    CURVED,
    Gram,
    NullBasis,
    affords_matrix,
    sample_size,
)
from fastcvx.linear.statistics.separation import Separation, find_separation
from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.objective import Iterates, Point, Vector
from fastcvx.solvers.result import Result

if TYPE_CHECKING:
    from fastcvx.linear.engine.fit import Settings

# A run without a proof is examined once it has this share of its loss left to gain, or once all
# its rows together have this share of one row's weight as their loss.
SETTLED, FITTED = 1e-11, 1e-3
# Standard weights beyond this cost the margins digits that a summary needs.
RUNAWAY = 1e5


def _twin(objective: LinearObjective) -> LinearObjective:
    """The same objective, for a run that must leave the first one's memory alone."""
    data, statistics = objective.data, objective.statistics
    return LinearObjective(data, statistics, 0.0, 0.0, objective.seed, objective.scaling)


class Examination:
    """Runs a method on an unpenalised objective, and stops it on separated data.

    Attributes
    ----------
    separation : Separation or None
    """

    def __init__(self, objective: LinearObjective) -> None:
        self._objective, self._data = objective, objective.data
        self.separation: Separation | None = None
        self._row_mass = self._data.mass / self._data.rows
        self._settled, self._fitted = SETTLED, FITTED * self._row_mass

    def run(
        self, iterates: Iterates, tol: float, max_iter: int | None = None, verbose: bool = False
    ) -> Result:
        objective, goal = self._objective, RelativeGap(tol)
        result = run(
            objective, iterates, goal, max_iter=max_iter, verbose=verbose, callback=self._watch
        ).result()
        if self.separation is None:
            point = objective.evaluate(result.x)
            if result.gap is None or not self._is_curved(point, CURVED):
                self.separation = find_separation(self._data, objective.scaling, point)
        if self.separation is not None and abs(result.x).max() > RUNAWAY:
            self._come_back(result)
        return result

    def _come_back(self, result: Result) -> None:
        """Where curvature has underflowed, one step can go so far that the margins of the other
        rows are lost in rounding. A trace of ridge reaches the same loss with modest weights."""
        near, spare = _twin(self._objective), 1e-8 * result.fun + 1e-6 * self._row_mass
        near.ridge += spare / RUNAWAY
        for point in itertools.islice(lbfgs(near, 0 * result.x), 300):
            if point.remaining <= spare / 100:
                break
        rounding = 1e-14 * abs(result.x).max() * self._data.mass
        if point.cache.loss <= result.fun + spare + rounding:
            result.x, result.fun = point.x, point.cache.loss
        self._objective.passes += near.passes

    def _watch(self, point: Point) -> None:
        if point.value < self._fitted:
            self._fitted = point.value * FITTED
        elif point.remaining < self._settled * point.value:
            self._settled = point.remaining / point.value * 1e-6
            # Separation would leave a direction with no more curvature than there is left to gain.
            if self._is_curved(point, max(CURVED, 100 * point.remaining / self._row_mass)):
                return
        else:
            return
        self.separation = find_separation(self._data, self._objective.scaling, point)
        if self.separation is not None:
            raise StopIteration

    def _is_curved(self, point: Point, least: float) -> bool:
        """Whether every direction has a curvature of `least` per unit of weight."""
        objective, least = self._objective, least * self._data.mass
        if not affords_matrix(self._data, objective.dimension):
            return False
        sketch = objective.curvature.sketch
        data, state = sketch.data, sketch.state(point.cache.state)
        if rows := sample_size(data, objective.dimension):
            part = data.sketch(state, rows, objective.seed, None)
            if Gram(part.data, objective.scaling, part.state(state)).exceeds(least):
                return True
        return Gram(data, objective.scaling, state).exceeds(least)


def run_unpenalised(
    objective: LinearObjective,
    x0: Vector,
    method: Callable[[LinearObjective, Vector, "Settings"], Iterates],
    settings: "Settings",
) -> Result:
    """Run `method` until it proves separation, or to the optimum that has the least norm."""
    objective.evaluate(x0)  # This names any NaN in X, before a factorisation meets it.
    relations = find_relations(objective)
    reduced, x0 = without_relations(objective, relations, x0)
    iterates, separation = method(reduced, x0, settings), None
    if settings.solver in ("gd", "sgd") and settings.max_iter != 0:
        # These creep towards infinity too slowly to show where they are going.
        scout = _twin(reduced)
        examination = Examination(scout)
        result = examination.run(lbfgs(scout, x0), 1e-6)
        separation = examination.separation
        objective.passes += scout.passes
    if separation is None:
        examination = Examination(reduced)
        result = examination.run(iterates, settings.tol, settings.max_iter, settings.verbose)
        separation = examination.separation
    if reduced is not objective:
        objective.passes += reduced.passes
    if relations is not None and (separation is None or isinstance(relations, NullBasis)):
        _move(objective, result, shortest(relations, result.x))
    if separation is not None:
        kind = "complete" if separation.separated.complete else "quasi-complete"
        result.message = f"there is no finite optimum, because of {kind} separation"
        result.separating_columns = separation.columns(objective.scaling, relations)
        result.success, result.gap = False, None
        result.history["gap"][:] = math.inf
    return result


def _move(objective: LinearObjective, result: Result, x: Vector) -> None:
    """Move `result` to `x`, which should have the same margins."""
    rise = 0.0 if (x == result.x).all() else objective.evaluate(x).value - result.fun
    if rise <= 1e-9 * result.fun:
        result.x, result.fun = x, result.fun + rise
        result.gap = None if result.gap is None else max(result.gap + rise, 0.0)
    else:
        result.success = False
        result.message = "the columns are collinear, and the shortest optimum was not found"
