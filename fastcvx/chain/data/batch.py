"""A ragged batch: the rows of all sequences in one checked matrix, dense or sparse."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from fastcvx import _core
from fastcvx._checks import check_sparse
from fastcvx._core import threads
from fastcvx._core.caching import cached_property
from fastcvx.chain.tables import Codes, Floats, Offsets, starts_of

MAX_FEATURES = 2**31 - 1
# Sums of squares of features, times C, must stay far from overflow.
MAX_VALUE = 1e100
# Below this share of non-zeros, summing rows of weights beats a matrix product.
SPARSE_DENSITY = 1 / 3
# Numbers converted at once, so that they stay in the cache.
PIECE = 2**17
# A dense copy of fewer numbers than this is quicker than looking for their zeros.
SMALL = 2**20
# Enough to tell the share of zeros. The rows are a prime number, so as to miss any period.
SAMPLED_ARRAYS, SAMPLED_ROWS = 50, 499


@dataclass(frozen=True, eq=False)
class Batch:
    """Sequence s is rows ``starts[s]:starts[s + 1]``. Kernels trust these arrays."""

    starts: Offsets
    n_features: int
    dense: Floats | None = None
    indptr: Offsets | None = None
    indices: Codes | None = None
    """May be unsorted, and may repeat within a row."""
    values: Floats | None = None
    """None if all are 1."""

    @classmethod
    def of_matrix(cls, matrix: Any, starts: Offsets, name: str = "X") -> "Batch":
        """From a float64 array or a sound CSR matrix of all rows, whose values are checked here."""
        if matrix.shape[1] > MAX_FEATURES:
            raise ValueError(f"{name} has {matrix.shape[1]} features; the limit is {MAX_FEATURES}")
        if sparse.issparse(matrix):
            parts = matrix.data, matrix.indices, matrix.indptr
            return cls.of_parts(*parts, matrix.shape[1], starts, name)
        batch = cls(starts, matrix.shape[1], np.require(matrix, np.float64, ["C", "A"]))
        batch._check_values(name)
        return batch

    @classmethod
    def of_parts(
        cls, data: Any, indices: Any, indptr: Any, width: int, starts: Offsets, name: str = "X"
    ) -> "Batch":
        """The same from the arrays of a CSR matrix."""
        values = _unless_ones(np.require(data, np.float64, ["C", "A"]))
        indices = np.require(indices, np.int32, ["C", "A"])
        batch = cls(starts, width, None, np.require(indptr, np.int64, ["C", "A"]), indices, values)
        batch._check_values(name)
        return batch

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lengths(self) -> Offsets:
        return self.starts[1:] - self.starts[:-1]

    @cached_property
    def n_rows(self) -> int:
        return int(self.starts[-1])

    @property
    def n_stored(self) -> int:
        return self.n_rows * self.n_features if self.indices is None else len(self.indices)

    def place(self, row: int) -> tuple[int, int]:
        """The sequence that holds `row`, and its position there."""
        sequence = int(np.searchsorted(self.starts, row, side="right")) - 1
        return sequence, int(row - self.starts[sequence])

    def positions(self) -> Offsets:
        """Each row's position in its sequence."""
        return np.arange(self.n_rows) - np.repeat(self.starts[:-1], self.lengths)

    def matrix(self) -> Any:
        """All rows, as an array or a CSR array."""
        if self.dense is not None:
            return self.dense
        assert self.indptr is not None
        values = np.ones(self.n_stored) if self.values is None else self.values
        indptr = self.indptr.astype(np.int32) if self.n_stored < 2**31 else self.indptr
        return sparse.csr_array((values, self.indices, indptr), (self.n_rows, self.n_features))

    def columns(self, chosen: Offsets) -> Floats:
        """A dense copy of these columns."""
        block = self.matrix()[:, chosen]
        return np.asarray(block if self.dense is not None else block.toarray())

    def column_sums(self, factors: Floats, squared: bool = False) -> Floats:
        """Σ factorsᵢ·|xᵢ| over the rows, or the same with xᵢ²."""
        sums = np.zeros(self.n_features)
        _core.chain.add_columns(self, factors, squared, sums)
        return sums

    def keep(self, sequences: NDArray[np.bool_]) -> "Batch":
        """The sequences marked in a mask."""
        starts = starts_of(self.lengths[sequences])
        if starts[-1] == self.n_rows:
            return replace(self, starts=starts)
        return Batch.of_matrix(self.matrix()[np.repeat(sequences, self.lengths)], starts)

    def compressed(self) -> "Batch":
        """The same rows, stored sparse."""
        if self.dense is None:
            return self
        return _compress([self.dense], self.starts, self.n_features)

    def without_zeros(self) -> "Batch":
        """The same sparse rows, without the zeros that they store."""
        if self.values is None or self.indices is None or (kept := self.values != 0).all():
            return self
        parts = self.values[kept], self.indices[kept], starts_of(kept)[self.indptr]
        return Batch.of_parts(*parts, self.n_features, self.starts)

    def split(self, row_work: float, overhead: float = 0) -> list[tuple[int, int]]:
        """Blocks (first, last) of whole sequences with about equal numbers of rows."""
        rows = threads.split(self.n_rows, row_work * self.n_rows, overhead)
        if len(rows) == 1 and len(self):
            return [(0, len(self))]
        cuts = np.searchsorted(self.starts, [first for first, _ in rows]).tolist()
        return [(a, b) for a, b in zip(cuts, [*cuts[1:], len(self)], strict=True) if a < b]

    def _check_values(self, name: str) -> None:
        values = self.values if self.dense is None else self.dense.reshape(-1)
        with np.errstate(all="ignore"):
            if values is None or values @ values <= MAX_VALUE**2:
                return
        sound = np.abs(values) <= MAX_VALUE
        if sound.all():
            return
        at = int(sound.argmin())
        if self.indptr is None or self.indices is None:
            row, column = divmod(at, self.n_features)
        else:
            row, column = int(np.searchsorted(self.indptr, at, "right")) - 1, self.indices[at]
        sequence, position = self.place(row)
        found = f"{values[at]:g}, past the limit of {MAX_VALUE:g}: rescale it"
        if not np.isfinite(values[at]):
            found = "NaN" if np.isnan(values[at]) else "infinity"
        raise ValueError(f"{name}[{sequence}][{position}, {column}] is {found}")


