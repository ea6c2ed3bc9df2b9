"""What a solver may ask of an objective, and how a solver says what it needs."""

import enum
import functools
import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.blas import dnrm2

from fastcvx.solvers.status import Ending

Vector = NDArray[np.float64]
LinearMap = Callable[[Vector], Vector]
Options = ParamSpec("Options")

# Next to zero, with room left above underflow. A proximal step this short only projects.
TINY = 1e-300
# A sum of squares below this may have lost terms to underflow.
LEAST_SQUARE = 1e-280


@dataclass(slots=True, eq=False)
class Point:
    """An iterate with what its evaluation found. Its arrays are never changed afterwards."""

    x: Vector
    value: float
    """The whole objective, prox term included; inf outside the domain."""
    gradient: Vector
    """A gradient or subgradient without the prox term. Empty where a method needs none."""
    bound: float = -math.inf
    """A proven lower bound on the optimum that came with the evaluation."""
    remaining: float = math.inf
    """The solver's unproven guess at value − optimum. It tells when a proof is worth trying."""
    cache: Any = None
    """The objective's own by-products, such as per-row curvature."""
    slack: float = 0.0
    """For an inexact oracle: the minorant with slope `gradient` touches ``value − slack``."""
    landing: tuple[Vector, Any] | None = None
    """The target and the size of the proximal step that led here, if one did."""
    inverse: LinearMap | None = None
    """The method's model of the inverse Hessian, which holds until its next step."""
    _whole: Vector | None = None

    def whole_gradient(self) -> Vector:
        """`gradient` plus the prox term's subgradient (target − x)/size, if a step has shown it."""
        if self.landing is None:
            return self.gradient
        if self._whole is None:
            self._whole = (self.landing[0] - self.x) / self.landing[1] + self.gradient
        return self._whole


Iterates = Generator[Point, None, Ending]
"""A running method. It yields the start, then each iterate; if it stalls it returns the reason."""


class Prox(Protocol):
    """A convex term h with a cheap proximal map."""

    def value(self, x: Vector) -> float:
        """h(x)."""

    def prox(self, x: Vector, step: Any) -> Vector:
        """argmin_u h(u) + ‖u − x‖²/(2·step). A separable h also takes a step per coordinate."""


@dataclass(frozen=True)
class Schedule:
    """Step sizes ``size / (1 + decay·k)**power`` for k = 0, 1, ..."""

    size: float
    decay: float = 0.0
    power: float = 1.0

    def __call__(self, k: Any) -> Any:
        return self.size / (1 + self.decay * k) ** self.power

    @property
    def slow(self) -> bool:
        """Whether the steps fall more slowly than 1/k."""
        return self.decay == 0 or self.power < 1


class Partials(Protocol):
    """A point that moves one coordinate at a time."""

    curvatures: Vector | None
    """A bound on the second derivative along each coordinate, if one is known."""

    def partial(self, j: int) -> float:
        """The derivative of f along coordinate `j` here; NaN outside the domain."""

    def move(self, j: int, old: float, new: float) -> None:
        """Change coordinate `j` from `old` to `new`."""


class Offer(enum.Flag):
    """The optional parts of `Objective`."""

    VALUE = 0
    GRADIENT = enum.auto()
    """`evaluate` gives the gradient of a smooth function, not just a subgradient."""
    HESSIAN = enum.auto()
    HESSIAN_PRODUCT = enum.auto()
    STOCHASTIC_EPOCH = enum.auto()
    DUAL_EPOCH = enum.auto()
    COORDINATE_MODEL = enum.auto()
    PARTIALS = enum.auto()
    SMOOTHING = enum.auto()


_NEEDS = {
    Offer.GRADIENT: "a gradient of a smooth function",
    Offer.HESSIAN: "a Hessian",
    Offer.HESSIAN_PRODUCT: "a Hessian product",
    Offer.STOCHASTIC_EPOCH: "sampled gradients",
    Offer.DUAL_EPOCH: "a dual",
    Offer.COORDINATE_MODEL: "a coordinate model",
    Offer.PARTIALS: "partial derivatives",
    Offer.SMOOTHING: "a max-type term",
}


