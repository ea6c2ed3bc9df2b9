"""Each column's centre and spread, from which its standard coordinates follow."""

from dataclasses import dataclass

import numpy as np

from fastcvx import _core
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.schema import ColumnError
from fastcvx.linear.sums import Sums
from fastcvx.solvers.objective import Vector

# A sample's moments stand for a column's once this many rows, in effect, carry them.
ENOUGH_ROWS = 100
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
    sizes: Vector
    """At least the root mean square of each column as it is stored, or 0 if it is constant."""
    even: bool
    """Whether no column rests on a few rows, so that a uniform sample of rows sees them all."""
    intercept: bool

    @classmethod
    def measure(cls, data: Sums, intercept: bool) -> "ColumnStatistics":
        with np.errstate(all="ignore"):
            found, even = _measure(data, Scaling.identity(data.columns), intercept, RETRIES)
        return cls(found[0], found[1], found[2], even, intercept)

    def take(self, columns: Indices) -> "ColumnStatistics":
        parts = self.center[columns], self.spread[columns], self.sizes[columns]
        return ColumnStatistics(*parts, self.even, self.intercept)

    def scaling(self, least: Vector | float = 0.0) -> Scaling:
        """Units in which the larger of a column's spread and `least` is 1."""
        unit = np.sign(self.spread) / np.maximum(self.spread, least + 1e-300)
        return Scaling(self.center, unit, self.intercept)

    def deviations(self, data: Sums) -> Vector:
        """The weighted standard deviations in `data`, of which these may describe a sample."""
        centred = self if self.intercept else self.measure(data, True)
        mean, square, _ = data.moments(centred.scaling())[:, : data.columns]
        return np.asarray(centred.spread * np.sqrt(np.abs(square - mean * mean)))


def _measure(data: Sums, scaling: Scaling, intercept: bool, retries: int) -> tuple[Array, bool]:
    """Centres, spreads and sizes as rows, and evenness. Columns whose squares overflowed,
    underflowed or cancelled are measured again, as the first try says to scale and shift them."""
    found, limit = np.empty((4, scaling.count)), 1e300 / max(data.mass, data.rows)
    terms = aligned(data.moments(scaling)), intercept, data.rows / ENOUGH_ROWS, limit
    largest, repeats, even = _core.linear.find_spreads(scaling.frame, *terms, found)
    if largest >= 0:
        data.require_finite()
        column = int(scaling.positions[largest])
        raise ColumnError(column, "is so large that its sum overflows: rescale it")
    if retries and repeats:
        again = np.flatnonzero(found[3])
        center, unit = found[::3].take(again, axis=1)
        rescaled = Scaling(center, unit, False, scaling.positions[again], data.columns)
        found[:, again], rest_even = _measure(data, rescaled, intercept, retries - 1)
        even &= rest_even
    return found, even
