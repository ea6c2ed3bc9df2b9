"""Limited-memory BFGS on top of the objective's preconditioner."""

import itertools
from collections import deque

import numpy as np

from fastcvx.solvers.line_search import STALLED, is_parabola, wolfe
from fastcvx.solvers.objective import (
    TINY,
    Iterates,
    LinearMap,
    Objective,
    Offer,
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

    With the pairs as rows of S and Y, and R the upper triangle of SYᵀ in order of age, each of
    the two loops of the usual recursion is two matrix-vector products and one with R⁻¹. So the
    number of calls does not grow with the memory.

    Attributes
    ----------
    pairs : deque of int
        The rows in use, oldest first. Clearing it forgets them.
    scale : float
        γ, which each update sets.
    """

    def __init__(self, memory: int, preconditioner: LinearMap | None = None) -> None:
        self.pairs: deque[int] = deque(maxlen=memory)
        self.preconditioner = preconditioner
        self._steps = self._changes = np.empty((0, 0))
        self._inverse, self._curvatures = np.empty((memory, memory)), np.empty(memory)

    def update(self, step: Vector, change: Vector) -> float:
        """Add a pair, and give its curvature sᵀy. A pair without any is dropped, and gives 0."""
        curvature = float(step.dot(change))
        if not curvature > TINY:
            return 0.0
        memory, used = len(self._curvatures), len(self.pairs)
        if not self._steps.size:
            self._steps, self._changes = np.empty((2, memory, len(step)))
        row = used if used < memory else self.pairs[0]
        self.pairs.append(row)
        self._steps[row], self._changes[row], self._curvatures[row] = step, change, curvature
        # Dropping the oldest pair leaves the rest of R⁻¹ as it is; a new one adds a column.
        inverse = self._inverse[: len(self.pairs), : len(self.pairs)]
        if used:
            inverse[row] = inverse[:, row] = 0
            inverse[:, row] = inverse.dot(self._steps[: len(inverse)].dot(change) / -curvature)
        inverse[row, row] = 1 / curvature
        # γ = sᵀy / yᵀM⁻¹y
        if self.preconditioner is None:
            length = norm(change)
            self.scale = curvature / length / length
        else:
            self.scale = curvature / (float(change.dot(self.preconditioner(change))) or curvature)
        return curvature

    def __call__(self, vector: Vector) -> Vector:
        return -self.direction(vector)

    def direction(self, gradient: Vector) -> Vector:
        """−H⁻¹·gradient. With no pair yet, trust M; without M, take a step of unit length."""
        used = len(self.pairs)
        if not used and self.preconditioner is None:
            return gradient / -(norm(gradient) or 1.0)
        if not used and self.preconditioner is not None:
            return self.preconditioner(-gradient)
        steps, changes = self._steps[:used], self._changes[:used]
        inverse = self._inverse[:used, :used]
        weights = inverse.dot(steps.dot(gradient))
        direction: Vector = weights.dot(changes)
        direction -= gradient
        if self.preconditioner is not None:
            direction = self.preconditioner(direction)
        direction *= self.scale
        weights *= self._curvatures[:used]
        weights += changes.dot(direction)
        direction -= weights.dot(inverse).dot(steps)
        return direction


@method("lbfgs", Offer.GRADIENT)
def lbfgs(
    objective: Objective,
    x0: Vector,
    memory: int = FEWEST_PAIRS,
    *,
    bold: bool = False,
    kinks: bool = False,
) -> Iterates:
    """x ← x − t·H⁻¹∇f, with H⁻¹ built from the last `memory` steps and t from a Wolfe search.

    The rate is linear on a smooth, strongly convex function. A new preconditioner clears the
    memory, as it knows the present curvature better than old steps do.

    `bold` spends some vector work to save evaluations. After a step along which f is a parabola,
    the next starts from that parabola's minimum, whose gradient is interpolated: on a quadratic
    this is conjugate gradients. Elsewhere γ is raised while the memory holds the whole run, as
    BFGS mends a γ that is too large much sooner than one that is too small. With `kinks` a step
    may end on any upward slope, and γ stays at 1, as a jump of the gradient would drive it to 0.
    """
    point = objective.evaluate(x0)
    inverse = InverseHessian(memory, objective.preconditioner(point))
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
            inverse.pairs.clear()
            shift, gradient = None, point.gradient
            following = wolfe(objective, point, inverse.direction(gradient))
        if following is None:
            break
        del direction

        preconditioner = objective.preconditioner(following)
        if preconditioner is not inverse.preconditioner:
            inverse.pairs.clear()
            inverse.preconditioner = preconditioner
            point, shift, gradient = following, None, following.gradient
            continue
        step = following.x - point.x
        parabola = bold and is_parabola(objective, point, following, PARABOLA)
        if parabola and shift is not None:
            step -= shift
        change = following.gradient - (gradient if parabola else point.gradient)
        if quadratic and parabola and count > EARLY and len(step) > WIDE * memory:
            inverse.pairs.clear()  # Conjugate gradients need only the last pair.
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
