"""What `minimize` asks of a function, and the base of the objectives in `fastcvx.objectives`."""

import contextlib
import math
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from fastcvx._checks import check_reals
from fastcvx.solvers.objective import Objective, Partials, Point, Vector


class GradientPartials:
    """Partial derivatives read off whole gradients, for a function with nothing cheaper."""

    curvatures: Vector | None = None

    def __init__(self, objective: Objective, point: Point) -> None:
        self._objective, self.x = objective, point.x.copy()
        self._gradient: Vector | None = point.gradient

    def partial(self, j: int) -> float:
        if self._gradient is None:
            self._gradient = self._objective.evaluate(self.x.copy()).gradient
        return float(self._gradient[j])

    def move(self, j: int, old: float, new: float) -> None:
        self.x[j], self._gradient = new, None


class Function(Objective):
    """The user's callables or a ready objective. Only callables have faults to record."""

    n_samples = 0
    """The number of terms that `sample_gradient` draws from, if there is such a sum."""
    proves = False
    """Whether `lower_bound` has a proof of its own."""
    compiled = False
    """Whether it runs on the library's kernels, and so on their threads."""
    foreign = False
    """Whether it is the user's code, whose gradient may be wrong or jump."""
    exact = True
    """False if gradients are finite differences."""
    eps = math.ulp(1.0)
    nfev = njev = nhev = 0
    nan: str | None = None
    """What last returned NaN."""
    nan_at = outside_at = 0
    """The value of `nfev` at the last NaN, and when a point was last outside the domain."""
    bottomless = False
    """Whether a value was -inf."""

    def value_at(self, x: Vector) -> float:
        return self.evaluate(x).value

    def probed(self) -> contextlib.AbstractContextManager[None]:
        """A context for calls that no method asked for, whose faults are not the run's."""
        return contextlib.nullcontext()

    def smoothness(self) -> float:
        """An upper bound β on the curvature; inf for a function with kinks."""
        return math.inf

    def strong_convexity(self) -> float:
        """A lower bound α on the curvature."""
        return 0.0

    def value_error(self, point: Point) -> float:
        """What cancellation may have added to the rounding error of the value."""
        return 0.0

    def partials(self, point: Point) -> Partials:
        return GradientPartials(self, point)

    def sample_gradient(self, x: Vector, rows: Any) -> Vector:
        """An estimate of the gradient from `rows`, unbiased when they are drawn uniformly."""
        raise NotImplementedError


class Ready(Function):
    """A convex function of a vector that `minimize` takes in place of callables.

    Attributes
    ----------
    size : int
        The length of x.
    """

    size: int

    def __call__(self, x: ArrayLike) -> float:
        """The value at `x`."""
        return self.evaluate(self.vector("x", x)).value

    def gradient(self, x: ArrayLike) -> Vector:
        """The gradient at `x`, or a subgradient."""
        return self.evaluate(self.vector("x", x)).gradient

    def vector(self, name: str, given: ArrayLike) -> Vector:
        x = np.atleast_1d(check_reals(name, given))
        if x.shape != (self.size,):
            raise ValueError(f"{name} has shape {x.shape}, but the objective takes ({self.size},)")
        return x.copy()

    def for_run(self) -> "Ready":
        """The function with state of its own, if a run leaves any behind."""
        return self

    def lipschitz(self, radius: float) -> float:
        """A bound on the length of the gradient for ‖x‖ ≤ `radius`."""
        at_zero = float(np.linalg.norm(self.gradient(np.zeros(self.size))))
        beta = self.smoothness()
        return at_zero + (beta * radius if beta else 0.0)


def is_ready(given: Any) -> TypeGuard[Ready]:
    """Whether a user's argument is one of `fastcvx.objectives`."""
    return hasattr(given, "for_run")
