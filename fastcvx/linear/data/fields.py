"""Sums over categorical fields, which need only count their codes."""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx._core.threads import MIN_BLOCK_WORK
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.linear.data.blocks import Blocks, Field, Numbers
from fastcvx.linear.data.rows import BLAS_SPEED, Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.solvers.objective import Vector

# The cost of adding a row's weight to the cell of one pair of its levels.
PAIR_WORK = 2.5


class Slots(NamedTuple):
    """The `places` of the columns among `size` slots, of which slot 0 is for those of no use.

    The levels of all fields but the largest lie before `first`, and those of the largest from
    `side` on. Between them come the numbers, in order, and the intercept.
    """

    places: NDArray[np.int32]
    first: int
    side: int
    size: int


def _are_levels(rows: Rows) -> NDArray[np.bool_]:
    levels = np.zeros(rows.columns, bool)
    for field in rows.fields:
        levels[field] = True
    return levels


def _holding(rows: Rows, columns: Indices) -> tuple[Rows, Indices]:
    """A view of the numbers and of the fields that hold any of `columns`, and their new places."""
    kept, fields = ~_are_levels(rows), []
    for field in rows.matrix.fields:
        if np.ptp(columns.searchsorted([field.start, field.start + field.levels])):
            kept[field.start : field.start + field.levels] = True
            fields.append(field)
    places = np.flatnonzero(kept).searchsorted
    numbers = tuple(Numbers(values, places(own)) for values, own in rows.matrix.numbers)
    moved = tuple(Field(codes, int(places(start)), levels) for codes, start, levels in fields)
    matrix = Blocks((rows.matrix.shape[0], int(np.count_nonzero(kept))), numbers, moved)
    alone = len(numbers) == 1 and not fields
    return Rows(numbers[0].values if alone else matrix, rows.chosen, rows.meter), places(columns)


def crosstab_work(fields: int, numbers: float) -> float:
    """The cost of the products of a row's levels and numbers with each other."""
    return fields * PAIR_WORK * (fields + 1) / 2 + numbers * (fields + 2 + numbers / BLAS_SPEED)


class Crosstab:
    """The weighted products of every slot with those before `side`, for standard numbers and
    plain levels. Those of a level with itself and with the intercept are left out, and among the
    slots before `side` a table holds a T whose products are T + Tᵀ."""

    def __init__(self, rows: Rows, scaling: Scaling, slots: Slots) -> None:
        places = np.flatnonzero(~_are_levels(rows))
        self._numbers, self._slots = _holding(rows, places)[0], slots
        parts = scaling.center[places], scaling.unit[places]
        self._scaling = Scaling(*parts, True)
        self._add_levels = functools.partial(
            _core.linear.add_crosstab,
            *(Rows(replace(rows.matrix, numbers=()), rows.chosen).kernel, aligned(slots.places)),
            *(self._numbers.kernel if len(places) else None, Scaling(*parts, False).frame),
            slots.first,
        )
        self.work = rows.rows * crosstab_work(len(rows.fields), self._numbers.entries)

    def add(self, start: int, stop: int, weights: Vector, table: Array) -> None:
        """Add these rows, whose `weights` are given."""
        self._add_levels(weights, start, stop, table)
        numbers, (_, first, side, _) = self._numbers, self._slots
        if numbers.columns:
            run = np.arange(start, stop) if numbers.chosen is None else numbers.chosen[start:stop]
            table[first:side, first:] += Rows(numbers.storage, run).gram(self._scaling, weights) / 2
        else:
            table[first, first] += weights.sum() / 2


def moments(rows: Rows, scaling: Scaling, weights: Vector | None) -> Array:
    """`Rows.moments`. Those of a level that is not centred follow from the sum of its weights."""
    if not rows.fields or rows.work < MIN_BLOCK_WORK:
        return rows.moments(scaling, weights)
    columns = np.arange(rows.columns) if scaling.columns is None else scaling.columns
    counted = _are_levels(rows)[columns] & (scaling.center == 0)
    out, rest = np.zeros((3, scaling.size)), np.flatnonzero(~counted)
    if counted.any() or scaling.intercept:
        factors = np.broadcast_to(1.0 if weights is None else weights, (1, rows.rows)).T
        totals = rows.transposed_times(factors)[:, 0]
        out[:, : scaling.count] = totals[columns] * scaling.unit * counted
        out[1, : scaling.count] *= scaling.unit
        out[:, scaling.count :] = totals[-1]
    if len(rest):
        narrow, own = _holding(rows, columns[rest])
        part = Scaling(scaling.center[rest], scaling.unit[rest], False, own, narrow.columns)
        out[:, rest] = narrow.moments(part, weights)[:, : len(rest)]
    return out
