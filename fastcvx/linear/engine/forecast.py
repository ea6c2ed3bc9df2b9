"""What each way to the optimum of an L2 fit should cost, in the units of `threads.split`.

A forecast need only be right to a factor of two or so. Dual ascent, whose cost is the least
certain, is also watched as it runs, and hands over once it looks dearer than the others.
"""

import math

import numpy as np

from fastcvx.linear.data.rows import BLAS_SPEED
from fastcvx.linear.engine.curvature import SMALL_WORK, CurvatureBudget
from fastcvx.linear.engine.problem import Problem
from fastcvx.solvers.factor import factor_work

# On a diagonal, L-BFGS takes this many steps, and so many more for each unit of the root of the
# coupling, until a crawl has paid for something better.
LEAST_STEPS, STEPS_PER_ROOT, MOST_STEPS = 15, 10, 500
# On a factor of the Hessian it takes at most this many, and builds the factor so many times.
FACTOR_STEPS, BUILDS = 20, 2
# The span of the rows is of use up to this many rows, whose products fill 200 MB. Finding it and
# fitting a second problem there takes this much of the interpreter.
MAX_ROW_SPACE, SECOND_FIT_WORK = 5_000, 2_000_000
# Dual ascent takes this many sweeps where rows do not interact, and so many more for each unit of
# the coupling. It seldom takes more than the last number over the rows' own share of their length.
LEAST_SWEEPS, SWEEPS_PER_COUPLING, WIDE_SWEEPS = 6, 0.5, 12
# A sweep runs on one thread. It also pays for each row and each of its classes, and reads dense
# weights once for each row where a pass reads them once for a tile.
SERIAL, ROW_WORK, CLASS_WORK, DENSE_WEIGHT_WORK = 2, 150, 20, 2
# Only dual ascent can be abandoned early, so it is tried even if it looks this many times dearer.
DOUBT = 1.5
# The interpreter's share of a sweep and its revisits.
SWEEP_CALLS_WORK = 600_000
# In cache, one unit pays for this many entries of a Gram matrix. A row's overhead is that of as
# many more columns.
EXACT_SPEED = 12


def exact_work(problem: Problem) -> float:
    """An exact Hessian and its factor, from a dense copy of the rows."""
    sums, size = problem.sums, problem.scaling.size
    grams = sums.rows * sums.loss.pairs * size * (size / EXACT_SPEED + 1)
    return grams + factor_work(problem.dimension)


def affords_exact(problem: Problem) -> bool:
    """Whether every column has a smooth penalty, and exact Hessians are the quickest way."""
    local, smooth = problem.sums.local, problem.penalised and problem.kinks is None
    if not smooth or local is None or local.kernel is None or local.defers or len(problem.free):
        return False
    return exact_work(problem) <= SMALL_WORK


def coupling(problem: Problem) -> float:
    """The mean of ``cᵢ·‖xᵢ‖²/l2``: how far a row's dual variable moves its own margin."""
    sums, statistics = problem.sums, problem.statistics
    square = float(statistics.spread @ statistics.spread + statistics.center @ statistics.center)
    return square * sums.mass / sums.rows / problem.by_column.l2


def primal_work(problem: Problem, budget: CurvatureBudget) -> float:
    """L-BFGS, on the estimate of the Hessian that it would start with."""
    steps = min(LEAST_STEPS + STEPS_PER_ROOT * math.sqrt(coupling(problem)), MOST_STEPS)
    if (build := budget.build_work()) is None:
        return steps * budget.pass_work
    return BUILDS * build + min(steps, FACTOR_STEPS) * budget.pass_work


def row_space_work(problem: Problem, budget: CurvatureBudget) -> float:
    """The same in the span of the rows, as a share of it, after the products of all their pairs."""
    sums = problem.sums.local
    if sums is None or not sums.design.dense or sums.rows > min(sums.columns, MAX_ROW_SPACE):
        return math.inf
    products = sums.rows**2 * sums.columns / BLAS_SPEED + factor_work(sums.rows)
    return SECOND_FIT_WORK + products + primal_work(problem, budget) * sums.rows / sums.columns


def row_work(problem: Problem) -> float:
    """One row's step of dual ascent."""
    sums = problem.sums
    dense = sums.local is not None and sums.local.design.dense
    weights = dense * DENSE_WEIGHT_WORK * (problem.dimension - problem.scaling.size)
    return sums.work / sums.rows + ROW_WORK + CLASS_WORK * sums.width + weights


def sweep_work(problem: Problem) -> float:
    return SERIAL * problem.sums.rows * row_work(problem) + SWEEP_CALLS_WORK


def dual_work(problem: Problem) -> float:
    """Rows share what lies in the largest columns, as many as there are rows. The rest of a row's
    length is its own, and lets its dual variable move without the others."""
    sweeps, rows = LEAST_SWEEPS + SWEEPS_PER_COUPLING * coupling(problem), problem.sums.rows
    if rows < problem.sums.columns and sweeps > WIDE_SWEEPS:
        squares = np.partition(problem.statistics.sizes**2, -rows)
        sweeps = min(sweeps, WIDE_SWEEPS * (squares.sum() / squares[:-rows].sum()) ** 0.5)
    return sweeps * sweep_work(problem)
