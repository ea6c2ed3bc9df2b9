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
