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
    invert = invert or (lambda point: inverse_of(objective.hessian(point)))

    def aim(point: Point, inverse: LinearMap) -> Vector:
        direction = -inverse(point.gradient)
        point.inverse, point.remaining = inverse, -float(point.gradient.dot(direction)) / 2
        return direction

    point = objective.evaluate(x0)
    direction = aim(point, inverse := invert(point))
    yield point
    while following := wolfe(objective, point, direction):
        # The last step's Hessian tells what is left, so that the final point needs none.
        aim(point := following, inverse)
        yield point
        direction = aim(point, inverse := invert(point))
    return STALLED
