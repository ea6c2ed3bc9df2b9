"""Sweeping the hardest coordinates again.

A few coordinates are nearly parallel, such as two near copies of a row with different labels. They
undo each other's steps, so they hold most of the gap after a sweep, and cost little to go back to.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastcvx.solvers.objective import Vector

Indices = NDArray[np.intp]
# A coordinate joins the list if it gains the first multiple of the usual gain for its cost, and
# stays down to the second, as its gain is low just after its partner has waited.
JOINS, STAYS = 3.0, 0.2
# The interpreter's share of one round, in the units of `threads.split`.
CALL_WORK = 100_000


def worklist(gains: Vector, costs: Vector | float) -> Iterator[tuple[Indices, int]]:
    """The coordinates to sweep next, and how often, while they gain more than others would.

    `gains` holds what each coordinate's last step gained, and the caller's sweeps update it in
    place. `costs` are those of the steps. The revisits end once they have cost a whole sweep.
    """
    costs = np.broadcast_to(costs, gains.shape)
    budget = float(costs.sum())
    usual = float(gains.sum()) / (budget or 1)
    chosen = np.flatnonzero(gains > JOINS * usual * costs)
    while budget > 0 and len(chosen):
        cost = float(costs[chosen].sum())
        yield chosen, (repeats := 1 + int(CALL_WORK / cost))
        budget -= repeats * cost + CALL_WORK
        chosen = chosen[gains[chosen] > STAYS * usual * costs[chosen]]
