"""Dual block-coordinate ascent, and the hand-over to another method once it slows down."""

import math
from collections.abc import Callable

import numpy as np

from fastcvx.solvers.objective import Iterates, Objective, Offer, Point, Vector, method

Pace = Callable[[list[float]], bool]
"""Whether a method should go on, given its gap at each iterate so far."""


@method("dual", Offer.DUAL_EPOCH, takes_prox=True)
def dual_ascent(objective: Objective, x0: Vector, rng: np.random.Generator) -> Iterates:
    """Maximise the dual over one sample's variables at a time, in random order.

    The primal point follows from the dual, so there is no step size. The gap falls linearly for a
    smooth loss and as 1/T for a hinge.
    """
    point = objective.evaluate(x0)
    while True:
        yield point
        point = objective.dual_epoch(point, rng)


def shrinks(factor: float, within: int = 1) -> Pace:
    """The pace at which any `within` iterations divide the gap by `factor`."""
    return lambda gaps: len(gaps) <= within or 0 < gaps[-1] <= gaps[-1 - within] / factor


def closes(
    wanted: Callable[[], float], spent: Callable[[], float], budget: float, trial: int = 2
) -> Pace:
    """The pace at which the gap, at its rate in the later half of the run, falls to the `wanted`
    one for less than `budget`. `spent` gives the cost so far. The first `trial` iterates pass."""
    costs: list[float] = []

    def pace(gaps: list[float]) -> bool:
        costs.append(spent())
        half = (len(gaps) - 1) // 2
        then, now, end = np.log(np.maximum([gaps[half], gaps[-1], wanted()], 1e-300))
        needed = max(now - end, 1) * (costs[-1] - costs[half])
        return len(gaps) <= trial or bool((then - now) * budget > needed)

    return pace


def hand_over(first: Iterates, pace: Pace, then: Callable[[Point], Iterates]) -> Iterates:
    """The iterates of `first` until it ends or misses `pace`, and then those from its best point.

    Dual ascent is the fastest method where samples hardly interact and very slow elsewhere, and
    only running it tells which. A gap is the point's `remaining`, or else the proven one.
    """
    best, bound, gaps = None, -math.inf, []
    for point in first:
        yield point
        best = point if best is None or point.value < best.value else best
        bound = max(bound, point.bound)
        gaps.append(point.remaining if point.remaining != math.inf else best.value - bound)
        if not pace(gaps):
            break
    first.close()
    assert best is not None
    return (yield from then(best))
