"""Proximal Newton on working sets, with coordinate descent inside."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.line_search import MAX_TRIALS, STALLED, VALUE_NOISE, decreases
from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Vector, method
from fastcvx.solvers.penalty import Kinks
from fastcvx.solvers.status import stalled

Indices = NDArray[np.intp]

# Up to this size a problem is solved on all its coordinates.
SMALL_SIZE = 200
# Rounds of sweeps and Newton steps, after which a new model serves better.
MAX_ROUNDS = 20
# Steps too small to change the value, and no smaller than earlier ones, before a stall.
MAX_IDLE_STEPS = 15
# A step that promises this many times the whole value has met curvature that has vanished, and one
# that rises by this many times its promise has run into a wall.
MAX_PROMISE = WALL = 10
# Other steps are cut to this share, and none to less than the second.
CUT, DEEPEST_CUT = 0.4, 1e-8
# Falls below these shares of the value cannot be seen in it, and cannot be seen in the gradient.
UNSEEN, IDLE = 1e-15, 1e-18
# A coordinate leaves zero once its gradient passes its threshold by this share, unlike a copy's.
EAGER = 1e-9
# A Newton step leaves about this share of the fall that it promised.
LEFT = 1e-3
# Shares of a Newton step that are tried with its coordinates stopped at their kinks.
CLIPPED_LENGTHS = (1.0, 0.3, 0.05)
# A working set grows by at least this many coordinates, as fewer would not repay a pass.
LEAST_GROWTH = 100


class CoordinateModel:
    """A quadratic plus `kinks` on a working set, with a current point `x`.

    Attributes
    ----------
    sweeps_per_solve : int
        The sweeps that cost about as much as one `solve`.
    accuracy : float
        The share of the first sweep's progress at which the model counts as minimised.
    direct : bool
        Whether `solve` is exact.
    """

    sweeps_per_solve: int
    accuracy: float
    direct = False

    def __init__(self, x: Vector, kinks: Kinks) -> None:
        self.x, self.kinks = x, kinks

    def sweep(self) -> float:
        """Minimise along each coordinate in turn, and give Σ Hⱼⱼ·Δxⱼ²."""
        raise NotImplementedError

    def gradient(self, chosen: Indices) -> Vector:
        """The quadratic's gradient at `x`."""
        raise NotImplementedError

    def product(self, chosen: Indices, vector: Vector) -> Vector:
        """H[chosen, chosen] times `vector`."""
        raise NotImplementedError

    def solve(self, chosen: Indices, target: Vector) -> Vector:
        """About H[chosen, chosen]⁻¹ times `target`."""
        raise NotImplementedError

    def move(self, chosen: Indices, step: Vector) -> None:
        """Update the gradient for a `step` in x[chosen]."""
        raise NotImplementedError

    def damp(self, curvature: Vector) -> None:
        """Add `curvature` to the diagonal, unless the model bounds its steps by itself."""

    def minimise(self) -> None:
        """Sweeps find the signs. Where they crawl, Newton steps on those signs finish."""
        target = self.accuracy * self.sweep()
        for done in range(MAX_ROUNDS):
            settled = any(self.sweep() <= target for _ in range(self.sweeps_per_solve))
            # Sweeps hardly move along a flat valley, however far its floor falls.
            if settled and (done or not self.direct):
                return
            self._settle_signs()

    def _settle_signs(self) -> None:
        for _ in range(len(self.x) if self.direct else 1):
            if not self._step_within_signs():
                break

    def _step_within_signs(self) -> bool:
        """Step towards the minimum between the present kinks. True if one got in the way."""
        free = np.flatnonzero(self.kinks.is_smooth(self.x))
        if not len(free):
            return False
        x, kinks = self.x[free], self.kinks.take(free)
        slope = self.gradient(free) + kinks.lasso * np.sign(x)
        direction = self.solve(free, -slope)
        walls = kinks.ahead(x, direction)
        lengths = np.abs((walls - x) / direction)
        # Up to the first kink the model falls; past it, a clipped step may fall more.
        first = lengths.min(initial=1.0)
        for length in (*CLIPPED_LENGTHS, 0.0):
            target = np.where(
                lengths <= max(length, first), walls, x + max(length, first) * direction
            )
            step = target - x
            if length <= first or step @ (slope + self.product(free, step) / 2) < 0:
                self.move(free, step)
                self.x[free] = kinks.clip(target)
                break
        return bool(first < 1)


