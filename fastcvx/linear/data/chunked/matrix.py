"""An X that is read a chunk at a time, and other arguments cut at the same rows."""

import itertools
import math
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from fastcvx._checks import FLOATS, RowError
from fastcvx._core import forks
from fastcvx._row_order import Print, check_prints, index_of, index_print
from fastcvx.linear.data.cells import is_number
from fastcvx.linear.data.chunked.chunks import Chunks, Ledger, Recipe, Step, located, only, rows_of
from fastcvx.linear.data.frames import library_of
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.schema import Schema, named
from fastcvx.linear.data.tables import as_table, encode, read_numbers
from fastcvx.solvers.objective import Vector

# From this size up, a memory map is read in chunks, since a copy might not fit in memory.
LARGE_MAP_BYTES = 2**27
# The size of such a chunk once converted: small beside memory, and long beside its fixed costs.
MAP_CHUNK_BYTES = 2**24
# A reordering is all but sure to move one of this many rows, and they cost nothing beside a pass.
MARKED_ROWS = 16
# Marks may differ by this much, because a chunk that is computed again may round differently.
MARK_TOLERANCE = 1e-4


def is_dask(value: Any) -> bool:
    return type(value).__module__.startswith(("dask.", "dask_expr."))


def is_large_map(X: Any) -> bool:
    """Whether `X` is a file that the methods for data in memory would copy or read at random."""
    return (
        isinstance(X, np.memmap)
        and X.ndim == 2
        and X.nbytes >= LARGE_MAP_BYTES
        and (X.shape[0] > X.shape[1] or X.dtype not in FLOATS)
    )


def is_single(value: Any) -> bool:
    """Whether `value` is None or one number, which stand for all rows."""
    ndim = getattr(value, "ndim", None)
    return value is None or np.isscalar(value) or (isinstance(ndim, int) and ndim == 0)


def _known_sizes(name: str, value: Any, dimensions: tuple[int, ...]) -> list[int] | None:
    """The rows in each chunk of a Dask collection, if it knows them."""
    if not hasattr(type(value), "ndim"):
        raise ValueError(f"{name} is a {type(value).__name__}, but must be a Dask array or frame")
    if value.ndim not in dimensions:
        needed = " or ".join(f"{count}D" for count in dimensions)
        raise ValueError(f"Expected {needed} array for {name}, got {value.ndim}D array instead")
    if not hasattr(type(value), "chunks"):
        return None
    return None if math.isnan(value.shape[0]) else [int(size) for size in value.chunks[0]]


def _dask_chunks(value: Any, ledger: Ledger, reads_x: bool) -> Any:
    with forks.postponed():
        from fastcvx.linear.data.chunked.dask_chunks import DaskChunks

    return DaskChunks.of(value, ledger, reads_x)


