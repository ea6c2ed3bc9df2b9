"""The linear system of a Newton step on the hinge objective: (I + bend·Σ weightsᵢ·zᵢzᵢᵀ)·d = b."""

import functools
import itertools
import math

import numpy as np

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.engine.curvature import MAX_FACTOR_SIDE, SMALL_SIDE
from fastcvx.linear.engine.hinge.basis import Basis
from fastcvx.solvers.factor import Cholesky, factor_work
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import LinearMap, Vector

# The cost of a step of conjugate gradients beyond its product, in the units of `threads.split`,
# and the part of that for each column.
CG_STEP_WORK, CG_COLUMN_WORK = 200_000, 20
# They are taken to need this many steps until they have been tried.
FIRST_CG_STEPS = 10
# They stop at this share of the squared residual, or after twice the steps that theory needs.
CG_ACCURACY, CG_SLACK = 1e-2, 2
# A matrix serves several steps, each of which changes about one of its rows in this many.
REUSE = 4
# An update takes two sums where a new matrix takes one. The second call costs this many rows.
CALL_ROWS = 500
# Subtraction leaves rounding in proportion to what was once there, so a matrix whose diagonal
# falls to this share of its peak is summed afresh.
LEAST_LEFT = 1e-6


def matrix_work(rows: Rows, count: float) -> float:
    """The cost of adding `count` rows to a Gram matrix and of factorising it."""
    if (side := rows.columns + 1) > MAX_FACTOR_SIDE:
        return math.inf
    return count * rows.gram_work(side)[0] + factor_work(side)


def matrix_cost(rows: Rows) -> float:
    """The cost of a step with a matrix of all the rows, over that by conjugate gradients."""
    return matrix_work(rows, rows.rows / REUSE) / (FIRST_CG_STEPS * (rows.work + CG_STEP_WORK))


def is_wide(rows: Rows) -> bool:
    """Whether there are enough columns to separate most labels, and to make a matrix costly."""
    return rows.columns > max(SMALL_SIDE, rows.rows / 3)


class NewtonSystem:
    """Conjugate gradients serve until they cost more than a matrix, which is then updated by the
    rows whose weights change. `gram` is the matrix for `weights`, if it is known."""

    def __init__(self, basis: Basis, weights: Vector, gram: Array | None = None) -> None:
        self._basis, self._weights, self._gram = basis, weights, gram
        self._peak = np.zeros(1) if gram is None else gram.diagonal()
        self._cg_work = FIRST_CG_STEPS * (basis.rows.work + CG_STEP_WORK)

    def inverse(self, weights: Vector, bend: float, exact: bool = False) -> LinearMap:
        """`exact` asks for a matrix at any cost that memory allows."""
        if not (count := int(np.count_nonzero(weights != 0))):
            return np.copy
        work = matrix_work(self._basis.rows, count / REUSE)
        if self._gram is None and work >= (math.inf if exact else self._cg_work):
            return functools.partial(self._by_products, bend * weights)
        change, gram = weights - self._weights, None
        if self._gram is not None and np.count_nonzero(change != 0) <= max(count - CALL_ROWS, 0):
            gram = self._gram + self._basis.gram(np.maximum(change, 0))
            self._peak = np.maximum(self._peak, gram.diagonal())
            gram -= self._basis.gram(np.maximum(-change, 0))
        if gram is None or (gram.diagonal() + 1 < LEAST_LEFT * self._peak).any():
            gram = self._basis.gram(weights)
            self._peak = gram.diagonal()
        self._gram, self._weights = gram, weights
        return Cholesky(bend * gram + np.eye(len(gram)))

    def _by_products(self, weights: Vector, target: Vector) -> Vector:
        used = np.flatnonzero(weights != 0)
        part, weights = Basis(self._basis.rows.take(used), self._basis.constant), weights[used]

        def product(vector: Vector) -> Vector:
            sums = part.rows.gram_product(weights, part.with_constant(vector)[:, None])
            return part.with_constant(sums[:-1]) + vector

        # Few rows leave most eigenvalues at exactly 1, a cluster that scaling every column would
        # spread. So only as many columns as there are rows are scaled, down to the next one.
        diagonal = part.squares(weights)
        diagonal += max(np.sort(diagonal)[-len(used) - 1] if len(used) < len(target) else 0, 1)
        steps = conjugate_gradients(product, target, lambda vector: vector / diagonal)
        solution, count = np.zeros_like(target), 0
        for solution, _, left in itertools.islice(steps, CG_SLACK * min(len(used), len(target))):  # noqa: B007
            count += 1
            if left < CG_ACCURACY:
                break
        self._cg_work = count * (part.rows.work + CG_STEP_WORK + CG_COLUMN_WORK * len(target))
        return solution
