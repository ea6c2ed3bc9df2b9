"""When `minimize` asks for the Hessian that the user offers."""

import math

from fastcvx.solvers.factor import inverse_of
from fastcvx.solvers.objective import TINY, LinearMap, Objective, Point, norm

# The share of its first length that the gradient must fall to, roughly, for the run to end. While
# it goes on, the logarithm of that length has at least `LEAST_TO_GO` to fall.
TARGET, LEAST_TO_GO = 1e-5, 2.0
# A Hessian and its factor cost one gradient for every `DENSE` variables, up to `PLATEAU` gradients.
# Beyond that one is worth offering only if it is sparse, and costs one for every `SPARSE`.
DENSE, PLATEAU, SPARSE = 8, 25, 200
# The pace shows after this many steps.
FEWEST = 2
# Even with a Hessian, this many steps and perhaps another Hessian remain.
NEWTON_STEPS = 4


class HessianBuyer:
    """Preconditions L-BFGS with a fresh Hessian whenever cheap steps would take longer.

    An easy problem then never pays for one, and a hard one gets Newton's steps.
    """

    def __init__(self, objective: Objective, size: int) -> None:
        self._objective = objective
        self._cost = 2 + min(size / DENSE, max(PLATEAU, size / SPARSE))
        self._inverse: LinearMap | None = None
        self._slopes: list[float] = []
        self._age = -1

    def preconditioner(self, point: Point) -> LinearMap | None:
        slopes = self._slopes
        slopes.append(math.log(norm(point.gradient) or TINY))
        self._age += 1
        # A Hessian goes stale slowly, so the next waits until steps have cost half as much.
        if self._age <= (FEWEST if self._inverse is None else max(FEWEST, self._cost / 2)):
            return self._inverse
        recent = max(FEWEST, self._age // 2)
        per_step = (slopes[-1 - recent] - slopes[-1]) / recent
        to_go = max(slopes[-1] - slopes[0] - math.log(TARGET), LEAST_TO_GO)
        if to_go > per_step * (2 * self._cost + NEWTON_STEPS):
            matrix, self._age = self._objective.hessian(point), 0
            if hasattr(matrix, "matvec"):
                self._cost = math.inf
            else:
                self._inverse = inverse_of(matrix)
        return self._inverse
