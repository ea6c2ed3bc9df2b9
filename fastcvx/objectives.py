"""Ready convex functions for `minimize`, which know their derivatives and their constants.

Each is called as ``f(x)`` and has ``f.gradient(x)``; `fastcvx.theory.constants` reads the rest.
"""

import copy
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from fastcvx._checks import check_number, check_real_matrix, check_reals
from fastcvx._core import forks
from fastcvx._core.caching import cached_property
from fastcvx._minimize.ready import Ready
from fastcvx._minimize.spectrum import (
    DENSE_SIZE,
    eigenvalue_range,
    largest_eigenvalue,
    squared_norm,
)
from fastcvx._row_order import check_row_order
from fastcvx.solvers.objective import Offer, Point, Vector, norm

__all__ = ["absolute", "hinge", "least_squares", "logistic", "maximum", "quadratic"]

_QUADRATIC = Offer.GRADIENT | Offer.HESSIAN | Offer.HESSIAN_PRODUCT | Offer.PARTIALS
# A value from AᵀA may lose three digits to cancellation. Below that, A itself is used.
_LEAST_SHARE = 1e-3


def _per_row(name: str, given: ArrayLike, matrix: Any) -> Vector:
    values, rows = check_reals(name, given), matrix.shape[0]
    if values.shape not in ((), (rows,)):
        raise ValueError(f"{name} has shape {values.shape}, but A has {rows} rows")
    return np.broadcast_to(values, rows).copy()


def _squared_norms(matrix: Any, axis: int) -> Vector:
    return np.asarray((matrix * matrix).sum(axis=axis))


class _Columns:
    """A point of a quadratic function that keeps ``matrix @ x − b`` as its coordinates move."""

    curvatures: Vector | None

    def __init__(self, rows: Any, kept: Vector, curvatures: Vector) -> None:
        self._rows, self._kept, self.curvatures = rows, kept.copy(), curvatures

    def _column(self, j: int) -> tuple[Any, Vector]:
        if isinstance(self._rows, np.ndarray):
            return slice(None), self._rows[j]
        start, stop = self._rows.indptr[j : j + 2]
        return self._rows.indices[start:stop], self._rows.data[start:stop]

    def partial(self, j: int) -> float:
        return float(self._kept[j])

    def move(self, j: int, old: float, new: float) -> None:
        where, column = self._column(j)
        self._kept[where] += (new - old) * column


class _Residuals(_Columns):
    def partial(self, j: int) -> float:
        where, column = self._column(j)
        return float(column.dot(self._kept[where]))


class _Quadratic(Ready):
    offers = _QUADRATIC

    def __init__(self, matrix: Any, b: Vector, c: float) -> None:
        self._matrix, self._b, self._c, self.size = matrix, b, c, len(b)
        self._sizes = np.array([np.sqrt(matrix.diagonal()), np.abs(b)])

    def evaluate(self, x: Vector) -> Point:
        gradient = self._matrix @ x - self._b
        return Point(x, float(x.dot(gradient - self._b)) / 2 + self._c, gradient)

    def value_error(self, point: Point) -> float:
        # No entry of a semidefinite matrix exceeds the geometric mean of its two diagonal ones.
        roots, slopes = self._sizes @ np.abs(point.x)
        return float(self.eps * (roots * roots + slopes + abs(self._c)))

    def hessian(self, point: Point) -> Any:
        return self._matrix

    def hessian_product(self, point: Point, vector: Vector) -> Vector:
        return np.asarray(self._matrix @ vector)

    def partials(self, point: Point) -> _Columns:
        return _Columns(self._matrix, point.gradient, self._matrix.diagonal())

    @cached_property
    def _range(self) -> tuple[float, float]:
        return eigenvalue_range(self._matrix)

    def smoothness(self) -> float:
        if self.size <= DENSE_SIZE:
            return self._range[1]
        return largest_eigenvalue(self._matrix.__matmul__, self.size)

    def strong_convexity(self) -> float:
        return self._range[0]


