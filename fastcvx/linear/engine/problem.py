"""Rows × loss × penalty in standard coordinates: the value that every part of a fit is given."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import ddot

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.sums import Sums
from fastcvx.linear.sums.local import State
from fastcvx.linear.sums.moments import ColumnStatistics
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.penalty import Penalty

# The largest side of a Hessian that is ever formed: 3.2 GB in float64.
MAX_SIDE = 20_000


def check_side(side: int, purpose: str, advice: str) -> None:
    if side > MAX_SIDE:
        raise ValueError(
            f"{purpose} needs a dense Hessian of {side:,} by {side:,}, and the limit is "
            f"{MAX_SIDE:,}: {advice}"
        )


class Evaluation(NamedTuple):
    """What a point keeps of its pass over the rows."""

    loss: float
    state: State


@dataclass(frozen=True, eq=False)
class Problem:
    """``loss + l1·‖w‖₁ + l2·‖w‖²/2``, with a free intercept if the scaling has one.

    A vector holds `width` coordinates for each position of the scaling.

    Attributes
    ----------
    ridge, lasso : ndarray of shape (dimension,)
        The penalty's strengths in standard coordinates; `lasso` is None without L1.
    """

    sums: Sums
    statistics: ColumnStatistics
    scaling: Scaling
    l1: float
    l2: float
    ridge: Vector
    lasso: Vector | None

    @classmethod
    def of(
        cls,
        sums: Sums,
        statistics: ColumnStatistics,
        l1: float = 0.0,
        l2: float = 0.0,
        scaling: Scaling | None = None,
    ) -> "Problem":
        chosen = scaling or statistics.scaling(l2 / sums.mass)

        def spread(per_column: Vector) -> Vector:
            values = np.zeros((chosen.size, sums.width))
            # Any penalty holds a column of unit 0 at zero.
            values[: chosen.count] = np.where(chosen.unit > 0, per_column, sums.mass)[:, None]
            return values.ravel()

        ridge, lasso = (
            spread(l2 * chosen.unit * chosen.unit),
            spread(l1 * chosen.unit) if l1 else None,
        )
        return cls(sums, statistics, chosen, l1, l2, ridge, lasso)

    def stiffer(self, ridge: float) -> "Problem":
        """The same with more ridge on the standard weights."""
        return replace(self, ridge=self.ridge + ridge * (np.arange(self.dimension) < self.weighted))

    @cached_property
    def reach(self) -> Vector:
        """The size of the terms that one unit of each standard weight adds to a margin."""
        return self.statistics.sizes * self.scaling.unit

    @cached_property
    def largest_reach(self) -> float:
        return float(self.reach.max(initial=1.0))

    @cached_property
    def penalty(self) -> Penalty:
        return Penalty(self.ridge, self.lasso)

    @property
    def penalised(self) -> bool:
        return self.l1 > 0 or self.l2 > 0

    @property
    def dimension(self) -> int:
        return len(self.ridge)

    @property
    def weighted(self) -> int:
        """The coordinates before the intercepts."""
        return self.scaling.count * self.sums.width

    def evaluate(self, x: Vector) -> Point:
        """The value is inf where anything overflows."""
        totals, state = self.sums.evaluate(self.scaling.to_weights(x))
        loss = float(totals[-1])
        gradient = self.scaling.pull_back(totals, self.sums.width)
        pull = self.ridge * x
        gradient += pull
        value = loss + ddot(pull, x) / 2
        if self.lasso is not None:
            value += ddot(self.lasso, np.abs(x))
        if not math.isfinite(value + gradient.sum()):
            value = math.inf
        return Point(x, value, gradient, cache=Evaluation(loss, state))

    def loss_product(self, sums: Sums, state: State, vector: Vector) -> Vector:
        """The loss's Hessian times `vector`, on these rows or a sketch of them."""
        totals = sums.product(state, self.scaling.to_weights(vector))
        return self.scaling.pull_back(totals, sums.width)

    def hessian(self, point: Point, loose: int = 0) -> Array:
        """The exact Hessian, with the shifts that the loss ignores pinned."""
        hessian: Array = self.sums.hessian(point.cache.state, self.scaling)
        hessian.reshape(-1)[:: len(hessian) + 1] += self.ridge
        self.sums.loss.pin(hessian, loose)
        return hessian
