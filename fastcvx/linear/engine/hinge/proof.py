"""Lower bounds on the hinge objective, each less its own rounding error.

With rows zᵢ that carry their label's sign, costs c and the loss's bend, any 0 ≤ a ≤ top proves

    Σ cᵢ·(aᵢ − bend·aᵢ²/2) − ‖v‖²/2,   where v = Σ cᵢ·aᵢ·zᵢ.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.engine.curvature import MAX_FACTOR_SIDE
from fastcvx.linear.engine.hinge.basis import Basis
from fastcvx.linear.losses.hinge import Hinge
from fastcvx.solvers.objective import Vector, norm

# Up to so many of the heaviest columns are mended, and any other whose rounding alone takes up that
# share of the budget: a solve seldom comes within three digits of it.
MAX_MENDED, NOTABLE = 300, 1e-6
# Sums are taken in twice the precision once their rounding would take this share of the budget.
AFFORDABLE = 0.1


class Problem(NamedTuple):
    """‖x‖²/2 + Σ costsᵢ·loss(signsᵢ·marginᵢ), where the intercept is one more weight."""

    loss: Hinge
    signs: Vector
    costs: Vector


def plain_bound(problem: Problem, basis: Basis, duals: Vector, v: Vector, length: float) -> float:
    """The dual objective. `length` is the root of Σ cᵢ·‖zᵢ‖²."""
    masses = problem.costs * duals
    total, square = float(masses.sum()), float(masses @ duals)
    size = norm(v) + basis.precision * math.sqrt(square) * length
    return total * (1 - basis.precision) - (problem.loss.bend * square + size * size) / 2


def mended_bound(
    problem: Problem, basis: Basis, duals: Vector, x: Vector, budget: float, retry: bool = True
) -> float:
    """The dual objective at a point near `duals` whose v matches `x`, or -inf.

    A column of size 1e18 needs 18 more digits of the duals than the rest. So that point is shown
    to exist, and never formed: cᵢ·aᵢ falls by Dᵢ·zᵢ·d, for d = (I + Σ Dᵢ·zᵢzᵢᵀ)⁻¹(v − x). With
    λ² = d·(v − x) that is at most λ·√Dᵢ, and D keeps it within each row's room if λ² ≤ `budget`.
    """
    (loss, signs, costs), precision = problem, basis.precision
    masses, room = costs * duals, costs * np.minimum(duals, loss.top - duals)
    ease = room / (budget / room + loss.bend * room / costs)
    v, errors = basis.summed(signs * masses, x, AFFORDABLE * budget)
    squares, blur = basis.squares(ease), precision * basis.magnitudes(np.sqrt(ease))
    mended = _worth_mending(squares, int((errors**2 > NOTABLE * budget).sum()))
    matrix = basis.gram(ease, mended[mended < len(x) - 1])[: len(mended), : len(mended)]
    # Half of this matrix lies below the true one, however its sums and columns were rounded.
    matrix += np.diag(1 - len(mended) * (precision * squares + 2 * blur**2)[mended])
    factor, failed = lapack.dpotrf(matrix, lower=True)
    if failed:
        return -math.inf
    inverse = lapack.dtrtri(factor, lower=True)[0]
    shift = 2**0.5 * (norm(inverse @ (v - x)[mended]) + norm(np.abs(inverse) @ errors[mended]))
    spill = shift * math.sqrt(np.delete(squares, mended).sum())
    if retry and max(shift, spill) > math.sqrt(budget):
        # A huge row's dual may have to use up its room, or it moves every other column too. Such a
        # step is really taken, which leaves a much smaller one.
        step = np.zeros(len(x))
        step[mended] = inverse.T @ (inverse @ (v - x)[mended])
        duals = (duals - ease / costs * signs * basis.times(step)).clip(0, loss.top)
        return mended_bound(problem, basis, duals, x, budget, retry=False)
    if not shift * shift <= budget:
        return -math.inf
    slopes = 1 - signs * basis.times(x) - loss.bend * duals
    moved = shift * (norm(np.sqrt(ease) * slopes) + blur @ np.abs(x) + shift / 2)
    rest = norm(np.delete(np.abs(v - x) + errors, mended)) + spill
    gain = (1 - precision) * masses.sum() - loss.bend * (masses @ duals) / 2
    return float(gain - x @ (v - x / 2) - errors @ np.abs(x) - moved - rest * rest / 2)


def _worth_mending(squares: Vector, notable: int) -> Indices:
    """The heaviest columns, down to one that outweighs all the rest together. Mending a lighter
    one would add more to the others' mismatch than it takes from its own."""
    order = np.argsort(squares)
    outweighs = (2 * squares[order] >= squares[order].cumsum())[::-1][:MAX_MENDED]
    count = max(np.flatnonzero(outweighs).max(initial=0) + 1, min(notable, MAX_FACTOR_SIDE))
    return np.sort(order[-count:])
