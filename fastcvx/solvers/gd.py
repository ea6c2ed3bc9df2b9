"""Gradient descent."""

import numpy as np

from fastcvx.solvers.objective import Iterates, Objective, Offer, Vector, method


@method("gd", Offer.GRADIENT, takes_prox=True)
def gd(objective: Objective, x0: Vector) -> Iterates:
    """x ← prox(x − M⁻¹∇f), where the fixed metric M bounds the Hessian; M = β·I is step 1/β.

    f(x_T) − f* ≤ ‖x₀ − x*‖²_M / 2T, and with strong convexity (1 − 1/κ)^T·(f(x₀) − f*).
    """
    inverse = objective.metric()
    if inverse is None:
        raise ValueError("'gd' needs the smoothness of the objective")
    point = objective.evaluate(x0)
    while True:
        yield point
        x = point.x - (inverse(point.gradient) if callable(inverse) else inverse * point.gradient)
        if objective.prox is not None:
            x = objective.prox.prox(x, inverse)
        if np.array_equal(x, point.x):
            return "stalled: the step is below rounding level"
        previous, point = point, objective.evaluate(x)
        point.remaining = abs(previous.value - point.value)