def as_list(name: str, sequences: Any) -> list[Any]:
    """An ordered collection of sequences as a list."""
    if (
        not isinstance(sequences, Iterable)
        or isinstance(sequences, str | bytes | Mapping | set | frozenset)
        or sparse.issparse(sequences)
        or hasattr(sequences, "columns")
        or getattr(sequences, "ndim", 1) == 0
    ):
        raise ValueError(
            f"{name} must be a list of sequences, not a {type(sequences).__name__}; "
            f"for one sequence, pass [{name}]"
        )
    return list(sequences)


def stack(X: list[Any], n_features: int | None = None, *, keep_dense: bool = False) -> Batch:
    """Check a list of (length, n_features) matrices, and join them.

    Unless `keep_dense`, large arrays that are mostly zero become sparse, with no dense copy.
    """
    matrices = [
        x if type(x) is np.ndarray and x.ndim == 2 and x.dtype.kind in "biuf" else as_matrix(i, x)
        for i, x in enumerate(X)
    ]
    shapes = [x.shape for x in matrices]
    filled = [i for i, shape in enumerate(shapes) if shape[0]]
    starts = starts_of([shape[0] for shape in shapes])
    if not filled:
        return Batch(starts, n_features or 0, np.empty((0, n_features or 0)))
    width = shapes[filled[0]][1] if n_features is None else n_features
    for i in filled:
        if shapes[i][1] != width:
            other = f"X[{filled[0]}] has" if n_features is None else "the model was fitted with"
            raise ValueError(f"X[{i}] has {shapes[i][1]} features, but {other} {width}")
    arrays = [matrices[i] for i in filled]
    if not all(type(array) is np.ndarray for array in arrays):
        return Batch.of_matrix(_join_sparse(dict(zip(filled, arrays, strict=True)), width), starts)
    if keep_dense or starts[-1] * width < SMALL or not mostly_zero(arrays):
        with np.errstate(over="ignore"):  # A long double may become infinity, which is reported.
            return Batch.of_matrix(np.concatenate(arrays, dtype=np.float64), starts)
    batch = _compress(arrays, starts, width)
    batch._check_values("X")
    return batch


