"""Standard coordinates: the solvers see centred, scaled columns while X stays as it is."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcvx import _core
from fastcvx._core.caching import cached_property
from fastcvx.linear.data.rows import Array, Indices, aligned
from fastcvx.solvers.objective import Vector

if TYPE_CHECKING:
    from fastcvx.linear.row_sums import RowSums

# Sums of squares are safe for magnitudes between this and its inverse.
SAFE_MAGNITUDE = 1e100
# A sample's moments stand for a column's once this many rows, in effect, carry them.
ENOUGH_ROWS = 100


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
    def _inverse_unit(self) -> Array:
        return 1 / np.where(self.unit > 0, self.unit, np.inf)[:, None]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "frame"}

    def take(self, columns: Indices) -> "Scaling":
        """Only these columns, and the intercept."""
        parts = self.center[columns], self.unit[columns], self.intercept
        return Scaling(*parts, columns, self.all_columns)

    def to_weights(self, x: Vector) -> Array:
        """Weights in the user's units, of shape (columns + 1, width)."""
        weights = np.empty((self.count + 1, len(x) // self.size))
        self.frame.to_weights(aligned(x), weights)
        return weights

    def from_weights(self, weights: Array) -> Vector:
        """The standard coordinates of `weights`."""
        x = np.empty_like(weights, order="C")
        np.multiply(weights[:-1], self._inverse_unit, out=x[:-1])
        x[-1] = weights[-1] + self.center @ weights[:-1]
        return x[: self.size].ravel()

    def pull_back(self, sums: Vector, width: int) -> Vector:
        """A gradient in the weights as one in standard coordinates. `sums` may be overwritten."""
        sums = aligned(sums)
        self.frame.pull_back(sums, width)
        return sums[: self.size * width]


@dataclass(frozen=True)
class ColumnStatistics:
    """Each column's centre, and its root mean square about that centre.

    Only columns whose mean exceeds their deviation are centred. The others gain little, and in
    sparse data they are the ones that centring would fill in.
    """

    center: Vector
    spread: Vector
    even: bool
    """Whether no column rests on a few rows, so that a uniform sample of rows sees them all."""
    intercept: bool

    @classmethod
    def measure(cls, data: "RowSums", intercept: bool) -> "ColumnStatistics":
        with np.errstate(all="ignore"):
            center, spread, even = _measure(data, Scaling.identity(data.columns), intercept, 5)
        return cls(center, spread, even, intercept)

    def scaling(self, ridge: float) -> Scaling:
        """Units in which the larger of a column's mean square and `ridge` is 1."""
        size = np.maximum(self.spread, max(ridge**0.5, 1e-300))
        return Scaling(self.center, np.where(self.spread > 0, 1 / size, 0.0), self.intercept)


def _measure(
    data: "RowSums", scaling: Scaling, intercept: bool, retries: int
) -> tuple[Vector, Vector, bool]:
    """Centres, spreads and evenness. Columns whose squares overflowed, underflowed or cancelled
    are measured again, rescaled and shifted by what the first try found."""
    mean, square, size = data.moments(scaling)
    magnitudes = size / scaling.unit
    if not magnitudes.max() < 1e300 / max(data.mass, data.rows):
        data.require_finite()
        column = magnitudes.argmax() if scaling.columns is None else scaling.columns[size.argmax()]
        raise ValueError(f"column {column} of X is so large that its sum overflows: rescale it")
    unsafe = (size > SAFE_MAGNITUDE) | ((size < 1 / SAFE_MAGNITUDE) & (size > 0))
    shift = np.where((2 * mean * mean > square) & ~unsafe & intercept, mean, 0.0)
    variance = square - shift * shift
    center, spread = scaling.center + shift / scaling.unit, np.sqrt(abs(variance)) / scaling.unit
    again = unsafe | (variance < 1e-6 * square)
    even = bool((again | (size * size * (data.rows / ENOUGH_ROWS) > square)).all())
    if retries and again.any():
        unit = scaling.unit / np.where(unsafe, np.maximum(size, 1e-300), 1)
        columns = np.flatnonzero(again) if scaling.columns is None else scaling.columns[again]
        rescaled = Scaling(center[again], unit[again], False, columns, data.columns)
        center[again], spread[again], rest_even = _measure(data, rescaled, intercept, retries - 1)
        even &= rest_even
    return center, spread, even
