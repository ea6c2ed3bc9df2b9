"""Newton's method on the hinge objective, which no choice of units slows down.

The squared hinge is piecewise quadratic, so Newton steps with an exact line search end at its
optimum. The hinge is made so by the method of multipliers: hold the dual near an `anchor` with
some `damping`, minimise, move the anchor to the new dual point and lower the damping.
"""

import math
from typing import Any

import numpy as np

from fastcvx import _core
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.engine.hinge.objective import HingeObjective
from fastcvx.linear.engine.hinge.system import NewtonSystem, is_wide
from fastcvx.solvers.line_search import MAX_TRIALS, STALLED
from fastcvx.solvers.objective import Iterates, Vector

# At this damping, and with no anchor, the hinge starts out as a squared hinge.
FIRST_DAMPING = 2.0
# The anchor moves once the decrease that is left is this share of the damping term.
INNER_ACCURACY = 0.2
# The damping then falls by the first factor if that took under `EASY` steps, else by the second.
SHRINKS, EASY = (0.4, 0.8), 6
# One step alone shows that a damping above this hardly matters yet, so it falls by that factor.
STIFF, STIFF_SHRINK = 10, 0.05
# Wide rows can often be separated. Steps then find the support vectors one at a time, unless the
# damping starts at this share of a typical row's curvature.
WIDE_DAMPING = 0.1
# A proof is tried after a step within this of 1, which shows that the right rows are curved, or
# once the decrease is that share of the gap that is wanted.
SETTLED, NEGLIGIBLE = 0.3, 0.01
# A singular matrix makes the steps creep, so the basis is checked after each run of so many. That
# check takes all the rows: a passing shortage of curved ones is no fault of the basis.
CHECK_EVERY = 20
# The line search ends at this share of the first slope, and cuts a step that overshoots by that.
FLATNESS, CUT = 1e-3, 0.1


def newton(objective: HingeObjective, gram: Array | None) -> Iterates:
    """From the best point and the latest duals. `gram` is Σ cᵢ·zᵢzᵢᵀ, if it is known."""
    (loss, _, costs), basis, anchor = objective.problem, objective.basis, objective.latest
    system, x = NewtonSystem(basis, costs, gram), basis.from_original(objective.best.x)
    margins = objective.margins(x) if x.any() else np.zeros(len(costs))
    damping, count, anchored, remaining = 0.0 if loss.bend else FIRST_DAMPING, 0, 0, math.inf
    if is_wide(basis.rows):
        damping = max(damping, WIDE_DAMPING * _typical_curvature(basis.squares(costs), len(costs)))
    while count := count + 1:
        duals, total, gain = objective.duals(margins, anchor, damping)
        objective.offer(x, margins, total)
        objective.prove(duals, v := objective.combine(duals))
        objective.best.remaining = remaining
        yield objective.best
        curved, bend = (duals > 0) & (duals < loss.top), 1 / (loss.bend + damping)
        direction = system.inverse(costs * curved, bend)(v - x)
        decrease, changes = float((v - x) @ direction) / 2, objective.margins(direction)
        terms = margins, changes, costs, anchor, damping, loss.bend, loss.top
        step = _line_search(x, direction, 2 * decrease, terms) if decrease > 0 else 0.0
        # The gap that would be left if the duals followed the whole step.
        expected = objective.best.value - gain + float(x @ (v - x / 2)) + decrease
        settled = abs(step - 1) < SETTLED or decrease < NEGLIGIBLE * objective.wanted
        if tried := settled and expected < objective.wanted:
            following = (duals - bend * curved * changes).clip(0, loss.top)
            objective.prove(following, objective.combine(following), x + direction)
        suspect = tried or (count % CHECK_EVERY == 0 and len(basis.blurred(bend * costs)))
        if tried and objective.gap <= objective.wanted:
            yield objective.best
        elif suspect and objective.sharpen(bend * costs * curved):
            return (yield from newton(objective, None))
        x, margins = x + step * direction, margins + step * changes
        remaining, held = min(remaining, abs(expected)), costs @ (duals - anchor) ** 2 / 2
        if damping and (not step or decrease <= INNER_ACCURACY * damping * held):
            anchor = objective.duals(margins, anchor, damping)[0]
            steps, anchored = count - anchored, count
            damping *= STIFF_SHRINK if steps == 1 and damping > STIFF else SHRINKS[steps >= EASY]
            damping = max(damping, math.ulp(1.0))  # Margins cannot resolve a narrower kink.
        elif not step:
            break
    return STALLED


def _typical_curvature(squares: Vector, rows: int) -> float:
    """A row's share of the columns' `squares`. The largest columns, while too few to separate the
    rows, count only as much as the next one."""
    level = np.sort(squares)[-1 - min(rows, len(squares)) // 2]
    return float(np.minimum(squares, level).sum()) / rows


def _line_search(x: Vector, direction: Vector, fall: float, terms: tuple[Any, ...]) -> float:
    """The root of the slope, which rises piecewise linearly from −`fall`, by Newton's steps.

    It reads only margins, where a search on values would make a pass for each trial.
    """
    inner, square = float(x @ direction), float(direction @ direction)
    low, high, step = 0.0, math.inf, 1.0
    for _ in range(MAX_TRIALS):
        slope, curvature = _core.linear.hinge_slope(step, *terms)
        slope += inner + step * square
        if abs(slope) <= FLATNESS * fall:
            return step
        low, high = (step, high) if slope < 0 else (low, step)
        step -= slope / (curvature + square or math.inf)
        if not low < step < high:
            step = math.sqrt(low) * math.sqrt(high) if low else CUT * high
    return low
