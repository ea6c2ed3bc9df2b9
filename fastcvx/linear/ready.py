"""The linear models' losses as `fastcvx.objectives` hands them to `minimize`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx._minimize.ready import Ready
from fastcvx._minimize.spectrum import squared_norm
from fastcvx._row_order import check_row_order
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.inputs import Targets, check_targets
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.tables import read_numbers
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.problem import Problem, check_side
from fastcvx.linear.losses.base import Loss
from fastcvx.linear.penalty import ColumnPenalty
from fastcvx.linear.sums import LocalSums
from fastcvx.linear.sums.moments import ColumnStatistics
from fastcvx.solvers.objective import LinearMap, Offer, Point, Vector


def labelled_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Rows, Targets]:
    design = Rows(read_numbers(X)).without_repeats()
    design.require_finite()
    check_row_order(X=X, y=y, sample_weight=sample_weight)
    return design, check_targets((design.rows, design.columns), y, sample_weight, None, None)


class ScaledRows:
    """``diag(factors)·[X, 1]``, or without the ones, as a matrix that can only multiply."""

    def __init__(self, design: Rows, factors: Vector, intercept: bool, flip: bool = False):
        self._design, self._factors, self._intercept, self._flip = design, factors, intercept, flip
        self.shape = (design.rows, design.columns + intercept)[:: -1 if flip else 1]

    @property
    def T(self) -> "ScaledRows":
        return ScaledRows(self._design, self._factors, self._intercept, not self._flip)

    def __getitem__(self, rows: Indices) -> "ScaledRows":
        return ScaledRows(self._design.take(rows), self._factors[rows], self._intercept)

    def __matmul__(self, vector: Vector) -> Vector:
        if self._flip:
            sums = self._design.transposed_times((self._factors * vector)[:, None])
            return sums[: self.shape[0], 0]
        weights = np.zeros((self._design.columns + 1, 1))
        weights[: len(vector), 0] = vector
        return self._design.times(weights)[:, 0] * self._factors

    def row_norms(self) -> Vector:
        squares = self._design.row_squares(Scaling.identity(self._design.columns, self._intercept))
        return np.sqrt(squares) * np.abs(self._factors)


@dataclass
class _WithShifts:
    """A preconditioner that also undoes the shifts that the loss ignores.

    A fit never has such a shift, but a user's x0 may. Its curvature is the penalty's alone.
    """

    inverse: Any
    loss: Loss
    columns: int
    l2: float

    def __call__(self, vector: Vector) -> Vector:
        centred = vector.copy()
        self.loss.centre(centred.reshape(-1, self.loss.width)[: self.columns])
        return np.asarray(self.inverse(centred) + (vector - centred) / self.l2)


class Logistic(LinearObjective, Ready):
    """The estimator's objective in the user's own coordinates."""

    offers = LinearObjective.offers | Offer.PARTIALS
    compiled = proves = True

    def __init__(self, data: LocalSums, statistics: ColumnStatistics, l2: float) -> None:
        self.data, self.scaling = data, Scaling.identity(data.columns, statistics.intercept)
        super().__init__(Problem.of(data, statistics, ColumnPenalty(0.0, l2), self.scaling))
        self.size, self.n_samples, self.l2 = self.problem.dimension, data.rows, l2
        self._shifting: _WithShifts | None = None

    def for_run(self) -> "Logistic":
        return Logistic(self.data, self.problem.statistics, self.l2)

    def hessian(self, point: Point) -> Any:
        check_side(self.size, "method='newton'", "use method='auto'")
        hessian = self.data.hessian(point.cache.state, self.scaling)
        hessian.reshape(-1)[:: len(hessian) + 1] += self.problem.ridge
        self.data.loss.pin(hessian, self.data.columns if self.l2 else 0)
        return hessian

    def preconditioner(self, point: Point) -> LinearMap | None:
        inverse = super().preconditioner(point)
        if not self.l2:
            return inverse
        if self._shifting is None or self._shifting.inverse is not inverse:
            self._shifting = _WithShifts(inverse, self.data.loss, self.data.columns, self.l2)
        return self._shifting

    def sample_gradient(self, x: Vector, rows: Indices) -> Vector:
        sums = self.data.take(rows).evaluate(self.scaling.to_weights(x))[0]
        of_rows = self.scaling.pull_back(sums, self.data.width)
        return of_rows * (self.n_samples / len(rows)) + self.problem.ridge * x

    @cached_property
    def _curvature(self) -> float:
        """The loss's smoothness times the squared norm of the rows, weighted by their costs."""
        roots = np.sqrt(np.full(self.n_samples, self.data.terms.costs))
        rooted = ScaledRows(self.data.design, roots, self.scaling.intercept)
        return squared_norm(rooted) * self.data.loss.smoothness

    def smoothness(self) -> float:
        return self._curvature + self.l2

    def strong_convexity(self) -> float:
        return 0.0 if self.scaling.intercept else self.l2

    def lipschitz(self, radius: float) -> float:
        # The square of a row's slopes is at most four times the smoothness: 1, or 2 if multinomial.
        of_loss = 2 * math.sqrt(self._curvature * self.data.mass)
        return of_loss + (self.l2 * radius if self.l2 else 0.0)
