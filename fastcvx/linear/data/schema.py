"""What a fit learnt of X's columns, and which columns of `coef_` each of them becomes."""

import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx._checks import RowError
from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.levels import MISSING, UNSEEN, Levels


@dataclass(frozen=True, eq=False)
class Schema:
    """A number is one column of `coef_`, with its companion next, and a level is one too.

    Attributes
    ----------
    inputs : int
        The columns of X.
    names : ndarray of str, or None
        Their names.
    levels : dict
        The `Levels` of each categorical column, by its place in X, in rising order.
    means : ndarray of shape (inputs,), or None
        What stands in for a missing number. None makes it an error.
    marked : tuple of int
        The columns of numbers that had holes, and so have a companion.
    closed : tuple of int
        The categorical columns that had a reference level, and so take no unseen one.
    """

    inputs: int
    names: NDArray[Any] | None = None
    levels: dict[int, Levels] = field(default_factory=dict)
    means: Array | None = None
    marked: tuple[int, ...] = ()
    closed: tuple[int, ...] = ()

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        parts = self.inputs, self.names, self.levels, self.means, self.marked, self.closed
        return Schema, parts  # What is cached is made again.

    def __eq__(self, other: Any) -> bool:
        """Whether each column of `coef_` is for the same input, level or companion in both."""
        layout = self.inputs, self.levels, self.marked
        return isinstance(other, Schema) and layout == (other.inputs, other.levels, other.marked)

    @property
    def is_plain(self) -> bool:
        """Whether X is a matrix of numbers that is taken as it is."""
        return not self.levels and self.means is None

    def least(self, place: int) -> int:
        """The lowest code that a categorical column takes at prediction."""
        return 0 if place in self.closed else UNSEEN

    @cached_property
    def numeric(self) -> Sequence[int]:
        """The places of the input columns of numbers."""
        places = range(self.inputs)
        return [place for place in places if place not in self.levels] if self.levels else places

    @cached_property
    def entry_starts(self) -> Indices:
        """The columns of `coef_` for the numbers, then the companions, then the first levels."""
        if self.is_plain:
            return np.arange(self.inputs)
        return np.concatenate([self.starts[list(self.numeric)], self.companions, self.first_levels])

    @cached_property
    def columns(self) -> int:
        """The columns of `coef_`."""
        return self.inputs + len(self.marked) + sum(len(each) - 1 for each in self.levels.values())

    @cached_property
    def starts(self) -> Indices:
        """The first column of `coef_` for each input column, and then their count."""
        widths = np.ones(self.inputs, np.intp)
        widths[list(self.marked)] = 2
        widths[list(self.levels)] = list(map(len, self.levels.values()))
        return np.append(0, widths.cumsum())

    @property
    def sources(self) -> Indices:
        """The input column of each column of `coef_`."""
        return np.arange(self.inputs).repeat(np.diff(self.starts))

    @property
    def first_levels(self) -> Indices:
        """The column of `coef_` for each categorical column's first level."""
        return np.array([self.starts[place] for place in self.levels], np.intp)

    @property
    def companions(self) -> Indices:
        """The columns of `coef_` that mark a missing number."""
        return np.array([self.starts[place] + 1 for place in self.marked], np.intp)

    def without_references(self) -> "Schema":
        """The schema in which a reference level has no column, and its rows have no level."""
        rest = {place: self.levels[place].after_first() for place in self.closed}
        return replace(self, levels=self.levels | rest, closed=())

    @property
    def categories(self) -> dict[Any, NDArray[Any]]:
        keys: Any = range(self.inputs) if self.names is None else self.names
        return {keys[place]: levels.listed() for place, levels in self.levels.items()}

    def name(self, place: int) -> str:
        """The name of an input column."""
        return f"x{place}" if self.names is None else str(self.names[place])

    def places(self, argument: str, keys: Iterable[Any]) -> Iterator[int]:
        """The input columns that the `keys` of an `argument` give by name or by position."""
        by_name = {} if self.names is None else {name: j for j, name in enumerate(self.names)}
        for key in keys:
            place: Any = by_name.get(key) if isinstance(key, str) else key
            if not is_position(place) or not -self.inputs <= place < self.inputs:
                names = f"{list(by_name)!r:.200}, or " if by_name else ""
                raise ValueError(
                    f"{argument} names {key!r:.80}, but the columns of X are {names}numbered 0 to "
                    f"{self.inputs - 1}"
                )
            yield int(place) % self.inputs

    def require_order(self, argument: str, values: Any) -> None:
        """A series is read by position, which must not contradict the names in its index."""
        if hasattr(values, "keys") and self.names is not None:
            keys, names = list(values.keys()), list(self.names)
            if keys != names and set(keys) & set(names):
                raise ValueError(
                    f"{argument} is indexed unlike the columns of X: pass {argument}[X.columns]"
                )

    def _coef_name(self, place: int, rank: int) -> str:
        if place in self.levels:
            return f"{self.name(place)}[{self.levels[place].name(rank)}]"
        return f"{self.name(place)}[{MISSING}]" if rank else self.name(place)

    def __getitem__(self, column: int) -> str:
        """The name of one column of `coef_`."""
        place = int(self.starts.searchsorted(column, "right")) - 1
        return self._coef_name(place, column - self.starts[place])

    @cached_property
    def coef_names(self) -> NDArray[Any]:
        widths = enumerate(np.diff(self.starts).tolist())
        names = (self._coef_name(place, rank) for place, width in widths for rank in range(width))
        return np.fromiter(names, object, self.columns)

    @property
    def labels(self) -> "Schema | None":
        """The names that messages index by column of `coef_`, or None if places in X serve."""
        return self if self.names is not None or self.levels or self.marked else None


def is_position(key: Any) -> bool:
    return isinstance(key, numbers.Integral) and not isinstance(key, bool)


class ColumnError(ValueError):
    """An error about a column of `coef_`, with its problem. A fit names the input column."""

    def __str__(self) -> str:
        return "column {!r} of X {}".format(*self.args)


def named(error: RowError, names: Any) -> RowError:
    """`error` with the name of its column, if it is about a cell of X."""
    array, place, problem = error.args
    if array != "X" or len(place) != 2 or names is None:
        return error
    return RowError(f"in column {names[place[1]]!r}, X", place, problem)