class ChunkedMatrix:
    """A Dask array or frame, or a memory map.

    Attributes
    ----------
    chunks : Chunks
        The user's blocks of rows.
    sizes : list of int or None
        Their lengths, which `measure` finds.
    header : array or frame
        With the columns of X, and no rows.
    schema : Schema
        By which the chunks are read.
    entries : float or None
        After `measure`, the stored values per row of sparse chunks.
    """

    def __init__(self, X: Any) -> None:
        self.lazy, self._repeats = is_dask(X), True
        self.entries: float | None = None
        self.sizes: list[int] | None
        self._marks: Sequence[Vector | None] = ()
        self._prints: dict[str, Print | None] = {}
        if self.lazy:
            self.sizes = _known_sizes("X", X, (2,))
            self.chunks = _dask_chunks(X, Ledger(), True)
            if self.sizes is None and hasattr(X._meta, "columns"):
                self.header = X._meta
            elif math.isnan(X.shape[1]):
                raise ValueError("X's number of columns is unknown: call X.compute_chunk_sizes()")
            else:
                self.header = np.empty((0, X.shape[1]), X.dtype)
            self._plain = isinstance(X._meta, np.ndarray) and not self.chunks.computed
        else:
            step = max(1, MAP_CHUNK_BYTES // (8 * X.shape[1]))
            blocks = [X[start : start + step] for start in range(0, len(X), step)]
            self.chunks = Chunks([Recipe((block,), (only,)) for block in blocks], Ledger(), True)
            self.sizes, self.header, self._plain = list(map(len, blocks)), X[:0], True
        self.schema = Schema(self.header.shape[1])
        if not self.columns:
            raise ValueError("X has 0 features, but needs at least one row and one column")

    @property
    def columns(self) -> int:
        return self.schema.columns

    def measure(self) -> list[int]:
        """Get ready for many rounds: learn the sizes, which are returned, and drop empty chunks."""
        if self.lazy:
            self.chunks = self.chunks.sent()
        if self.sizes is None or not self._plain:
            measures = self.chunks.then(_measured).gather()
            sizes, stored, repeats, marks, prints = zip(*measures, strict=True)
            self._prints["X"] = _joined(sizes, prints)
            self._marks = [mark for mark in marks if mark is not None]
            self.sizes, self._repeats = list(sizes), any(repeats)
            if any(stored):
                self.entries = sum(stored) / sum(sizes)
        if not any(self.sizes):
            raise ValueError("X has 0 samples, but needs at least one row and one column")
        self.chunks = self.chunks.select(np.flatnonzero(self.sizes))
        self.sizes = [size for size in self.sizes if size]
        return self.sizes

    def located(self, step: Step | Sequence[Step]) -> list[Step]:
        """A step for each chunk, whose errors number the rows as in all of X and name columns."""
        steps = [step] * len(self.chunks) if callable(step) else step
        steps = [partial(_naming, each, self.schema.names) for each in steps]
        if self.sizes is None:
            return [partial(_in_chunk, each, place) for place, each in enumerate(steps)]
        firsts = (np.cumsum(self.sizes) - self.sizes).tolist()
        return [partial(located, *pair) for pair in zip(steps, firsts, strict=True)]

    def designs(self) -> Any:
        """The chunks as design matrices, or None where they are empty."""
        sizes: Sequence[int | None] = self.sizes or [None] * len(self.chunks)
        expected = itertools.zip_longest(sizes, self._marks)
        steps = [partial(_design, *pair, self.schema, self._repeats) for pair in expected]
        return self.chunks.then(self.located(steps))

    def require_finite(self) -> None:
        self.designs().then(self.located(Rows.require_finite)).gather()

    def can_align(self, value: Any) -> bool:
        """Whether `aligned` works before `measure`. Chunks of unknown size pair up in order."""
        if self.sizes is not None or is_single(value):
            return True
        if not is_dask(value) or _known_sizes("offset", value, (1, 2)) is not None:
            return False
        if index_of(value) is not None and index_of(self.header) is not None:
            return False  # Only a round shows whether one index is a reordering of the other.
        return len(self.chunks) == getattr(value, "numblocks", [value.npartitions])[0]

    def aligned(self, name: str, value: Any) -> Chunks:
        """`value` cut like X. None and single numbers are repeated."""
        if is_single(value):
            value = value.compute() if is_dask(value) else value
            return self.chunks.holding([value] * len(self.chunks))
        chunks = _dask_chunks(value, self.chunks.ledger, False) if is_dask(value) else None
        if self.chunks.shuffles != (() if chunks is None else chunks.shuffles):
            raise ValueError(
                f"X and {name} do not come from the same shuffle or merge, so their rows are in "
                "unrelated orders: pass both as columns of one Dask frame, or persist it first"
            )
        if self.sizes is None:
            return cast(Chunks, chunks)
        if chunks is not None and self.lazy:
            sizes: Any = _known_sizes(name, value, (1, 2))
            prints: Any = [None]
            if sizes is None:
                chunks = chunks.sent()
                sizes, prints = zip(*chunks.then(_length_and_print).gather(), strict=True)
            self._check_rows(name, sum(sizes), _joined(sizes, prints))
            return chunks.recut(sizes, self.sizes)
        if not isinstance(value, np.ndarray | list | tuple):
            value = value if hasattr(value, "iloc") and chunks is None else np.asarray(value)
        self._check_rows(name, len(value) if getattr(value, "ndim", 1) else 0, index_print(value))
        ends = np.cumsum(self.sizes).tolist()
        pieces = [
            rows_of(end - size, end, value) for end, size in zip(ends, self.sizes, strict=True)
        ]
        return self.chunks.holding(pieces)

    def _check_rows(self, name: str, length: int, found: Print | None) -> None:
        rows = sum(self.sizes or ())
        if length != rows:
            unit = "labels" if name == "y" else "rows"
            raise ValueError(f"{name} has {length} {unit} but X has {rows} rows")
        self._prints[name] = found
        check_prints(self._prints)


def _length_and_print(block: Any) -> tuple[int, Print | None]:
    return int(block.shape[0]), index_print(block)


def _joined(sizes: Sequence[int], prints: Sequence[Any]) -> Print | None:
    """The print of the whole index, from those of its chunks."""
    if None in prints:
        return None
    starts = zip(itertools.accumulate(sizes, initial=0), prints, strict=False)
    placed = sum(first * total + own for first, (total, own) in starts)
    return sum(total for total, _ in prints) % 2**64, placed % 2**64


def _measured(block: Any) -> tuple[int, int, bool, Vector | None, Print | None]:
    """The rows; if sparse, the stored values and whether any share a place; the mark and print."""
    if not block.shape[0]:
        return 0, 0, False, None, index_print(block)
    if not has_numbers_only(block):
        return block.shape[0], 0, False, _mark(block, None), index_print(block)
    design = Rows(read_numbers(block))
    stored = 0 if design.dense else max(design.matrix.nnz, 1)
    repeats = design.without_repeats() is not design
    return design.rows, stored, repeats, _mark(block, design.matrix), index_print(block)


def has_numbers_only(block: Any) -> bool:
    dtypes = block.dtypes if hasattr(block, "iloc") else [block.dtype]
    return all(dtype.kind in "biuf" for dtype in dtypes)


def _mark(block: Any, numbers: Any) -> Vector:
    """A number for each of a few rows. Labels are read once, so rows must keep their order.

    `numbers` is the block as a matrix, if that is at hand.
    """
    chosen = np.linspace(0, block.shape[0] - 1, MARKED_ROWS, dtype=np.intp)
    if has_numbers_only(block):
        rows = (read_numbers(block) if numbers is None else numbers)[chosen]
    else:
        library = library_of(block)
        cells = block[chosen].tolist() if library is None else library.rows(block.iloc[chosen])
        rows = np.array([list(map(_cell_mark, row)) for row in cells])
    rows = rows.astype(np.float64)
    sizes = np.arcsinh(rows) if isinstance(rows, np.ndarray) else rows.arcsinh()
    return np.asarray(sizes @ np.linspace(1, 2, block.shape[1]))


def _cell_mark(cell: Any) -> float:
    return float(cell) if is_number(cell) else zlib.crc32(ascii(cell).encode()) / 2**32


def _naming(step: Step, names: Any, chunk: Any) -> Any:
    try:
        return step(chunk)
    except RowError as error:
        raise named(error, names) from None


def _in_chunk(step: Step, place: int, chunk: Any) -> Any:
    try:
        return step(chunk)
    except RowError as error:
        raise ValueError(f"{error} (rows are counted within chunk {place})") from None


def _design(
    rows: int | None, mark: Vector | None, schema: Schema, repeats: bool, block: Any
) -> Rows | None:
    shape = block.shape[0] if rows is None else rows, schema.inputs
    if not shape[0] and not block.shape[0]:
        return None
    if block.shape != shape:
        raise RowError(
            "the chunk that starts at X",
            0,
            f"has shape {block.shape}, but {shape} was expected: X must state its chunks "
            "correctly, and give the same rows whenever it is computed",
        )
    design = Rows(encode(as_table(block), schema))
    close = partial(np.allclose, rtol=MARK_TOLERANCE, atol=MARK_TOLERANCE, equal_nan=True)
    numbers = design.matrix if schema.is_plain else None
    if mark is not None and not close(_mark(block, numbers), mark):
        raise RowError(
            "the chunk that starts at X",
            0,
            "has other rows each time it is computed: persist the data before taking X and y "
            "from it",
        )
    return design.without_repeats() if repeats else design
