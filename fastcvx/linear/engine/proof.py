"""The proof of the gap: a feasible dual point near the slopes of the model's own losses.

Those slopes r are a dual point but for two flaws. With an intercept, each class's slopes must sum
to zero; and any gradient left in a column is charged against its penalty alone, which is harsh
where units are large and fatal without a penalty. Both are mended by moving to ``r + D·X·d`` for a
Newton-like step d. That move need only touch the rows of the Hessian's sketch, so on large data
the proof costs a fraction of a pass. Columns without a penalty among others that have one are
balanced like the intercept, by an exact step of their own.

Rounded margins move the value, and with it the bound: that is the proof's `error`. Each entry of
Xᵀr is also known only to a few ulps of the terms that it sums, and may be moved by that much. A
further correction would make such a move at the cost of its square over the curvature, so this
slack hides nothing unless some `loose_columns` are all but dependent.
"""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.blas import idamax

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.engine.curvature import Curvature
from fastcvx.linear.engine.problem import MARGIN_ROUNDING, Problem
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.linear.sums.local import State
from fastcvx.linear.sums.passes import DIVERGENCE_PER_CHI_SQUARE, SAFE_SHARE
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Point, Vector

# An error within this share of the wanted gap is not worth a pass to measure.
NEGLIGIBLE = 0.01
# An exact gradient keeps this share of its slack, for the rounding of its far smaller correction.
EXACT_SLACK = 1e-3
# With this share of the value left, a step may chase rows that add no more than the slack. As much
# damping holds it back.
SETTLED = 1e-13
# The step's error may take this share of the wanted gap, which leaves the rest to the point's own.
STEP_SHARE = 1 / 6
# A preconditioner that needs more products than this is too stale to prove anything.
MAX_PRODUCTS = 30
# The step that balances more coordinates than this would take seconds.
MAX_BALANCED = 2_500
# A model that fits has odds of 1 against each label in the mean, so `shrinkage` is about this many
# times the loss.
USUAL_ODDS = 4


class Proof(NamedTuple):
    """The optimum is at least ``bound − error``. `gap` is value − bound, free of cancellation.

    `distance` bounds the divergence of its dual point from the slopes, before any scaling.
    """

    bound: float
    error: float
    gap: float
    distance: float


def slope_mass(problem: Problem, loss: float) -> float:
    """A bound on Σ|r|·|x| for a column with a mean square of 1, as ℓ′² ≤ 2·smoothness·ℓ."""
    smoothness, mass = problem.sums.loss.smoothness, problem.sums.mass
    if smoothness == math.inf:
        return mass + loss
    return math.sqrt(2 * smoothness * loss) * math.sqrt(mass)


def rounding_error(problem: Problem, point: Point, wanted: float) -> float:
    """What rounding may have added to a bound that was proven at `point`."""
    error = point.cache.blur * slope_mass(problem, point.cache.loss)
    if error > NEGLIGIBLE * wanted:
        error = min(error, margin_error(problem, point, point.cache.exact))
    return ROUNDING * point.value + error


def margin_error(problem: Problem, point: Point, exact: Indices | None = None) -> float:
    """What rounded margins do to the loss, if the intercept and `exact` columns are spared."""
    sizes = problem.sums.magnitudes(point.cache.state, problem.scaling)
    if exact is not None:
        sizes[exact] = sizes[problem.scaling.count :] = 0
    return MARGIN_ROUNDING * float(sizes @ np.abs(point.x).reshape(len(sizes), -1).max(axis=1))


def _is_held(problem: Problem, point: Point, grips: Any, wanted: float) -> Any:
    """Whether the penalty alone limits what rounding hides in the gradient of such columns."""
    noise = ROUNDING * slope_mass(problem, point.cache.loss)
    by_l2 = noise <= math.sqrt(NEGLIGIBLE * wanted) * grips[0]
    return by_l2 | (noise * point.value <= NEGLIGIBLE**0.5 * wanted * grips[1])


def loose_columns(problem: Problem, point: Point, wanted: float) -> Indices:
    """The columns whose penalty is too weak, for their units, to absorb their rounding."""
    if _is_held(problem, point, problem.least_grips, wanted):
        return np.zeros(0, np.intp)
    return np.flatnonzero(~_is_held(problem, point, problem.grips, wanted))


def balanced_columns(problem: Problem) -> Indices:
    """The free columns, unless the method's own curvature covers them, or they are too many."""
    if not problem.penalised and problem.kinks is None:
        return np.zeros(0, np.intp)
    return problem.free[: None if len(problem.free) * problem.sums.width <= MAX_BALANCED else 0]


def _to_balance(problem: Problem, point: Point, wanted: float) -> Indices:
    """The coordinates of `balanced_columns`, but for those whose bounds limit their gain."""
    if not len(columns := balanced_columns(problem)):
        return columns
    free = problem.coordinates(columns)
    if problem.kinks is None or (kinks := problem.kinks.take(free)).bounds is None:
        return free
    gains = kinks.violation(point.x[free], point.gradient[free]) * np.ptp(kinks.bounds, axis=0)
    return free[~(gains <= NEGLIGIBLE * wanted / len(free)) & (kinks.bounds[0] < kinks.bounds[1])]


