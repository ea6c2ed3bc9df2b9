"""Proximal Newton on working sets, with coordinate descent inside."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.line_search import MAX_TRIALS, STALLED, decreases
from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Vector, method

Indices = NDArray[np.intp]

# Up to this size a problem is solved on all its coordinates.
SMALL_SIZE = 200
MAX_ROUNDS = 50


class CoordinateModel:
    """A quadratic plus ``Σ lasso·|x|`` on a working set, with a current point `x`.

    Attributes
    ----------
    sweeps_per_solve : int
        The sweeps that cost about as much as one `solve`.
    accuracy : float
        The share of the first sweep's progress at which the model counts as minimised.
    """

    sweeps_per_solve: int
    accuracy: float

    def __init__(self, x: Vector, lasso: Vector) -> None:
        self.x, self.lasso = x, lasso

    def sweep(self) -> float:
        """Minimise along each coordinate in turn, and give Σ Hⱼⱼ·Δxⱼ²."""
        raise NotImplementedError

    def gradient(self, chosen: Indices) -> Vector:
        """The quadratic's gradient at `x`."""
        raise NotImplementedError

    def product(self, chosen: Indices, vector: Vector) -> Vector:
        """H[chosen, chosen] times `vector`."""
        raise NotImplementedError

    def solve(self, chosen: Indices, target: Vector) -> Vector:
        """About H[chosen, chosen]⁻¹ times `target`."""
        raise NotImplementedError

    def move(self, chosen: Indices, step: Vector) -> None:
        """Add `step` to x[chosen]."""
        raise NotImplementedError

    def minimise(self) -> None:
        """Sweeps find the signs. Where they crawl, a Newton step on those signs finishes."""
        target = self.accuracy * self.sweep()
        for _ in range(MAX_ROUNDS):
            for _ in range(self.sweeps_per_solve):
                if self.sweep() <= target:
                    return
            self._step_within_signs()

    def _step_within_signs(self) -> None:
        free = np.flatnonzero((self.x != 0) | (self.lasso == 0))
        if not len(free):
            return
        x, signs = self.x[free], np.sign(self.x[free] * self.lasso[free])
        slope = self.gradient(free) + self.lasso[free] * signs
        direction = self.solve(free, -slope)
        shrinking = signs * direction < 0
        # Up to the first change of sign the model falls; past it, a clipped step may fall more.
        first_change = (-x[shrinking] / direction[shrinking]).min(initial=1.0)
        for length in (1.0, 0.5, 0.2, 0.05, 0.0):
            step = max(length, first_change * (1 + 1e-12)) * direction
            step = np.where(signs * (x + step) < 0, -x, step)
            if length <= first_change or step @ (slope + self.product(free, step) / 2) < 0:
                self.move(free, step)
                return


class MatrixModel(CoordinateModel):
    """A model whose Hessian is a matrix."""

    accuracy = 1e-6

    def __init__(self, x: Vector, gradient: Vector, lasso: Vector, hessian: NDArray[Any]) -> None:
        super().__init__(x, lasso)
        self._gradient, self._hessian = gradient, np.ascontiguousarray(hessian)
        self.sweeps_per_solve = 8 + len(x) // 20

    def sweep(self) -> float:
        return float(_core.linear.matrix_sweep(self._hessian, self.lasso, self.x, self._gradient))

    def gradient(self, chosen: Indices) -> Vector:
        return self._gradient[chosen]

    def _times(self, chosen: Indices, vector: Vector) -> Vector:
        whole = np.zeros(len(self.x))
        whole[chosen] = vector
        return np.asarray(self._hessian @ whole)

    def product(self, chosen: Indices, vector: Vector) -> Vector:
        return self._times(chosen, vector)[chosen]

    def solve(self, chosen: Indices, target: Vector) -> Vector:
        return Cholesky(self._hessian[chosen].take(chosen, axis=1))(target)

    def move(self, chosen: Indices, step: Vector) -> None:
        self.x[chosen] += step
        self._gradient += self._times(chosen, step)


def _working_set(point: Point, lasso: Vector) -> Indices:
    """The coordinates in use, and as many again of those that most want to leave zero."""
    if len(lasso) <= SMALL_SIZE:
        return np.arange(len(lasso))
    in_use = (point.x != 0) | (lasso == 0)
    violation = np.abs(point.gradient) - lasso
    eager = np.flatnonzero((violation > 0) & ~in_use)
    room = max(100, int(2 * len(lasso) ** 0.5), np.count_nonzero(in_use))
    if len(eager) > room:
        eager = eager[np.argpartition(violation[eager], -room)[-room:]]
    in_use[eager] = True
    return np.flatnonzero(in_use)


@method("cd", Offer.GRADIENT | Offer.COORDINATE_MODEL, takes_prox=True)
def prox_newton(objective: Objective, x0: Vector, lasso: Vector) -> Iterates:
    """x ← x + t·d, where d minimises ∇fᵀd + dᵀHd/2 + Σ lasso·|x + d| on a working set.

    The objective's prox term is that L1 norm, and its ``coordinate_model(point, coordinates)``
    gives the quadratic. Once the signs settle the steps are Newton's, at Newton's rate.
    """
    point = objective.evaluate(x0)
    while True:
        yield point
        chosen = _working_set(point, lasso)
        if not len(chosen):
            return "stalled: no coordinate can move"
        model = objective.coordinate_model(point, chosen)
        model.minimise()
        start = point.x[chosen]
        full_step, length = model.x - start, 1.0
        for _ in range(MAX_TRIALS):
            x = point.x.copy()
            x[chosen] = start + length * full_step
            step = x[chosen] - start
            lasso_change = float(lasso[chosen] @ (np.abs(x[chosen]) - np.abs(start)))
            predicted = float(point.gradient[chosen] @ step) + lasso_change
            if not predicted < 0:
                point.remaining = 0.0
                return STALLED
            trial = objective.evaluate(x)
            end_slope = float(trial.gradient[chosen] @ step) + lasso_change
            if decreases(point, trial, predicted, end_slope):
                break
            length *= 0.4 if trial.value - point.value < -10 * predicted else 0.05
        else:
            return STALLED
        trial.remaining = -predicted / 1000
        point = trial
