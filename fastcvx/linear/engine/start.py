"""Where a fit starts: the optimum of a much smaller problem, if there is one to be had."""

import itertools
import math

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf

from fastcvx.linear.data.rows import Rows, aligned
from fastcvx.linear.data.scaling import ColumnStatistics, Scaling
from fastcvx.linear.engine.auto import second_order
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.likelihood import Likelihood
from fastcvx.linear.row_sums import RowSums
from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.objective import Vector

# The first fit is made on this share of the rows, if that leaves enough rows for each weight.
SAMPLE_SHARE = 0.06
SAMPLE_ROWS_PER_WEIGHT = 12
MIN_SAMPLED_WORK = 1_000_000
# The products of all pairs of rows cost about rows/24 passes.
MAX_ROW_SPACE = 2_000


def draw_sample(data: RowSums, seed: int) -> RowSums | None:
    """Rows for a first, cheap fit, if the data is large enough to gain from one."""
    rows = int(min(data.rows * SAMPLE_SHARE, data.spare_rows))
    enough = rows >= SAMPLE_ROWS_PER_WEIGHT * (data.columns + 1) * data.width
    return data.sample(rows, seed) if enough and data.work > MIN_SAMPLED_WORK else None


def first_guess(objective: LinearObjective, sample: RowSums | None, tol: float) -> Vector | None:
    """A start from fewer rows if the data is tall, or from fewer columns if it is wide."""
    data = objective.data
    if sample is not None:
        return _fit_sample(objective, sample)
    wide = data.columns > max(200, 1.5 * data.rows) and data.rows <= MAX_ROW_SPACE
    if (
        wide
        and objective.l2
        and not objective.l1
        and isinstance(data, Likelihood)
        and data.design.dense
    ):
        return None if objective.suits_dual else _fit_row_space(objective, data, tol)
    return None


def _fit_sample(objective: LinearObjective, sample: RowSums) -> Vector:
    """The optimum of `sample`, to about its own statistical error."""
    terms = objective.statistics, objective.l1, objective.l2, objective.seed, objective.scaling
    x, passes = sample.with_strength(objective.data.strength).run(_fit_roughly, *terms)
    objective.passes += passes * sample.rows / objective.data.rows
    return x


def _fit_roughly(
    sample: RowSums, statistics: ColumnStatistics, l1: float, l2: float, seed: int, scaling: Scaling
) -> tuple[Vector, float]:
    small = LinearObjective(sample, statistics, l1, l2, scaling=scaling)
    # A weak prior keeps the sample's fit finite where the sample is separable.
    row_mass = sample.mass / sample.rows
    small.ridge[: small.scaling.count * sample.width] += 0.05 * row_mass
    smaller = draw_sample(sample, seed)
    x = best_start(small, None if smaller is None else _fit_sample(small, smaller))
    for point in itertools.islice(second_order(small, x), 30):
        x = point.x
        if point.remaining < 0.01 * row_mass * small.dimension:
            break
    return x, small.passes


def _fit_row_space(objective: LinearObjective, data: Likelihood, tol: float) -> Vector | None:
    """With L2 the optimum is a combination of the rows. If XXᵀ = LLᵀ, the fit u on the square
    matrix L has the same objective, and the weights are XᵀL⁻ᵀu."""
    scaling = objective.scaling
    products = data.design.row_products(scaling.center)
    products.reshape(-1)[:: data.rows + 1] += 1e-13 * products.diagonal().max()
    root, failed = dpotrf(products.T, lower=True, overwrite_a=True)
    if failed or not np.isfinite(root).all():
        return None
    targets = data.labels, data.classes, data.strength, data.weights, data.offset
    square = Likelihood(Rows(root), *targets)
    small = LinearObjective(
        square, ColumnStatistics.measure(square, scaling.intercept), 0.0, objective.l2
    )
    iterates = second_order(small, best_start(small, None))
    x = run(small, iterates, RelativeGap(tol / 10), max_iter=200).point.x
    solution = small.scaling.to_weights(x)
    factors = solve_triangular(root, solution[:-1], lower=True, trans=1, check_finite=False)
    weights = data.design.transposed_times(np.ascontiguousarray(factors))
    weights[:-1] -= scaling.center[:, None] * weights[-1]
    weights[-1] = solution[-1] - scaling.center @ weights[:-1]
    objective.passes += 2 + small.passes * data.rows / data.columns
    return scaling.from_weights(weights)


def best_start(objective: LinearObjective, guess: Vector | None) -> Vector:
    """`guess`, unless the model with only an intercept is better."""
    data, null = objective.data, np.zeros(objective.dimension)
    mass, offset = data.class_mass, data.mean_offset()
    logits = np.log(mass / data.mass) if objective.scaling.intercept else None
    if logits is not None:
        intercept = logits[1:] - logits[0] if data.width == 1 else logits
        intercept = intercept - (0 if offset is None else offset)
        null[-data.width :] = intercept if data.width == 1 else intercept - intercept.mean()
    if guess is None:
        return null
    guess = aligned(guess)  # It may come from another process.
    if offset is not None:
        value = objective.evaluate(null).value
    else:
        value = data.mass * math.log(data.classes) if logits is None else -float(mass @ logits)
    if data.width > 1:
        by_class = guess.reshape(-1, data.width)
        shift = by_class.mean(axis=1, keepdims=True)
        shift[: objective.scaling.count if objective.l1 else 0] = 0
        guess = (by_class - shift).ravel()
    return guess if objective.evaluate(guess).value <= value else null
