"""When `minimize` asks for the Hessian that the user offers."""

import math

from fastcvx.solvers.factor import inverse_of
from fastcvx.solvers.objective import LinearMap, Objective, Point, norm

# The share of its first length that the gradient must fall to, roughly, for the run to end.
TARGET = 1e-5
# A Hessian and its factor cost one gradient for every `DENSE` variables, up to `PLATEAU` gradients.
# Beyond that one is worth offering only if it is sparse, and costs one for every `SPARSE`.
DENSE, PLATEAU, SPARSE = 8, 25, 200
# The pace of the steps is judged once they have cost this share of a Hessian.
FIRST_LOOK = 1 / 8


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
        self._slopes.append(math.log(norm(point.gradient) or 1e-300))
        self._age += 1
        if self._age < max(2.0, self._cost * FIRST_LOOK):
            return self._inverse
        slopes, recent = self._slopes, max(2, self._age // 2)
        per_step = (slopes[-1 - recent] - slopes[-1]) / recent
        to_go = max(slopes[-1] - slopes[0] - math.log(TARGET), 2.0)
        # Even with the Hessian, a few steps and perhaps another Hessian remain.
        if to_go > per_step * (2 * self._cost + 4) and self._age > self._wait():
            matrix, self._age = self._objective.hessian(point), 0
            if hasattr(matrix, "matvec"):
                self._cost = math.inf
            else:
                self._inverse = inverse_of(matrix)
        return self._inverse

    def _wait(self) -> float:
        """The first steps of a run say little about its pace, and a Hessian goes stale slowly."""
        return 2 if self._inverse is None else self._cost / 2
