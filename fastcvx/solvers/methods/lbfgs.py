"""Limited-memory BFGS on top of the objective's preconditioner."""

import itertools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from fastcvx import _core
from fastcvx.solvers.line_search import STALLED, is_parabola, wolfe
from fastcvx.solvers.objective import (
    TINY,
    Iterates,
    LinearMap,
    Objective,
    Offer,
    Point,
    Vector,
    method,
    norm,
)

# A step is a parabola if the trapezoid rule misses its change in value by this share of its bend.
PARABOLA = 3e-3
# γ is raised only after this many steps, within which an easy problem ends.
EARLY = 10
# The next step starts from a parabola's minimum if that is this near, in lengths of the last step.
NEAREST, FURTHEST = -0.9, 9
# With this many variables for each pair, old pairs only cost time on a quadratic.
WIDE = 10
# The default memory. Many pairs pay where they span a good part of the space, as 100 do up to 200
# variables.
FEWEST_PAIRS, MOST_PAIRS, SPANNED = 10, 100, 200


def memory_for(size: int) -> int:
    """The number of pairs to keep for so many variables."""
    return min(max(MOST_PAIRS * SPANNED**2 // size**2, FEWEST_PAIRS), MOST_PAIRS)


class InverseHessian:
    """The BFGS updates of γ·M⁻¹ by the latest pairs of a step s and its gradient change y.

    Attributes
    ----------
    pairs : int
        How many were added. Setting it to 0 forgets them.
    scale : float
        γ, which each update sets.
    """

    def __init__(self, memory: int, preconditioner: LinearMap | None = None) -> None:
        self.pairs, self._memory, self.preconditioner = 0, memory, preconditioner
        self._secants: Any = None

    def update(self, step: Vector, change: Vector) -> float:
        """Add a pair, and give its curvature sᵀy. A pair without any is dropped, and gives 0."""
        curvature = float(step.dot(change))
        if not curvature > TINY:
            return 0.0
        if self._secants is None:
            self._secants = _core.linear.Secants(self._memory, len(step))
        self._secants.add(self.pairs, step, change, curvature)
        self.pairs += 1
        self._rescale(change, curvature)
        return curvature

    def _rescale(self, change: Vector, curvature: float) -> None:
        """γ = sᵀy / yᵀM⁻¹y."""
        if self.preconditioner is None:
            length = norm(change)
            self.scale = curvature / length / length
        else:
            self.scale = curvature / (float(change.dot(self.preconditioner(change))) or curvature)

    def __call__(self, vector: Vector) -> Vector:
        return -self.direction(vector)

    def direction(self, gradient: Vector) -> Vector:
        """−H⁻¹·gradient. With no pair yet, trust M; without M, take a step of unit length."""
        if self.pairs:
            gradient = np.ascontiguousarray(gradient)
            return cast(Vector, self._secants.direction(gradient, self.preconditioner, self.scale))
        if self.preconditioner is None:
            return gradient / -(norm(gradient) or 1.0)
        return self.preconditioner(-gradient)


class FrugalInverse(InverseHessian):
    """The same with one solve for each step in place of two, and half as much memory again.

    It keeps each M⁻¹y, as the change in M⁻¹·gradient. So `direction` must see every gradient.
    """

    _latest: tuple[Vector, float] | None = None
    _solved: Vector | float = 0.0

    def _rescale(self, change: Vector, curvature: float) -> None:
        self._latest = change, curvature

    def direction(self, gradient: Vector) -> Vector:
        assert self.preconditioner is not None
        solved, earlier = self.preconditioner(gradient), self._solved
        latest, self._latest, self._solved = self._latest, None, solved
        if not self.pairs:
            self._changes = np.empty((self._memory, len(solved)))
            return -solved
        if latest is not None:
            row = np.subtract(solved, earlier, out=self._changes[(self.pairs - 1) % self._memory])
            self.scale = latest[1] / (abs(float(latest[0].dot(row))) or latest[1])

        def solve(_: Vector) -> Vector:
            self._secants.combine(self._changes, out := -solved)
            return out

        return cast(Vector, self._secants.direction(gradient, solve, self.scale))


@method("lbfgs", Offer.GRADIENT)
def lbfgs(
    objective: Objective,
    x0: Vector,
    memory: int = FEWEST_PAIRS,
    *,
    bold: bool = False,
    kinks: bool = False,
    frugal: bool = False,
    precondition: Callable[[Point], LinearMap | None] | None = None,
) -> Iterates:
    """x ← x − t·H⁻¹∇f, with H⁻¹ built from the last `memory` steps and t from a Wolfe search.

    The rate is linear on a smooth, strongly convex function. A new preconditioner clears the
    memory, as it knows the present curvature better than old steps do. `precondition` may give it
    in place of the objective. `frugal` suits a dear one, unless the run is `bold`.

    `bold` spends some vector work to save evaluations. After a step along which f is a parabola,
    the next starts from that parabola's minimum, whose gradient is interpolated: on a quadratic
    this is conjugate gradients. Elsewhere γ is raised while the memory holds the whole run, as
    BFGS mends a γ that is too large much sooner than one that is too small. With `kinks` a step
    may end on any upward slope, and γ stays at 1, as a jump of the gradient would drive it to 0.
    """
    point, precondition = objective.evaluate(x0), precondition or objective.preconditioner
    inverse = (FrugalInverse if frugal else InverseHessian)(memory, precondition(point))
    # The next step starts from point.x + shift, where the gradient is about `gradient`.
    shift: Vector | None = None
    gradient, quadratic = point.gradient, True
    for count in itertools.count(1):
        direction = inverse.direction(gradient)
        if shift is not None:
            direction += shift
        point.remaining = -float(point.gradient.dot(direction)) / 2
        point.inverse = inverse.preconditioner if len(x0) > WIDE * memory else inverse
        yield point
        following = wolfe(objective, point, direction, weak=kinks)
        if following is None and inverse.pairs:
            inverse.pairs = 0
            shift, gradient = None, point.gradient
            following = wolfe(objective, point, inverse.direction(gradient))
        if following is None:
            break
        del direction

        preconditioner = precondition(following)
        if preconditioner is not inverse.preconditioner:
            inverse.pairs = 0
            inverse.preconditioner = preconditioner
            point, shift, gradient = following, None, following.gradient
            continue
        step = following.x - point.x
        parabola = bold and is_parabola(objective, point, following, PARABOLA)
        if parabola and shift is not None:
            step -= shift
        change = following.gradient - (gradient if parabola else point.gradient)
        if quadratic and parabola and count > EARLY and len(step) > WIDE * memory:
            inverse.pairs = 0  # Conjugate gradients need only the last pair.
        curvature = inverse.update(step, change)
        point, shift, gradient = following, None, following.gradient
        quadratic &= parabola
        if parabola and curvature > 0:
            beyond = -float(gradient.dot(step)) / curvature
            if NEAREST < beyond < FURTHEST:
                shift, gradient = beyond * step, gradient + beyond * change
        if kinks:
            inverse.scale = 1.0
        if bold and not quadratic and count > EARLY and curvature > 0 and preconditioner is None:
            if len(step) <= min(memory, 2 * count):
                inverse.scale = float(step.dot(step)) / curvature
            elif count <= memory:
                inverse.scale *= 2
        del step, change  # The memory has copies.
    return STALLED
