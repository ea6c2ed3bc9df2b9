"""The elastic-net penalty of the estimators, with the conjugate that their proofs need."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx.solvers.objective import Vector

Bounds = NDArray[np.float64] | None
"""The lower and the upper bound of each coordinate, as two rows."""


class Kinks(NamedTuple):
    """The part of a penalty that is not smooth: ``Σ lasso·|x|`` within `bounds`."""

    lasso: Vector
    bounds: Bounds = None

    def take(self, chosen: Any) -> "Kinks":
        return Kinks(self.lasso[chosen], None if self.bounds is None else self.bounds[:, chosen])

    def clip(self, x: Vector) -> Vector:
        return x if self.bounds is None else x.clip(*self.bounds)

    def value(self, x: Vector) -> float:
        inside = self.bounds is None or (self.clip(x) == x).all()
        return float(self.lasso @ np.abs(x)) if inside else math.inf

    def prox(self, x: Vector, step: Any) -> Vector:
        threshold = step * self.lasso
        return self.clip(x - x.clip(-threshold, threshold))

    def is_smooth(self, x: Vector) -> NDArray[np.bool_]:
        """Which coordinates are not on a kink."""
        smooth = (x != 0) | (self.lasso == 0)
        return np.asarray(smooth if self.bounds is None else smooth & (x != self.bounds).all(0))

    def violation(self, x: Vector, gradient: Vector) -> Vector:
        """The steepest fall along each coordinate. It is negative where a kink holds it."""
        slopes = gradient + self.lasso * np.sign(x)
        falls = np.abs(slopes) - self.lasso * (x == 0)
        if self.bounds is not None:
            falls[x == np.where(slopes > 0, *self.bounds)] = -np.inf
        return np.asarray(falls)

    def ahead(self, x: Vector, direction: Vector) -> Vector:
        """The kink that each coordinate meets first along `direction`, or an infinity."""
        towards_zero = np.sign(x * self.lasso) * direction < 0
        return self.clip(np.where(towards_zero, 0.0, np.copysign(np.inf, direction)))


@dataclass(frozen=True, eq=False)
class Penalty:
    """``R(x) = Σ ridge·x²/2 + lasso·|x|`` within `bounds`. A coordinate with none of them is free.

    The strengths are numbers, or arrays over the coordinates. `lasso` is None if R is smooth.
    """

    ridge: Vector | float
    lasso: Vector | float | None = None
    bounds: Bounds = None

    def value(self, x: Vector) -> float:
        smooth = float(np.vdot(self.ridge * x, x)) / 2
        return smooth if self.lasso is None else smooth + float(np.sum(self.lasso * np.abs(x)))

    def gap(
        self,
        x: Vector,
        gradient: Vector,
        loss: float,
        distance: float = 0.0,
        slack: Vector | None = None,
        shrinkage: Sequence[float] | None = None,
        doubt: float = 0.0,
    ) -> float:
        """The duality gap of ``L + R`` at `x`, where L ≥ 0, found without subtracting values.

        The dual point is a plane below L, with the slope ``gradient − ridge·x``, that passes at
        most `distance` below ``L(x) = loss``. It is scaled down if that proves more. Each entry
        of its slope may move by its `slack`, and, if there are no bounds, may be off by `doubt`.

        Scaling by 1 − ε lowers the plane by at most ε·loss. A `shrinkage` (a, b) says that it then
        also passes within ``3·distance + a·ε² + b·ε``.
        """
        ridge, lasso = self.ridge, self.lasso
        if not isinstance(ridge, np.ndarray):
            ridge = np.broadcast_to(ridge, x.shape)
            lasso = None if lasso is None else np.broadcast_to(lasso, x.shape)
        terms = ridge, lasso, self.bounds, slack, loss, distance
        return float(_core.lasso.penalty_gap(x, gradient, *terms, *shrinkage or (0.0, loss), doubt))

    def bound(self, height: float, slope: Vector) -> float:
        """A lower bound on ``L + R``, given that ``L(x) ≥ max(0, height ± slope·x)``."""
        return height - self.gap(np.broadcast_to(0.0, slope.shape), slope, height)
