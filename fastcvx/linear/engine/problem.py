"""Rows × loss × penalty in standard coordinates: the value that every part of a fit is given."""

import math
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dasum

from fastcvx._core.caching import cached_property
from fastcvx._core.threads import MIN_BLOCK_WORK, checkpoint
from fastcvx.linear.data.arrays import Array, Indices, aligned, exact_sum
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.penalty import NO_PENALTY, ColumnPenalty
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.linear.sums.local import State
from fastcvx.linear.sums.moments import ColumnStatistics
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Objective, Point, Vector
from fastcvx.solvers.penalty import Kinks, Penalty

# The largest side of a Hessian that is ever formed: 3.2 GB in float64.
MAX_SIDE = 20_000
# A margin is off by about this share of the terms that it is summed from.
MARGIN_ROUNDING = math.ulp(1.0)
# Margins are kept within this of the truth, which a line search takes for noise in the value.
BLUR = Objective.value_noise
# Three factors of up to this size, or down to its inverse, leave room for a sum in float32.
SINGLE_RANGE = 1e10

_OF_PENALTY = "largest_reach", "least_grips", "penalty", "penalised", "free"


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
    blur: float = 0.0
    """A bound on the root mean square error of the margins."""
    exact: Indices | None = None
    """The columns whose terms and gradients were summed in twice the precision."""


