"""A copy of the columns that a fit works on, stored by column."""

from typing import Any

import numpy as np

from fastcvx.linear.data.arrays import Indices, aligned
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling


class ColumnCopy:
    """It grows by the columns that are asked for, so that a run, or a path, reads each once.

    Attributes
    ----------
    lengths : ndarray of shape (rows,)
        The squared length of each standard row, over the dense columns so far.
    """

    def __init__(self, design: Rows) -> None:
        self._design, self._read = design, design.storage.column_reader(design.chosen)
        # The first dense column is the intercept's.
        self._dense, self._peaks, self._count = np.ones((1, design.rows)), np.ones(1), 1
        self._places = np.append(np.full(design.columns, -1), 0)
        self._sources = self._places.copy()
        self._sparse: tuple[Any, ...] = np.zeros(0), np.zeros(0, np.int32), np.zeros(1, np.intp)
        self.lengths = np.ones(design.rows)

    def arrays(self, scaling: Scaling, positions: Indices) -> tuple[Any, ...]:
        """As the `Columns` kernel reads them, with at least these `positions` of the `scaling`.

        They are centred columns as dense rows, and their largest magnitudes; CSC values, rows and
        starts; and each position's place among the dense columns or, past those, the sparse ones.
        """
        if self._sources[positions].min() < 0:
            self._add(scaling, np.unique(positions[positions < scaling.count]))
        return self._dense, self._peaks, *self._sparse, self._sources, aligned(scaling.unit)

    def _add(self, scaling: Scaling, columns: Indices) -> None:
        full = np.logical_or(self._design.dense, scaling.center[columns])
        places = np.flatnonzero(full & (self._places[columns] < 0))
        new, own = columns[places], slice(self._count, self._count + len(places))
        if own.stop > len(self._dense):  # Pages that are never written take no memory.
            room = min(2 * own.stop, scaling.count + 1)
            dense, self._dense = self._dense, np.empty((room, self._design.rows))
            self._dense[: own.start], self._peaks = dense[: own.start], np.resize(self._peaks, room)
        sparse, sources = self._read(columns, places, block := self._dense[own])
        block -= scaling.center[new, None]
        self._peaks[own] = np.maximum(block.max(axis=1), -block.min(axis=1))
        self.lengths += np.einsum("ji,ji,j->i", block, block, scaling.unit[new] ** 2)
        self._places[new], self._count = np.arange(own.start, own.stop), own.stop
        self._sources = self._places.copy()
        if sparse.shape[1] == scaling.count:  # It holds every column.
            columns = np.flatnonzero((scaling.center == 0) & ~self._design.dense)
            full, sources = np.zeros(len(columns), bool), columns
        self._sources[columns[~full]] = len(self._dense) + sources[~full]
        indices = sparse.indices.astype(np.int32, copy=False)
        self._sparse = sparse.data, indices, sparse.indptr.astype(np.intp, copy=False)
