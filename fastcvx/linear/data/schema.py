"""What a fit learnt of X's columns, and which columns of `coef_` each of them becomes."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx._core.caching import cached_property
from fastcvx.linear.data.arrays import Array, Indices

MISSING = "missing"


@dataclass(frozen=True, eq=False)
class Levels:
    """The `values` of a categorical column and then, if it had `holes`, a level for those."""

    values: NDArray[Any]
    holes: bool = False

    def __len__(self) -> int:
        return len(self.values) + self.holes

    def name(self, code: int) -> str:
        return str(self.values[code]) if code < len(self.values) else MISSING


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
    """

    inputs: int
    names: NDArray[Any] | None = None
    levels: dict[int, Levels] = field(default_factory=dict)
    means: Array | None = None
    marked: tuple[int, ...] = ()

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

    def name(self, place: int) -> str:
        """The name of an input column."""
        return f"x{place}" if self.names is None else str(self.names[place])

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
