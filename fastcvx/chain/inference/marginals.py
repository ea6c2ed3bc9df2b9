"""Label probabilities and the partition function of a chain."""

from collections.abc import Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue

import numpy as np

from fastcvx import _core
from fastcvx.chain.tables import Floats, Links, Offsets


def transposed(transition: Floats, padding: float) -> Floats:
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


class Workspaces:
    """Lends each thread the four (rows, width) tables of forward-backward.

    For a long sequence, fresh memory would cost as much as the pass that fills it.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._idle: SimpleQueue[Floats] = SimpleQueue()

    @contextmanager
    def borrow(self, rows: int) -> Iterator[Floats]:
        size = 4 * rows * self._width
        try:
            memory = self._idle.get_nowait()
        except Empty:
            memory = np.empty(0)
        if len(memory) < size:
            memory = np.empty(size)
        yield memory[:size].reshape(4, rows, self._width)
        self._idle.put(memory)


def marginals(work: Floats, starts: Offsets, factors: Factors) -> tuple[Floats, Floats]:
    """The (rows, K) label probabilities, and the log partition function of each sequence.

    `work` is (4, rows, width). Its first table holds the unary scores from row ``starts[0]`` on,
    and the probabilities view its last. A sequence without a feasible path gets -inf.
    """
    log_partitions = np.zeros(len(starts) - 1)
    _core.crf.marginals(work, starts, factors, log_partitions)
    return work[3, :, : len(factors.every_label)], log_partitions