class _LeastSquares(Ready):
    offers = _QUADRATIC

    def __init__(self, matrix: Any, b: Vector) -> None:
        self._matrix, self._transpose, self._b = matrix, matrix.T, b
        self.n_samples, self.size = matrix.shape
        if self.size > max(DENSE_SIZE, self.n_samples) or (
            self.size > DENSE_SIZE and sparse.issparse(matrix)
        ):
            self.offers = _QUADRATIC & ~Offer.HESSIAN  # AᵀA could dwarf A.
        self._anchor: Point | None = None
        self._by_gram, self._lengths, self._target = False, np.zeros(self.size), norm(b)

    def for_run(self) -> Ready:
        """A run on a tall matrix works through AᵀA, which its strong convexity needs anyway."""
        stored = self._matrix.nnz if sparse.issparse(self._matrix) else self._matrix.size
        if self.size > min(DENSE_SIZE, self.n_samples) or self.size**2 > stored:
            return self
        run = copy.copy(self)
        run._lengths = np.sqrt(self._gram.diagonal())
        run._by_gram, run._gram, run._range = True, self._gram, self._range
        return run

    def evaluate(self, x: Vector) -> Point:
        if self._anchor is not None:
            move = x - self._anchor.x
            change = self._gram @ move
            value = self._anchor.value + float(move.dot(self._anchor.gradient + change / 2))
            # Far below the anchor, or along a direction that AᵀA barely sees, this sum is rounding.
            bulk = self._anchor.value + float((move * move).dot(self._gram.diagonal()))
            if value > _LEAST_SHARE * bulk:
                return Point(x, value, self._anchor.gradient + change)
        residual = self._matrix @ x - self._b
        point = Point(x, float(residual.dot(residual)) / 2, self._transpose @ residual)
        if self._by_gram and point.value < (self._anchor.value if self._anchor else math.inf):
            self._anchor = Point(x, point.value, point.gradient)
        return point

    @cached_property
    def _gram(self) -> Any:
        gram = self._transpose @ self._matrix
        return gram.toarray() if sparse.issparse(gram) else gram

    def value_error(self, point: Point) -> float:
        error = self.eps * (float(self._lengths @ np.abs(point.x)) + self._target)
        return error * (math.sqrt(2 * abs(point.value)) + error)

    def hessian(self, point: Point) -> Any:
        return self._gram

    def hessian_product(self, point: Point, vector: Vector) -> Vector:
        return np.asarray(self._transpose @ (self._matrix @ vector))

    @cached_property
    def _columns(self) -> tuple[Any, Vector]:
        store = sparse.csr_array if sparse.issparse(self._matrix) else np.ascontiguousarray
        return store(self._transpose), _squared_norms(self._matrix, 0)

    def partials(self, point: Point) -> _Columns:
        if self._by_gram:
            return _Columns(self._gram, point.gradient, self._gram.diagonal())
        return _Residuals(self._columns[0], self._matrix @ point.x - self._b, self._columns[1])

    def sample_gradient(self, x: Vector, rows: NDArray[np.intp]) -> Vector:
        batch = self._matrix[rows]
        return np.asarray((batch @ x - self._b[rows]) @ batch * (self.n_samples / len(rows)))

    @cached_property
    def _range(self) -> tuple[float, float] | None:
        small = self.size <= min(DENSE_SIZE, self.n_samples)
        return eigenvalue_range(self._gram) if small else None

    def smoothness(self) -> float:
        return self._range[1] if self._range else squared_norm(self._matrix)

    def strong_convexity(self) -> float:
        return self._range[0] if self._range else 0.0


