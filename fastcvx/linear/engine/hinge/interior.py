"""A primal-dual interior-point method, for the data on which the faster methods slow down.

It keeps each row's mass βᵢ = cᵢ·aᵢ inside (0, capᵢ), and takes Newton steps on

    x = Σ βᵢ·zᵢ,    zᵢ·x + bend·aᵢ − 1 = surplusᵢ − shortfallᵢ,
    βᵢ·surplusᵢ = (capᵢ − βᵢ)·shortfallᵢ = μ,

while μ falls to 0 by Mehrotra's rule. That takes a few dozen matrices, whatever the sizes of the
rows and their costs. It also holds a huge row's margin far from the kink, out of rounding's reach.
"""

import numpy as np

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.engine.hinge.objective import HingeObjective
from fastcvx.linear.engine.hinge.system import NewtonSystem, RowSystem, suits_row_system
from fastcvx.solvers.objective import Iterates, Vector
from fastcvx.solvers.status import stalled

# A step goes this share of the way to the nearest bound.
REACH = 0.99


def interior(objective: HingeObjective) -> Iterates:
    """Wide data tries the small system first. Huge rows that repeat each other can defeat it."""
    if suits_row_system(objective.basis.rows):
        yield from _steps(objective, by_rows=True)
    return (yield from _steps(objective, by_rows=False))


def _steps(objective: HingeObjective, by_rows: bool) -> Iterates:
    """`masses` holds β and cap − β as two rows, and `slacks` the surplus and the shortfall."""
    (loss, _, costs), original = objective.problem, objective.original
    # The optimal masses sum to at most twice the objective, so a cap above that changes nothing.
    cap = np.minimum(loss.top * costs, 4 * objective.best.value)
    start = np.minimum(costs, cap) / 2
    masses = np.array([start, cap - start])
    # Slacks start above any optimal margin, or μ would run out with a huge row still at its kink.
    widest = 1 + np.sqrt(2 * objective.best.value * original.rows.row_squares(original.scaling))
    slacks, x = (start * widest).max() / masses, objective.basis.from_original(0 * objective.best.x)
    sides, small = np.array([[1.0], [-1.0]]), None
    while (left := float(np.vdot(masses, slacks))) > np.finfo(float).eps * objective.reached:
        ease = 1 / (loss.bend / costs + (slacks / masses).sum(axis=0))
        if not np.isfinite(ease).all():
            break
        basis = objective.basis
        if objective.sharpen(ease):
            x, small = objective.basis.from_original(basis.to_original(x)), None
        margins, duals = objective.margins(x), np.minimum(masses[0] / costs, loss.top)
        v = objective.combine(duals)
        objective.offer(x, margins, objective.loss(margins))
        objective.prove(duals, v, x if left < objective.wanted else None)
        yield objective.best
        if by_rows:
            small = small or RowSystem(objective.basis)
            solve = small.inverse(ease)
        else:
            solve = NewtonSystem(objective.basis, ease).inverse(ease, 1.0, exact=True)
        products: Array = np.zeros_like(masses)
        for _ in ("predict", "correct"):
            pull: Vector = 1 - margins - loss.bend * duals + (sides * products / masses).sum(axis=0)
            direction = solve(v - x + objective.combine(ease * pull / costs))
            moves = sides * ease * (pull - objective.margins(direction))
            changes = (products - slacks * moves) / masses - slacks
            step = 1 / max(-(moves / masses).min() / REACH, -(changes / slacks).min() / REACH, 1)
            share = float(np.vdot(masses + step * moves, slacks + step * changes)) / left
            products = share**3 * left / masses.size - step * moves * changes
        x, masses, slacks = x + step * direction, masses + step * moves, slacks + step * changes
    return stalled("rounding hides the gap that is left")
