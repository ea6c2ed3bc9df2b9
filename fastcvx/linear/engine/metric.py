"""A fixed metric that bounds the Hessian everywhere, for "gd" and "sgd".

A row's curvature is greatest at equal probabilities: ¼ for two classes, and at most ½ along any
direction for more (Böhning's bound).
"""

import itertools
from typing import TYPE_CHECKING

import numpy as np

from fastcvx.linear.data.rows import Array
from fastcvx.linear.row_sums import RowSums
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.objective import LinearMap, Vector

if TYPE_CHECKING:
    from fastcvx.linear.engine.objective import LinearObjective

MAX_FULL_SIZE = 1_500


def is_full(objective: "LinearObjective") -> bool:
    """Whether the metric is a matrix. A proximal step needs a diagonal, as does wide data."""
    return objective.prox is None and objective.scaling.size <= MAX_FULL_SIZE


def bound_matrix(objective: "LinearObjective", data: RowSums) -> Array:
    """The bound for one class, from `data`: all the rows or a sample."""
    pair, classes = np.zeros((1, 2), np.intp), data.classes
    gram = data.grams(data.even_state(), objective.scaling, pair, np.zeros(1), False)[0]
    objective.passes += data.rows / objective.data.rows
    if data.width > 1:
        gram *= classes * classes / (classes - 1) / 2
    gram.reshape(-1)[:: len(gram) + 1] += objective.ridge[:: data.width]
    return np.asarray(gram)


def bound_diagonal(objective: "LinearObjective", data: RowSums, accuracy: float) -> Vector:
    """The bound's diagonal, stretched by its largest eigenvalue relative to that diagonal.

    Power iteration approaches the eigenvalue from below, but any step under twice the inverse
    curvature still descends. Standard columns share one diagonal, up to the penalty.
    """
    state, width = data.even_state(), data.width
    factor = 1 if width == 1 else data.classes / 2
    vector = np.random.default_rng(objective.seed).random(objective.dimension)
    vector = (vector.reshape(-1, width) * np.linspace(1, -1, width)).ravel()
    largest = 0.0
    for _ in itertools.repeat(None, 100):
        vector /= np.linalg.norm(vector) or 1
        vector = factor * objective.loss_product(data, state, vector)[0] / data.mass
        previous, largest = largest, float(np.linalg.norm(vector))
        if largest <= (1 + accuracy) * previous or not largest:
            break
    return np.asarray(1.05 * max(largest, 1e-3) * data.mass + objective.ridge)


def bound_metric(objective: "LinearObjective") -> LinearMap | Vector:
    """The inverse of the metric."""
    width = objective.data.width
    if not is_full(objective):
        return 1 / bound_diagonal(objective, objective.data, 1e-3)
    factor = Cholesky(bound_matrix(objective, objective.data))
    if width == 1:
        return factor
    return lambda vector: np.column_stack(list(map(factor, vector.reshape(-1, width).T))).ravel()
