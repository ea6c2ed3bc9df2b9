"""How much of the Hessian to build, and when.

Passes give exact gradients, so a rough Hessian only slows the last steps and never biases the
answer. The first one costs about as much as a pass or two. It is rebuilt when the fit has moved
enough to change the curvature, and at a larger budget when the steps made on it have cost more
than a better one would.
"""

import math
from typing import NamedTuple

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine import crosstab, estimates
from fastcvx.linear.engine.pace import Pace
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.losses.base import LOOSE_PIN
from fastcvx.linear.losses.logistic import PAIRS_PER_ROW
from fastcvx.linear.sums.local import LEAST_CHANCE, Sketch, State
from fastcvx.solvers.factor import (
    DAMPING,
    MAX_REFINED,
    Cholesky,
    factor_work,
    refined_root,
)
from fastcvx.solvers.methods.prox_newton import MAX_PROMISE
from fastcvx.solvers.objective import LinearMap, Point, Vector

# Costs are in the units of `threads.split`. These are the interpreter's share of an iteration,
# without L1 and with the many calls of its inner loop, and the vector work for each weight.
STEP_WORK, L1_STEP_WORK, WEIGHT_WORK = 120_000, 400_000, 20
# Below this an exact float64 Hessian is built, so that small fits do not depend on a sample.
SMALL_WORK = 1_000_000
# Such a Hessian counts as this many steps, and a diagonal as at least so many.
SMALL_COST, DIAGONAL_COST = 2.0, 6.0
# Up to the first side a factor is always worth having. One of the second takes a few seconds,
# and Ctrl-C waits for it.
SMALL_SIDE, MAX_FACTOR_SIDE = 64, 6_000
# Within these bounds, a sketch has as many rows as FIRST_BUDGET passes pay for. The proof for L1
# needs twice the digits, which repays twice that.
ROWS_PER_WEIGHT, MAX_ROWS_PER_WEIGHT = 6, 1_500
FIRST_BUDGET = 0.7
# A diagonal needs so many more passes that a factor is worth up to this many. A factor for each
# margin is a far better fallback, so beside that the whole one gets one in WHOLE_SHARE of them.
MAX_FIRST_COST, WHOLE_SHARE = 40, 4
# Once the steps on an estimate have cost as much as it did, a drop in the objective by this share
# of the loss calls for a new one. With more classes, half of it does.
STALE = 0.04
# A good estimate ends a fit within this many steps. After them the next gets GROWTH times the rows,
# and after two such rises it is summed in float64.
SLOW_STEPS, GROWTH = 8, 3
ROUGH_EFFORT = GROWTH**2
# On a path, an estimate goes on to the next C until the steps made on it beyond this many in each
# run have cost as much as it did. Each run adds at least the second, so that none stays for ever.
FREE_STEPS, LEAST_OWED = 2, 0.1
# At this effort every estimate is exact.
MAX_EFFORT = 2**40
# A run that has taken this many steps is crawling along a flat valley.
CRAWL_STEPS = 50
# A sample may miss the few rows that hold a coordinate. So its curvature is raised until it can do
# no more than double and move this far.
MAX_MOVE = 10
# Along a flat direction, L1's pull moves the weights by at most this many times their size. The
# pull of rounding then moves them by next to nothing.
MAX_FLAT_MOVE = 10
# A Gram matrix that the margins share costs this many factorisations, with its inverse.
POOLED_FACTORS = 2
# Factors of their own divide the steps by up to this, and each entry costs so much in a step.
OWN_GAIN, SOLVE_WORK = 8, 2
# So many rows give the diagonal to a tenth, if no column rests on a few of them.
DIAGONAL_ROWS = 1_000
# Pivots below these are spoilt by the rounding of float32, and by damping and pins in float64.
SINGLE_PIVOT, DOUBLE_PIVOT = 1e-5, LOOSE_PIN / 2


class Curvature(NamedTuple):
    """An approximation M of the Hessian, and the rows that it was built from.

    `solve` applies M⁻¹. `damping`, added to the Hessian's diagonal, keeps it solvable where
    columns are collinear.
    """

    sketch: Sketch
    solve: LinearMap | None = None
    damping: Vector | float = 0.0


