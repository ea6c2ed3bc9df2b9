"""Categorical columns: as they come, as a fit's levels, and matched to those by value."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx._checks import RowError
from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.cells import (
    as_number,
    is_missing,
    is_number,
    not_a_number,
    not_one_value,
    parsed,
    spelling,
)

MISSING = "missing"
# The codes of a value that is no level, and of one that cannot be compared with the levels.
UNSEEN, FOREIGN = -1, -2
# numpy widens the indices that it is given. So many at a time stay in cache when it does.
RUN = 2**16
# Floats up to here hold every integer.
EXACT_INTEGERS = 2**53
# Bools, as a file or a form gives them.
TRUTHS = {"false": 0, "true": 1}


def runs(count: int) -> Iterator[slice]:
    return (slice(start, start + RUN) for start in range(0, count, RUN))


def _mapped(change: Callable[[Any], Any], values: NDArray[Any], count: int) -> NDArray[Any]:
    """``change(values)`` as the narrowest codes for `count` levels."""
    codes = np.empty(len(values), np.min_scalar_type(-max(count, -FOREIGN)))
    for run in runs(len(values)):
        codes[run] = change(values[run])
    return codes


def objects(values: Any) -> NDArray[Any]:
    """A list as a flat array, even if its items are tuples."""
    return np.fromiter(values, object, len(values))


class Coded(NamedTuple):
    """A column as places among its `values`, which are distinct, with −1 for a missing one."""

    codes: NDArray[Any]
    values: NDArray[Any]
    declared: bool = False
    """Whether its dtype is a category."""
    ranks: Indices | None = None
    """Each value's place in the category's own order, if it has one."""

    @classmethod
    def of(cls, column: NDArray[Any]) -> "Coded":
        """Any array of one dimension."""
        if column.dtype.kind not in "biuf":
            cells = iter(column.tolist())
            places: dict[Any, int] = {}
            try:
                codes = np.array([places.setdefault(cell, len(places)) for cell in cells], np.intp)
            except TypeError:
                row = len(column) - operator.length_hint(cells) - 1
                raise not_one_value(column[row], row) from None
            known = np.array([not is_missing(value) for value in places], bool)
            table = np.where(known, known.cumsum() - 1, -1)
            return cls(_mapped(table.take, codes, len(table)), objects(places)[known])
        if column.dtype.kind in "iu" and len(column):
            low, high = int(column.min()), int(column.max())
            if high - low < len(column) and high < EXACT_INTEGERS:  # No sort is needed.
                codes = _mapped(lambda run: run.astype(np.intp) - low, column, high - low + 1)
                return cls(codes, np.arange(low, high + 1))
        values = np.unique(column)
        values = values[values == values]
        find = lambda run: np.where(run == run, values.searchsorted(run), -1)  # noqa: E731
        return cls(_mapped(find, column, len(values)), values)

    def recoded(self, table: Any, count: int) -> NDArray[Any]:
        """Each row's entry of `table`, whose last is for missing values. In place if it can be."""
        table = np.asarray(table)
        if (
            self.codes.itemsize <= np.dtype(np.int32).itemsize
            and (table[:-1] == np.arange(len(table) - 1)).all()
            and (table[-1] == -1 or self.codes.min(initial=0) >= 0)
        ):
            return np.require(self.codes, None, ["C", "A"])
        return _mapped(table.take, self.codes, count)

    def numbers(self) -> Array:
        """The column as one of numbers."""
        found = [*map(as_number, self.values.tolist()), math.nan]
        if (bad := np.array([number is None for number in found])[self.codes]).any():
            raise not_a_number(self.values.item(self.codes[bad.argmax()]), bad.argmax())
        return np.asarray(np.array(found, np.float64)[self.codes])

    def learnt(self, present: NDArray[np.bool_] | None) -> tuple["Levels", NDArray[Any], Indices]:
        """The levels of the `present` rows, each row's code, and their places in `values`."""
        seen = np.zeros(len(self.values) + 1, bool)
        for run in runs(len(self.codes)):
            seen[self.codes[run] if present is None else self.codes[run][present[run]]] = True
            if present is None and len(seen) < RUN and seen[:-1].all():
                seen[-1] = self.codes.min() < 0
                break
        used = np.flatnonzero(seen[:-1])
        values, places = self.values[used], np.arange(len(used))
        if self.ranks is not None:
            order = self.ranks[used].argsort(kind="stable")
        else:
            if values.dtype == object and len(set(map(type, values))) > 1:
                values, places = _one_kind(values)
            order = _sorting(values)
        levels = Levels(_plain(values[order]), bool(seen[-1]))
        table = np.full(len(seen), UNSEEN)
        table[used] = order.argsort(kind="stable")[places]
        table[-1] = len(values) if levels.holes else UNSEEN
        return levels, self.recoded(table, len(levels)), used[order]


