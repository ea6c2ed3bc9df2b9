"""Damped Newton."""

from fastcvx.solvers.factor import inverse_of
from fastcvx.solvers.line_search import STALLED, wolfe
from fastcvx.solvers.objective import Iterates, Objective, Offer, Vector, method


@method("newton", Offer.GRADIENT | Offer.HESSIAN)
def newton(objective: Objective, x0: Vector) -> Iterates:
    """x ← x − t·H⁻¹∇f, with t from a line search and a singular H damped on its diagonal.

    Near the optimum t = 1 and the error squares: ‖x₊ − x*‖ ≤ (γ/2α)‖x − x*‖² for an α-strongly
    convex function with a γ-Lipschitz Hessian.
    """
    point = objective.evaluate(x0)
    while True:
        direction = -inverse_of(objective.hessian(point))(point.gradient)
        point.remaining = -float(point.gradient @ direction) / 2
        yield point
        following = wolfe(objective, point, direction)
        if following is None:
            return STALLED
        point = following
