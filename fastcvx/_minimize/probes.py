"""Sampling a user's function: the checks and estimates of `fastcvx.theory`."""

import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcvx._checks import check_count, check_number, check_reals
from fastcvx._minimize.callables import Callables
from fastcvx._minimize.diagnose import CERTAIN, refuted_slope
from fastcvx._minimize.ready import is_ready
from fastcvx._minimize.tolerance import NOISE_MARGIN
from fastcvx.solvers.objective import Point, Vector, norm

# Up to here each coordinate is checked on its own, at twenty calls.
MAX_COORDINATES = 1000
# A Krylov basis this long finds the extreme curvatures, and is built at one in so many samples.
KRYLOV_SIZE, KRYLOV_EVERY = 40, 20
# Curvature is measured over this share of the radius.
LOCAL = 1e-3
# Up to here a Hessian from values alone costs no more than the random samples do.
HESSIAN_SIZE = 50
# Chords are as short as these shares of the radius, as a dent may be narrow. Shorter ones drown in
# rounding. Random lengths reach `OVERSHOOT` times the room and are cut, so that many fill it.
SHARES, OVERSHOOT = (1, 0.1, 0.01), 10
# Among so many values one is all but sure to use their last bit.
GRAIN_SAMPLES = 20
# Noise is read at these shares of a chord, over which a third difference keeps 1e-12 of its size.
NOISE_OFFSETS = 1e-4 * np.arange(-6, 7)
# A Krylov basis is complete once only this share of an image is new, which is then rounding.
SPANNED = 1e-9
_quietly = np.errstate(over="ignore", invalid="ignore", divide="ignore")


def _source(fun: Any, x: ArrayLike, args: Any, jac: Any) -> tuple[Callables, Vector]:
    start = np.atleast_1d(check_reals("x", x))
    if is_ready(fun):
        jac = jac or fun.gradient
    source = Callables(fun, start.shape, args if isinstance(args, tuple) else (args,), jac)
    if source.value_at(start.ravel()) == math.inf:
        raise ValueError(f"{source.nan} at x" if source.nan else "x is outside the domain of fun")
    return source, start.flatten()


def _unit(rng: np.random.Generator, size: int) -> Vector:
    direction = rng.normal(size=size)
    return direction / norm(direction)


def _axis(size: int, j: int) -> Vector:
    return np.eye(1, size, j)[0]


@dataclass(frozen=True)
class GradientCheck:
    """The outcome of `check_gradient`, which is true if the gradient passed.

    Attributes
    ----------
    index : int or None
        The coordinate of the flattened x with the largest error; None if there is none.
    given, measured : float
        The partial derivative there, from `jac` and from the values.
    """

    index: int | None = None
    given: float = math.nan
    measured: float = math.nan

    def __bool__(self) -> bool:
        return self.index is None


@_quietly
def check_gradient(fun: Any, x: ArrayLike, args: Any = (), *, jac: Any = True) -> GradientCheck:
    """Compare `jac` with differences of `fun` at `x`. At a kink, any subgradient passes.

    `fun`, `args` and `jac` are as in `minimize`. Past 1,000 coordinates, halving a random
    direction finds a wrong one.
    """
    if not jac:
        raise ValueError("jac must be a callable or True: there is no gradient to check")
    source, x = _source(fun, x, args, None if is_ready(fun) and jac is True else jac)
    point = source.evaluate(x)
    if not np.isfinite(point.gradient).all():
        j = int(np.argmin(np.isfinite(point.gradient)))
        return GradientCheck(j, float(point.gradient[j]), source.difference(x, j))
    suspects, weights = np.arange(len(x)), np.random.default_rng(0).normal(size=len(x))
    while len(suspects) > MAX_COORDINATES:
        half, suspects = np.array_split(suspects, 2)
        direction = np.zeros_like(x)
        direction[half] = weights[half] / norm(weights[half])
        if refuted_slope(source, point, direction) is not None:
            suspects = half
    slopes = {j: refuted_slope(source, point, _axis(len(x), j)) for j in suspects.tolist()}
    wrong = [
        GradientCheck(j, point.gradient.item(j), s) for j, s in slopes.items() if s is not None
    ]
    return max(wrong, key=lambda check: abs(check.given - check.measured), default=GradientCheck())


@dataclass(frozen=True)
class CounterExample:
    """Two points whose midpoint breaks ``f((x + y)/2) ≤ (f(x) + f(y))/2 − α‖x − y‖²/8``.

    Attributes
    ----------
    x, y : ndarray
    excess : float
        The left side minus the right; inf if the midpoint is outside the domain.
    """

    x: Vector
    y: Vector
    excess: float


def _flattest(source: Callables, x: Vector, width: float) -> Vector | None:
    """The direction of least curvature at `x`, which random ones miss in many dimensions."""
    n, here = len(x), source.value_at(x)
    moves = width * np.eye(n)
    singles = [source.value_at(x + move) for move in moves]
    hessian = np.zeros((n, n))
    for i, j in itertools.combinations_with_replacement(range(n), 2):
        hessian[j, i] = source.value_at(x + moves[i] + moves[j]) - singles[i] - singles[j] + here
    return np.linalg.eigh(hessian)[1][:, 0] if np.isfinite(hessian).all() else None


