"""The proof of the gap: a feasible dual point near the model's own probabilities.

The probabilities p are a dual point but for two flaws. With an intercept, each class's residuals
must sum to zero; and any gradient left in a column is charged against its penalty alone, which is
harsh where units are large and fatal without a penalty. Both are mended by moving to
``q = p + D·X·d`` for a Newton-like step d. That move need only touch the rows of the Hessian's
sketch, so on large data the proof costs a fraction of a pass.
"""

import itertools
import math
from typing import TYPE_CHECKING

import numpy as np

from fastcvx import _core
from fastcvx.linear.engine.class_shift import pin_class_shift
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import Point, Vector

if TYPE_CHECKING:
    from fastcvx.linear.engine.objective import LinearObjective

ROUNDING = 8 * np.finfo(np.float64).eps
# KL(q‖p) ≤ χ²/(2(1 − s)) when no probability moves by more than the kernel's safe share s = ¼.
DIVERGENCE_PER_CHI_SQUARE = 2 / 3
# Once the value is settled to this share of itself, parts of the gradient may be all rounding.
SETTLED = 1e-18


class Certificate:
    """Proves gaps for one objective, and remembers when a proof was tried in vain."""

    def __init__(self, objective: "LinearObjective") -> None:
        self._objective = objective
        self._penalised = objective.scaling.count * objective.data.width
        self._retry_below = self._last_value = self._last_hope = math.inf

    def gap(self, point: Point, wanted: float) -> float:
        """A proven gap at `point`; inf if there is none, or if `wanted` looks out of reach."""
        if point.remaining > wanted or not 0 < point.cache.loss < math.inf:
            return math.inf
        objective, gap, slack = self._objective, math.inf, None
        last = wanted == math.inf
        hope = self._gap(point, point.gradient, 0.0, None) if objective.penalised else math.inf
        # Rounding alone can keep weights wandering along collinear columns.
        stuck = abs(point.value - self._last_value) <= 1e-11 * point.value
        stuck &= last or (objective.prox is not None and hope > self._last_hope / 2)
        settled = objective.prox is None and point.remaining < SETTLED * point.value
        self._last_value, self._last_hope = point.value, hope
        if (last or hope > wanted) and (stuck or settled):
            slack = self._slack(point)
            hope = self._gap(point, point.gradient, 0.0, slack)
        if objective.penalised and hope <= wanted:
            gap = self._corrected_gap(point, None, point.gradient, slack)
        if objective.prox is not None or (gap <= wanted and not last):
            return gap
        if last:
            if not point.gradient.any():
                return 0.0
            wanted = max(100 * point.remaining, 1e-15 * point.value)
            if wanted > point.value or gap <= wanted:
                return gap
        elif point.remaining > min(wanted * self._headroom(), self._retry_below):
            return gap
        self._retry_below = point.remaining / 100
        return min(gap, self._newton_gap(point, wanted, slack))

    def _headroom(self) -> float:
        """The share of the wanted gap that a point must be within, to be worth a Newton proof.

        A sketch pays for its boosts. Without one, the proof's products cost as much as further
        steps, which also improve the answer, so those go first.
        """
        curvature = self._objective.curvature
        share = curvature.sketch.data.rows / self._objective.data.rows
        if share < 1:
            return 0.6 * share
        return 1e-4 if curvature.factored else 1e-12

    def _newton_gap(self, point: Point, wanted: float, slack: Vector | None) -> float:
        """Correct by d = −H⁻¹g, solving on the sketch until the gap is in reach."""
        objective = self._objective
        preconditioner = objective.preconditioner(point)
        state = objective.curvature.sketch.state(point.cache.state)
        # A trace of curvature keeps the system solvable where columns are collinear.
        data, ridge = objective.curvature.sketch.data, objective.ridge + 1e-14 * point.cache.loss
        steps = conjugate_gradients(
            lambda vector: objective.loss_product(data, state, vector)[0] + ridge * vector,
            -point.gradient,
            preconditioner,
        )
        step, left = None, point.gradient
        for step, residual, share in itertools.islice(steps, 30):
            left = -residual - ridge * step
            if slack is None and share * point.remaining < 100 * SETTLED * point.value:
                slack = self._slack(point)
            if self._gap(point, left, 0.0, None if slack is None else slack / 2) <= wanted / 6:
                break
        return self._corrected_gap(point, step, left, slack)

    def _corrected_gap(
        self, point: Point, step: Vector | None, left: Vector, slack: Vector | None
    ) -> float:
        """The gap after the correction by `step`, which is expected to leave the gradient `left`,
        and by the change of intercepts that balances the classes."""
        objective, first = self._objective, self._penalised
        tolerance = ROUNDING * point.cache.loss
        unbalanced = objective.scaling.intercept and np.abs(left[first:]).max() > tolerance / 2
        if step is None and not unbalanced:
            return self._gap(point, left, 0.0, slack)
        data = objective.curvature.sketch.data
        state = objective.curvature.sketch.state(point.cache.state)
        step = np.zeros_like(left) if step is None else step
        if unbalanced:
            hessian = data.intercept_hessian(state)
            pin_class_shift(hessian, data.width)
            step[first:] -= Cholesky(hessian)(left[first:])
        gradient, chi_square, too_far = objective.loss_product(data, state, step)
        gradient += point.gradient
        # The classes' residuals sum to zero by construction, so their mean is rounding.
        imbalance = gradient[first:] - (data.width > 1 and gradient[first:].sum() / data.width)
        if too_far or not (np.abs(imbalance) <= tolerance).all():
            return math.inf
        return self._gap(point, gradient, DIVERGENCE_PER_CHI_SQUARE * chi_square, slack)

    def _gap(self, point: Point, gradient: Vector, distance: float, slack: Vector | None) -> float:
        """The gap of a dual point with this gradient, given that its classes are balanced."""
        objective = self._objective
        penalty = objective.ridge, objective.lasso
        x = point.x[: self._penalised]
        return float(
            _core.linear.penalty_gap(x, gradient, *penalty, slack, point.cache.loss, distance)
        )

    def _slack(self, point: Point) -> Vector:
        """How far rounding may have moved each gradient entry.

        A column's size is taken from the rows that still have curvature: a huge value in a row
        that is fitted perfectly adds no error, and must not excuse a real gradient.
        """
        objective, loss = self._objective, point.cache.loss
        sketch, scaling = objective.curvature.sketch, objective.scaling
        width = objective.data.width
        size = 4 * sketch.data.magnitudes(sketch.state(point.cache.state), scaling) / loss
        size = np.repeat(size[: scaling.count], width)
        shift = np.repeat(np.abs(scaling.center * scaling.unit), width)
        # Rounded margins leave a gradient too. A Newton correction removes that, so only L1 is
        # excused for it, and not without limit: huge weights mean nearly collinear columns,
        # along which a tiny gradient can hide a long way down.
        if objective.prox is not None:
            size *= min(1 + (size + shift) @ np.abs(point.x[: self._penalised]) / width, 1e5)
        return np.asarray(ROUNDING * loss * (size + shift))