class Objective:
    """A convex function f + h of a flat float64 vector, where h is the optional `prox` term."""

    offers: Offer = Offer.VALUE
    prox: Prox | None = None
    value_noise = 1e-10
    """Below this relative size, a change in a value that sums many terms may be all rounding."""

    def evaluate(self, x: Vector) -> Point:
        """The value and a (sub)gradient at `x`."""
        raise NotImplementedError

    def lower_bound(self, point: Point, wanted: float) -> float:
        """A proven lower bound on the optimum, or -inf.

        The run ends once ``point.value − bound ≤ wanted``, so a costly proof may be skipped while
        that is out of reach. `wanted` is inf for the last point of a run that fell short.
        """
        return point.bound

    def preconditioner(self, point: Point) -> LinearMap | None:
        """A map v → M⁻¹v with M near the Hessian, or None for the identity.

        Solvers ask at every iterate. Returning the same object says that M has not changed.
        """
        return None

    def metric(self) -> LinearMap | Vector | float | None:
        """M⁻¹ for a fixed M that bounds the Hessian everywhere, or None if none is known.

        A number is 1/β and a vector is a diagonal; with a prox term it must be one of these.
        """
        return None

    def hessian(self, point: Point) -> NDArray[np.float64]:
        """The Hessian of f."""
        raise NotImplementedError

    def hessian_product(self, point: Point, vector: Vector) -> Vector:
        """The Hessian of f times `vector`."""
        raise NotImplementedError

    def schedule(self) -> Schedule:
        """Step sizes that suit this objective's stochastic epochs."""
        raise NotImplementedError

    def stochastic_epoch(
        self, x: Vector, schedule: Schedule, epoch: int, anchor: Point, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        """Step from `x` through one pass of sampled gradients: the last iterate and their mean.

        `epoch` counts the passes already made on this schedule. `anchor` is the latest evaluated
        point, which an objective may use to cut the variance of its samples.
        """
        raise NotImplementedError

    def dual_epoch(self, point: Point, rng: np.random.Generator) -> Point:
        """Raise the dual, which the objective keeps, block by block, and give the primal point."""
        raise NotImplementedError

    def overshot(self, trial: Point) -> None:
        """Learn that the step to the minimum of the latest `coordinate_model` was too long."""

    def coordinate_model(self, point: Point, coordinates: NDArray[np.intp], kinks: Any) -> Any:
        """A `prox_newton.CoordinateModel` of f on these coordinates."""
        raise NotImplementedError

    def partials(self, point: Point) -> Partials:
        """A movable copy of `point`."""
        raise NotImplementedError

    def smoothed(self, x: Vector, blur: float) -> Point:
        """Like `evaluate`, with the max-type terms smoothed so that they lose at most `blur`.

        `value` is that of the true objective, and `cache` that of the smoothed one.
        """
        raise NotImplementedError


def land(objective: Objective, target: Vector, step: Any) -> Point:
    """Evaluate at `target`, the end of a gradient step of size `step`, after the proximal map."""
    if objective.prox is None:
        return objective.evaluate(target)
    point = objective.evaluate(objective.prox.prox(target, step))
    point.landing = target, step
    return point


def nearest(prox: Prox | None, x: Vector) -> Vector:
    """`x`, or its projection if `prox` is a constraint that it breaks."""
    if prox is None or prox.value(x) < math.inf or not np.isfinite(x).all():
        return x
    return prox.prox(x, TINY)


def norm(vector: Vector) -> float:
    """The Euclidean length, also where its square would overflow or underflow."""
    square = float(vector.dot(vector))
    exact = LEAST_SQUARE < square < math.inf or not len(vector)
    return math.sqrt(square) if exact else dnrm2(vector)


Method = Callable[Concatenate[Objective, Vector, Options], Iterates]


def method(
    name: str, needs: Offer = Offer.VALUE, *, takes_prox: bool = False
) -> Callable[[Method[Options]], Method[Options]]:
    """Declare what a method needs, so that a bad pairing fails before the first step."""

    def declare(iterate: Method[Options]) -> Method[Options]:
        @functools.wraps(iterate)
        def checked(
            objective: Objective, x0: Vector, /, *args: Options.args, **options: Options.kwargs
        ) -> Iterates:
            if needs not in objective.offers:
                missing = " and ".join(_NEEDS[need] for need in needs & ~objective.offers)
                raise ValueError(f"{name!r} needs {missing}, which this objective does not offer")
            if objective.prox is not None and not takes_prox:
                raise ValueError(f"{name!r} cannot take an L1 penalty or another prox term")
            return iterate(objective, x0, *args, **options)

        return checked

    return declare