class CurvatureBudget:
    """Builds the estimates of one run, and says when the latest is due to be replaced.

    Attributes
    ----------
    latest : Curvature
    pass_work : float
        The cost of one step.
    pace : Pace
    steps : int
        The gradients and products that the method has taken, which its objective counts here.
    close_columns : bool
        Whether the next estimate is searched for nearly dependent columns.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        self._problem, self._sums, self._seed = problem, problem.sums, seed
        self.latest, self.steps = Curvature(Sketch(problem.sums)), 0
        step_work = L1_STEP_WORK if problem.kinks else STEP_WORK
        self.pass_work = self._sums.work + step_work + WEIGHT_WORK * problem.dimension
        self._first_budget = FIRST_BUDGET * (2 if problem.kinks else 1) * self.pass_work
        self._effort, self._single, self._exact = 1, True, False
        self._always_exact, self.close_columns = False, True
        self._lengths: Vector | None = None
        self._built_value, self._built_steps, self._built_cost = math.inf, 0, 0.0
        self._owed, self.pace, self._apart = 0.0, Pace(), False

    @property
    def _in_single(self) -> bool:
        return not self._exact and self._single and self._effort < ROUGH_EFFORT

    def due(self, point: Point) -> bool:
        """Whether to rebuild at `point`. Slow progress also raises the budget."""
        if self._built_value == math.inf:
            return True
        steps = self.steps - self._built_steps
        if steps < 2 * self._built_cost and self.pace.steps_left() < self._built_cost:
            return False  # The run should end for less than a new estimate.
        if steps >= SLOW_STEPS + GROWTH * max(self._built_cost, self._effort) * (not self._exact):
            self._effort = min(GROWTH * self._effort, MAX_EFFORT)
            return True
        # The drop in the objective measures the curvature-weighted change of the margins.
        drop = (self._built_value - point.value) / max(point.cache.loss, 1e-300)
        rent = steps / max(self._built_cost, SMALL_COST)
        return rent >= 0.5 and drop * rent**3 > STALE / min(self._sums.loss.pairs, 2)

    def resume(self, earlier: "CurvatureBudget", point: Point, usable: bool) -> bool:
        """Go on from the run at an `earlier` C. True if its estimate serves as the one at `point`.

        A new estimate that was slow at once raises the effort of the rest of the path.
        """
        extra, cost = earlier.steps - earlier._built_steps - FREE_STEPS, earlier._built_cost
        slow = extra > cost and not earlier._owed and not earlier._exact
        self._effort = min(earlier._effort * GROWTH**slow, MAX_EFFORT)
        self._lengths, owed = earlier._lengths, earlier._owed + max(extra, LEAST_OWED)
        if serves := usable and owed < cost:
            rows, chosen = earlier.latest.sketch
            rows = self._sums if chosen is None else rows.with_strength(self._sums.strength)
            self._built(point, Sketch(rows, chosen), cost)
            self._exact, self._owed = earlier._exact, owed
        return serves

    def row_work(self, size: int) -> float:
        pairs = self._sums.loss.pairs
        return self._sums.gram_work(size, self._single) * min(pairs, PAIRS_PER_ROW) + 2 * pairs

    def _least_work(self, side: int) -> float:
        """The cost of factors of `side` from the smallest useful sketch."""
        size, dimension = self._problem.scaling.size, self._problem.dimension
        least = min(self._sums.rows, ROWS_PER_WEIGHT * dimension) * self.row_work(size)
        return least + dimension / side * factor_work(side)

    @property
    def _affordable_passes(self) -> float:
        """A long run may spend twice its steps so far, unless it should end for less."""
        left = max(self.pace.steps_left(), self.steps / 2) if self.steps else 0
        return max(MAX_FIRST_COST * self._effort, min(2 * self.steps, left))

    def affords_factor(self, side: int | None = None) -> bool:
        """Whether factors of `side`, by default one for each margin, are within the budget."""
        size, budget = self._problem.scaling.size, self._affordable_passes
        side = side or size
        if side > MAX_FACTOR_SIDE or self._problem.dimension * side > 4 * MAX_FACTOR_SIDE**2:
            return False
        if side <= SMALL_SIDE:
            return True
        if side > size and self.affords_factor():
            budget /= WHOLE_SHARE
        return self._least_work(side) <= budget * self.pass_work

    def crosstab_plan(self) -> crosstab.Plan | None:
        """The plan for a cross-tabulation of the fields, if there is no better estimate."""
        problem = self._problem
        if not self._sums.fields:
            return None
        plan = crosstab.plan(problem, self.pass_work, self._effort, MAX_FACTOR_SIDE)
        for side in problem.dimension, problem.scaling.size:
            if self.affords_factor(side):
                # Only a whole factor tells close columns apart, which may be why a run is slow.
                slow = side == problem.dimension and self._effort >= ROUGH_EFFORT
                return None if slow or self._least_work(side) < plan.work else plan
        return plan if plan.work <= self._affordable_passes * self.pass_work else None

    def build_work(self) -> float | None:
        """The cost of the next estimate, or None if that is only a diagonal."""
        if (plan := self.crosstab_plan()) is not None:
            return plan.work
        if self.affords_factor(self._problem.dimension):
            return self._least_work(self._problem.dimension)
        if self._affords_pooled():
            return self._pooled_work()
        return self._least_work(self._problem.scaling.size) if self.affords_factor() else None

    def _draw(self, point: Point, size: int, side: int) -> State:
        """Choose the rows for factors of `side` on `size` positions, and give their state."""
        sums, pairs = self._sums, self._sums.loss.pairs
        self._exact = sums.rows * pairs * sums.gram_work(size, False) <= SMALL_WORK
        if self._exact and side <= SMALL_SIDE:
            self._built(point, Sketch(sums), SMALL_COST)
            return point.cache.state
        row_work = self.row_work(size)
        affordable = min(
            self._first_budget / row_work, sums.spare_rows, MAX_ROWS_PER_WEIGHT * size * sums.width
        )
        rows = self._effort * max(affordable, ROWS_PER_WEIGHT * size * (sums.width + 0.5))
        self._exact |= self._always_exact or (rows > sums.rows * pairs and self._effort > 1)
        uneven, most = self._effort > 1 or not self._problem.statistics.even, 2 * rows > sums.rows
        sketch = Sketch(sums)
        # Thinning samples the rows of each pair, so it needs their lengths even if all are kept.
        if not self._exact and (not most or (uneven and sums.loss.thins)):
            # No row's chance is far below the mean, so this many draws keep them all.
            sketch = self._sketch(point, int((2 + 1 / LEAST_CHANCE) * sums.rows if most else rows))
        work = sketch.sums.rows * row_work + size * sums.width / side * factor_work(side)
        cost = SMALL_COST if work < SMALL_WORK else (work + STEP_WORK) / self.pass_work
        self._built(point, sketch, cost)
        return sketch.state(point.cache.state)

    def _built(self, point: Point, sketch: Sketch, cost: float) -> None:
        self.latest = Curvature(sketch)
        self._built_value, self._built_cost, self._built_steps = point.value, cost, self.steps
        self._owed = 0.0

    def hessian(self, point: Point, scaling: Scaling, coordinates: Indices | slice) -> Array:
        """A new estimate of the Hessian on the positions of `scaling`, which has `coordinates`."""
        problem = self._problem
        state = self._draw(point, scaling.size, scaling.size * self._sums.width)
        precision = not self._exact, self._in_single
        hessian: Array = self.latest.sketch.sums.hessian(state, scaling, *precision)
        diagonal = hessian.reshape(-1)[:: len(hessian) + 1]
        diagonal += problem.ridge[coordinates]
        if not self._exact and self._effort < ROUGH_EFFORT and problem.kinks is None:
            reach = MAX_MOVE + np.abs(point.x[coordinates])
            np.maximum(diagonal, np.abs(point.gradient[coordinates]) / reach, out=diagonal)
        self._sums.loss.pin(hessian, scaling.count if problem.kinks else 0)
        return hessian

    def root(
        self, point: Point, scaling: Scaling, coordinates: Indices | slice, factor: Cholesky
    ) -> Array | None:
        """A root of that Hessian that tells close columns apart, if its `factor` cannot."""
        wide = (scaling.size - self._sums.rows) * self._sums.width > MAX_REFINED
        if wide or factor.pivot >= (SINGLE_PIVOT if self._in_single else DOUBLE_PIVOT):
            return None
        problem, sketch, width = self._problem, self.latest.sketch, self._sums.width
        state, ridge = sketch.state(point.cache.state), problem.ridge[coordinates]
        bounded = False
        if problem.by_column.l1 and problem.kinks and (bounded := point.cache.exact is not None):
            damping = problem.kinks.lasso / (MAX_FLAT_MOVE * np.abs(point.x).max())
            self.latest, ridge = Curvature(sketch, damping=damping), ridge + damping[coordinates]
        hessian = sketch.sums.hessian(state, scaling)
        sizes = np.sqrt(hessian.diagonal()).reshape(-1, width)
        sizes[: scaling.count] += np.abs(scaling.center * scaling.unit)[:, None] * sizes[-1]
        hessian.reshape(-1)[:: len(hessian) + 1] += ridge
        pinned = hessian.copy()
        self._sums.loss.pin(pinned, scaling.count if problem.kinks else 0, 0.0)
        # A pin is the same throughout the block of its position.
        pins = (pinned - hessian).diagonal()[::width].repeat(width)

        def product(vector: Vector) -> Vector:
            totals = sketch.sums.product(state, scaling.to_weights(vector))
            image = scaling.pull_back(totals, width) + ridge * vector
            return np.asarray(image + pins * vector.reshape(-1, width).sum(axis=1).repeat(width))

        return refined_root(pinned, product, sizes.ravel(), ridge, bounded)

    def at(self, point: Point) -> Curvature:
        """The latest estimate of the whole Hessian, rebuilt if that is due."""
        self.pace.note(self.steps, point.value)
        if self.latest.solve is None or self.due(point):
            damping: Vector | float = DAMPING * point.cache.loss
            if (plan := self.crosstab_plan()) is not None:
                self._exact = False
                self._built(point, Sketch(self._sums), plan.work / self.pass_work)
                solve = crosstab.whole_inverse(self._problem, point, plan)
                solve = estimates.centred(self._problem, solve)
            elif self.affords_factor(self._problem.dimension):
                solve = factor = self._whole(point, self._sums.loss.undershoot)
                damping = factor.damping
            else:
                solve = estimates.centred(self._problem, self._partial(point))
                self._exact = False
            self.latest = Curvature(self.latest.sketch, solve, damping)
        return self.latest

    def _whole(self, point: Point, undershoot: float) -> Cholesky:
        """Steps that promise a large share of the loss are lengthened, by up to `undershoot`."""
        terms, gradient = (point, self._problem.scaling, slice(None)), point.gradient
        factor = Cholesky(hessian := self.hessian(*terms))
        if self._in_single and factor.pivot < SINGLE_PIVOT:
            self._single = False
            return self._whole(point, undershoot)
        # Close columns show in the first estimate. Later, pivots also fade as classes separate.
        suspected = self.close_columns or (self._problem.penalised and self.steps > CRAWL_STEPS)
        root = self.root(*terms, factor) if suspected else None
        self.close_columns = root is not None
        factor = factor if root is None else Cholesky.of_root(root)
        promised = float(gradient.dot(factor(gradient))) / 2
        if not promised < MAX_PROMISE * point.value:
            # With this much more curvature, no coordinate promises more than the whole value.
            hessian.reshape(-1)[:: len(hessian) + 1] += gradient / point.value * gradient / 2
            return Cholesky(hessian)
        factor.scale += min(2 * promised / (point.cache.loss or 1), undershoot)
        return factor

    def exact(self, point: Point) -> LinearMap:
        """The inverse of the Hessian of all the rows."""
        self._always_exact = True
        factor = self._whole(point, 0.0)
        self.latest = Curvature(self.latest.sketch, factor, factor.damping)
        return factor

    def _partial(self, point: Point) -> LinearMap:
        """The best of `estimates` that is worth its cost."""
        problem, sums, size = self._problem, self._sums, self._problem.scaling.size
        if self._pools():
            rows = max(ROWS_PER_WEIGHT * size, self._first_budget / sums.gram_work(size, True))
            sketch = self._sketch(point, int(rows)) if 2 * rows < sums.rows else Sketch(sums)
            self._built(point, Sketch(sums), self._pooled_work() / self.pass_work + SLOW_STEPS)
            return estimates.pooled(problem, point, sketch)
        if self.affords_factor():
            self._draw(point, size, size)
            single = self._effort < ROUGH_EFFORT
            return estimates.by_margin(problem, point, self.latest.sketch, single)
        sampled = problem.statistics.even and min(sums.rows / 2, sums.spare_rows) > DIAGONAL_ROWS
        sketch = self._sketch(point, DIAGONAL_ROWS) if sampled and sums.local else Sketch(sums)
        self._built(point, Sketch(sums), max(DIAGONAL_COST, 2 * self.steps))
        return estimates.diagonal(problem, point, sketch)

    def _pooled_work(self) -> float:
        size = self._problem.scaling.size
        rows = min(self._sums.rows, ROWS_PER_WEIGHT * size)
        return rows * self._sums.gram_work(size, True) + POOLED_FACTORS * factor_work(size)

    def _affords_pooled(self) -> bool:
        sums, budget = self._sums, self._affordable_passes * self.pass_work
        # Sparse columns belong to some classes more than to others, which pooling would hide.
        dense = sums.local is not None and sums.local.design.dense
        fits = dense and self._problem.scaling.size <= MAX_FACTOR_SIDE
        return fits and sums.width > 1 and self._pooled_work() <= budget

    def _pools(self) -> bool:
        """Whether the margins share a Gram matrix. They do until that has taken as many steps as
        factors of their own would cost, and looks like taking more."""
        if self.affords_factor():
            size, left = self._problem.scaling.size, min(self.pace.steps_left(), 1e9)
            cost = self._least_work(size) / self.pass_work
            step = 1 + SOLVE_WORK * size * self._problem.dimension / self.pass_work
            slow = self.steps >= cost and left > cost + step * max(left / OWN_GAIN, SLOW_STEPS / 2)
            self._apart |= slow or self._effort >= ROUGH_EFFORT
        return not self._apart and self._affords_pooled()

    def _sketch(self, point: Point, count: int) -> Sketch:
        if self._lengths is None and (self._effort > 1 or not self._problem.statistics.even):
            # Long standard rows hold the rare columns and the outliers.
            self._lengths = self._sums.row_squares(self._problem.scaling)
        self._seed += 1
        return self._sums.sketch(point.cache.state, count, self._seed, self._lengths)
