"""Blocks of rows that are made when they are needed, and rounds of calls on all of them."""

import copy
import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastcvx._checks import RowError
from fastcvx._core import threads

Step = Callable[[Any], Any]
Leg = Callable[[Any, Any], Any]

# Chunks in this process are made this many at a time, which keeps threads busy and memory small.
WAVE = 8


def located(step: Step, first_row: int, chunk: Any) -> Any:
    """``step(chunk)``, with rows in errors numbered as in the whole data."""
    try:
        return step(chunk)
    except RowError as error:
        raise error.at(first_row + error.row) from None


class Recipe(NamedTuple):
    """A chunk: the result of `steps`, applied in turn to the list of its `sources`."""

    sources: tuple[Any, ...]
    steps: tuple[Step, ...] = ()


def apply(steps: Sequence[Step], *sources: Any) -> Any:
    """Make one chunk, on one thread.

    A ValueError is returned, so that the earliest chunk's is the one raised, whichever ran first.
    """
    value: Any = list(sources)
    try:
        raise_first(sources)
        with threads.using(1), np.errstate(all="ignore"):
            for step in steps:
                value = step(value)
    except ValueError as error:
        return error
    return value


def pass_on(steps: Sequence[Step], leg: Leg, baton: Any, *sources: Any) -> Any:
    """``leg(baton, chunk)``, unless an earlier chunk has left an error as the baton."""
    failed = isinstance(baton, ValueError)
    return baton if failed else apply([*steps, functools.partial(leg, baton)], *sources)


def raise_first(values: Sequence[Any]) -> None:
    for value in values:
        if isinstance(value, ValueError):
            raise value


def add(parts: Sequence[Any]) -> Any:
    """The sum of arrays, or of tuples of them item by item. Lists are joined."""
    if isinstance(parts[0], tuple):
        return tuple(map(add, zip(*parts, strict=True)))
    return functools.reduce(lambda total, part: total + part, parts)


def listed(value: Any) -> list[Any]:
    return [value]


def only(sources: list[Any]) -> Any:
    return sources[0]


def _constant(value: Any, sources: list[Any]) -> Any:
    return value


def rows_of(start: int, stop: int, values: Any) -> Any:
    return getattr(values, "iloc", values)[start:stop]


def _stacked(pieces: list[Any]) -> Any:
    if len(pieces) < 2:
        return pieces[0] if pieces else None
    return (np.ma if any(map(np.ma.is_masked, pieces)) else np).concatenate(pieces)


def _each(plans: Sequence[tuple[int, Sequence[Step]]], sources: list[Any]) -> list[Any]:
    """Several chunks, each from so many of the `sources` and by its own steps."""
    values, rest = [], iter(sources)
    for count, steps in plans:
        value: Any = list(itertools.islice(rest, count))
        for step in steps:
            value = step(value)
        values.append(value)
    return values


class Ledger:
    """What all the chunks that stem from one X share.

    Attributes
    ----------
    reads : int
        The rounds that have read all of X.
    """

    def __init__(self) -> None:
        self.reads = 0
        self.members: weakref.WeakSet[Chunks] = weakref.WeakSet()