def _without(gradient: Vector, coordinates: Indices) -> Vector:
    if len(coordinates):
        gradient = gradient.copy()
        gradient[coordinates] = 0
    return gradient


def plain_gap(problem: Problem, point: Point) -> float:
    """The gap that the slopes would prove as they are, if the classes and free columns were
    balanced and the odds against the labels were usual."""
    gradient, loss = _without(point.gradient, _to_balance(problem, point, 0.0)), point.cache.loss
    shrinkage = (USUAL_ODDS * loss, 0.0) if problem.sums.loss.kernel() else None
    return problem.penalty.gap(point.x[: problem.weighted], gradient, loss, shrinkage=shrinkage)


def prove(problem: Problem, point: Point, curvature: Curvature, wanted: float) -> Proof | None:
    """A lower bound on the optimum from any `point`, or None if its dual point is not feasible.

    The correction is solved with `curvature` until a gap of `wanted` is in reach. A curvature
    without `solve` only balances the classes.
    """
    if not 0 < point.cache.loss < math.inf:
        return None
    proof = _attempt(problem, point, curvature, wanted)
    if proof is None and curvature.solve and point.remaining < SETTLED * point.value:
        damped = curvature._replace(damping=curvature.damping + SETTLED * point.cache.loss)
        proof = _attempt(problem, point, damped, wanted)
    return proof


def prove_by_step(problem: Problem, point: Point, step: Vector, wanted: float) -> Proof | None:
    """The same from Newton's exact `step` under a smooth penalty, which needs no more solving."""
    if not (0 < point.cache.loss < math.inf and _is_short(problem, step)):
        return None
    totals = problem.sums.correction(point.cache.state, problem.scaling.to_weights(step))
    distance = float(totals[-1])
    gradient = problem.scaling.pull_back(totals, problem.sums.width) + point.gradient
    if not (distance < math.inf and _is_balanced(problem, point, gradient)):
        return None
    gap = problem.penalty.gap(point.x[: problem.weighted], gradient, point.cache.loss, distance)
    return Proof(point.value - gap, rounding_error(problem, point, wanted), gap, distance)


def prove_without_pass(problem: Problem, point: Point, wanted: float) -> Proof | None:
    """The same where only the classes need balancing. What that does to the other gradients is not
    measured but bounded, by Cauchy and Schwarz. It suits a logistic loss without bounds."""
    sums, (loss, state, *_), first = problem.sums, point.cache, problem.weighted
    if not 0 < loss < math.inf:
        return None
    hessian, imbalance = sums.intercept_hessian(state), point.gradient[first:]
    sums.loss.pin(pinned := hessian.copy())
    shift = Cholesky(pinned)(imbalance)
    left, square = point.gradient.copy(), abs(float(shift @ imbalance))
    left[first:] -= hessian @ shift
    if not (2 * abs(shift[idamax(shift)]) <= SAFE_SHARE and _is_balanced(problem, point, left)):
        return None
    distance, doubt = DIVERGENCE_PER_CHI_SQUARE * square, math.sqrt(square * sums.mass) / 2
    terms = point.x[:first], left, loss, distance, None
    gap = problem.penalty.gap(*terms, doubt=problem.widest * doubt)
    if gap > wanted:
        shrinkage = sums.total_at(LocalSums.shrinkage, state).tolist()
        gap = problem.penalty.gap(*terms, shrinkage, problem.widest * doubt)
    return Proof(point.value - gap, rounding_error(problem, point, wanted), gap, distance)


def _attempt(problem: Problem, point: Point, curvature: Curvature, wanted: float) -> Proof | None:
    gap_of, free = _Gaps(problem, point, curvature), _to_balance(problem, point, wanted)
    step, left = None, point.gradient
    for step, left in itertools.islice(_steps(problem, point, curvature), MAX_PRODUCTS):  # noqa: B007
        # Half of the slack is kept for the rounding of the correction itself.
        if gap_of(_without(left, free), 0.0, STEP_SHARE * wanted, 0.5) <= STEP_SHARE * wanted:
            break
    gradient, distance = _corrected(problem, point, curvature, step, left, free)
    if not distance < math.inf:
        return None
    gap = gap_of(gradient, distance, wanted, 1.0)
    error = rounding_error(problem, point, wanted) if gap < point.value else 0.0
    if gap_of.excused and (problem.kinks is not None or point.cache.exact is not None):
        # Under L1, or between close columns, the way to the optimum may have next to no curvature.
        error += float(gap_of.slack @ np.abs(point.x))
    return Proof(point.value - gap, error, gap, distance)


