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
# Steps too small to change the value, and no smaller than earlier ones, before a stall.
MAX_IDLE_STEPS = 15
# A step that promises this many times the whole value has met curvature that has vanished, and one
# that rises by this many times its promise has run into a wall.
MAX_PROMISE = WALL = 10
# Other steps are cut to this share, and none to less than the second.
CUT, DEEPEST_CUT = 0.4, 1e-8
# Falls below these shares of the value cannot be seen in it, and cannot be seen in the gradient.
UNSEEN, IDLE = 1e-15, 1e-18
# A Newton step leaves about this share of the fall that it promised.
LEFT = 1e-3
# A working set grows by at least this many coordinates, as fewer would not repay a pass.
LEAST_GROWTH = 100
# If this share of its new coordinates has stayed in use, it may grow by the second factor.
KEPT, FAST_GROWTH = 0.5, 8
# A stiffer penalty falls to this share at each step, or less: about the pace at which Newton's
# method lowers the loss of separable data.
RELAXING = 0.3


class CoordinateModel:
    """A quadratic plus the kinks on a working set. `minimise` moves `x` to its minimum."""

    x: Vector

    def minimise(self) -> None:
        raise NotImplementedError

    def damp(self, curvature: Vector) -> None:
        """Add `curvature` to the diagonal, unless the model bounds its steps by itself."""


class MatrixModel(CoordinateModel):
    """A model whose Hessian is a matrix. A `root` R, with RᵀR = H, keeps twice the digits."""

    def __init__(
        self,
        x: Vector,
        gradient: Vector,
        kinks: Kinks,
        hessian: NDArray[Any],
        root: NDArray[Any] | None = None,
    ) -> None:
        self.x, self.kinks, self._gradient = x, kinks, gradient
        self._hessian = np.ascontiguousarray(hessian)
        self._root = None if root is None else np.ascontiguousarray(root)

    def damp(self, curvature: Vector) -> None:
        self._hessian, self._root = self._hessian + np.diag(curvature), None

    def minimise(self) -> None:
        _core.lasso.minimise_matrix(self._hessian, self._root, self._gradient, *self.kinks, self.x)

    def inverse(self) -> Cholesky:
        return Cholesky(self._hessian) if self._root is None else Cholesky.of_root(self._root)


def _working_set(
    point: Point, kinks: Kinks, stiffest: float, least: int = 0
) -> tuple[Indices, float]:
    """The coordinates in use, and those that most want to leave their kinks: as many again, or
    enough to make `least` in all.

    If more want to, it also gives the factor on the lasso, up to `stiffest`, that holds the others
    back. A step under that penalty does not take up coordinates that later steps would let go.
    """
    if (size := len(point.x)) <= SMALL_SIZE:
        return np.arange(size), 1.0
    chosen, urges, factor = np.empty(size, np.intp), np.empty(size), 1.0
    count, used = _core.lasso.list_eager(point.x, point.gradient, *kinks, chosen, urges)
    room = used + max(LEAST_GROWTH, int(2 * size**0.5), used, least - used)
    if count > room and stiffest > 1:
        ratio = np.partition(urges[:count] / kinks.lasso[chosen[:count]], -room)[-room]
        if ratio < math.inf:
            factor = min(1 + ratio, stiffest)
            terms = factor * kinks.lasso, kinks.bounds, chosen, urges
            count, _ = _core.lasso.list_eager(point.x, point.gradient, *terms)
    if count <= room:
        return chosen[:count], factor
    return np.sort(chosen[np.argpartition(urges[:count], -room)[-room:]]), factor


def _target(objective: Objective, point: Point, chosen: Indices, kinks: Kinks) -> Vector:
    """The minimum of the model, with more curvature if it promises too much or cannot move."""
    gradient = point.gradient[chosen]
    model = objective.coordinate_model(point, chosen, kinks)
    model.minimise()
    promised = abs(gradient @ (point.x[chosen] - model.x))
    if not 0 < promised < MAX_PROMISE * abs(point.value):
        model = objective.coordinate_model(point, chosen, kinks)
        model.damp(gradient / abs(point.value) * gradient / 2)
        model.minimise()
    return model.x


def propose(objective: Objective, point: Point, kinks: Kinks) -> Vector:
    """Where a whole step from `point` would end."""
    x, (chosen, _) = point.x.copy(), _working_set(point, kinks, 1.0)
    if len(chosen):
        x[chosen] = _target(objective, point, chosen, kinks)
    return x


def _search(
    objective: Objective, point: Point, chosen: Indices, target: Vector, kinks: Kinks
) -> Point | None:
    """Backtrack from x[chosen] = `target`. A step too small to judge is taken on trust."""
    length, slope_along = 1.0, _core.lasso.slope_along
    for _ in range(MAX_TRIALS):
        x = point.x.copy()
        if (lasso_change := _core.lasso.step_towards(chosen, target, length, *kinks, x)) is None:
            break
        predicted = slope_along(point.gradient, chosen, point.x, x) + lasso_change
        if predicted > UNSEEN * abs(point.value):
            break
        trial = objective.evaluate(x)
        rise = trial.value - point.value
        blind = -predicted < UNSEEN * abs(point.value) and rise <= VALUE_NOISE * abs(point.value)
        end_slope = slope_along(trial.gradient, chosen, point.x, x) + lasso_change
        if blind or (predicted < 0 and decreases(point, trial, predicted, end_slope)):
            trial.remaining = LEFT * abs(predicted)
            return trial
        if length == 1:
            objective.overshot(trial)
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
def prox_newton(
    objective: Objective, x0: Vector, kinks: Kinks, ample: int = 0, stiffen: bool = False
) -> Iterates:
    """x ← x + t·d, where d minimises ∇fᵀd + dᵀHd/2 + kinks(x + d) on a working set.

    The objective's prox term is `kinks`, and its ``coordinate_model`` gives the quadratic.
    Once the signs settle the steps are Newton's, at Newton's rate. Up to the size `ample`, a
    working set grows faster while most of it stays in use. `stiffen` lets early steps take a
    stiffer lasso, which pays where every coordinate is dear.
    """
    point, idle, least = objective.evaluate(x0), 0, math.inf
    factor, room = math.inf if stiffen else 1.0, 0
    while True:
        yield point
        following = None
        for stiffest in RELAXING * factor, 1.0:
            chosen, factor = _working_set(point, kinks, stiffest, room)
            if len(chosen):
                stiffer = kinks if factor == 1 else Kinks(factor * kinks.lasso, kinks.bounds)
                target = _target(objective, point, chosen, stiffer)
                following = _search(objective, point, chosen, target, kinks)
            if following is not None or factor == 1:
                break
        if not len(chosen):
            return stalled("no coordinate can move")
        if following is not None and following.remaining < IDLE * abs(point.value):
            idle = 0 if following.remaining < least / 2 else idle + 1
            least = min(least, following.remaining)
        if following is None or idle > MAX_IDLE_STEPS:
            point.remaining = 0.0
            return STALLED
        if len(point.x) > SMALL_SIZE:
            before, after = (np.count_nonzero(at.x[chosen]) for at in (point, following))
            kept = after - before > KEPT * (len(chosen) - before)
            room = min(FAST_GROWTH * len(chosen), ample) if kept else 0
        point = following
