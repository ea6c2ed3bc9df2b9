"""What the user asks of the penalty, and what that means for each column of ``coef_``."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx._checks import check_choice, check_reals
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.sums import Sums
from fastcvx.linear.sums.moments import ColumnStatistics
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.penalty import Bounds, Kinks, Penalty

Mask = NDArray[np.bool_]
UNBOUNDED = -math.inf, math.inf


@dataclass(frozen=True, eq=False)
class ColumnPenalty:
    """``Σⱼ fⱼ·(l1·|σⱼwⱼ| + l2·(σⱼwⱼ)²/2)`` on weights w in the user's units, within `bounds`.

    Attributes
    ----------
    factors, scales : ndarray of shape (columns,), or 1.0
        f and σ.
    held : ndarray of bool, or None
        The columns whose weights stay zero.
    """

    l1: float = 0.0
    l2: float = 0.0
    factors: Any = 1.0
    scales: Any = 1.0
    bounds: Bounds = None
    held: Mask | None = None

    @property
    def plain(self) -> bool:
        """Whether all columns are treated alike."""
        alike = isinstance(self.factors, float) and isinstance(self.scales, float)
        return alike and self.bounds is None and self.held is None

    def holding(self, columns: Indices, count: int) -> "ColumnPenalty":
        """The same on `count` columns, with these held at zero whatever their bounds."""
        if not len(columns):
            return self
        held = np.zeros(count, bool) if self.held is None else self.held.copy()
        held[columns], bounds = True, self.bounds
        if bounds is not None:
            bounds = np.where(held, np.reshape(UNBOUNDED, (2, 1)), bounds)
        return replace(self, held=held, bounds=bounds)

    def scaling(self, statistics: ColumnStatistics, mass: float) -> Scaling:
        """Units in which the larger of a column's mean square and its ridge per `mass` is 1."""
        scaling = statistics.scaling((self.l2 / mass) ** 0.5 * self.factors**0.5 * self.scales)
        if self.held is not None:
            scaling.unit[self.held] = 0
        if self.bounds is not None:  # These may keep even a constant column's weight from zero.
            scaling.unit += (scaling.unit == 0) * np.abs(np.clip(0.0, *self.bounds))
        return scaling

    def standard(self, scaling: Scaling, width: int, mass: float) -> tuple[Vector, Kinks | None]:
        """The ridge and the kinks in the coordinates of `scaling`. They hold unit 0 at zero."""

        def spread(per_column: Any, unused: float, intercept: float = 0.0) -> Vector:
            values = np.empty(scaling.size)
            values[-1] = intercept
            values[: scaling.count] = np.where(scaling.unit, per_column, unused)
            return values.repeat(width)

        unit = self.scales * scaling.unit
        ridge = spread(self.l2 * self.factors * unit * unit, mass)
        if not self.l1 and self.bounds is None:
            return ridge, None
        with np.errstate(all="ignore"):
            lasso = spread(np.minimum(self.l1 * self.factors * unit, 1e300), mass)
            if self.bounds is None:
                return ridge, Kinks(lasso)
            ends = map(spread, self.bounds / scaling.unit, UNBOUNDED, UNBOUNDED)
            return ridge, Kinks(lasso, np.array(list(ends)))

    def value(self, weights: Array) -> float:
        """The penalty of weights of shape (columns, width)."""
        factors, scaled = self.factors, weights.T * self.scales
        return Penalty(self.l2 * factors, self.l1 * factors if self.l1 else None).value(scaled)

    @property
    def reach(self) -> Any:
        """For each column, the weight of ``‖w‖₁`` over that of ``‖w‖²/2``."""
        return self.l1 and np.where(self.factors, np.divide(self.l1, self.l2 * self.scales), 0.0)

    def snap(self, weights: Array) -> None:
        """Put the `weights` that a change of units has moved off their bounds back onto them."""
        for end in () if self.bounds is None else self.bounds[:, :, None]:
            np.copyto(weights, end, where=np.abs(weights - end) <= ROUNDING * np.abs(weights))


NO_PENALTY = ColumnPenalty()


