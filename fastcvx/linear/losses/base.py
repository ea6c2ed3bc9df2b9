"""What the engine may ask of a loss, and the base of a loss that is written in numpy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.rows import Pairs
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.penalty import Bounds

Grams = Callable[[Pairs], Array]
Costs = Vector | float

# This share of a position's curvature holds its shift against rounding, and lets L1 pull along it.
LOOSE_PIN = 1e-11


class Loss:
    """A convex loss ℓ ≥ 0 of a row's label and its `width` margins. The defaults suit one margin.

    Values for each row have shape (width, rows). A `state` is what a pass keeps of the margins,
    and `curvature` is the diagonal of each row's second derivative, times the row's cost.

    Attributes
    ----------
    pairs : int
        The Gram matrices that make up a Hessian.
    thins : bool
        Whether a thinned Hessian samples the rows of each of those.
    smoothness : float
        The most curvature that a row has along any direction.
    undershoot : float
        The share by which Newton's step can fall short, far from the optimum.
    """

    classes, width, pairs, thins = 2, 1, 1, False
    smoothness, undershoot = math.inf, 0.0

    def kernel(self) -> Any:
        """The class in csrc/ that the fused pass is specialised on, if there is one."""
        return None

    def hessian(
        self, grams: Grams, state: Array, costs: Costs, curvature: Array, thinned: bool
    ) -> Array:
        """The Hessian from Gram matrices of the rows. It may sample them if `thinned`."""
        return np.asarray(grams(Pairs(curvature))[0])

    def intercept_hessian(self, state: Array, costs: Costs, curvature: Array) -> Array:
        return np.asarray(curvature.sum(axis=1, keepdims=True))

    def shares(self, state: Array) -> Array | None:
        """The p for which a row's second derivative is ``diag(p) − ppᵀ``; None for one margin."""
        return None

    def shrinkage(self, state: Array, labels: Any, costs: Costs) -> Vector:
        """(a, b) as `Penalty.gap` takes them, or infinities if the loss has no such bound."""
        return np.full(2, math.inf)

    def null_model(self, class_mass: Vector, intercept: bool) -> tuple[Vector, float | None]:
        """The best margins for all rows alike, or a guess; and their loss, if that is known."""
        return np.zeros(self.width), None

    def level(self, margins: Array) -> Array | None:
        """For each row of `margins`, what can be taken from all of them with no change in ℓ."""
        return None

    def remainders(self, slopes: Array) -> list[Array]:
        """What must be added to rounded `slopes` to make them a dual point exactly."""
        return []

    def centre(self, values: Array) -> None:
        """Remove from each row of `values`, in place, the shift that the loss ignores."""

    def pin(self, hessian: Array, loose: int = 0, trace: float = LOOSE_PIN) -> None:
        """Add curvature against those shifts, in place; at `loose` positions, only a `trace`."""

    def shorten(self, weights: Array, reach: Vector | float, bounds: Bounds = None) -> bool:
        """Shift each row w, in place, to the least ``reach·‖w‖₁ + ‖w‖²/2`` within its `bounds`.
        `reach` may be inf. False says that there are no shifts."""
        return False

    def shift_groups(self, coordinates: Indices) -> Indices:
        """The places in sorted `coordinates` of each group that can be shifted, as a row."""
        return np.zeros((0, self.width), np.intp)


class MarginLoss(Loss):
    """A loss for two classes, of margins that carry their label's sign.

    A subclass gives four functions of an array, and `smoothness` if it is to run under "gd".
    """

    def value(self, margins: Vector) -> Vector:
        raise NotImplementedError

    def slope(self, margins: Vector) -> Vector:
        raise NotImplementedError

    def curvature(self, margins: Vector) -> Vector:
        raise NotImplementedError

    def conjugate(self, slopes: Vector) -> Vector:
        """``max_m slope·m − ℓ(m)``, which is inf at a slope that ℓ never has."""
        raise NotImplementedError


@dataclass(frozen=True)
class Squares(MarginLoss):
    """``m²/2``, whose Hessian is the Gram matrix of the columns."""

    smoothness = 1.0

    def curvature(self, margins: Vector) -> Vector:
        return np.ones_like(margins)
