"""Limited-memory BFGS on top of the objective's preconditioner."""

from collections import deque

from scipy.linalg.blas import daxpy, ddot, dnrm2

from fastcvx.solvers.line_search import STALLED, wolfe
from fastcvx.solvers.objective import Iterates, LinearMap, Objective, Offer, Vector, method


class InverseHessian:
    """The BFGS updates of γ·M⁻¹ by the latest pairs of a step s and its gradient change y."""

    def __init__(self, memory: int, preconditioner: LinearMap | None = None) -> None:
        self.pairs: deque[tuple[Vector, Vector, float]] = deque(maxlen=memory)
        self.preconditioner = preconditioner

    def update(self, step: Vector, change: Vector) -> None:
        curvature = ddot(step, change)
        if curvature > 0:
            self.pairs.append((step, change, curvature))

    def direction(self, gradient: Vector) -> Vector:
        """−H⁻¹·gradient by the two-loop recursion."""
        direction = -gradient
        weights = []
        for step, change, curvature in reversed(self.pairs):
            weights.append(ddot(step, direction) / curvature)
            direction = daxpy(change, direction, a=-weights[-1])
        if self.preconditioner is not None:
            direction = self.preconditioner(direction)
        direction *= self._scale(gradient)
        for (step, change, curvature), weight in zip(self.pairs, reversed(weights), strict=True):
            direction = daxpy(step, direction, a=weight - ddot(change, direction) / curvature)
        return direction

    def _scale(self, gradient: Vector) -> float:
        """γ = sᵀy / yᵀM⁻¹y. With no pair yet, trust M; without M, take a step of unit length."""
        if not self.pairs:
            return 1.0 if self.preconditioner is not None else 1 / (dnrm2(gradient) or 1.0)
        _, change, curvature = self.pairs[-1]
        solved = change if self.preconditioner is None else self.preconditioner(change)
        return float(curvature / (ddot(change, solved) or curvature))


@method("lbfgs", Offer.GRADIENT)
def lbfgs(objective: Objective, x0: Vector, memory: int = 10) -> Iterates:
    """x ← x − t·H⁻¹∇f, with H⁻¹ built from the last `memory` steps and t from a Wolfe search.

    The rate is linear on a smooth, strongly convex function. A new preconditioner clears the
    memory, as it knows the present curvature better than old steps do.
    """
    point = objective.evaluate(x0)
    inverse = InverseHessian(memory)
    while True:
        preconditioner = objective.preconditioner(point)
        if preconditioner is not inverse.preconditioner:
            inverse = InverseHessian(memory, preconditioner)
        direction = inverse.direction(point.gradient)
        point.remaining = -ddot(point.gradient, direction) / 2
        yield point
        following = wolfe(objective, point, direction)
        if following is None and inverse.pairs:
            inverse.pairs.clear()
            following = wolfe(objective, point, inverse.direction(point.gradient))
        if following is None:
            return STALLED
        inverse.update(following.x - point.x, following.gradient - point.gradient)
        point = following
