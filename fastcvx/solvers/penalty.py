"""The elastic-net penalty of the estimators, with the conjugate that their proofs need."""

from dataclasses import dataclass

import numpy as np

from fastcvx import _core
from fastcvx.prox import L1
from fastcvx.solvers.objective import Vector


@dataclass(frozen=True, eq=False)
class Penalty:
    """``R(x) = Σ ridge·x²/2 + lasso·|x|``. A coordinate with neither is free.

    The strengths are numbers, or arrays over the coordinates. `lasso` is None without L1.
    """

    ridge: Vector | float
    lasso: Vector | float | None = None

    @property
    def prox(self) -> L1 | None:
        """The part that is not smooth."""
        return None if self.lasso is None else L1(self.lasso)

    def value(self, x: Vector) -> float:
        smooth = float(np.vdot(self.ridge * x, x)) / 2
        return smooth if self.lasso is None else smooth + float(np.sum(self.lasso * np.abs(x)))

    def gap(
        self,
        x: Vector,
        gradient: Vector,
        loss: float,
        distance: float = 0.0,
        slack: Vector | None = None,
    ) -> float:
        """The duality gap of ``L + R`` at `x`, where L ≥ 0, found without subtracting values.

        The dual point is a plane below L, with the slope ``gradient − ridge·x``, that passes at
        most `distance` below ``L(x) = loss``. It is scaled down if that proves more. Each entry
        of its slope may move by its `slack`.
        """
        ridge, lasso = self.ridge, self.lasso
        if not isinstance(ridge, np.ndarray):
            ridge = np.broadcast_to(ridge, x.shape)
            lasso = None if lasso is None else np.broadcast_to(lasso, x.shape)
        return float(_core.linear.penalty_gap(x, gradient, ridge, lasso, slack, loss, distance))

    def bound(self, height: float, slope: Vector) -> float:
        """A lower bound on ``L + R``, given that ``L(x) ≥ max(0, height ± slope·x)``."""
        return height - self.gap(np.broadcast_to(0.0, slope.shape), slope, height)
