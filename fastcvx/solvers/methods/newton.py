"""Damped Newton."""

from collections.abc import Callable

from fastcvx.solvers.factor import inverse_of
from fastcvx.solvers.line_search import STALLED, wolfe
from fastcvx.solvers.objective import Iterates, LinearMap, Objective, Offer, Point, Vector, method


@method("newton", Offer.GRADIENT | Offer.HESSIAN)
def newton(
    objective: Objective, x0: Vector, invert: Callable[[Point], LinearMap] | None = None
) -> Iterates:
    """x ← x − t·H⁻¹∇f, with t from a line search and a singular H damped on its diagonal.

    Near the optimum t = 1 and the error squares: ‖x₊ − x*‖ ≤ (γ/2α)‖x − x*‖² for an α-strongly
    convex function with a γ-Lipschitz Hessian. `invert` may give H⁻¹ in a better way.
    """
    point = objective.evaluate(x0)
    while True:
        point.inverse = invert(point) if invert else inverse_of(objective.hessian(point))
        direction = -point.inverse(point.gradient)
        point.remaining = -float(point.gradient @ direction) / 2
        yield point
        following = wolfe(objective, point, direction)
        if following is None:
            return STALLED
        point = following