def mostly_zero(arrays: list[Any]) -> bool:
    """Whether a sample of the rows is below `SPARSE_DENSITY`."""
    chosen = arrays[:: -(-len(arrays) // SAMPLED_ARRAYS)]
    sample = [array[:: max(1, len(array) * len(chosen) // SAMPLED_ROWS)] for array in chosen]
    return sum(map(np.count_nonzero, sample)) < SPARSE_DENSITY * sum(part.size for part in sample)


def as_matrix(i: int, x: Any) -> Any:
    """X[i] as a real 2-D array or a CSR matrix."""
    try:
        if np.ma.is_masked(x):
            raise ValueError("it has masked entries")
        x = x if sparse.issparse(x) else np.asarray(x)
        if x.ndim == 1 and x.shape[0] == 0:
            return np.empty((0, 0))
        if x.dtype.kind not in "biufO":
            raise ValueError(f"its dtype is {x.dtype}")
        if x.ndim != 2:
            raise ValueError(f"its shape is {x.shape}; for one sequence, pass [X]")
        if sparse.issparse(x):
            if x.dtype.itemsize < 4 and all(x.shape):  # Their repeated entries can overflow.
                return check_sparse(f"X[{i}]", x)
            # `_join_sparse` checks CSR matrices all at once, but would add up repeated bools.
            plain = x.format == "csr" and x.dtype.kind != "b"
            if 0 in x.shape:
                return np.empty(x.shape)
            return x if plain else check_sparse(f"X[{i}]", x)
        return x.astype(np.float64) if x.dtype.kind == "O" else x
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"X[{i}] must be a (length, n_features) matrix of real numbers: {error}"
        ) from error


def _unless_ones(values: Floats) -> Floats | None:
    return None if (values == 1).all() else values


def _compress(arrays: list[Any], starts: Offsets, width: int) -> Batch:
    """The sparse batch of the rows of `arrays`."""
    step = max(1, PIECE // max(width, 1))
    parts = [array[top : top + step] for array in arrays for top in range(0, len(array), step)]
    tops = starts_of([len(part) for part in parts])
    cuts = np.unique(np.searchsorted(tops, [*range(0, tops[-1], step), tops[-1]])).tolist()
    counts = np.empty(tops[-1], np.int64)

    def compress(piece: tuple[int, int]) -> tuple[Codes, Floats | None]:
        first, last = piece
        dense = np.empty((tops[last] - tops[first], width))
        with np.errstate(over="ignore"):
            np.concatenate(parts[first:last], out=dense)
        indices, values = _core.chain.compress(dense, counts[tops[first] : tops[last]])
        return indices, _unless_ones(values)

    pieces = threads.map_blocks(compress, list(itertools.pairwise(cuts)))
    indices, values = np.concatenate([np.empty(0, np.int32), *(i for i, _ in pieces)]), None
    if any(part is not None for _, part in pieces):
        values = np.concatenate([np.ones(len(i)) if part is None else part for i, part in pieces])
    return Batch(starts, width, None, starts_of(counts), indices, values)


def _join_sparse(matrices: dict[int, Any], width: int) -> sparse.csr_array:
    """One canonical CSR array. Structures are tested together, as there may be very many."""
    pointers, indices, values = [], [], []
    for i, x in matrices.items():
        x = x if sparse.issparse(x) else sparse.csr_array(x.astype(np.float64))
        if not (
            x.indptr.shape == (x.shape[0] + 1,)
            and x.indices.shape == x.data.shape == (x.data.size,)
            and x.indptr.dtype.kind == x.indices.dtype.kind == "i"
            and x.indptr[0] == 0 <= x.indptr[-1] <= x.data.size
        ):
            raise ValueError(f"X[{i}] is malformed: its indptr does not match its indices and data")
        pointers.append(x.indptr[1:])
        indices.append(x.indices[: x.indptr[-1]])
        values.append(x.data[: x.indptr[-1]])
    names = list(matrices)
    lengths, stored = [len(part) for part in pointers], starts_of([len(part) for part in indices])
    indptr = np.concatenate([[0], np.concatenate(pointers) + np.repeat(stored[:-1], lengths)])
    columns = np.concatenate(indices)
    for faults, starts, fault in (
        (np.diff(indptr) < 0, starts_of(lengths), "its indptr falls"),
        ((columns < 0) | (columns >= width), stored, f"an index is outside 0 to {width - 1}"),
    ):
        if faults.any():
            i = names[int(np.searchsorted(starts, faults.argmax(), "right")) - 1]
            raise ValueError(f"X[{i}] is malformed: {fault}")
    with np.errstate(over="ignore"):
        data = np.concatenate(values, dtype=np.float64)
    joined = sparse.csr_array((data, columns, indptr), shape=(len(indptr) - 1, width))
    joined.sum_duplicates()
    joined.eliminate_zeros()
    return joined
