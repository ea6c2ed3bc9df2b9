"""Hessians of the logistic loss as matrices, from Gram matrices of pairs of classes.

A row's second derivative is ``Σ_{k<l} pₖpₗ·(eₖ − eₗ)(eₖ − eₗ)ᵀ``. Most pairs have almost no weight
in most rows, so sampling (row, pair) by weight makes many classes cost little more than two.
"""

import numpy as np

from fastcvx.linear.data.rows import Array
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.row_sums import RowSums

# The largest side of a Hessian that is ever formed: 3.2 GB in float64.
MAX_SIDE = 20_000
# How many Gram rows a thinned Hessian spends on each row of data, over all pairs of classes.
PAIRS_PER_ROW = 3

_ONE_PAIR = np.zeros((1, 2), np.intp)
_UNTHINNED = np.zeros(1)


def check_side(side: int, purpose: str, advice: str) -> None:
    if side > MAX_SIDE:
        raise ValueError(
            f"{purpose} needs a dense Hessian of {side:,} by {side:,}, and the limit is "
            f"{MAX_SIDE:,}: {advice}"
        )


def loss_hessian(
    data: RowSums, state: Array, scaling: Scaling, *, thinned: bool = False, single: bool = False
) -> Array:
    """The Hessian in standard coordinates, exact unless `thinned` or `single` (float32)."""
    width, size = data.width, scaling.size
    if width == 1:
        return np.asarray(data.grams(state, scaling, _ONE_PAIR, _UNTHINNED, single)[0])
    first, second = np.triu_indices(width, 1)
    quanta = np.zeros(len(first))
    if thinned:
        totals = data.intercept_hessian(state).diagonal()
        quanta = np.minimum(totals[first], totals[second]) * width / (2 * PAIRS_PER_ROW * data.rows)
    grams = data.grams(state, scaling, np.column_stack([first, second]), quanta, single)
    blocks = np.zeros((width, width, size, size))
    blocks[first, second] = blocks[second, first] = np.negative(grams, out=grams)
    blocks[np.diag_indices(width)] = -blocks.sum(axis=1)
    return blocks.transpose(2, 0, 3, 1).reshape(size * width, size * width)


def class_hessians(data: RowSums, state: Array, scaling: Scaling, single: bool) -> Array:
    """Thinned estimates of the Hessian's diagonal blocks, one for each class."""
    quanta = data.intercept_hessian(state).diagonal() * data.width / (PAIRS_PER_ROW * data.rows)
    pairs = np.repeat(np.arange(data.width), 2).reshape(-1, 2)
    return data.grams(state, scaling, pairs, quanta, single)
