"""Newton's method on the hinge objective, which no choice of units slows down.

The squared hinge is piecewise quadratic, so Newton steps with an exact line search end at its
optimum. The hinge is made so by the method of multipliers: hold the dual near an `anchor` with
some `damping`, minimise, move the anchor to the new dual point and lower the damping.
"""

import dataclasses
import math

import numpy as np

from fastcvx import _core
from fastcvx.linear.data.rows import Array
from fastcvx.linear.engine.hinge.objective import HingeObjective
from fastcvx.linear.engine.hinge.system import NewtonSystem
from fastcvx.solvers.line_search import MAX_TRIALS, STALLED
from fastcvx.solvers.objective import Iterates, Vector

# At this damping, and with no anchor, the hinge starts out as a squared hinge.
FIRST_DAMPING = 2.0
# The anchor moves once the decrease that is left is this share of the damping term.
INNER_ACCURACY = 0.2
# The damping then falls by the first factor if that took under `EASY` steps, else by the second.
SHRINKS, EASY = (0.4, 0.8), 6
# A step within this of 1 shows that the curved rows are about the right ones.
SETTLED = 0.3
# The line search ends where the slope is this share of the first.
FLATNESS = 1e-3


def newton(objective: HingeObjective, gram: Array | None) -> Iterates:
    """From the best point and the latest duals. `gram` is Σ cᵢ·zᵢzᵢᵀ, if it is known."""
    (loss, _, costs), anchor = objective.problem, objective.latest
    system, x = (
        NewtonSystem(objective.basis, costs, gram),
        objective.basis.from_original(objective.best.x),
    )
    margins = objective.margins(x) if x.any() else np.zeros(len(costs))
    damping, steps, remaining = 0.0 if loss.bend else FIRST_DAMPING, 0, math.inf
    rows = objective.basis.rows
    if rows.columns > max(100, rows.rows / 3):
        damping = max(
            damping,
            float(np.median(objective.basis.squares(costs))) * rows.columns / rows.rows / 10,
        )
    while True:
        duals, total, gain = objective.duals(margins, anchor, damping)
        objective.offer(x, margins, total)
        v = objective.combine(duals)
        objective.prove(duals, v)
        yield dataclasses.replace(objective.best, remaining=remaining)
        curved, bend = (duals > 0) & (duals < loss.top), 1 / (loss.bend + damping)
        direction = system.inverse(costs * curved, bend)(v - x)
        decrease, changes = float((v - x) @ direction) / 2, objective.margins(direction)
        step = _line_search(
            objective, anchor, damping, x, direction, margins, changes, 2 * decrease
        )
        # The dual objective, were the step to match v and x.
        expected = gain + float(x @ x / 2 - x @ v) - decrease
        remaining = min(remaining, abs(objective.best.value - expected))
        settled = abs(step - 1) < SETTLED or decrease < objective.wanted / 100
        if settled and objective.best.value - expected < objective.wanted:
            corrected = (duals - bend * curved * changes).clip(0, loss.top)
            objective.prove(corrected, objective.combine(corrected), x + direction)
            if objective.gap <= objective.wanted:
                yield objective.best
            elif objective.sharpen(bend * costs * curved):
                return (yield from newton(objective, None))
        x, margins, steps = x + step * direction, margins + step * changes, steps + 1
        if (
            damping
            and decrease * (step > 0)
            <= INNER_ACCURACY * damping * (costs @ (duals - anchor) ** 2) / 2
        ):
            anchor = objective.duals(margins, anchor, damping)[0]
            damping, steps = (
                damping * (0.05 if steps == 1 and damping > 10 else SHRINKS[steps >= EASY]),
                0,
            )
        elif not step:
            return STALLED


def _line_search(
    objective: HingeObjective,
    anchor: Vector,
    damping: float,
    x: Vector,
    direction: Vector,
    margins: Vector,
    changes: Vector,
    fall: float,
) -> float:
    """The root of the slope, which rises piecewise linearly from −`fall`, by Newton's steps."""
    if not fall > 0:
        return 0.0
    loss, _, costs = objective.problem
    terms = costs, anchor, damping, loss.bend, loss.top
    inner, square = float(x @ direction), float(direction @ direction)
    low, high, step, cut = 0.0, math.inf, 1.0, 0.1
    for _ in range(MAX_TRIALS):
        slope, curvature = _core.linear.hinge_slope(margins, changes, step, *terms)
        slope += inner + step * square
        if abs(slope) <= FLATNESS * fall or high - low < 1e-12 * low:
            return step
        low, high = (step, high) if slope < 0 else (low, step)
        step -= slope / (curvature + square or math.inf)
        if high == math.inf:
            step = min(step, 100 * low)
        elif not low < step < high and low:
            step = math.sqrt(low) * math.sqrt(high)
        elif not low < step < high:
            step, cut = high * cut, max(cut * cut, 1e-16)
    return low