class _Kinks(Ready):
    """Σ weightᵢ·max(low·zᵢ, zᵢ) + l2·‖x‖²/2 for z = Ax − b: a max over u in [low, 1] of u·z.

    `low` is -1 for absolute values and 0 for hinges. Smoothed, each is Huber's loss.
    """

    offers = Offer.SMOOTHING

    def __init__(self, matrix: Any, b: Vector, weight: Vector, low: int, l2: float = 0.0) -> None:
        self._matrix, self._transpose, self._b, self._weight = matrix, matrix.T, b, weight
        self._low, self._l2 = low, l2
        self.n_samples, self.size = matrix.shape
        self.compiled = hasattr(matrix, "row_norms")

    def _point(self, x: Vector, z: Vector, u: Vector, width: float | None) -> Point:
        """The value, with the plane and the smoothed value of the multipliers `u`."""
        losses, pull = np.maximum(self._low * z, z), self._weight * u
        value, gradient = float(self._weight.dot(losses)), self._transpose @ pull
        if self._l2:
            value, gradient = value + self._l2 * float(x.dot(x)) / 2, gradient + self._l2 * x
        if width is None:
            return Point(x, value, gradient)
        slack = float(self._weight.dot(losses - u * z))
        smooth = value - slack - width / 2 * float(pull.dot(u))
        return Point(x, value, gradient, cache=smooth, slack=slack)

    def evaluate(self, x: Vector) -> Point:
        z = self._matrix @ x - self._b
        return self._point(x, z, np.maximum(np.sign(z), self._low), None)

    def smoothed(self, x: Vector, blur: float) -> Point:
        z, width = self._matrix @ x - self._b, 2 * blur / (self._weight.sum() or 1.0)
        return self._point(x, z, np.minimum(np.maximum(z / width, self._low), 1), width)

    def sample_gradient(self, x: Vector, rows: NDArray[np.intp]) -> Vector:
        batch = self._matrix[rows]
        pull = self._weight[rows] * np.maximum(np.sign(batch @ x - self._b[rows]), self._low)
        return np.asarray(batch.T @ pull * (self.n_samples / len(rows)) + self._l2 * x)

    def strong_convexity(self) -> float:
        return self._l2

    def lipschitz(self, radius: float) -> float:
        matrix, weight = self._matrix, self._weight
        norms = matrix.row_norms() if self.compiled else np.sqrt(_squared_norms(matrix, 1))
        of_kinks = min(float(weight @ norms), math.sqrt(squared_norm(matrix) * (weight @ weight)))
        return of_kinks + (self._l2 * radius if self._l2 else 0.0)


class _Maximum(Ready):
    """The max over u in the simplex of uᵀz, for z = Ax − b. Smoothed, it is log-sum-exp."""

    offers = Offer.SMOOTHING

    def __init__(self, matrix: Any, b: Vector) -> None:
        self._matrix, self._transpose, self._b, self.size = matrix, matrix.T, b, matrix.shape[1]

    def evaluate(self, x: Vector) -> Point:
        z = self._matrix @ x - self._b
        top = int(z.argmax())
        return Point(x, float(z[top]), np.ones(1) @ self._matrix[top : top + 1])

    def smoothed(self, x: Vector, blur: float) -> Point:
        z, width = self._matrix @ x - self._b, blur / math.log(len(self._b) + 1)
        value = float(z.max())
        u = np.exp((z - value) / width)
        smooth = value + width * math.log(u.mean())
        u /= u.sum()
        return Point(x, value, self._transpose @ u, cache=smooth, slack=float(u.dot(value - z)))

    def lipschitz(self, radius: float) -> float:
        return math.sqrt(_squared_norms(self._matrix, 1).max())


def quadratic(A: Any, b: ArrayLike = 0.0, c: float = 0.0) -> Ready:
    """``½·xᵀAx − bᵀx + c``.

    Parameters
    ----------
    A : array or sparse matrix of shape (n, n), or its diagonal of shape (n,)
        Positive semidefinite. Only its symmetric part counts.
    b : float or array of shape (n,)
    c : float
    """
    if not sparse.issparse(A) and np.ndim(A) == 1:
        A = sparse.diags_array(check_reals("A", A))
    matrix = check_real_matrix("A", A)
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A must be square, but has shape {matrix.shape}")
    check_reals("the diagonal of A", matrix.diagonal(), least=0)
    if check_reals("c", c).ndim:
        raise ValueError(f"c must be one number, not {c!r:.80}")
    return _Quadratic((matrix + matrix.T) / 2, _per_row("b", b, matrix), float(c))


