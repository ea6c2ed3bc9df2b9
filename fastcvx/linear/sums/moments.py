"""Each column's centre and spread, from which its standard coordinates follow."""

from dataclasses import dataclass

import numpy as np

from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.schema import ColumnError
from fastcvx.linear.sums import Sums
from fastcvx.solvers.objective import Vector

# Sums of squares are safe for magnitudes between this and its inverse.
SAFE_MAGNITUDE = 1e100
# A sample's moments stand for a column's once this many rows, in effect, carry them.
ENOUGH_ROWS = 100
# A variance under this share of the mean square has lost too many digits to the subtraction.
CANCELLED = 1e-6
# Each try gains ten digits or a hundred orders of magnitude, so these cover all of float64.
RETRIES = 5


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
    def measure(cls, data: Sums, intercept: bool) -> "ColumnStatistics":
        with np.errstate(all="ignore"):
            center, spread, even = _measure(
                data, Scaling.identity(data.columns), intercept, RETRIES
            )
        return cls(center, spread, even, intercept)

    @property
    def sizes(self) -> Vector:
        """At least the root mean square of each column as it is stored, or 0 if it is constant."""
        return np.where(self.spread, self.spread + np.abs(self.center), 0.0)

    def scaling(self, least: Vector | float = 0.0) -> Scaling:
        """Units in which the larger of a column's spread and `least` is 1."""
        size = np.maximum(self.spread, np.maximum(least, 1e-300))
        return Scaling(self.center, np.where(self.spread, 1 / size, 0.0), self.intercept)

    def deviations(self, data: Sums) -> Vector:
        """The weighted standard deviations in `data`, of which these may describe a sample."""
        centred = self if self.intercept else self.measure(data, True)
        mean, square, _ = data.moments(centred.scaling())[:, : data.columns]
        return np.asarray(centred.spread * np.sqrt(np.abs(square - mean * mean)))


def _measure(
    data: Sums, scaling: Scaling, intercept: bool, retries: int
) -> tuple[Vector, Vector, bool]:
    """Centres, spreads and evenness. Columns whose squares overflowed, underflowed or cancelled
    are measured again, rescaled and shifted by what the first try found."""
    mean, square, size = data.moments(scaling)
    magnitudes = size / scaling.unit
    if not magnitudes[magnitudes.argmax()] < 1e300 / max(data.mass, data.rows):
        data.require_finite()
        column = magnitudes.argmax() if scaling.columns is None else scaling.columns[size.argmax()]
        raise ColumnError(int(column), "is so large that its sum overflows: rescale it")
    unsafe = (size > SAFE_MAGNITUDE) | ((size < 1 / SAFE_MAGNITUDE) & (size > 0))
    shift = np.where((2 * mean * mean > square) & ~unsafe & intercept, mean, 0.0)
    variance = square - shift * shift
    center, spread = scaling.center + shift / scaling.unit, np.sqrt(abs(variance)) / scaling.unit
    again = unsafe | (variance < CANCELLED * square)
    even = np.count_nonzero(again | (size * size * (data.rows / ENOUGH_ROWS) > square)) == len(size)
    if retries and np.count_nonzero(again):
        unit = scaling.unit / np.where(unsafe, np.maximum(size, 1e-300), 1)
        columns = np.flatnonzero(again) if scaling.columns is None else scaling.columns[again]
        rescaled = Scaling(center[again], unit[again], False, columns, data.columns)
        center[again], spread[again], rest_even = _measure(data, rescaled, intercept, retries - 1)
        even &= rest_even
    return center, spread, even
