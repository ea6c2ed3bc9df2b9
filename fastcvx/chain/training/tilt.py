"""Small changes to the chain SVM's masses that put chosen entries of w where they should be.

The bound loses ½‖θ − w‖². For a column of timestamps, w is a sum of terms near 1e9 that must cancel
to less than 1, which asks ten digits of the masses, while ascent needs two for everything else.
Those digits can be solved for instead, at almost no cost to the rest of the bound.
"""

import numpy as np
from numpy.typing import NDArray

from fastcvx.solvers.objective import Vector

# Directions weaker than this share of the strongest are rounding, such as a shift of all labels.
RANK_CUTOFF = 1e-13


def tilted(
    owners: NDArray[np.intp], masses: Vector, terms: Vector, costs: Vector, change: Vector
) -> Vector:
    """Masses near `masses` that add about `change` to Σ cost·mass·terms.

    Labelling p belongs to sequence ``owners[p]``, in order, and has a row of `terms`, whose columns
    are of like sizes. Each sequence's masses still sum to one, so any answer gives a valid bound.
    """
    firsts, costs = np.flatnonzero(np.diff(owners, prepend=-1)), costs[owners]
    means, roots = np.add.reduceat(masses[:, None] * terms, firsts), np.sqrt(costs * masses)
    spreads = roots[:, None] * (terms - means[owners])
    moves = np.linalg.lstsq(spreads.T, change, rcond=RANK_CUTOFF)[0]
    moved = np.maximum(masses + roots * moves / costs, 0)
    totals = np.add.reduceat(moved, firsts)
    return moved / totals[owners] if (totals > 0).all() else masses
