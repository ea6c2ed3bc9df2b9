"""Turning large columns apart.

A sentinel row, or a start and an end in milliseconds, makes large columns so nearly parallel that
sums over rows lose their difference. A rotation leaves an L2 penalty as it is, and gives that
difference a column of its own, which exact products fill in.
"""

import numpy as np
from scipy.linalg import qr

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.solvers.factor import Array

# A term that is summed in twice the precision costs this many plain ones.
EXACT_WORK = 15


def axes(block: Array) -> Array:
    """An orthogonal matrix that turns the columns of `block` apart, by up to sixteen digits."""
    # Pivoting grades the triangle's rows, so their axes are near the singular vectors.
    triangle, order = qr(block, mode="r", pivoting=True)
    graded = triangle[: len(order), np.argsort(order)].T
    order = np.argsort(-np.abs(graded).max(axis=1))
    return np.asarray(qr(graded[order])[0][np.argsort(order)])


def exact_product(left: Array, right: Array) -> Array:
    """``left @ right``, as if summed in twice the precision."""
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right.T)
    out = np.empty((len(left), len(right)))
    parts = [slice(*rows) for rows in threads.split(len(left), EXACT_WORK * len(left) * right.size)]
    threads.map_blocks(lambda rows: _core.linear.exact_product(left[rows], right, out[rows]), parts)
    return out
