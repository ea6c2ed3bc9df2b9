"""The fields behind a CSR matrix of dummies, such as an encoder makes."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from fastcvx import _core
from fastcvx._core.threads import map_blocks, split
from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.blocks import Blocks, Field, Numbers
from fastcvx.linear.data.fields import crosstab_work
from fastcvx.linear.data.rows import Rows
from fastcvx.solvers.factor import factor_work

# Up to this many columns, or beside many fields, a factor of the whole Hessian is cheap enough.
FEW_COLUMNS = 500
# Codes pay while a row has up to this many fields and numbers for each entry that it stores.
CELLS_PER_ENTRY = 2
# So many entries, at next to no cost, rule out most matrices of counts and words.
FIRST_ENTRIES = 10_000


def _cuts(rows: Rows, blocks: list[tuple[int, int]]) -> Indices | None:
    """The edges of the fewest stretches of columns in which no row has more than a one, with any
    other column as a stretch by itself. None if they are too many."""
    matrix, columns = rows.matrix, rows.columns
    before = np.full(columns + 1, -1, matrix.indices.dtype)
    arrays = matrix.data, matrix.indices, matrix.indptr
    if not all(_core.linear.survey_dummies(*arrays, *block, before) for block in blocks):
        return None
    before[-1], cuts = columns, [0]
    np.maximum.accumulate(before, out=before)
    while (start := cuts[-1]) < columns:
        if len(cuts) > CELLS_PER_ENTRY * rows.entries + 1:
            return None
        cuts.append(max(int(before.searchsorted(before.dtype.type(start))), start + 1))
    return np.array(cuts)


def with_fields(rows: Rows) -> Rows:
    """`rows` as `Blocks` on the same meter, if they are sparse, wide and mostly dummies."""
    matrix: Any = rows.matrix
    if rows.columns <= FEW_COLUMNS or rows.chosen is not None or not sp.issparse(matrix):
        return rows
    if factor_work(rows.columns) < rows.rows * crosstab_work(round(rows.entries), 0):
        return rows
    first = min(int(FIRST_ENTRIES / (rows.entries + 1)) + 1, rows.rows)
    ones = matrix.data[: matrix.indptr[first]] == 1
    if 2 * np.count_nonzero(ones) <= len(ones) or _cuts(rows, [(0, first)]) is None:
        return rows
    if (cuts := _cuts(rows, blocks := split(rows.rows, 2 * rows.work))) is None:
        return rows
    widths = np.diff(cuts)
    starts, levels, places = cuts[:-1][widths > 1], widths[widths > 1], cuts[:-1][widths == 1]
    owners = np.where(widths > 1, (widths > 1).cumsum() - 1, -(widths == 1).cumsum())
    codes = np.full((len(starts), rows.rows), -1, np.int32)
    numbers = np.zeros((len(places), rows.rows), matrix.dtype)
    arrays = matrix.data, matrix.indices, matrix.indptr
    targets = owners.astype(np.int32).repeat(widths), starts, codes, numbers
    map_blocks(lambda block: _core.linear.code_dummies(*arrays, *block, *targets), blocks)
    rows.count(2)
    fields = tuple(map(Field, codes, starts.tolist(), levels.tolist()))
    parts = (Numbers(numbers.T, places),) if len(places) else ()
    return Rows(Blocks(matrix.shape, parts, fields), None, rows.meter)
