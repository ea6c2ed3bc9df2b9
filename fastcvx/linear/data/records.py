"""A few rows, or rows that come as dicts, read a cell at a time: arrays would cost more."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from fastcvx._checks import RowError, bad_entry
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.cells import as_number, not_a_number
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
        if absent := [name for name in names if name not in record]:
            raise RowError("X", row, f"has no key {absent[0]!r}: give None for a missing value")
        yield [record[name] for name in names]


def read_cells(rows: Iterable[Sequence[Any]], schema: Schema) -> Cells:
    values: list[float] = []
    columns: list[int] = []
    for row, cells in enumerate(rows):
        for cell, (place, start, levels, marked) in zip(cells, schema.plan, strict=True):
            if levels is not None:
                if (code := levels.code(cell)) < 0 and code < schema.least(place):
                    raise levels.refusal(cell, (row, place))
                values.append(code >= 0)
                columns.append(start + max(code, 0))
                continue
            if (number := cell if type(cell) is float else as_number(cell)) is None:
                raise not_a_number(cell, (row, place))
            if hole := not math.isfinite(number):
                if schema.means is None or math.isinf(number):
                    raise bad_entry("X", (row, place), number)
                number = schema.means[place]
            values.append(number)
            columns.append(start)
            if marked:
                values.append(hole)
                columns.append(start + 1)
    width = schema.inputs + len(schema.marked)
    arrays = np.array(values, np.float64).reshape(-1, width), np.array(columns).reshape(-1, width)
    return Cells(*arrays, (len(values) // width, schema.columns))