@dataclass(frozen=True, eq=False)
class Problem:
    """``loss + penalty``, with a free intercept if the scaling has one.

    A vector holds `width` coordinates for each position of the scaling.

    Attributes
    ----------
    by_column : ColumnPenalty
        The penalty in the user's units.
    ridge : ndarray of shape (dimension,)
    kinks : Kinks or None
        With `ridge`, the penalty in standard coordinates. None says that it is smooth.
    widest : float
        A bound on the root mean square of each standard column, which a sample does not give.
    """

    sums: Sums
    statistics: ColumnStatistics
    scaling: Scaling
    by_column: ColumnPenalty
    ridge: Vector
    kinks: Kinks | None
    widest: float = math.inf

    @classmethod
    def of(
        cls,
        sums: Sums,
        statistics: ColumnStatistics,
        by_column: ColumnPenalty = NO_PENALTY,
        scaling: Scaling | None = None,
        widest: float = math.inf,
    ) -> "Problem":
        scaling = scaling or by_column.scaling(statistics, sums.mass)
        standard = by_column.standard(scaling, sums.width, sums.mass)
        return cls(sums, statistics, scaling, by_column, *standard, widest)

    def on(self, sums: Sums) -> "Problem":
        """The same at the strength of `sums`. Only without L2 does that leave the units alone."""
        other = Problem(sums, *(getattr(self, field.name) for field in fields(self)[1:]))
        vars(other).update({name: getattr(self, name) for name in _OF_PENALTY})
        return other

    def stiffer(self, ridge: float) -> "Problem":
        """The same with more ridge on the standard weights."""
        return replace(self, ridge=self.ridge + ridge * (np.arange(self.dimension) < self.weighted))

    @property
    def reach(self) -> Vector:
        """The size of the terms that one unit of each standard weight adds to a margin."""
        return self.statistics.sizes * self.scaling.unit

    @cached_property
    def largest_reach(self) -> float:
        return max(float((reach := self.reach)[reach.argmax()]), 1.0)

    @property
    def grips(self) -> Array:
        """Each column's root ridge and its lasso, as two rows, for terms of size 1."""
        grips, first = np.zeros((2, self.scaling.count)), slice(0, self.weighted, self.sums.width)
        np.sqrt(self.ridge[first], out=grips[0])
        if self.kinks is not None:
            grips[1] = self.kinks.lasso[first]
        reach = self.reach
        return np.divide(grips, reach, out=np.full_like(grips, np.inf), where=reach > 0)

    @cached_property
    def least_grips(self) -> list[float]:
        penalty, sizes = self.by_column, self.statistics.sizes
        if penalty.plain and (largest := float(sizes[sizes.argmax()])):
            return [penalty.l2**0.5 / largest, penalty.l1 / largest]
        return list(self.grips.min(axis=1).tolist())

    @cached_property
    def suits_single(self) -> bool:
        """Whether products of the columns, their weights and the costs stay within float32."""
        sizes = self.statistics.sizes
        scales = np.append(sizes[sizes > 0], self.sums.mass / self.sums.rows)
        return bool(scales.min() > 1 / SINGLE_RANGE and scales.max() < SINGLE_RANGE)

    @cached_property
    def faint(self) -> bool:
        """Whether the weights gain so little that rounding in the intercepts could drown them."""
        return self.by_column.l2 > 0 and math.sqrt(self.sums.mass / ROUNDING) < self.least_grips[0]

    @cached_property
    def penalty(self) -> Penalty:
        return Penalty(self.ridge, *self.kinks or ())

    @cached_property
    def penalised(self) -> bool:
        return self.by_column.l1 > 0 or self.by_column.l2 > 0

    @cached_property
    def free(self) -> Indices:
        """The columns that have no penalty, though they may have bounds."""
        if self.penalised and self.by_column.plain:
            return np.zeros(0, np.intp)
        return np.flatnonzero((self.by_column.factors * self.penalised == 0) & (self.reach > 0))

    def scaling_of(self, columns: Indices) -> Scaling:
        return self.scaling if len(columns) == self.scaling.count else self.scaling.take(columns)

    def coordinates(self, positions: Indices) -> Indices:
        width = self.sums.width
        return np.asarray((positions[:, None] * width + np.arange(width)).ravel())

    def feasible(self, x: Vector) -> Vector:
        return x if self.kinks is None else self.kinks.clip(x)

    @property
    def unshiftable(self) -> int:
        """The leading positions, where kinks pull along the shifts that the loss ignores."""
        return 0 if self.kinks is None else self.scaling.count

    @property
    def dimension(self) -> int:
        return len(self.ridge)

    @property
    def weighted(self) -> int:
        """The coordinates before the intercepts."""
        return self.scaling.count * self.sums.width

    @cached_property
    def _one_block(self) -> LocalSums | None:
        """The sums, if a pass is too short to share out, so that one kernel call can do it all."""
        if (local := self.sums.local) is None or local.kernel is None or local.defers:
            return None
        return local if local.work < 2 * MIN_BLOCK_WORK else None

    def evaluate(self, x: Vector, limit: float = BLUR) -> Point:
        """The margins are rounded by at most `limit`. The value is inf where anything overflows."""
        exact, blur = None, MARGIN_ROUNDING * self.largest_reach * float(dasum(x))
        if blur > limit:
            terms = np.abs(x).reshape(self.scaling.size, -1).max(axis=1)
            terms *= MARGIN_ROUNDING * np.append(self.reach, 1)[: len(terms)]
            if (blur := float(terms.sum())) > limit:
                heavy = terms[: self.scaling.count] > limit / len(terms)
                exact, blur = np.flatnonzero(heavy), float(terms[: len(heavy)] @ ~heavy)
        frame, terms = self.scaling.frame, (aligned(x), self.ridge, self.kinks and self.kinks.lasso)
        if exact is None and (local := self._one_block) is not None:
            checkpoint()
            local.design.count()
            loss, value, gradient, state = local.kernel.evaluate_standard(frame, *terms)
        else:
            totals, state = self.sums.evaluate(self.scaling.to_weights(x), exact)
            if exact is not None:
                parts = self.sums.total_at(LocalSums.exact_gradient, state, exact)
                totals[:-1].reshape(-1, self.sums.width)[np.append(exact, -1)] = exact_sum(parts)
            loss, value = frame.penalise(totals := aligned(totals), *terms)
            gradient = totals[: len(x)]
        if self.faint:
            intercepts = gradient[self.weighted :]
            intercepts *= np.abs(intercepts) > ROUNDING * loss
        return Point(x, value, gradient, cache=Evaluation(loss, state, blur, exact))

    def loss_product(self, sums: Sums, state: State, vector: Vector) -> Vector:
        """The loss's Hessian times `vector`, on these rows or a sketch of them."""
        totals = sums.product(state, self.scaling.to_weights(vector))
        return self.scaling.pull_back(totals, sums.width)
