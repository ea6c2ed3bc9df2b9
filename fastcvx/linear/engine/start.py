"""Where a fit starts: the optimum of a much smaller problem, if there is one to be had."""

import itertools
import math

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf

from fastcvx.linear.data.arrays import aligned
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.engine.forecast import primal_work, row_space_work
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.proof import plain_gap
from fastcvx.linear.engine.second_order import second_order
from fastcvx.linear.penalty import ColumnPenalty
from fastcvx.linear.sums import Sums
from fastcvx.linear.sums.moments import ColumnStatistics
from fastcvx.solvers.objective import Vector

# The first fit is made on this share of the rows, if that leaves enough rows for each weight and
# a pass costs more than the interpreter's share of that fit.
SAMPLE_SHARE, SAMPLE_ROWS_PER_WEIGHT, MIN_SAMPLED_WORK = 0.06, 12, 1_000_000
# In units of one row's cost: a ridge that keeps a separable sample's fit finite, and the error for
# each weight at which that fit is well within its own statistical error.
SAMPLE_PRIOR, SAMPLE_ERROR = 0.05, 0.01
# Only a sample that misleads needs more steps than this.
MAX_SAMPLE_STEPS = 30
# This share of the largest product makes the rows independent, and the fit on them leaves most of
# the tolerance to that change.
ROW_DAMPING, ROW_SPACE_SHARE = 1e-13, 0.3
# That fit is given up after this many steps, which only rounding would make it need.
MAX_ROW_STEPS = 600


def draw_sample(sums: Sums, seed: int) -> Sums | None:
    """Rows for a first, cheap fit, if the data is large enough to gain from one."""
    rows = int(min(sums.rows * SAMPLE_SHARE, sums.spare_rows))
    enough = rows >= SAMPLE_ROWS_PER_WEIGHT * (sums.columns + 1) * sums.width
    return sums.sample(rows, seed) if enough and sums.work > MIN_SAMPLED_WORK else None


def first_guess(objective: LinearObjective, sample: Sums | None) -> Vector | None:
    """A start from fewer rows if the data is tall, or from fewer columns if it is wide."""
    if sample is not None:
        return _fit_sample(objective.problem, sample, objective.seed)
    return fit_row_space(objective) if objective.dual is None else None


def _fit_sample(problem: Problem, sample: Sums, seed: int) -> Vector:
    terms = problem.statistics, problem.by_column, problem.scaling
    return sample.with_strength(problem.sums.strength).run(_fit_roughly, terms, seed)


def _fit_roughly(
    sample: Sums, terms: tuple[ColumnStatistics, ColumnPenalty, Scaling], seed: int
) -> Vector:
    row_mass = sample.mass / sample.rows
    problem = Problem.of(sample, *terms).stiffer(SAMPLE_PRIOR * row_mass)
    small, smaller = LinearObjective(problem), draw_sample(sample, seed)
    x = best_start(small, None if smaller is None else _fit_sample(problem, smaller, seed))
    for point in itertools.islice(second_order(small, x), MAX_SAMPLE_STEPS):
        if point.remaining < SAMPLE_ERROR * row_mass * problem.dimension:
            break
    return point.x


def fit_row_space(objective: LinearObjective) -> Vector | None:
    """With L2 the optimum is a combination of the rows. If XXᵀ = LLᵀ, the fit u on the square
    matrix L has the same objective, and the weights are XᵀL⁻ᵀu. The columns of X are first
    scaled so that they all have the same ridge. None says that this is no quicker."""
    whole, sums = objective.problem, objective.problem.sums.local
    if sums is None or whole.kinks or not whole.penalised or len(whole.free):
        return None
    work = row_space_work(whole, objective.budget)
    if work == math.inf or work > primal_work(whole, objective.budget):
        return None
    design, scaling = sums.design, objective.problem.scaling
    penalty = objective.problem.by_column
    unit = np.where(scaling.unit, 1 / (penalty.factors**0.5 * penalty.scales), 0.0)
    products = design.row_products(Scaling(scaling.center, unit, False))
    products.reshape(-1)[:: sums.rows + 1] += ROW_DAMPING * products.diagonal().max()
    root, failed = dpotrf(products.T, lower=True, overwrite_a=True)
    if failed or not np.isfinite(root).all():
        return None
    square = sums.on(Rows(root, None, design.meter), sums.terms.offset)
    statistics = ColumnStatistics.measure(square, scaling.intercept)
    problem = Problem.of(square, statistics, ColumnPenalty(0.0, penalty.l2))
    small = LinearObjective(problem, ROW_SPACE_SHARE * objective.goal.tol)
    # Only the plain gap carries over to the whole, where a Newton proof would have no factor.
    for point in itertools.islice(second_order(small, best_start(small, None)), MAX_ROW_STEPS):
        wanted = small.goal.wanted(point)
        if point.remaining <= wanted and plain_gap(problem, point) <= wanted:
            break
    solution = problem.scaling.to_weights(point.x)
    factors = solve_triangular(root, solution[:-1], lower=True, trans=1, check_finite=False)
    weights = design.transposed_times(np.ascontiguousarray(factors))
    weights[:-1] -= scaling.center[:, None] * weights[-1]
    weights[:-1] *= (unit * unit)[:, None]
    weights[-1] = solution[-1] - scaling.center @ weights[:-1]
    return scaling.from_weights(weights)


def best_start(objective: LinearObjective, guess: Vector | None) -> Vector:
    """`guess`, unless the model with only an intercept is better."""
    problem, sums = objective.problem, objective.problem.sums
    null, offset = np.zeros((problem.scaling.size, sums.width)), sums.mean_offset()
    margins, value = sums.loss.null_model(sums.class_mass, problem.scaling.intercept)
    intercepts = null[problem.scaling.count :]
    intercepts += margins if offset is None else margins - offset
    sums.loss.centre(intercepts)
    start = problem.feasible(null.ravel())
    if guess is None:
        return start
    if value is None or offset is not None or start[: problem.weighted].any():
        value = objective.evaluate(start).value
    guess = problem.feasible(aligned(guess))  # It may come from another process.
    sums.loss.centre(guess.reshape(null.shape)[problem.unshiftable :])
    return guess if objective.evaluate(guess).value <= value else start
