"""The strongest penalty worth fitting, which is where a grid of penalties starts."""

import math
from dataclasses import replace

import numpy as np

from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.second_order import second_order
from fastcvx.linear.engine.start import best_start
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import norm
from fastcvx.solvers.penalty import Kinks

# No standard column has a gradient beyond the sum of the costs, so this many times that holds it.
HOLDING = 4
# The free columns are fitted until this share of the loss is left, or for long enough to separate.
SETTLED, MAX_STEPS = 1e-16, 50
# An L2 penalty leaves next to no fit when the weights gain this share of the loss.
NEXT_TO_NONE = 1e-4


def strongest(problem: Problem, seed: int) -> float | None:
    """The largest C that leaves each penalised weight at zero, or for L2 leaves next to no fit.

    None says that no such weight has a reason to move. The gradients that decide it are those of
    the fit on the intercept and the free columns alone.
    """
    sums, penalty, statistics = problem.sums, problem.by_column, problem.statistics
    factors = np.broadcast_to(penalty.factors, sums.columns)
    rigid = replace(
        penalty, l1=HOLDING * sums.mass, l2=0.0, factors=np.sign(factors), scales=statistics.spread
    )
    objective = LinearObjective(null := Problem.of(sums, statistics, rigid), seed=seed)
    with np.errstate(all="ignore"):
        for steps, point in enumerate(second_order(objective, best_start(objective, None))):
            if point.remaining <= SETTLED * point.value or steps == MAX_STEPS:
                break
        if point.value == math.inf:
            raise ValueError("X or offset holds values so large that the loss overflows")
        pulls = Kinks(0 * point.x, null.penalty.bounds).violation(point.x, point.gradient)
        pulls = pulls[: null.weighted].reshape(-1, sums.width)
        moving = (pulls.max(axis=1) > ROUNDING * sums.mass * null.reach) & (factors > 0)
        if not moving.any():
            return None
        # The pull on σ·w, for a loss at C = 1.
        pulls = pulls[moving].clip(0) / (null.scaling.unit * penalty.scales)[moving, None]
        pulls, factors = pulls / sums.strength, factors[moving, None]
        if penalty.l1:
            return float(penalty.l1 / (pulls / factors).max())
        length = norm((pulls / np.sqrt(factors)).ravel())
        return float(2 * NEXT_TO_NONE * point.cache.loss / sums.strength / length / length)