def least_squares(A: Any, b: ArrayLike) -> Ready:
    """``½·‖Ax − b‖²``. With `prox` it is ridge, the lasso or non-negative least squares.

    Parameters
    ----------
    A : array or sparse matrix of shape (m, n)
    b : array of shape (m,)
    """
    check_row_order(A=A, b=b)
    matrix = check_real_matrix("A", A)
    return _LeastSquares(matrix, _per_row("b", b, matrix))


def absolute(A: Any, b: ArrayLike = 0.0, weight: ArrayLike = 1.0) -> Ready:
    """``Σ weightᵢ·|Ax − b|ᵢ``, a max-type term: least absolute deviations, or total variation.

    Parameters
    ----------
    A : array or sparse matrix of shape (m, n)
    b : float or array of shape (m,)
    weight : float or array of shape (m,)
        Non-negative.
    """
    check_row_order(A=A, b=b, weight=weight)
    matrix = check_real_matrix("A", A)
    weights = _per_row("weight", check_reals("weight", weight, least=0), matrix)
    return _Kinks(matrix, _per_row("b", b, matrix), weights, -1)


def maximum(A: Any, b: ArrayLike = 0.0, weight: float = 1.0) -> Ready:
    """``weight·maxᵢ (Ax − b)ᵢ``, a max-type term.

    Parameters
    ----------
    A : array or sparse matrix of shape (m, n)
    b : float or array of shape (m,)
    weight : float
        Positive.
    """
    check_row_order(A=A, b=b)
    matrix, weight = check_real_matrix("A", A), check_number("weight", weight)
    return _Maximum(weight * matrix, weight * _per_row("b", b, matrix))


def logistic(
    X: Any,
    y: ArrayLike,
    *,
    C: float = 1.0,
    l2: float = 1.0,
    fit_intercept: bool = False,
    sample_weight: ArrayLike | None = None,
) -> Ready:
    """``C·Σ sᵢ·log(1 + exp(−yᵢ·xᵢᵀw)) + ½·l2·‖w‖²``, the objective of `LogisticRegression`.

    Parameters
    ----------
    X : array, sparse matrix or frame of shape (n_samples, n_features)
    y : array of shape (n_samples,)
        Of two labels, the greater counts as +1. With K > 2 the loss is multinomial, and the vector
        is ``coef_.T.ravel()``: K weights for each feature, in the labels' sorted order. A class
        without weight does not count.
    C, l2 : float
        With ``l2=0`` it is the loss alone, to which `prox` can add another penalty.
    fit_intercept : bool
        Adds one last coordinate, or K of them, without a penalty.
    sample_weight : array of shape (n_samples,), optional
    """
    # Imported here because they load scikit-learn, which is slow.
    with forks.postponed():
        from fastcvx.linear.ready import Logistic, labelled_rows
        from fastcvx.linear.sums import LocalSums
        from fastcvx.linear.sums.moments import ColumnStatistics

    C, l2 = check_number("C", C), check_number("l2", l2, ends="[)")
    data = LocalSums.of(*labelled_rows(X, y, sample_weight), strength=C)
    return Logistic(data, ColumnStatistics.measure(data, bool(fit_intercept)), l2)


def hinge(
    X: Any,
    y: ArrayLike,
    *,
    C: float = 1.0,
    l2: float = 1.0,
    fit_intercept: bool = False,
    sample_weight: ArrayLike | None = None,
) -> Ready:
    """``C·Σ sᵢ·max(0, 1 − yᵢ·xᵢᵀw) + ½·l2·‖w‖²``, a max-type term.

    The parameters are those of `logistic`, for two classes. The intercept is penalised, as in
    `LinearSVC`.
    """
    with forks.postponed():
        from fastcvx.linear.ready import ScaledRows, labelled_rows

    C, l2 = check_number("C", C), check_number("l2", l2, ends="[)")
    design, targets = labelled_rows(X, y, sample_weight)
    if len(targets.classes) != 2:
        raise ValueError(f"y has {len(targets.classes)} classes, but hinge takes two")
    ones = np.ones(design.rows)
    matrix = ScaledRows(design, np.where(targets.labels, -1.0, 1.0), bool(fit_intercept))
    return _Kinks(matrix, -ones, C * (ones if targets.weights is None else targets.weights), 0, l2)
