"""The user's scipy-style callables as an `Objective`."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from fastcvx._minimize.differences import Differences
from fastcvx._minimize.ready import Function, GradientPartials
from fastcvx.solvers.objective import Offer, Point, Prox, Vector

FLOAT = np.dtype(np.float64)
SINGLE_EPS = float(np.finfo(np.float32).eps)
SINGLE_NOISE = 100 * SINGLE_EPS  # The rounding of a long sum in float32.


def checked_array(name: str, given: Any, shape: tuple[int, ...]) -> Vector:
    """A flat float64 copy of what the callable `name` returned: it may reuse its buffer."""
    if type(given) is np.ndarray and given.dtype is FLOAT and given.shape == shape:
        return given.flatten()
    values = np.asarray(given)
    size = math.prod(shape)
    if values.dtype.kind not in "fiub":
        raise ValueError(f"{name} must return real numbers, but returned {given!r:.80}")
    if values.shape != shape and values.shape != (size,) and not values.size == size == 1:
        needed = f"shape {shape} is needed" if shape else "one number is needed"
        raise ValueError(f"{name} returned shape {values.shape}, but {needed}")
    return values.astype(np.float64, order="C").ravel()


def probe(value: Callable[[Vector], float], x: Vector) -> float:
    """The value at a point that no method asked for, where the function need not be defined."""
    try:
        return value(x)
    except (ArithmeticError, ValueError):
        return math.inf


@dataclass(eq=False)
class Callables(Function):
    """A function of an array of `shape`. A point where it is NaN counts as outside its domain.

    So does one outside `constraint`, where nothing is called.
    """

    fun: Callable[..., Any]
    shape: tuple[int, ...]
    args: tuple[Any, ...] = ()
    jac: Callable[..., Any] | bool | None = None
    hess: Callable[..., Any] | None = None
    hessp: Callable[..., Any] | None = None
    partial: Callable[..., Any] | None = None
    sample_jac: Callable[..., Any] | None = None
    constraint: Prox | None = None
    foreign = True

    def __post_init__(self) -> None:
        for name in "fun", "jac", "hess", "hessp", "partial", "sample_jac":
            given = getattr(self, name)
            optional = name != "fun" and given is None
            if not (callable(given) or optional or (name == "jac" and isinstance(given, bool))):
                advice = "; leave it out for finite differences" * (name == "jac")
                raise ValueError(f"{name} must be callable, not {given!r:.80}{advice}")
        self.offers = Offer.GRADIENT | Offer.PARTIALS
        if self.hess is not None:
            self.offers |= Offer.HESSIAN
        if self.hess is not None or self.hessp is not None:
            self.offers |= Offer.HESSIAN_PRODUCT
        self.exact = callable(self.jac) or self.jac is True
        self._differences = Differences(lambda x: probe(self.value_at, x), self.constraint)
        # A run on samples needs no whole gradient, so one is made up only for a probe.
        self._sampled = self.sample_jac is not None
        self._latest: tuple[Point | None, Any] = None, None

    def given(self, x: Vector) -> Vector:
        """`x` as the callables get it: in the user's shape, and theirs to change."""
        return x.copy() if len(self.shape) == 1 else x.reshape(self.shape).copy()

    @contextlib.contextmanager
    def probed(self) -> Iterator[None]:
        nan, sampled, self._sampled = self.nan, self._sampled, False
        moments = self.nan_at / self.nfev, self.outside_at / self.nfev
        yield
        self.nan, self._sampled = nan, sampled
        self.nan_at, self.outside_at = (int(moment * self.nfev) for moment in moments)

    def saw_nan(self, name: str) -> None:
        self.nan, self.nan_at = name, self.nfev

    def _call(self, x: Vector) -> tuple[float, Any]:
        """The value, and the raw gradient if `fun` returns both."""
        if self.constraint is not None and self.constraint.value(x) == math.inf:
            return math.inf, None
        self.nfev += 1
        try:
            value, gradient = self.fun(self.given(x), *self.args), None
        except OverflowError:
            return math.inf, None
        if self.jac is True:
            if isinstance(value, (tuple, list)) and len(value) == 2:
                value, gradient = value
            elif not (isinstance(value, float) and value == math.inf):
                raise ValueError("with jac=True, fun must return a pair (value, gradient)")
        if not isinstance(value, float):
            if isinstance(value, tuple):
                raise ValueError("fun returned a tuple: if it holds the gradient, pass jac=True")
            self._note_precision(value)
            value = checked_array("fun", value, ())[0]
        if not -math.inf < value <= math.inf:
            if value < 0:
                self.bottomless = True
            elif not np.isnan(x).any():
                self.saw_nan("fun returned NaN")
            value = math.inf
        elif value == math.inf:
            self.outside_at = self.nfev
        return float(value), gradient

    def _note_precision(self, output: Any) -> None:
        if getattr(output, "dtype", None) == np.float32:
            self.eps, self.value_noise = SINGLE_EPS, SINGLE_NOISE

    def value_at(self, x: Vector) -> float:
        return self._call(x)[0]

    def evaluate(self, x: Vector) -> Point:
        value, gradient = self._call(x)
        if value == math.inf:
            return Point(x, value, np.full_like(x, math.nan))
        if self.exact:
            self.njev += 1
            if callable(self.jac):
                gradient = self.jac(self.given(x), *self.args)
            if self.njev == 1:
                self._note_precision(gradient)
            gradient = checked_array("jac", gradient, self.shape)
        elif not self._sampled:
            gradient = self._differences.gradient(x, value, self.eps)
        else:
            return Point(x, value, np.empty(0))
        if not math.isfinite(gradient.dot(gradient)) and not np.isfinite(gradient).all():
            j = np.argmin(np.isfinite(gradient))
            self.saw_nan(f"gradient[{j}] is {'NaN' if np.isnan(gradient[j]) else 'infinite'}")
            value = math.inf
        return Point(x, value, gradient)

    def difference(self, x: Vector, j: int) -> float:
        """The slope along coordinate `j` from values; NaN outside the domain."""
        value = self.value_at(x)
        return self._differences.partial(x, j, value, self.eps) if value < math.inf else math.nan

    def sample_gradient(self, x: Vector, rows: Any) -> Vector:
        assert self.sample_jac is not None
        sampled = self.sample_jac(self.given(x), rows, *self.args)
        gradient = checked_array("sample_jac", sampled, self.shape)
        if math.isnan(gradient.dot(gradient)):
            self.saw_nan("sample_jac returned NaN")
        return gradient

    def hessian(self, point: Point) -> Any:
        """A dense array, a sparse one, or an operator that can only multiply."""
        if self._latest[0] is point:
            return self._latest[1]
        assert self.hess is not None
        self.nhev += 1
        matrix, n = self.hess(self.given(point.x), *self.args), len(point.x)
        if hasattr(matrix, "matvec") or sparse.issparse(matrix):
            if matrix.shape != (n, n):
                raise ValueError(f"hess returned shape {matrix.shape}, but {(n, n)} is needed")
            if sparse.issparse(matrix):
                matrix = sparse.csr_array(matrix, dtype=np.float64)
        else:
            matrix = checked_array("hess", matrix, (n, n)).reshape(n, n)
        if not hasattr(matrix, "matvec"):
            _require_finite("hess", matrix.data if sparse.issparse(matrix) else matrix)
        self._latest = point, matrix
        return matrix

    def hessian_product(self, point: Point, vector: Vector) -> Vector:
        if self.hessp is None:
            return _require_finite("hess", self.hessian(point) @ vector)
        self.nhev += 1
        image = self.hessp(self.given(point.x), self.given(vector), *self.args)
        return _require_finite("hessp", checked_array("hessp", image, self.shape))

    def partials(self, point: Point) -> "_Partials":
        return _Partials(self, point)


def _require_finite(name: str, values: Vector) -> Vector:
    if not np.isfinite(values).all():
        raise ValueError(f"{name} returned NaN or infinity at a point where fun is finite")
    return values


class _Partials(GradientPartials):
    _objective: Callables

    def partial(self, j: int) -> float:
        source = self._objective
        if source.partial is not None:
            slope = source.partial(source.given(self.x), j, *source.args)
            return slope if isinstance(slope, float) else checked_array("partial", slope, ())[0]
        return super().partial(j) if source.exact else source.difference(self.x, j)