class _Gaps:
    """The gap of a dual point by its gradient and distance, with slack where that decides."""

    def __init__(self, problem: Problem, point: Point, curvature: Curvature) -> None:
        self._problem, self._point, self._sketch = problem, point, curvature.sketch
        self.excused = False

    @cached_property
    def slack(self) -> Vector:
        # A huge value in a row that is fitted perfectly adds no error, and excuses nothing.
        problem, sketch, (_, state, _, exact) = self._problem, self._sketch, self._point.cache
        sizes = sketch.sums.magnitudes(sketch.state(state), problem.scaling)
        if exact is not None:
            sizes[exact] *= EXACT_SLACK
        return np.repeat(2 * ROUNDING * sizes, problem.sums.width)

    @cached_property
    def shrinkage(self) -> Any:
        return self._problem.sums.total_at(LocalSums.shrinkage, self._point.cache.state).tolist()

    def __call__(self, gradient: Vector, distance: float, wanted: float, share: float) -> float:
        problem, point, loss = self._problem, self._point, self._point.cache.loss
        gap = partial(problem.penalty.gap, point.x[: problem.weighted], gradient, loss, distance)
        plain, self.excused = gap(), False
        if plain > wanted and problem.by_column.l1:
            gap = partial(gap, shrinkage=self.shrinkage)
            plain = gap()
        if plain <= wanted or _is_held(problem, point, problem.least_grips, wanted):
            return plain
        most = 2 * ROUNDING * slope_mass(problem, loss) * problem.largest_reach
        balances = len(balanced_columns(problem)) > 0
        self.excused = balances or gap(np.full(len(gradient), most)) <= wanted
        return gap(share * self.slack) if self.excused else plain


def _steps(problem: Problem, point: Point, curvature: Curvature) -> Iterator[tuple[Vector, Vector]]:
    """Ever better Newton steps on the sketch, each with the gradient that it should leave.

    They keep the signs, and `solve` must not move the coordinates that are on a kink.
    """
    if curvature.solve is None:
        return
    sums, state = curvature.sketch.sums, curvature.sketch.state(point.cache.state)
    ridge = problem.ridge + curvature.damping
    ridge[problem.weighted :] += ROUNDING * point.cache.loss
    target = -point.gradient
    if problem.kinks is None:
        sums.loss.centre(target.reshape(-1, sums.width))  # No step can mend a shift.
    else:
        target -= problem.kinks.lasso * np.sign(point.x)
    steps = conjugate_gradients(
        lambda vector: problem.loss_product(sums, state, vector) + ridge * vector,
        target,
        curvature.solve,
    )
    untouched = point.gradient + target
    for step, residual, _ in steps:
        yield step, untouched - residual - ridge * step


def _corrected(
    problem: Problem,
    point: Point,
    curvature: Curvature,
    step: Vector | None,
    left: Vector,
    free: Indices,
) -> tuple[Vector, float]:
    """The gradient and the distance after the correction by `step`, which leaves the gradient
    `left`, and by the change of intercepts and `free` coordinates that balances them."""
    first, tolerance = problem.weighted, ROUNDING * point.cache.loss
    unbalanced = len(free) or any(abs(each) > tolerance / 2 for each in left[first:].tolist())
    if step is None and not unbalanced:
        return left, 0.0
    sums, state = curvature.sketch.sums, curvature.sketch.state(point.cache.state)
    balance = np.zeros(len(left))
    if unbalanced:
        moved, hessian = _free_hessian(problem, sums, state, free)
        # A class that is fitted perfectly is balanced to rounding, and needs no step.
        hessian.reshape(-1)[:: len(hessian) + 1][len(free) :] += tolerance
        balance[moved] = -Cholesky(hessian)(left[moved])
    whole = balance if step is None else step + balance
    totals = sums.correction(state, problem.scaling.to_weights(whole))
    distance, gradient = float(totals[-1]), left.copy()
    # The products that made up a long step are the correction. Their sum, rounded into one vector,
    # is near enough to give the distance but not the gradient.
    if step is None or _is_short(problem, step):
        gradient = problem.scaling.pull_back(totals, sums.width) + point.gradient
    elif unbalanced:
        gradient += problem.loss_product(sums, state, balance)
    return gradient, distance if _is_balanced(problem, point, gradient) else math.inf


def _is_short(problem: Problem, step: Vector) -> bool:
    return bool(problem.largest_reach * abs(step[idamax(step)]) < 1)


def _is_balanced(problem: Problem, point: Point, gradient: Vector) -> bool:
    imbalance, tolerance = gradient[problem.weighted :], ROUNDING * point.cache.loss
    # The classes' slopes sum to zero, so their mean is rounding.
    problem.sums.loss.centre(imbalance.reshape(-1, problem.sums.width))
    return all(abs(each) <= tolerance for each in imbalance.tolist())


def _free_hessian(problem: Problem, sums: Sums, state: State, free: Indices) -> tuple[Any, Array]:
    """The coordinates `free` followed by the intercepts, and the loss's Hessian on them."""
    if not len(free):
        sums.loss.pin(hessian := sums.intercept_hessian(state))
        return slice(problem.weighted, None), hessian
    scaling = problem.scaling.take(np.unique(free // sums.width))
    hessian, covered = sums.hessian(state, scaling), problem.coordinates(scaling.positions)
    sums.loss.pin(hessian, scaling.count, 0.0)
    kept = np.isin(covered, free) | (covered >= problem.weighted)
    return covered[kept], hessian[np.ix_(kept, kept)]