class MatrixModel(CoordinateModel):
    """A model whose Hessian is a matrix. A `root` R, with RᵀR = H, keeps twice the digits."""

    accuracy = 1e-6
    direct = True

    def __init__(
        self,
        x: Vector,
        gradient: Vector,
        kinks: Kinks,
        hessian: NDArray[Any],
        root: NDArray[Any] | None = None,
    ) -> None:
        super().__init__(x, kinks)
        self._root = root
        self._gradient, self._hessian = gradient, np.ascontiguousarray(hessian)
        self.sweeps_per_solve = 8 + len(x) // 20

    def damp(self, curvature: Vector) -> None:
        self._hessian, self._root = self._hessian + np.diag(curvature), None

    def minimise(self) -> None:
        """With a root, sweeps would chase rounding. So one coordinate at a time leaves its kink."""
        if self._root is None:
            return super().minimise()
        lengths = np.sqrt(self._hessian.diagonal()).clip(1e-300)
        for _ in range(MAX_ROUNDS):
            self._settle_signs()
            excess = self.kinks.violation(self.x, self._gradient) - EAGER * self.kinks.lasso
            excess = np.where(self.kinks.is_smooth(self.x), 0.0, excess / lengths)
            if not excess[j := int(excess.argmax())] > 0:
                return
            slope = self._gradient[j] + self.kinks.lasso[j] * np.sign(self.x[j])
            self.x[j] -= math.copysign(max(math.ulp(self.x[j]), 1e-150), slope)
        self._settle_signs()

    def sweep(self) -> float:
        return float(_core.linear.matrix_sweep(self._hessian, *self.kinks, self.x, self._gradient))

    def gradient(self, chosen: Indices) -> Vector:
        return self._gradient[chosen]

    def _times(self, chosen: Indices, vector: Vector) -> Vector:
        whole = np.zeros(len(self.x))
        whole[chosen] = vector
        return np.asarray(
            self._hessian @ whole if self._root is None else self._root @ whole @ self._root
        )

    def product(self, chosen: Indices, vector: Vector) -> Vector:
        return self._times(chosen, vector)[chosen]

    def inverse(self, chosen: Indices) -> Cholesky:
        if self._root is not None:
            return Cholesky.of_root(self._root[:, chosen])
        return Cholesky(self._hessian[chosen].take(chosen, axis=1))

    def solve(self, chosen: Indices, target: Vector) -> Vector:
        return self.inverse(chosen)(target)

    def move(self, chosen: Indices, step: Vector) -> None:
        self._gradient += self._times(chosen, step)


def _working_set(point: Point, kinks: Kinks) -> Indices:
    """The coordinates in use, and as many again of those that most want to leave their kinks."""
    if (size := len(point.x)) <= SMALL_SIZE:
        return np.arange(size)
    in_use, violation = kinks.is_smooth(point.x), kinks.violation(point.x, point.gradient)
    eager = np.flatnonzero((violation > 0) & ~in_use)
    room = max(LEAST_GROWTH, int(2 * size**0.5), int(np.count_nonzero(in_use)))
    if len(eager) > room:
        eager = eager[np.argpartition(violation[eager], -room)[-room:]]
    in_use[eager] = True
    return np.flatnonzero(in_use)


def _target(objective: Objective, point: Point, chosen: Indices) -> Vector:
    """The minimum of the model, with more curvature if it promises too much or cannot move."""
    gradient = point.gradient[chosen]
    model = objective.coordinate_model(point, chosen)
    model.minimise()
    promised = abs(gradient @ (point.x[chosen] - model.x))
    if not 0 < promised < MAX_PROMISE * abs(point.value):
        model = objective.coordinate_model(point, chosen)
        model.damp(gradient / abs(point.value) * gradient / 2)
        model.minimise()
    return model.x


def _search(
    objective: Objective, point: Point, chosen: Indices, target: Vector, kinks: Kinks
) -> Point | None:
    """Backtrack from x[chosen] = `target`. A step too small to judge is taken on trust."""
    start, length = point.x[chosen], 1.0
    for _ in range(MAX_TRIALS):
        x = point.x.copy()
        x[chosen] = target if length == 1 else kinks.clip(start + length * (target - start))
        step = x[chosen] - start
        if not step.any():
            break
        lasso_change = float(kinks.lasso @ (np.abs(x[chosen]) - np.abs(start)))
        predicted = float(point.gradient[chosen] @ step) + lasso_change
        trial = objective.evaluate(x)
        rise = trial.value - point.value
        blind = -predicted < UNSEEN * abs(point.value) and rise <= VALUE_NOISE * abs(point.value)
        end_slope = float(trial.gradient[chosen] @ step) + lasso_change
        if blind or (predicted < 0 and decreases(point, trial, predicted, end_slope)):
            trial.remaining = LEFT * abs(predicted)
            return trial
        steep = end_slope > rise > -WALL * predicted > 0
        length *= _before_wall(predicted, rise, end_slope) if steep else CUT
    return None


def _before_wall(predicted: float, rise: float, end_slope: float) -> float:
    """The share of a step that ends where a steep term, such as a huge row's loss, sets in.

    Far past that point the term is linear, so the tangents meet there. Near it the term is
    exponential, and has to fade by the ratio of the slopes.
    """
    back = (rise - predicted) / (end_slope - predicted)
    faded = back * math.log(1 - end_slope / predicted)
    return max(1 - (faded if faded < CUT else back), DEEPEST_CUT)


@method("cd", Offer.GRADIENT | Offer.COORDINATE_MODEL, takes_prox=True)
def prox_newton(objective: Objective, x0: Vector, kinks: Kinks) -> Iterates:
    """x ← x + t·d, where d minimises ∇fᵀd + dᵀHd/2 + kinks(x + d) on a working set.

    The objective's prox term is `kinks`, and its ``coordinate_model(point, coordinates)``
    gives the quadratic. Once the signs settle the steps are Newton's, at Newton's rate.
    """
    point, idle, least = objective.evaluate(x0), 0, math.inf
    while True:
        yield point
        chosen = _working_set(point, kinks)
        if not len(chosen):
            return stalled("no coordinate can move")
        following = _search(
            objective, point, chosen, _target(objective, point, chosen), kinks.take(chosen)
        )
        if following is not None and following.remaining < IDLE * abs(point.value):
            idle = 0 if following.remaining < least / 2 else idle + 1
            least = min(least, following.remaining)
        if following is None or idle > MAX_IDLE_STEPS:
            point.remaining = 0.0
            return STALLED
        point = following