def _one_kind(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Numbers among text as text, since a reader may give 1 in some rows and "1" in others."""
    if any(isinstance(value, str) for value in values):
        values = objects([spelling(value) if is_number(value) else value for value in values])
    coded = Coded.of(values)
    return coded.values, coded.codes


def _sorting(values: NDArray[Any]) -> Indices:
    try:
        return values.argsort(kind="stable")
    except TypeError:  # Values of several types have no order but that of their names.
        return objects(list(map(repr, values))).argsort(kind="stable")


def _plain(values: NDArray[Any]) -> NDArray[Any]:
    """Whole numbers as integers: a hole turns a column of them into floats in some libraries."""
    if values.dtype.kind == "f" and (np.abs(values) < np.float64(EXACT_INTEGERS)).all():
        return values if (values % 1).any() else values.astype(np.int64)
    return values


@dataclass(frozen=True, eq=False)
class Levels:
    """The `values` of a categorical column and then, if it had `holes`, a level for those."""

    values: NDArray[Any]
    holes: bool = False

    def __len__(self) -> int:
        return len(self.values) + self.holes

    def __eq__(self, other: Any) -> bool:
        return self.holes == other.holes and np.array_equal(self.values, other.values)

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (self.values, self.holes)  # What is cached is made again.

    def after_first(self) -> "Levels":
        return _Rest(self.values[1:], self.holes and len(self.values) > 0, self)

    def listed(self) -> NDArray[Any]:
        """The levels as users see them, with None for the missing one."""
        if not self.holes and self.values.dtype.kind != "T":
            return self.values.copy()
        return objects(self.values.tolist() + [None] * self.holes)

    def name(self, code: int) -> str:
        if code == len(self.values):
            return MISSING
        name = spelling(self.values[code])
        return repr(name) if self.holes and name == MISSING else name

    @cached_property
    def _codes(self) -> dict[Any, int]:
        return dict(zip(self.values.tolist(), range(len(self.values)), strict=True))

    @cached_property
    def _kinds(self) -> set[type]:
        """The types of the levels, with float for every type of number."""
        samples = {type(value): value for value in self._codes}.values()
        return set(map(_kind, samples))

    @cached_property
    def _numerals(self) -> dict[Any, int]:
        """The code for each number that a level spells. One that two levels spell has no code."""
        found: dict[Any, int] = {}
        for value, code in self._codes.items():
            if isinstance(value, str) and (number := parsed(value)) is not None:
                found[number] = FOREIGN if number in found else code
        return found

    def code(self, value: Any) -> int:
        """The place of `value` among the levels, or `UNSEEN` or `FOREIGN`."""
        try:
            if (code := self._codes.get(value)) is not None:
                return code
        except TypeError:
            return FOREIGN
        if is_missing(value):
            return len(self.values) if self.holes else UNSEEN
        # A file holds no types, so a batch of it may give numbers where the fit had text.
        kind = _kind(value)
        if kind is float and str in self._kinds:
            code = self._numerals.get(value, UNSEEN) if self._numerals else FOREIGN
            return self._codes.get(spelling(value), code)
        if kind in (str, float) and float in self._kinds:
            forms = _precisions(TRUTHS.get(value.lower(), parsed(value)) if kind is str else value)
            return next((self._codes[form] for form in forms if form in self._codes), UNSEEN)
        return UNSEEN if kind in self._kinds or not self._kinds else FOREIGN

    def refusal(self, value: Any, place: Any) -> RowError:
        if self.code(value) == FOREIGN:
            problem = f"which cannot be matched with levels such as {self.values.item(0)!r:.80}"
        else:
            problem = (
                f"a level that the fit did not see, and that would silently count as the reference "
                f"level {self.name(0)!r:.80}: map it to a known level, or penalise every level"
            )
        return RowError(
            "X", place, f"is {MISSING if is_missing(value) else repr(value):.80}, {problem}"
        )

    def matched(self, column: Coded, least: int) -> NDArray[Any]:
        """The code of each row. One below `least` is an error."""
        values = [*column.values.tolist(), None]
        table = np.array(list(map(self.code, values)))
        codes = column.recoded(table, len(self))
        if table.min() < least and (bad := codes < least).any():
            raise self.refusal(values[column.codes[bad.argmax()]], bad.argmax())
        return codes


@dataclass(frozen=True, eq=False)
class _Rest(Levels):
    """The levels of `whole` after its first. Values still match as they do there."""

    whole: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self.whole.after_first, ()

    def code(self, value: Any) -> int:
        code: int = self.whole.code(value)
        return UNSEEN if code == 0 else code - (code > 0)


def _kind(value: Any) -> type:
    return str if isinstance(value, str) else float if is_number(value) else type(value)


def _precisions(number: Any) -> list[Any]:
    """`number` and, for a fraction, what it is once stored in float32 or read back from that."""
    if number is None or not abs(number) < EXACT_INTEGERS or not number % 1:
        return [number]
    single = np.float32(number)
    return [float(number), *([float(single), float(str(single))] if single % 1 else [])]
