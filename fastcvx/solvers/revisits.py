"""Sweeping the hardest coordinates again.

A few coordinates are nearly parallel, such as two near copies of a row with different labels. They
undo each other's steps, so they hold most of the gap after a sweep, and cost little to go back to.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from fastcvx.solvers.objective import Vector

Indices = NDArray[np.intp]
# Stages of ever fewer coordinates: their share of a whole sweep, and how often they are swept.
Stages = Sequence[tuple[float, int]]
# It takes two coordinates to undo each other's steps.
FEWEST = 2
# A coordinate joins the list if it gains the first multiple of the usual gain for its cost, and
# stays down to the second, as its gain is low just after its partner has waited.
JOINS, STAYS = 3.0, 0.2
# The interpreter's share of one round, in the units of `threads.split`.
CALL_WORK = 100_000


def revisits(
    stages: Stages, gains: Vector, among: Indices | None = None, costs: Vector | None = None
) -> Iterator[tuple[Indices, int]]:
    """For each stage, the hardest coordinates of the stage before, and how often to sweep them.

    `gains` holds what each coordinate's last step gained, and the caller's sweeps update it in
    place. The first stage picks from `among`. With `costs`, gains and shares are taken by cost.
    """
    chosen = np.arange(len(gains)) if among is None else among
    for share, repeats in stages:
        if costs is None:
            count = int(share * len(gains)) + FEWEST
            if count < len(chosen):
                chosen = chosen[np.argpartition(gains[chosen], -count)[-count:]]
        else:
            chosen = chosen[np.argsort(-gains[chosen] / costs[chosen])]
            chosen = chosen[: np.searchsorted(costs[chosen].cumsum(), share * costs.sum())]
        yield chosen, repeats


def worklist(gains: Vector, costs: Vector | float) -> Iterator[tuple[Indices, int]]:
    """The coordinates to sweep next, and how often, while they gain more than others would.

    `gains` holds what each coordinate's last step gained, and the caller's sweeps update it in
    place. `costs` are those of the steps. The revisits end once they have cost a whole sweep.
    """
    costs = np.broadcast_to(costs, gains.shape)
    budget = float(costs.sum())
    usual = float(gains.sum()) / budget
    chosen = np.flatnonzero(gains > JOINS * usual * costs)
    while budget > 0 and len(chosen):
        cost = float(costs[chosen].sum())
        yield chosen, (repeats := 1 + int(CALL_WORK / cost))
        budget -= repeats * cost + CALL_WORK
        chosen = chosen[gains[chosen] > STAYS * usual * costs[chosen]]
