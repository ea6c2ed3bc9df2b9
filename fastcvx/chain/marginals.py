"""Label probabilities and the partition function of a chain."""

import numpy as np

from fastcvx import _core
from fastcvx.chain.batch import Offsets
from fastcvx.chain.layout import Links
from fastcvx.solvers.objective import Vector


def transposed(transition: Vector, padding: float) -> Vector:
    """Each (K, width) table with its labels swapped, for passes from right to left."""
    count = transition.shape[1]
    swapped = np.full_like(transition, padding)
    swapped[:, :, :count] = transition[:, :, :count].transpose(0, 2, 1)
    return swapped


class Factors:
    """`Links` with the exponentials of its transitions, which all sequences share."""

    def __init__(self, links: Links) -> None:
        self.transition, self.start, self.end = links
        tops = self.transition.max(axis=(1, 2))
        self.shifts = np.where(tops > -np.inf, tops, 0.0)
        with np.errstate(over="ignore", under="ignore"):
            self.forward = np.exp(self.transition - self.shifts[:, None, None])
        self.backward = transposed(self.forward, 0.0)
        self.every_label = np.arange(self.transition.shape[1], dtype=np.int32)
        self.zeros = np.zeros(self.transition.shape[2])


def marginals(unary: Vector, starts: Offsets, factors: Factors) -> tuple[Vector, Vector]:
    """The (rows, K) label probabilities, and the log partition function of each sequence.

    `unary` is (rows, width), begins at row ``starts[0]`` and is overwritten. A sequence without a
    feasible path gets -inf.
    """
    probabilities, log_partitions = np.empty_like(unary), np.zeros(len(starts) - 1)
    _core.crf.marginals(unary, starts, factors, probabilities, log_partitions)
    return probabilities[:, : len(factors.every_label)], log_partitions
