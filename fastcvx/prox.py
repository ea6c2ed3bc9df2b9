"""Penalties and constraints h with a cheap proximal map, for ``minimize(..., prox=h)``.

Each has ``value(x)``, which is inf outside a constraint, and ``prox(x, step)``, which is
``argmin_u h(u) + ‖u − x‖²/(2·step)``. Any object with these two methods can take their place.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.blas import dasum

from fastcvx._checks import check_number, check_reals
from fastcvx.solvers.objective import Vector

__all__ = ["L1", "Box", "ElasticNet", "GroupL2", "L2Ball", "NonNegative", "Simplex", "SquaredL2"]

# A projection or an average of feasible points misses a sum or a norm by up to this share.
_ROUNDING = 1e-12


def _parameter(name: str, given: ArrayLike, *, bound: bool = False) -> Any:
    """A float, or a vector with one entry per coordinate."""
    values = check_reals(name, given, infinite=bound, least=-math.inf if bound else 0.0)
    return values.ravel().copy() if values.ndim else float(values)


def _vector(x: ArrayLike, first: Any = 0.0, second: Any = 0.0) -> Vector:
    x = np.asarray(x, np.float64)
    if type(first) is type(second) is float:
        return x
    for parameter in first, second:
        if isinstance(parameter, np.ndarray) and parameter.shape != x.shape:
            raise ValueError(f"the prox term has {parameter.size} coordinates but x has {x.shape}")
    return x


def _entry(parameter: Any, j: int) -> float:
    return float(parameter[j]) if isinstance(parameter, np.ndarray) else parameter


class _Term:
    strong_convexity = 0.0
    constrains = True

    def __repr__(self) -> str:
        shown = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(shown)})"


class ElasticNet(_Term):
    """``Σ l1ⱼ·|xⱼ| + ½·Σ l2ⱼ·xⱼ²``.

    Parameters
    ----------
    l1, l2 : float or array of shape (n,)
        Non-negative weights. Zero leaves a coordinate unpenalised.
    """

    constrains = False

    def __init__(self, l1: ArrayLike = 1.0, l2: ArrayLike = 1.0) -> None:
        self.l1, self.l2 = _parameter("l1", l1), _parameter("l2", l2)

    @property
    def strong_convexity(self) -> float:  # type: ignore[override]
        return float(np.min(self.l2))

    def value(self, x: ArrayLike) -> float:
        """The penalty at `x`."""
        x = _vector(x, self.l1, self.l2)
        if isinstance(self.l1, np.ndarray):
            total = float(self.l1.dot(np.abs(x)))
        else:
            total = self.l1 * dasum(x.ravel()) if x.size else 0.0
        if isinstance(self.l2, np.ndarray) or self.l2:
            total += float(np.vdot(self.l2 * x, x)) / 2
        return total

    def prox(self, x: ArrayLike, step: Any = 1.0) -> Vector:
        """Soft-threshold `x`, then shrink it. `step` is a number or one per coordinate."""
        x = _vector(x, self.l1, self.l2)
        threshold = step * self.l1
        shrunk = x - x.clip(-threshold, threshold)
        if isinstance(self.l2, np.ndarray) or self.l2:
            shrunk /= 1 + step * self.l2
        return shrunk

    def prox_coordinate(self, j: int, x: float, step: float) -> float:
        """The proximal map of coordinate `j` alone."""
        threshold = step * _entry(self.l1, j)
        return (x - min(max(x, -threshold), threshold)) / (1 + step * _entry(self.l2, j))


class L1(ElasticNet):
    """``Σ weightⱼ·|xⱼ|``, the lasso penalty.

    Parameters
    ----------
    weight : float or array of shape (n,)
        Non-negative. Zero leaves a coordinate unpenalised.
    """

    def __init__(self, weight: ArrayLike = 1.0) -> None:
        self.l1, self.l2 = _parameter("weight", weight), 0.0

    def __repr__(self) -> str:
        return f"L1({self.l1!r})"


class SquaredL2(ElasticNet):
    """``½·Σ weightⱼ·xⱼ²``, the ridge penalty.

    Parameters
    ----------
    weight : float or array of shape (n,)
        Non-negative. Zero leaves a coordinate unpenalised.
    """

    def __init__(self, weight: ArrayLike = 1.0) -> None:
        self.l1, self.l2 = 0.0, _parameter("weight", weight)

    def __repr__(self) -> str:
        return f"SquaredL2({self.l2!r})"


class GroupL2(_Term):
    """``Σ weight_g·‖x[group g]‖₂``, the group lasso penalty.

    Parameters
    ----------
    groups : sequence of sequences of int
        The coordinates of each group. Groups may not overlap; other coordinates are unpenalised.
    weight : float or array of shape (n_groups,)
        Non-negative.
    """

    constrains = False

    def __init__(self, groups: Sequence[Sequence[int]], weight: ArrayLike = 1.0) -> None:
        members = [np.asarray(group) for group in groups]
        for g, group in enumerate(members):
            if group.ndim != 1 or group.dtype.kind not in "iu" or not group.size or group.min() < 0:
                raise ValueError(f"groups[{g}] must list non-negative coordinates, not {group}")
        if not members:
            raise ValueError("groups is empty")
        self.groups, self.weight = [g.tolist() for g in members], _parameter("weight", weight)
        if np.ndim(self.weight) and len(self.weight) != len(members):
            raise ValueError(f"weight has {len(self.weight)} entries for {len(members)} groups")
        self._members = np.concatenate(members, dtype=np.intp, casting="unsafe")
        self._owners = np.repeat(np.arange(len(members)), [len(group) for group in members])
        coordinates, counts = np.unique(self._members, return_counts=True)
        if counts.max() > 1:
            raise ValueError(f"groups overlap at coordinate {coordinates[counts.argmax()]}")
        self._last = coordinates[-1]

    def _norms(self, x: Vector) -> Vector:
        if self._last >= len(x):
            raise ValueError(f"groups name coordinate {self._last} but x has only {len(x)}")
        return np.sqrt(np.bincount(self._owners, x[self._members] ** 2))

    def value(self, x: ArrayLike) -> float:
        """The penalty at `x`."""
        return float((self.weight * self._norms(_vector(x))).sum())

    def prox(self, x: ArrayLike, step: float = 1.0) -> Vector:
        """Shorten each group by ``step·weight``, to zero at most."""
        x = _vector(x).copy()
        norms = self._norms(x)
        kept = np.maximum(norms - step * self.weight, 0) / np.where(norms > 0, norms, 1)
        x[self._members] *= kept[self._owners]
        return x


class Box(_Term):
    """The constraint ``lower ≤ x ≤ upper``.

    Parameters
    ----------
    lower, upper : float or array of shape (n,)
        Infinite where there is no limit.
    """

    def __init__(self, lower: ArrayLike = -math.inf, upper: ArrayLike = math.inf) -> None:
        self.lower = _parameter("lower", lower, bound=True)
        self.upper = _parameter("upper", upper, bound=True)
        if np.ndim(self.lower) and np.ndim(self.upper) and len(self.lower) != len(self.upper):
            raise ValueError(f"lower has {len(self.lower)} entries but upper {len(self.upper)}")
        empty = (self.lower > self.upper) | np.isposinf(self.lower) | np.isneginf(self.upper)
        if np.any(empty):
            raise ValueError(f"lower and upper leave no room at coordinate {np.argmax(empty)}")

    def value(self, x: ArrayLike) -> float:
        """0 inside the box and inf outside."""
        x = _vector(x, self.lower, self.upper)
        return 0.0 if ((x >= self.lower) & (x <= self.upper)).all() else math.inf

    def prox(self, x: ArrayLike, step: Any = 1.0) -> Vector:
        """Clip `x` to the box."""
        return np.minimum(np.maximum(_vector(x, self.lower, self.upper), self.lower), self.upper)

    def prox_coordinate(self, j: int, x: float, step: float) -> float:
        """The proximal map of coordinate `j` alone."""
        return min(max(x, _entry(self.lower, j)), _entry(self.upper, j))


class NonNegative(Box):
    """The constraint ``x ≥ 0``."""

    def __init__(self) -> None:
        super().__init__(0.0)

    def __repr__(self) -> str:
        return "NonNegative()"


class L2Ball(_Term):
    """The constraint ``‖x‖₂ ≤ radius``.

    Parameters
    ----------
    radius : float
        Positive.
    """

    def __init__(self, radius: float = 1.0) -> None:
        self.radius = check_number("radius", radius)

    def value(self, x: ArrayLike) -> float:
        """0 inside the ball and inf outside."""
        return 0.0 if np.linalg.norm(_vector(x) / self.radius) <= 1 + _ROUNDING else math.inf

    def prox(self, x: ArrayLike, step: float = 1.0) -> Vector:
        """The nearest point of the ball."""
        x = _vector(x)
        return x / max(float(np.linalg.norm(x / self.radius)), 1.0)


class Simplex(_Term):
    """The constraint ``x ≥ 0`` and ``Σx = total``.

    Parameters
    ----------
    total : float
        Positive.
    """

    def __init__(self, total: float = 1.0) -> None:
        self.total = check_number("total", total)

    def value(self, x: ArrayLike) -> float:
        """0 on the simplex and inf off it."""
        x = _vector(x)
        return 0.0 if x.min() >= 0 and abs(x.sum() / self.total - 1) <= _ROUNDING else math.inf

    def prox(self, x: ArrayLike, step: float = 1.0) -> Vector:
        """The nearest point of the simplex: ``max(x − τ, 0)`` for the τ that gives the total."""
        x = _vector(x)
        if not math.isfinite(x.max()):
            raise ValueError("x holds NaN or infinity, so it has no nearest point on the simplex")
        x = x - x.max()  # The total would be lost in rounding beside a large common offset.
        falling = np.sort(x[x > -self.total])[::-1]
        levels = (np.cumsum(falling) - self.total) / np.arange(1, len(falling) + 1)
        nearest = np.maximum(x - levels.max(), 0)
        return nearest * (self.total / nearest.sum())