class Chunks:
    """Chunks whose sources are objects in this process, such as slices of a memory map.

    Attributes
    ----------
    ledger : Ledger
    reads_x : bool
        Whether making the chunks reads all of X.
    shuffles : tuple of int
        The number of partitions that enter each shuffle on the way to the chunks.
    """

    shuffles: tuple[int, ...] = ()

    def __init__(self, recipes: Sequence[Recipe], ledger: Ledger, reads_x: bool) -> None:
        self.recipes, self.ledger, self.reads_x = list(recipes), ledger, reads_x
        ledger.members.add(self)

    def __len__(self) -> int:
        return len(self.recipes)

    def _with(self, recipes: Sequence[Recipe], reads_x: bool) -> Self:
        other = copy.copy(self)
        other.recipes, other.reads_x = list(recipes), reads_x
        self.ledger.members.add(other)
        return other

    def then(self, steps: Step | Sequence[Step]) -> Self:
        """The chunks after one more step, the same for all or one each. Nothing runs yet."""
        pairs = zip(self.recipes, [steps] * len(self) if callable(steps) else steps, strict=True)
        recipes = [Recipe(recipe.sources, (*recipe.steps, step)) for recipe, step in pairs]
        return self._with(recipes, self.reads_x)

    def select(self, places: Sequence[int]) -> Self:
        return self._with([self.recipes[place] for place in places], self.reads_x)

    def holding(self, values: Sequence[Any]) -> Self:
        """Chunks of the same kind that are these `values`."""
        other = self._with([], False)
        other._forget()
        other.recipes = [Recipe((), (functools.partial(_constant, value),)) for value in values]
        return other

    def beside(self, *others: "Chunks") -> Self:
        """For each place, the list of the chunks that these and the `others` have there."""
        recipes = []
        for row in zip(self.recipes, *(other.recipes for other in others), strict=True):
            sources = tuple(source for recipe in row for source in recipe.sources)
            plans = [(len(recipe.sources), recipe.steps) for recipe in row]
            recipes.append(Recipe(sources, (functools.partial(_each, plans),)))
        return self._with(recipes, self.reads_x or any(other.reads_x for other in others))

    def recut(self, sizes: Sequence[int], new_sizes: Sequence[int]) -> Self:
        """The same rows in chunks of `new_sizes`. Those of no rows are None."""
        ends, recipes, stop = np.cumsum(sizes), [], 0
        for size in new_sizes:
            start, stop = stop, stop + size
            first, last = np.searchsorted(ends, [start, stop - 1], "right")
            places = [place for place in range(first, last + 1) if size and sizes[place]]
            sources = tuple(source for i in places for source in self.recipes[i].sources)
            plans: list[tuple[int, Sequence[Step]]] = []
            for i in places:
                shift = int(ends[i]) - sizes[i]
                cut = functools.partial(rows_of, max(start - shift, 0), stop - shift)
                plans.append((len(self.recipes[i].sources), (*self.recipes[i].steps, cut)))
            recipes.append(Recipe(sources, (functools.partial(_each, plans), _stacked)))
        return self._with(recipes, self.reads_x)

    def gather(self) -> list[Any]:
        """One round that gives every chunk. They must be small."""
        return list(self.then(listed).total())

    def total(self) -> Any:
        """One round that gives the sum of the chunks, added in a fixed order."""
        self.ledger.reads += self.reads_x
        total = self._total()
        raise_first([total])
        return total

    def relay(self, legs: Sequence[tuple[int, Leg]], baton: Any) -> Any:
        """One round of ``baton = leg(baton, chunk)``, for each place and its leg in turn.

        It goes in waves, or all the chunks would be read while the first had its turn.
        """
        self.ledger.reads += self.reads_x
        for first in range(0, len(legs), WAVE):
            raise_first([baton := self._relay(legs[first : first + WAVE], baton)])
        return baton

    def hold(self, group: int, merge: Step) -> Self:
        """``merge(list of chunks)`` for each run of `group` chunks, made once and kept."""
        self.ledger.reads += self.reads_x
        return self._hold(group, merge)

    def release(self) -> None:
        """Let go of all that is held for this X, without waiting for the garbage collector."""
        for member in list(self.ledger.members):
            member._forget()

    def _made(self, recipes: Sequence[Recipe]) -> list[Any]:
        return threads.map_blocks(lambda recipe: apply(recipe.steps, *recipe.sources), recipes)

    def _total(self) -> Any:
        totals: list[Any] = []
        for first in range(0, len(self), WAVE):
            totals = [apply([add], *totals, *self._made(self.recipes[first : first + WAVE]))]
        return totals[0]

    def _relay(self, legs: Sequence[tuple[int, Leg]], baton: Any) -> Any:
        for place, leg in legs:
            baton = pass_on(self.recipes[place].steps, leg, baton, *self.recipes[place].sources)
        return baton

    def _hold(self, group: int, merge: Step) -> Self:
        made = self._made(self.recipes)
        held = [apply([merge], *made[i : i + group]) for i in range(0, len(made), group)]
        return self._with([Recipe((value,), (only,)) for value in held], False)

    def _forget(self) -> None:
        self.recipes = []
