"""Plain maximum likelihood, whose optimum may be missing (separation) or not unique (collinearity).

Ordinary data pays for one small factorisation. A proven gap is a dual point with probabilities
inside (0, 1) and a gradient at rounding level; if even a sample of the rows has a Hessian far from
singular, that rounding hides nothing, so the optimum exists and is unique.
"""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack

from fastcvx.linear.collinearity import shortest
from fastcvx.linear.design import Array
from fastcvx.linear.likelihood import Likelihood
from fastcvx.linear.null_space import Gram, NullBasis, NullProjection, affords_matrix, null_space
from fastcvx.linear.objective import LinearObjective
from fastcvx.linear.separation import Separation, find_separation
from fastcvx.solvers.lbfgs import lbfgs
from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.objective import Iterates, Point
from fastcvx.solvers.result import Result

if TYPE_CHECKING:
    from fastcvx.linear.fit import Settings

# The least curvature, per unit of weight, that rounding cannot account for.
CURVED = 1e-9
SAMPLE_ROWS_PER_WEIGHT = 5
# A run without a proof is examined once it has this share of its loss left to gain, or once all
# its rows together have this share of one row's weight as their loss.
SETTLED, FITTED = 1e-11, 1e-3


class Examination:
    """Watches runs on an unpenalised objective, and ends them on separated data.

    Attributes
    ----------
    separation : Separation or None
    """

    def __init__(self, objective: LinearObjective) -> None:
        self._objective, self._data = objective, objective.data
        self.separation: Separation | None = None
        self._full_rank = False
        self._row_mass = self._data.mass / self._data.rows
        self._settled, self._fitted = SETTLED, FITTED * self._row_mass

    @functools.cached_property
    def _null_space(self) -> NullBasis | NullProjection:
        return null_space(Gram(self._data, self._objective.scaling))

    @property
    def collinear(self) -> NullBasis | NullProjection | None:
        """The relations among the columns; None if there are known to be none."""
        return None if self._full_rank else self._null_space

    def run(self, iterates: Iterates, tol: float, max_iter: int | None, verbose: bool) -> Result:
        objective, goal = self._objective, RelativeGap(tol)
        result = run(
            objective, iterates, goal, max_iter=max_iter, verbose=verbose, callback=self._watch
        )
        if self.separation is None:
            point = objective.evaluate(result.x)
            if not (result.gap is not None and self._is_curved(point, CURVED)):
                self.separation = find_separation(self._data, objective.scaling, point)
        if self.separation is not None:
            complete = self.separation.separated.complete
            named = not complete and affords_matrix(self._data, objective.scaling.size)
            result.separating_columns = self.separation.columns(
                objective.scaling, self.collinear if named else None
            )
            kind = "complete" if complete else "quasi-complete"
            result.message = f"there is no finite optimum, because of {kind} separation"
            result.success, result.gap = False, None
            result.history["gap"][:] = math.inf
        return result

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
        """Whether every direction that moves a margin has a curvature of `least` per weight."""
        objective = self._objective
        if not affords_matrix(self._data, objective.dimension):
            return False
        sketch = objective.curvature.sketch
        data, state = sketch.data, sketch.state(point.cache.state)
        rows = SAMPLE_ROWS_PER_WEIGHT * objective.dimension + 500
        if 4 * rows < data.rows:
            small = data.sketch(state, rows, 0, None)
            self._full_rank |= (curved := self._exceeds(small.data, small.state(state), least))
            if curved:
                return True
        hessian = self._shifted_hessian(data, state, least)
        if _is_definite(hessian):
            self._full_rank = True
            return True
        flat = self.collinear
        if not isinstance(flat, NullBasis):
            return False
        free = flat.free[:, None] * (data.classes - 1) + np.arange(data.classes - 1)
        hessian[free, free] += self._data.mass
        return _is_definite(hessian)

    def _exceeds(self, data: Likelihood, state: Array, least: float) -> bool:
        return _is_definite(self._shifted_hessian(data, state, least))

    def _shifted_hessian(self, data: Likelihood, state: Array, least: float) -> Array:
        hessian = Gram(data, self._objective.scaling, state).matrix()
        hessian[np.diag_indices(len(hessian))] -= least * self._data.mass
        return hessian


def _is_definite(matrix: Array) -> bool:
    return not lapack.dpotrf(matrix, lower=True, clean=False)[1]


def run_unpenalised(objective: LinearObjective, iterates: Iterates, settings: "Settings") -> Result:
    """`run`, but it ends on separated data, and otherwise at the optimum with the least norm."""
    if settings.solver in ("gd", "sgd") and settings.max_iter != 0:
        # These creep towards infinity too slowly to show where they are going.
        scout = LinearObjective(objective.data, objective.statistics, 0.0, 0.0, objective.seed)
        steps = lbfgs(scout, np.zeros(scout.dimension))
        result = Examination(scout).run(steps, 1e-6, None, False)
        objective.passes += scout.passes
        if "separating_columns" in result:
            return result
    examination = Examination(objective)
    result = examination.run(iterates, settings.tol, settings.max_iter, settings.verbose)
    if examination.separation is not None or examination.collinear is None:
        return result
    x = shortest(examination.collinear, result.x)
    if not np.array_equal(x, result.x):
        rise = objective.evaluate(x).value - result.fun
        if rise <= 1e-10 * result.fun:
            result.x, result.fun = x, result.fun + rise
            result.gap = None if result.gap is None else max(result.gap + rise, 0.0)
        else:
            result.success = False
            result.message = "the columns are collinear, and the shortest optimum was not found"
    return result