def _chords(
    source: Callables, x: Vector, radius: float, n_samples: int, rng: np.random.Generator
) -> Iterator[tuple[Vector, Vector]]:
    """Midpoints and half-chords in the ball, of all lengths, at random and along the axes."""
    n = len(x)
    flattest = _flattest(source, x, LOCAL * radius) if 1 < n <= HESSIAN_SIZE else None
    if flattest is not None:
        yield from ((x, radius * share * flattest) for share in SHARES)
    for k in range(n_samples):
        reach = rng.random()
        direction = _axis(n, k // 2 % n) if k % 2 else _unit(rng, n)
        length = (
            (1 - reach) * radius * min(10 ** rng.uniform(*np.log10([SHARES[-1], OVERSHOOT])), 1)
        )
        yield x + reach * radius * _unit(rng, n), length * direction


@_quietly
def check_convexity(
    fun: Any,
    x: ArrayLike,
    args: Any = (),
    *,
    strong_convexity: float = 0.0,
    radius: float = 1.0,
    n_samples: int = 1000,
    random_state: Any = 0,
) -> CounterExample | None:
    """Search within `radius` of `x` for proof that `fun` is not (α-strongly) convex.

    Returns
    -------
    CounterExample or None
        None says only that the samples showed no violation beyond rounding error.
    """
    alpha = check_number("strong_convexity", strong_convexity, ends="[)")
    radius, n_samples = check_number("radius", radius), check_count("n_samples", n_samples)
    source, x = _source(fun, x, args, None)
    rng = np.random.default_rng(random_state)
    grain = _grain([source.value_at(x + radius * _unit(rng, len(x))) for _ in range(GRAIN_SAMPLES)])
    for middle, half in _chords(source, x, radius, n_samples, rng):
        points = middle - half, middle, middle + half
        left, centre, right = (source.value_at(point) for point in points)
        if max(left, right) == math.inf:
            continue
        excess = centre - (left + right) / 2 + alpha * float(half @ half) / 2
        rounding = (
            CERTAIN * source.eps * max(abs(left), abs(right), min(abs(centre), sys.float_info.max))
        )
        if excess > rounding + NOISE_MARGIN * grain and (
            centre == math.inf
            or excess > NOISE_MARGIN * max(_noise(source, p, half) for p in points)
        ):
            return CounterExample(source.given(points[0]), source.given(points[2]), excess)
    return None


def _grain(values: list[float]) -> float:
    """The last bit that `values` use, which shows what a cancellation has left of them.

    It is 0 where there are so few levels that they are the function's own, as in a 0-1 loss.
    """
    ratios = [value.as_integer_ratio() for value in values if 0 < abs(value) < math.inf]
    grain = min(((top & -top) / bottom for top, bottom in ratios), default=0.0)
    return grain if CERTAIN * grain < np.ptp([v for v in values if v < math.inf] or [0]) else 0.0


def _noise(source: Callables, x: Vector, half: Vector) -> float:
    """The rounding error near `x`: over a short stretch, third differences hold little else."""
    values = np.array([source.value_at(x + share * half) for share in NOISE_OFFSETS])
    return float(np.abs(np.diff(values, 3)).max()) if np.isfinite(values).all() else 0.0


def _ritz_values(source: Callables, point: Point, width: float, start: Vector) -> Any:
    """Curvatures at `point` along a Krylov basis, whose extremes approach α and β quickly."""
    basis, images = [start], []
    while True:
        image = (source.evaluate(point.x + width * basis[-1]).gradient - point.gradient) / width
        if not np.isfinite(image).all():
            return np.empty(0)
        images.append(image)
        rows, fresh = np.array(basis), image
        for _ in range(2):
            fresh = fresh - (rows @ fresh) @ rows
        if len(basis) == min(len(start), KRYLOV_SIZE) or norm(fresh) <= SPANNED * norm(image):
            projected = rows @ np.transpose(images)
            return np.linalg.eigvalsh((projected + projected.T) / 2)
        basis.append(fresh / norm(fresh))


@_quietly
def sample_constants(
    fun: Any, x: ArrayLike, args: Any, jac: Any, radius: float, n_samples: int, seed: Any
) -> tuple[float, float, float]:
    """The greatest slope, and the greatest and least curvature, seen in a ball."""
    source, x = _source(fun, x, args, jac)
    rng, n = np.random.default_rng(seed), len(x)
    previous = source.evaluate(x)
    slope, most, least = norm(previous.gradient), 0.0, math.inf
    for k in range(n_samples):
        point = source.evaluate(x + radius * rng.random() ** (1 / n) * _unit(rng, n))
        if point.value == math.inf:
            continue
        step, change = point.x - previous.x, point.gradient - previous.gradient
        curvatures = [float(step @ change) / float(step @ step), norm(change) / norm(step)]
        if k % KRYLOV_EVERY == 0:
            curvatures += _ritz_values(source, previous, LOCAL * radius, _unit(rng, n)).tolist()
        slope, previous = max(slope, norm(point.gradient)), point
        most, least = max(most, *curvatures), min(least, *curvatures)
    if least == math.inf:
        raise ValueError(f"no sample within radius={radius} of x lies in the domain of fun")
    return slope, most, max(least, 0.0)
