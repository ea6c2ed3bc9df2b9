"""The linear models' losses as `fastcvx.objectives` hands them to `minimize`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx._minimize.ready import Ready
from fastcvx._minimize.spectrum import squared_norm
from fastcvx.linear.data.inputs import Targets, check_matrix, check_targets
from fastcvx.linear.data.rows import Indices, Rows
from fastcvx.linear.data.scaling import ColumnStatistics, Scaling
from fastcvx.linear.engine.class_shift import pin_class_shift
from fastcvx.linear.engine.hessian import check_side, loss_hessian
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.likelihood import Likelihood
from fastcvx.solvers.objective import LinearMap, Offer, Point, Vector


def labelled_rows(X: Any, y: Any, sample_weight: Any) -> tuple[Rows, Targets]:
    design = Rows(check_matrix(X)).without_repeats()
    design.require_finite()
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
    """A multinomial preconditioner that also undoes a shift common to all classes.

    A fit never has such a shift, but a user's x0 may. Its curvature is the penalty's alone.
    """

    inverse: LinearMap
    columns: int
    width: int
    l2: float

    def __call__(self, vector: Vector) -> Vector:
        shift = vector.reshape(-1, self.width).mean(axis=1)
        shift[self.columns :] = 0
        shift = shift.repeat(self.width)
        return self.inverse(vector - shift) + shift / self.l2


class Logistic(LinearObjective, Ready):
    """The estimator's objective in the user's own coordinates."""

    offers = LinearObjective.offers | Offer.PARTIALS
    compiled = proves = True
    data: Likelihood

    def __init__(self, data: Likelihood, statistics: ColumnStatistics, l2: float) -> None:
        scaling = Scaling.identity(data.columns, statistics.intercept)
        super().__init__(data, statistics, 0.0, l2, scaling=scaling)
        self.size, self.n_samples = self.dimension, data.rows
        self._shifting: _WithShifts | None = None

    def for_run(self) -> "Logistic":
        return Logistic(self.data, self.statistics, self.l2)

    def hessian(self, point: Point) -> Any:
        check_side(self.size, "method='newton'", "use method='auto'")
        hessian = loss_hessian(self.data, point.cache.state, self.scaling)
        hessian.reshape(-1)[:: len(hessian) + 1] += self.ridge
        pin_class_shift(hessian, self.data.width, self.data.columns if self.l2 else 0)
        return hessian

    def preconditioner(self, point: Point) -> LinearMap:
        inverse = super().preconditioner(point)
        if self.data.width == 1 or not self.l2:
            return inverse
        if self._shifting is None or self._shifting.inverse is not inverse:
            self._shifting = _WithShifts(inverse, self.data.columns, self.data.width, self.l2)
        return self._shifting

    def sample_gradient(self, x: Vector, rows: Indices) -> Vector:
        sums = self.data.take(rows).evaluate(self.scaling.to_weights(x))[0]
        of_rows = self.scaling.pull_back(sums, self.data.width)
        return of_rows * (self.n_samples / len(rows)) + self.ridge * x

    @cached_property
    def _rooted(self) -> ScaledRows:
        weights = np.ones(self.n_samples) if self.data.weights is None else self.data.weights
        return ScaledRows(
            self.data.design, np.sqrt(self.data.strength * weights), self.scaling.intercept
        )

    def smoothness(self) -> float:
        # A row's curvature is at most 1/4 for two classes, and 1/2 for more.
        return squared_norm(self._rooted) * min(self.data.width, 2) / 4 + self.l2

    def strong_convexity(self) -> float:
        return 0.0 if self.scaling.intercept else self.l2

    def lipschitz(self, radius: float) -> float:
        # Each residual is at most 1 long for two classes, and √2 for more.
        of_loss = math.sqrt(squared_norm(self._rooted) * self.data.mass * min(self.data.width, 2))
        return of_loss + (self.l2 * radius if self.l2 else 0.0)
