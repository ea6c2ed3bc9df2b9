"""A copy of the columns that a fit works on, stored by column."""

from typing import Any

import numpy as np

from fastcvx.linear.data.arrays import Indices, aligned
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling

# Dense columns are read so many at a time, in float64, and their room grows by this factor.
READ_COLUMNS, GROWTH = 128, 1.5


class ColumnCopy:
    """It grows by the columns that are asked for, so that a run, or a path, reads each once.

    Dense columns are centred, divided by their largest magnitude and kept in float32.

    Attributes
    ----------
    lengths : ndarray of shape (rows,)
        The squared length of each standard row, over the dense columns so far.
    """

    def __init__(self, design: Rows) -> None:
        self._design, self._read = design, design.storage.column_reader(design.chosen)
        # The first dense column is the intercept's.
        self._dense, self._peaks, self._count = np.ones((1, design.rows), np.float32), np.ones(1), 1
        self._places = np.append(np.full(design.columns, -1), 0)
        self._sources = self._places.copy()
        self._sparse: tuple[Any, ...] = np.zeros(0), np.zeros(0, np.int32), np.zeros(1, np.intp)
        self.lengths = np.ones(design.rows)

    def arrays(self, scaling: Scaling, positions: Indices) -> tuple[Any, ...]:
        """As the `Columns` kernel reads them, with at least these `positions` of the `scaling`.

        They are the dense columns as rows, and what they were divided by; CSC values, rows and
        starts; and each position's place among the dense columns or, past those, the sparse ones.
        """
        if self._sources[positions].min() < 0:
            self._add(scaling, np.unique(positions[positions < scaling.count]))
        return self._dense, self._peaks, *self._sparse, self._sources, aligned(scaling.unit)

    def _add(self, scaling: Scaling, columns: Indices) -> None:
        full = np.logical_or(self._design.dense, scaling.center[columns])
        places = np.flatnonzero(full & (self._places[columns] < 0))
        if (count := self._count + len(places)) > len(self._dense):
            room = min(int(GROWTH * count), scaling.count + 1)
            dense, self._dense = self._dense, np.empty((room, self._design.rows), np.float32)
            self._dense[: self._count] = dense[: self._count]
            self._peaks = np.resize(self._peaks, room)
        for part in np.array_split(places, 1 + self._design.dense * len(places) // READ_COLUMNS):
            new, own = columns[part], slice(self._count, self._count + len(part))
            block = np.empty((len(part), self._design.rows))
            sparse, sources = self._read(columns, part, block)
            block -= scaling.center[new, None]
            self._peaks[own] = peaks = np.maximum(block.max(axis=1), -block.min(axis=1)) + 1e-300
            np.multiply(block, 1 / peaks[:, None], out=self._dense[own], casting="same_kind")
            squares = np.square(peaks * scaling.unit[new], dtype=np.float32)
            self.lengths += squares @ np.square(self._dense[own])
            self._places[new], self._count = np.arange(own.start, own.stop), own.stop
        self._sources = self._places.copy()
        if sparse.shape[1] == scaling.count:  # It holds every column.
            columns = np.flatnonzero((scaling.center == 0) & ~self._design.dense)
            full, sources = np.zeros(len(columns), bool), columns
        self._sources[columns[~full]] = len(self._dense) + sources[~full]
        indices = sparse.indices.astype(np.int32, copy=False)
        self._sparse = sparse.data, indices, sparse.indptr.astype(np.intp, copy=False)
