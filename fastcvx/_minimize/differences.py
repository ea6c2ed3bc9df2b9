"""Gradients from values, with a width for each coordinate and no call outside a constraint."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastcvx.prox import Simplex
from fastcvx.solvers.objective import Prox, Vector, nearest, norm

# A width suits a coordinate if the second difference over it is within these multiples of the
# value's rounding error. Below, rounding spoils the slope; above, the third derivative may.
NARROW, WIDE = 1e3, 1e7
# A width is changed tenfold, at most so often for one slope, which spans any units in use. Its
# square must not overflow. It is checked again once the curvature has changed by `STALE`.
FACTOR, MAX_CHANGES, WIDEST, STALE = 10, 24, 1e150, 4
# Over a tenth of the width, a bend falls a hundredfold on a parabola and not at all in noise. At a
# kink it falls tenfold, and vanishes once the kink is out of reach.
KINK_FALL, NO_BEND = (0.02, 0.2), 1e-4


class _Stencil(NamedTuple):
    width: float
    slope: float
    bend: float
    """The second difference: about the curvature times the squared width."""

    def discord(self, other: "_Stencil") -> float:
        """How far the two widths disagree about the slope at the end of this one."""
        bend = other.bend * (self.width / other.width) ** 2
        return abs(self.slope - other.slope) + abs(self.bend - bend) / self.width


Line = Callable[[float], float]


def _stencil(line: Line, value: float, width: float) -> _Stencil | None:
    """Central differences, or one-sided ones of the same order where only one side is allowed."""
    above, below = line(width) - value, line(-width) - value
    if max(above, below) < math.inf:
        return _Stencil(width, (above - below) / (2 * width), above + below)
    side, far = (width, above) if above < below else (-width, below)
    if far == math.inf or (half := line(side / 2) - value) == math.inf:
        return None
    return _Stencil(width, (4 * half - far) / side, 4 * (far - 2 * half))


def _widened(line: Line, value: float, found: _Stencil, eps: float) -> _Stencil:
    """Widen until the bend or half the digits of the slope stand out from rounding."""
    noise = eps * abs(value)
    for _ in range(MAX_CHANGES):
        if found.bend > NARROW * noise or abs(found.slope) * found.width > noise / eps**0.5:
            break
        wider = _stencil(line, value, FACTOR * found.width)
        if wider is None or not wider.width < WIDEST:
            break
        # A flat stretch that ends in a wall has no slope.
        falls = wider.bend < 2 * abs(wider.slope) * wider.width
        if not falls and abs(wider.slope - found.slope) * found.width > FACTOR * noise:
            break
        found = wider
    return found


def _narrowed(line: Line, value: float, found: _Stencil, eps: float, least: float) -> _Stencil:
    """Narrow until widths agree less and less, which shows noise of whatever origin."""
    wider = _stencil(line, value, FACTOR * found.width)
    discord = math.inf if wider is None else wider.discord(found)
    for _ in range(MAX_CHANGES):
        if found.bend <= WIDE * eps * abs(value) or found.width < FACTOR * least:
            break
        narrower = _stencil(line, value, found.width / FACTOR)
        if narrower is None:
            break
        fall = narrower.bend / found.bend
        kink = KINK_FALL[0] < fall < KINK_FALL[1] or (abs(fall) < NO_BEND and narrower.slope != 0)
        if not (kink or (fall > 0 and found.discord(narrower) < 2 * discord)):
            break
        found, discord = narrower, found.discord(narrower)
    return found


class Differences:
    """The slopes of `value`, which is inf outside `constraint` and the function's domain."""

    def __init__(self, value: Callable[[Vector], float], constraint: Prox | None) -> None:
        self._value, self._constraint = value, constraint
        self._widths: dict[int, float] = {}
        self._curvatures: dict[int, float] = {}
        """The curvature at which each width was last checked for being too wide."""

    def gradient(self, x: Vector, value: float, eps: float) -> Vector:
        slopes = np.array([self.partial(x, j, value, eps) for j in range(len(x))])
        blocked = np.flatnonzero(np.isnan(slopes)).tolist()
        if self._constraint is not None and len(blocked):
            # Some axes leave the constraint both ways, so fit their slopes to chords inside it.
            slopes[blocked] = 0
            chords, rises = zip(*(self._chord(x, j, value, eps) for j in blocked), strict=True)
            ways = np.array(chords)
            slopes[blocked] = np.linalg.lstsq(ways[:, blocked], rises - ways @ slopes, eps**0.5)[0]
        return slopes

    def _chord(self, x: Vector, j: int, value: float, eps: float) -> tuple[Vector, float]:
        move = np.eye(1, len(x), j)[0] * eps ** (1 / 3) * (norm(x) or 1.0)
        way = max((nearest(self._constraint, x + m) - x for m in (move, -move)), key=norm)
        found = _stencil(lambda t: self._value(x + t * way), value, 0.5)
        return way, math.nan if found is None else found.slope

    def partial(self, x: Vector, j: int, value: float, eps: float) -> float:
        """The slope along coordinate `j`, or NaN. On a simplex, all are off by one constant."""
        way, size = np.eye(1, len(x), j)[0], abs(x.item(j))
        if isinstance(self._constraint, Simplex):
            way -= x / self._constraint.total
        blocked = False

        def line(t: float) -> float:
            nonlocal blocked
            reached = self._value(x + t * way)
            blocked |= reached == math.inf
            return reached

        # At eps^⅓ truncation equals rounding. x is rounded too, so a width spans many of its ulps.
        first, least = eps ** (1 / 3) * (size or 1.0), eps ** (2 / 3) * size
        width = max(self._widths.get(j, first), least)
        found = _stencil(line, value, width)
        if blocked and (width > first or found is None):  # The edge may be a pole.
            found = _stencil(line, value, min(width / FACTOR**2, first))
        if found is None:
            return math.nan
        found = _widened(line, value, found, eps)
        checked = self._curvatures.get(j, 0.0) * found.width * found.width
        fresh = checked / STALE < found.bend < STALE * checked
        if found.bend > WIDE * eps * abs(value) and not fresh:
            found = _narrowed(line, value, found, eps, least)
            self._curvatures[j] = found.bend / found.width / found.width
        # A width that found nothing at all says nothing about the next point.
        self._widths[j] = found.width if found.slope or found.bend else first
        return found.slope
