"""Lower bounds that allow for their own rounding, and the test that weights point the right way.

Any distributions over each sequence's labellings give a plane below the loss, H − v·θ, where v sums
cₛ·(the truth's features − their mean). H sums cₛ·entropy for the CRF, and cₛ·mean distance for the
SVM. The least value of that plane plus the penalty is a lower bound on the optimum.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastcvx._core.caching import cached_property
from fastcvx.chain.data.problem import MAX_LARGE, Problem
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.penalty import Penalty

# A sum is rounded by about this share of the sizes of its terms.
ULPS = 2 * math.ulp(1.0)
# Values are kept right to this share of themselves. Ordinary data gives that without extra work.
PRECISION = 1e-9
# Rounding below this share of the wanted gap is not worth a pass to measure it better.
NEGLIGIBLE = 0.01


class Plane(NamedTuple):
    """H and v. `doubts` has each row's c·p(wrong label), the size of its term in v."""

    height: float
    slope: Vector
    doubts: Vector

    def towards(self, other: "Plane", share: float) -> "Plane":
        """A mixture of two planes, which is below the loss too."""
        pairs: Any = zip(self, other, strict=True)
        return Plane(*((1 - share) * a + share * b for a, b in pairs))


class Proof:
    """Turns the planes of one problem into bounds, and keeps the best."""

    def __init__(self, problem: Problem, penalty: Penalty, tol: float) -> None:
        self.problem, self.layout, self.penalty, self._tol = problem, problem.layout, penalty, tol
        self.bound = 0.0
        self._unit_error = ULPS * math.sqrt(problem.squares.max())

    def largest_error(self, doubts: Vector) -> float:
        """The most that any entry of v is rounded by, from Cauchy-Schwarz."""
        return self._unit_error * math.sqrt(doubts @ (doubts / self.problem.row_costs))

    def errors(self, doubts: Vector) -> Vector:
        """The rounding of v, for each column and then each later slot."""
        tail = np.full(self.layout.size - self.layout.transition_at, doubts.sum())
        return ULPS * np.append(self.problem.batch.column_sums(doubts), tail)

    def least(self, height: float, slope: Vector) -> float:
        """The least value of a plane plus the penalty, were there no rounding."""
        if self.penalty.lasso is not None:
            # The few slopes past the L1 strength are all that the conjugate depends on.
            return self.penalty.bound(height, slope[~(np.abs(slope) <= self.penalty.lasso)])
        with np.errstate(over="ignore"):
            return height - float(slope @ slope) / 2

    def add(self, plane: Plane, theta: Vector, value: float) -> float:
        """The best bound so far, with that of `plane`. The objective at `theta` is `value`.

        Errors δ in v move the plane by δ·|θ| at the optimum. Rounded scores move `value` as much.
        """
        height, slope, doubts = plane
        ridge, lasso, wanted = self.penalty.ridge, self.penalty.lasso, self._tol * value
        # The penalty is below `value` at `theta` and at the optimum, which limits ‖θ‖₁.
        reach = min(
            math.sqrt(2 * len(theta) * value / ridge) if ridge else math.inf,
            value / float(lasso) if lasso else math.inf,
        )
        error = self.largest_error(doubts)
        cost = 2 * error * reach
        if not cost <= NEGLIGIBLE * wanted:
            if not self.least(height, np.maximum(np.abs(slope) - error, 0)) > self.bound:
                return self.bound
            errors = self.errors(doubts)
            cost = float(self.layout.spread(errors) @ np.abs(theta))
            cost += self._forgive(errors, doubts, wanted)
            slope = np.maximum(np.abs(slope) + self.layout.spread(errors), 0)
        self.bound = max(self.bound, self.least(height, slope) - cost - ULPS * value)
        return self.bound

    def _forgive(self, errors: Vector, doubts: Vector, wanted: float) -> float:
        """Negate the `errors` of large columns if that costs the bound little, and give the cost.

        Such a column's slope cannot be brought below its rounding, but its weight is tiny: about 1
        over its smallest value, unless it cancels with others. The least singular value tells.
        """
        count = self.layout.n_labels
        large = np.flatnonzero(count * errors[: self.layout.n_columns] ** 2 > NEGLIGIBLE * wanted)
        if not 0 < len(large) <= min(MAX_LARGE, len(doubts)):
            return 0.0
        columns = self.problem.batch.columns(large)
        smallest = np.abs(columns).min(axis=0, where=columns != 0, initial=math.inf)
        columns *= np.sqrt(doubts)[:, None]
        columns /= np.linalg.norm(columns, axis=0) + np.finfo(float).tiny
        apart = np.linalg.svd(columns, compute_uv=False)[-1]
        cost = count * float((errors[large] / smallest).sum())
        if not cost < apart * wanted / 2:
            return 0.0
        errors[large] *= -1
        return float(cost / apart)

    @cached_property
    def effects(self) -> Vector:
        """Like `squares`, the gain of a weight over half its square: the loss's curvature, and 1.

        A tiny feature gets less than 1, as an error that is small beside its weight may still
        swamp its scores.
        """
        squares = self.problem.squares
        return squares + np.minimum(squares / self.problem.row_costs.sum(), 1)
