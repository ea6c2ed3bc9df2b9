"""A few rows, or rows that come as dicts, read a cell at a time: arrays would cost more."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastcvx._checks import RowError
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.cells import PLAIN_TYPES, as_number, not_a_number, not_finite
from fastcvx.linear.data.schema import Schema

# Up to this many rows, a frame is read sooner by cells than by columns.
FEW_ROWS = 16


class Cells(NamedTuple):
    """A matrix as the same number of `values` in each row, and the `columns` that they lie in."""

    values: Array
    columns: Indices
    shape: tuple[int, int]

    def margins(self, coef: Any, intercept: Any) -> Array:
        weights = np.asarray(coef)[:, self.columns]
        return np.asarray(np.einsum("kij,ij->ik", weights, self.values, order="C") + intercept)


def as_records(X: Any) -> Sequence[Any] | None:
    """X as a list, if it is a dict or a list of them."""
    if type(X) is np.ndarray:
        return None
    if isinstance(X, list | tuple):
        return X if X and isinstance(X[0], Mapping) else None
    return [X] if isinstance(X, Mapping) and not sp.issparse(X) else None


def by_name(records: Sequence[Any], schema: Schema) -> Iterator[list[Any]]:
    """Each dict's values in the order of the fit's columns. Its other keys are not read."""
    if schema.names is None:
        raise ValueError("X holds dicts, which are read by name, but the fit had no column names")
    names = schema.names.tolist()
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise RowError("X", row, f"is {record!r:.80}, but X[0] is a dict")
        # Asking a defaultdict for a key that it lacks would make one up.
        if not all(map(record.__contains__, names)):
            absent = next(name for name in names if name not in record)
            raise RowError("X", row, f"has no key {absent!r}: give None for a missing value")
        yield list(map(record.__getitem__, names))


def read_cells(rows: Iterable[Sequence[Any]], schema: Schema) -> Cells:
    """Each row's entries, in the order of the schema's `entry_starts`."""
    values: list[float] = []
    codes: list[int] = []
    for row, cells in enumerate(rows):
        numbers = [cells[place] for place in schema.numeric] if schema.levels else cells
        if not (set(map(type, numbers)) <= PLAIN_TYPES and math.isfinite(sum(numbers))):
            numbers = [_number(cells[place], row, place, schema) for place in schema.numeric]
        values += numbers
        values += [math.isnan(as_number(cells[place]) or 0) for place in schema.marked]
        for place, levels in schema.levels.items():
            if (code := levels.code(cells[place])) < 0 and code < schema.least(place):
                raise levels.refusal(cells[place], (row, place))
            values.append(code >= 0)
            codes.append(max(code, 0))
    entries = np.array(values, np.float64).reshape(-1, len(schema.entry_starts))
    columns = schema.entry_starts[None].repeat(len(entries), axis=0)
    if codes:
        columns[:, -len(schema.levels) :] += np.array(codes).reshape(len(entries), -1)
    return Cells(entries, columns, (len(entries), schema.columns))


def _number(cell: Any, row: int, place: int, schema: Schema) -> float:
    if (number := as_number(cell)) is None:
        raise not_a_number(cell, (row, place))
    if math.isfinite(number):
        return number
    if schema.means is None or math.isinf(number):
        raise not_finite(number, (row, place))
    return float(schema.means[place])
