"""Truncated Newton, which needs only products with the Hessian."""

import functools
import itertools

from fastcvx.solvers.line_search import STALLED, wolfe
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import Iterates, Objective, Offer, Vector, method, norm

# The range of η². A tighter solve gains less than one more Newton step does.
LOOSEST, TIGHTEST = 0.1, 1e-4
# Rounding makes conjugate gradients need more than one product for each variable.
SPARE_PRODUCTS = 20


@method("newton-cg", Offer.GRADIENT | Offer.HESSIAN_PRODUCT)
def newton_cg(objective: Objective, x0: Vector) -> Iterates:
    """x ← x + t·d, where conjugate gradients solve H·d = −∇f to a relative residual η.

    η shrinks with the decrease that is left, which makes the rate superlinear.
    """
    point = objective.evaluate(x0)
    first_value, squared_forcing = point.value, LOOSEST
    while True:
        yield point
        product = functools.partial(objective.hessian_product, point)
        length = norm(point.gradient) or 1.0
        direction = point.gradient / -length  # Its squares can neither overflow nor underflow.
        steps = conjugate_gradients(product, direction, objective.preconditioner(point))
        for direction, _, left in itertools.islice(steps, SPARE_PRODUCTS + 2 * len(x0)):  # noqa: B007
            if left <= squared_forcing:
                break
        direction *= length
        following = wolfe(objective, point, direction)
        decrease = -float(point.gradient @ direction) / 2
        if following is None:
            point.remaining = min(point.remaining, abs(decrease))  # It may be optimal already.
            return STALLED
        following.remaining = decrease * squared_forcing
        share = decrease / max(first_value - following.value, decrease)
        point, squared_forcing = following, min(LOOSEST, max(share**0.5, TIGHTEST))
