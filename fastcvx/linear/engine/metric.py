"""A fixed metric that bounds the Hessian everywhere, for "gd" and "sgd".

It is the Gram matrix of the columns times the loss's smoothness, plus the ridge.
"""

import numpy as np

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.losses.base import Squares
from fastcvx.linear.sums import Sums
from fastcvx.solvers.factor import Cholesky, by_margin
from fastcvx.solvers.objective import LinearMap, Vector

# Past this side, applying the matrix costs more than the steps that it saves.
MAX_FULL_SIZE = 1_500
# Power iteration approaches the largest eigenvalue from below, but any step under twice the
# inverse curvature still descends. So it stops early, and adds a margin.
MAX_POWER_STEPS, POWER_ACCURACY, POWER_MARGIN = 100, 1e-3, 1.05
# Columns that the ridge dwarfs have next to no curvature, and the metric must stay definite.
LEAST_EIGENVALUE = 1e-3


def is_full(problem: Problem) -> bool:
    """Whether the metric is a matrix. A proximal step needs a diagonal, as does wide data."""
    return problem.kinks is None and problem.scaling.size <= MAX_FULL_SIZE


def bound_matrix(problem: Problem, sums: Sums) -> Array:
    """The bound for one margin, from `sums`: all the rows or a sample."""
    gram: Array = sums.loss.smoothness * sums.with_loss(Squares()).hessian(None, problem.scaling)
    gram.reshape(-1)[:: len(gram) + 1] += problem.ridge[:: sums.width]
    return gram


def bound_diagonal(
    problem: Problem, sums: Sums, seed: int, accuracy: float = POWER_ACCURACY
) -> Vector:
    """The bound's largest eigenvalue, plus the ridge. Standard columns share one diagonal."""
    squares, largest = sums.with_loss(Squares()), 0.0
    vector = np.random.default_rng(seed).random(problem.scaling.size)
    for _ in range(MAX_POWER_STEPS):
        vector /= np.linalg.norm(vector) or 1
        vector = sums.loss.smoothness * problem.loss_product(squares, None, vector) / sums.mass
        previous, largest = largest, float(np.linalg.norm(vector))
        if largest <= (1 + accuracy) * previous or not largest:
            break
    return np.asarray(POWER_MARGIN * max(largest, LEAST_EIGENVALUE) * sums.mass + problem.ridge)


def bound_metric(problem: Problem, seed: int) -> LinearMap | Vector:
    """The inverse of the metric."""
    if not is_full(problem):
        return 1 / bound_diagonal(problem, problem.sums, seed)
    return by_margin([Cholesky(bound_matrix(problem, problem.sums))] * problem.sums.width)