@dataclass(frozen=True, eq=False)
class PenaltyShape:
    """The estimators' arguments of these names, before they have met the columns."""

    standardize: bool = False
    penalty_factor: Any = None
    bounds: Any = None
    drop_first: bool | None = None

    @classmethod
    def checked(
        cls, standardize: Any, penalty_factor: Any, bounds: Any, drop_first: Any
    ) -> "PenaltyShape":
        check_choice("standardize", standardize, (True, False))
        check_choice("drop_first", drop_first, (None, True, False))
        drop_first = None if drop_first is None else bool(drop_first)
        return cls(bool(standardize), penalty_factor, bounds, drop_first)

    def resolve(self, schema: Schema, sums: Sums, statistics: ColumnStatistics) -> ColumnPenalty:
        """The factors, scales and bounds of these columns, at no strength yet."""
        if not self.standardize and self.penalty_factor is None and self.bounds is None:
            return NO_PENALTY
        factors, bounds = self.factors(schema), self._bounds(schema, sums.width)
        scales = statistics.deviations(sums) if self.standardize else 1.0
        idle = (statistics.spread == 0) | (scales == 0) | (factors == math.inf)
        nearest = np.clip(0.0, *bounds)
        if (clash := (factors == math.inf) & (nearest != 0)).any():
            name = schema[int(clash.argmax())]
            raise ValueError(f"penalty_factor holds {name!r} at 0, which is outside its bounds")
        held = np.asarray(~np.where(idle, nearest, bounds).any(axis=0))
        bounds[:, idle] = nearest[idle]
        bounds[0, held], bounds[1, held] = UNBOUNDED
        return ColumnPenalty(
            factors=1.0 if np.all(factors == 1) else np.where(held, 1.0, factors),
            scales=scales,
            bounds=bounds if np.isfinite(bounds).any() else None,
            held=held if held.any() else None,
        )

    def references(self, schema: Schema, C: float, intercept: bool) -> Indices:
        """The columns of the levels that are held at zero for the others to be compared with."""
        if not schema.levels or self.drop_first is False:
            return np.empty(0, np.intp)
        factors = self.factors(schema)[levels := schema.first_levels]
        # A column that is dropped has nothing to compare, and cannot stand for an intercept.
        levels = levels[factors < math.inf if self.drop_first or math.isinf(C) else factors == 0]
        return levels[not intercept :]  # Without an intercept, one column's levels stand for it.

    def factors(self, schema: Schema) -> Vector:
        factors = np.ones(schema.inputs)
        for name, places, given in _entries("penalty_factor", self.penalty_factor, schema):
            factors[places] = _values(name, given, factors[places], least=0)
        return factors[schema.sources]

    def _bounds(self, schema: Schema, width: int) -> Array:
        bounds, for_marks = np.repeat(UNBOUNDED, schema.inputs).reshape(2, -1), list(UNBOUNDED)
        for name, places, pair in _entries("bounds", self.bounds, schema):
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise ValueError(f"{name} must be a pair (lower, upper), not {pair!r:.80}")
            for side, given in enumerate(pair):
                ends = np.asarray(given, dtype=object)
                ends = np.where(np.equal(ends, np.array(None)), UNBOUNDED[side], ends).tolist()
                schema.require_order(f"{name}[{side}]", given)
                bounds[side, places] = _values(f"{name}[{side}]", ends, bounds[side, places])
                if isinstance(places, slice) and not np.ndim(ends):
                    for_marks[side] = ends
        # A bound on one column's effect says nothing of the effect of its being missing.
        bounds = bounds[:, schema.sources]
        bounds[0, schema.companions], bounds[1, schema.companions] = for_marks
        lower, upper = bounds
        problems = {
            "leave no number": (lower > upper) | (lower == math.inf) | (upper == -math.inf),
            "are one-sided, which restricts no effect: with more than two classes only the "
            "differences between the rows of coef_ matter, so give both bounds": (width > 1)
            & (np.isfinite(lower) != np.isfinite(upper)),
        }
        for problem, found in problems.items():
            if found[j := found.argmax()]:
                name = schema[int(j)]
                raise ValueError(f"the bounds ({lower[j]:g}, {upper[j]:g}) of {name!r} {problem}")
        return bounds


def _entries(argument: str, given: Any, schema: Schema) -> list[tuple[str, Any, Any]]:
    """Each part of an argument: its name for messages, its input columns and its value."""
    if not isinstance(given, Mapping):
        schema.require_order(argument, given)
        return [] if given is None else [(argument, slice(None), given)]
    places = zip(given, schema.places(argument, given), strict=True)
    return [(f"{argument}[{key!r}]", place, given[key]) for key, place in places]


def _values(name: str, given: Any, like: Any, least: float = -math.inf) -> Any:
    """One number, or one for each input column if `like` has that many."""
    values = check_reals(name, given, infinite=True, least=least)
    if values.shape not in ((), np.shape(like)):
        wanted = f"one for each of the {len(like)} columns of X" if np.ndim(like) else "one number"
        raise ValueError(f"{name} has shape {values.shape}, but must be {wanted}")
    return values
