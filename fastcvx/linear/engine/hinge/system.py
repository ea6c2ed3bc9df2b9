"""The linear system of a Newton step on the hinge objective: (I + bend·Σ weightsᵢ·zᵢzᵢᵀ)·d = b."""

import functools
import itertools
import math

import numpy as np
from scipy.linalg import lapack, qr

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
# Subtraction leaves rounding in proportion to what was once there, so a matrix whose diagonal
# falls to this share of its peak is summed afresh.
LEAST_LEFT = 1e-6
# A rotation onto the rows takes a few seconds at this many columns times rows squared, and a dense
# copy of that many cells is affordable.
MAX_ROW_WORK, MAX_ROW_CELLS = 5e9, MAX_FACTOR_SIDE**2


def matrix_work(rows: Rows, count: float) -> float:
    """The cost of adding `count` rows to a Gram matrix and of factorising it."""
    if (side := rows.columns + 1) > MAX_FACTOR_SIDE:
        return math.inf
    return count * rows.gram_work(side)[0] + factor_work(side)


def matrix_cost(rows: Rows) -> float:
    """The cost of a step with a matrix of all the rows, over that by conjugate gradients."""
    return matrix_work(rows, rows.rows / REUSE) / _first_cg_work(rows)


def exact_cost(rows: Rows) -> float:
    """The same for an exact step, by the smaller kind of matrix."""
    if not suits_row_system(rows):
        return matrix_cost(rows)
    # A step's share of the rotation is about one factorisation for each square block of X.
    return factor_work(rows.rows) * (2 + rows.columns / rows.rows) / _first_cg_work(rows)


def cg_step_work(rows: Rows) -> float:
    return rows.work + CG_STEP_WORK + CG_COLUMN_WORK * (rows.columns + 1)


def _first_cg_work(rows: Rows) -> float:
    return FIRST_CG_STEPS * (rows.work + CG_STEP_WORK)


def suits_row_system(rows: Rows) -> bool:
    """Whether a `RowSystem` is much the smaller, and within reach."""
    most = min(MAX_ROW_WORK / rows.rows, MAX_ROW_CELLS) / rows.rows
    return max(2 * rows.rows, SMALL_SIDE) < rows.columns < most


def is_wide(rows: Rows) -> bool:
    """Whether there are enough columns to separate most labels, and to make a matrix costly."""
    return rows.columns > max(SMALL_SIDE, rows.rows / 3)


class NewtonSystem:
    """Conjugate gradients serve until they cost more than a matrix, which is then updated by the
    rows whose weights change. `gram` is the matrix for `weights`, if it is known."""

    def __init__(self, basis: Basis, weights: Vector, gram: Array | None = None) -> None:
        self._basis, self._weights, self._gram = basis, weights, gram
        self._peak = np.zeros(1) if gram is None else gram.diagonal()
        self._cg_work = _first_cg_work(basis.rows)

    def inverse(self, weights: Vector, bend: float, exact: bool = False) -> LinearMap:
        """`exact` asks for a matrix at any cost that memory allows."""
        if not (count := int(np.count_nonzero(weights != 0))):
            return np.copy
        work = matrix_work(self._basis.rows, count / REUSE)
        if self._gram is None and work >= (math.inf if exact else self._cg_work):
            return functools.partial(self._by_products, bend * weights)
        change, gram = weights - self._weights, None
        if self._gram is not None and np.count_nonzero(change != 0) < count:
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
        self._cg_work = count * cg_step_work(part.rows)
        return solution


class RowSystem:
    """The same system, rotated so that all the rows lie in its first coordinates, one for each.

    A system in the duals would be as small, but its last subtraction loses the large columns.
    """

    def __init__(self, basis: Basis) -> None:
        columns = basis.dense(np.arange(basis.rows.columns)).T
        # Sorting and pivoting keep each column's rounding in proportion to its own size.
        self._order = np.argsort(-np.abs(columns).max(axis=1))
        self._reflections, triangle, rows = qr(columns[self._order], mode="raw", pivoting=True)
        self._rows = triangle[:, np.argsort(rows)]

    def inverse(self, weights: Vector) -> LinearMap:
        count = len(weights)
        factor = Cholesky((self._rows * weights) @ self._rows.T + np.eye(count))

        def solve(target: Vector) -> Vector:
            turned = lapack.dormqr("L", "T", *self._reflections, target[self._order, None], 1)[0]
            turned[:count, 0] = factor(turned[:count, 0])
            solution = np.empty_like(target)
            solution[self._order] = lapack.dormqr("L", "N", *self._reflections, turned, 1)[0][:, 0]
            return solution

        return solve
