"""The linear system of a Newton step on the hinge objective: (I + bend·Σ weightsᵢ·zᵢzᵢᵀ)·d = b."""

import functools
import itertools
import math

import numpy as np

from fastcvx.linear.data.rows import Array, Rows
from fastcvx.linear.engine.curvature import MAX_FACTOR_SIDE
from fastcvx.linear.engine.hinge.basis import Basis
from fastcvx.solvers.factor import Cholesky, factor_work
from fastcvx.solvers.linear_cg import conjugate_gradients
from fastcvx.solvers.objective import LinearMap, Vector

# The cost of a step of conjugate gradients beyond its product, in the units of `threads.split`.
CG_STEP_WORK = 200_000
# They are taken to need this many steps until they have been tried.
FIRST_CG_STEPS = 10
# They stop at this share of the squared residual.
CG_ACCURACY = 1e-2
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


def matrix_pays(rows: Rows) -> bool:
    """Whether a matrix of all the rows should beat conjugate gradients."""
    return matrix_work(rows, rows.rows / REUSE) <= FIRST_CG_STEPS * (rows.work + CG_STEP_WORK)


class NewtonSystem:
    """Conjugate gradients serve until they cost more than a matrix, which is then updated by the
    rows whose weights change. `gram` is the matrix for `weights`, if it is known."""

    def __init__(self, basis: Basis, weights: Vector, gram: Array | None = None) -> None:
        self._basis, self._weights, self._gram = basis, weights, gram
        self._peak = np.zeros(1) if gram is None else gram.diagonal()
        self._cg_work = FIRST_CG_STEPS * (basis.rows.work + CG_STEP_WORK)

    def inverse(self, weights: Vector, bend: float, by_matrix: bool = False) -> LinearMap:
        count = np.count_nonzero(weights != 0)
        work = matrix_work(self._basis.rows, count / REUSE)
        if self._gram is None and count and work > (1e300 if by_matrix else self._cg_work):
            return functools.partial(self._by_products, weights, bend)
        if not count:
            return np.copy
        change, gram = weights - self._weights, self._gram
        if gram is not None and np.count_nonzero(change != 0) <= max(int(count) - CALL_ROWS, 0):
            gram = gram + self._basis.gram(change.clip(0))
            self._peak = np.maximum(self._peak, gram.diagonal())
            gram -= self._basis.gram(-change.clip(None, 0))
        if (
            gram is None
            or gram is self._gram
            or (gram.diagonal() < LEAST_LEFT * self._peak - 1).any()
        ):
            gram = self._basis.gram(weights)
            self._peak = gram.diagonal()
        self._gram, self._weights = gram, weights
        return Cholesky(bend * gram + np.eye(len(gram)))

    def _by_products(self, weights: Vector, bend: float, target: Vector) -> Vector:
        used = np.flatnonzero(weights != 0)
        part, weights = (
            Basis(self._basis.rows.take(used), self._basis.constant),
            bend * weights[used],
        )

        def product(vector: Vector) -> Vector:
            sums = part.rows.gram_product(weights, part.with_constant(vector)[:, None])
            return part.with_constant(sums[:-1]) + vector

        # Few rows leave most eigenvalues at exactly 1, a cluster that scaling every column would
        # spread. So only as many columns as there are rows are scaled, down to the next one.
        diagonal = part.squares(weights)
        diagonal += max(np.sort(diagonal)[-len(used) - 1] if len(used) < len(target) else 0, 1)
        steps = conjugate_gradients(product, target, lambda vector: vector / diagonal)
        solution, falls = np.zeros_like(target), [0.0, 0.0]
        for solution, residual, left in itertools.islice(
            steps, 50 + 2 * min(len(used), len(target))
        ):
            falls.append(float(solution @ target))
            # The matrix is at least I, so the residual's square bounds the fall that is left.
            # Short of that, the fall must level off: one steep direction can fill the residual.
            level = (len(falls) - 2) * (falls[-1] - falls[-3]) < falls[-1] / 2
            if left < CG_ACCURACY and (level or residual @ residual < falls[-1] / 10):
                break
        self._cg_work = (len(falls) - 2) * (part.rows.work + CG_STEP_WORK + 20 * len(target))
        return solution
