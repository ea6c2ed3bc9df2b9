"""Limited-memory BFGS on top of the objective's preconditioner."""

from collections import deque

import numpy as np

from fastcvx.solvers.line_search import STALLED, wolfe
from fastcvx.solvers.objective import Iterates, LinearMap, Objective, Offer, Vector, method, norm


class InverseHessian:
    """The BFGS updates of γ·M⁻¹ by the latest pairs of a step s and its gradient change y.

    With the pairs as rows of S and Y, and R the upper triangle of SYᵀ in order of age, each of
    the two loops of the usual recursion is two matrix-vector products and one with R⁻¹. So the
    number of calls does not grow with the memory.

    Attributes
    ----------
    pairs : deque of int
        The rows in use, oldest first. Clearing it forgets them.
    """

    def __init__(self, memory: int, preconditioner: LinearMap | None = None) -> None:
        self.pairs: deque[int] = deque(maxlen=memory)
        self.preconditioner = preconditioner
        self._steps = self._changes = np.empty((0, 0))
        self._inverse, self._curvatures = np.empty((memory, memory)), np.empty(memory)

    def update(self, step: Vector, change: Vector) -> None:
        curvature = float(step.dot(change))
        if not curvature > 1e-300:
            return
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
            self._scale = curvature / length / length
        else:
            self._scale = curvature / (float(change.dot(self.preconditioner(change))) or curvature)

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
        direction *= self._scale
        weights *= self._curvatures[:used]
        weights += changes.dot(direction)
        direction -= weights.dot(inverse).dot(steps)
        return direction


@method("lbfgs", Offer.GRADIENT)
def lbfgs(objective: Objective, x0: Vector, memory: int = 10) -> Iterates:
    """x ← x − t·H⁻¹∇f, with H⁻¹ built from the last `memory` steps and t from a Wolfe search.

    The rate is linear on a smooth, strongly convex function. A new preconditioner clears the
    memory, as it knows the present curvature better than old steps do.
    """
    point = objective.evaluate(x0)
    inverse = InverseHessian(memory)
    previous = None
    while True:
        preconditioner = objective.preconditioner(point)
        if preconditioner is not inverse.preconditioner:
            inverse.pairs.clear()
            inverse.preconditioner = preconditioner
        elif previous is not None:
            inverse.update(point.x - previous.x, point.gradient - previous.gradient)
        previous = None  # Frees its arrays for the search.
        direction = inverse.direction(point.gradient)
        point.remaining = -float(point.gradient.dot(direction)) / 2
        yield point
        following = wolfe(objective, point, direction)
        if following is None and inverse.pairs:
            inverse.pairs.clear()
            following = wolfe(objective, point, inverse.direction(point.gradient))
        if following is None:
            return STALLED
        previous, point = point, following
