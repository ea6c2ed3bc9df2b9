"""Standard coordinates: the solvers see centred, scaled columns while X stays as it is."""

from typing import Any

import numpy as np

from fastcvx import _core
from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.solvers.objective import Vector


class Scaling:
    """Position p holds ``(X[:, columns[p]] − center[p])·unit[p]``; the intercept comes last.

    This changes variables, never the objective. A solver's vector has `width` values for each
    position. A column that cannot affect the fit has unit 0.
    """

    def __init__(
        self,
        center: Vector,
        unit: Vector,
        intercept: bool,
        columns: Indices | None = None,
        all_columns: int | None = None,
    ) -> None:
        self.center, self.unit, self.intercept, self.columns = center, unit, intercept, columns
        self.count = len(center)
        self.size = self.count + intercept
        self.all_columns = self.count if all_columns is None else all_columns

    @classmethod
    def identity(cls, columns: int, intercept: bool = False) -> "Scaling":
        return cls(np.zeros(columns), np.ones(columns), intercept)

    @cached_property
    def frame(self) -> Any:
        """The kernels' form."""
        center, unit, columns = aligned(self.center), aligned(self.unit), aligned(self.columns)
        return _core.linear.Frame(center, unit, columns, self.all_columns, self.intercept)

    @cached_property
    def inverse_unit(self) -> Array:
        return 1 / np.where(self.unit > 0, self.unit, np.inf)[:, None]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "frame"}

    def take(self, columns: Indices) -> "Scaling":
        """Only these columns, and the intercept."""
        parts = self.center[columns], self.unit[columns], self.intercept
        return Scaling(*parts, columns, self.all_columns)

    @property
    def positions(self) -> Indices:
        """The place of each position among those of all the columns."""
        columns = np.arange(self.count) if self.columns is None else self.columns
        return np.append(columns, self.all_columns)[: self.size]

    def to_weights(self, x: Vector) -> Array:
        """Weights in the user's units, of shape (columns + 1, width)."""
        weights = np.empty((self.count + 1, len(x) // self.size))
        self.frame.to_weights(aligned(x), weights)
        if self.columns is None:
            return weights
        whole = np.zeros((self.all_columns + 1, weights.shape[1]))
        whole[np.append(self.columns, -1)] = weights
        return whole

    def from_weights(self, weights: Array) -> Vector:
        """The standard coordinates of `weights`."""
        x = np.empty_like(weights, order="C")
        np.multiply(weights[:-1], self.inverse_unit, out=x[:-1])
        x[-1] = weights[-1] + self.center @ weights[:-1]
        return x[: self.size].ravel()

    def pull_back(self, sums: Vector, width: int) -> Vector:
        """A gradient in the weights as one in standard coordinates. `sums` may be overwritten."""
        if self.columns is not None:
            by_column = sums[: (self.all_columns + 1) * width].reshape(-1, width)
            sums = by_column[np.append(self.columns, -1)].ravel()
        sums = aligned(sums)
        self.frame.pull_back(sums, width)
        return sums[: self.size * width]
