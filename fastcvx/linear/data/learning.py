"""What a fit learns of its columns: which are categorical, their levels, and the means."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx._checks import check_choice
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.cells import check_words
from fastcvx.linear.data.levels import Coded, Levels
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.data.tables import Table, encoded


class Options(NamedTuple):
    """An estimator's checked arguments, for an X of so many `inputs` with these `names`."""

    inputs: int
    names: NDArray[Any] | None
    listed: frozenset[int]
    """The places that `categorical_features` gives."""
    fills: bool

    @classmethod
    def checked(cls, inputs: int, names: Any, categorical: Any, missing: Any) -> "Options":
        check_choice("missing", missing, ("error", "indicator"))
        listed = (
            frozenset() if is_default(categorical) else _places(categorical, Schema(inputs, names))
        )
        return cls(inputs, names, listed, missing == "indicator")


def is_default(categorical: Any) -> bool:
    return categorical is None or (isinstance(categorical, str) and categorical == "from_dtype")


def _places(given: Any, schema: Schema) -> frozenset[int]:
    if isinstance(given, str | bytes) or not np.iterable(given) or iter(given) is given:
        raise ValueError(
            "categorical_features must be 'from_dtype' or a list of names, positions or bools, "
            f"not {given!r:.80}"
        )
    items, inputs = list(given), schema.inputs
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        if len(items) != inputs:
            raise ValueError(
                f"categorical_features is a mask of {len(items)} columns, but X has {inputs}"
            )
        schema.require_order("categorical_features", given)
        return frozenset(np.flatnonzero(items).tolist())
    return frozenset(schema.places("categorical_features", items))


class Seen(NamedTuple):
    """One categorical column in the rows that have weight."""

    levels: Levels
    declared: bool
    ranks: Indices | None
    rows: int
    """Those that hold a value, unless it is `declared`."""


class Survey(NamedTuple):
    """What some rows tell. Its arrays have an entry for each input column."""

    seen: dict[int, Seen]
    means: Array
    masses: Array
    """The weight of the rows that hold a number."""
    holes: NDArray[np.bool_]
    ranges: Array
    """The least and the greatest number, or NaN."""


def survey(table: Table, weights: Any, fills: bool) -> tuple[Survey, dict[int, NDArray[Any]]]:
    """The survey of one table, and the codes of its rows among its own levels."""
    present = None if weights is None or weights.all() else weights > 0
    seen, codes = {}, {}
    for place, column in table.coded.items():
        levels, codes[place], used = column.learnt(present)
        count = 0
        if not column.declared:
            held = column.codes >= 0
            count = int(np.count_nonzero(held if present is None else held & present))
        ranks = None if column.ranks is None else column.ranks[used]
        seen[place] = Seen(levels, column.declared, ranks, count)
    means, masses = np.zeros((2, table.shape[1]))
    holes = np.zeros(table.shape[1], bool)
    ranges = np.full((2, table.shape[1]), np.nan)
    if fills and table.numbers is not None and (present is None or present.any()):
        weights = np.ones(table.shape[0]) if weights is None else weights
        (rows, columns, _), places = table.holes(), table.places
        weighed, total = weights[rows] > 0, weights.sum()
        holes[places[columns[weighed]]] = True
        masses[places] = total - np.bincount(columns, weights[rows], len(places))
        counts = np.bincount(columns[weighed], minlength=len(places))
        masses[places[counts == np.count_nonzero(weights)]] = 0
        # Shares of the weight, unlike the weights, cannot make the sum overflow.
        means[places] = table.filled(np.zeros(len(places))).T @ (weights / total)
        means *= total / np.where(masses > 0, masses, np.inf)
        ranges[:, places] = table.ranges(present)
    return Survey(seen, means, masses, holes, ranges), codes


def _merged(parts: Sequence[Seen]) -> Seen:
    """A category keeps its own order only if all the parts agree on one."""
    if len(parts) == 1:
        return parts[0]
    values = [part.levels.values for part in parts if len(part.levels.values)] or [np.empty(0)]
    if len({each.dtype for each in values}) > 1:
        values = [each.astype(object) for each in values]
    whole = Coded.of(np.concatenate(values))
    if all(part.ranks is not None for part in parts):
        given = np.concatenate([part.ranks for part in parts])
        ranks = np.zeros(len(whole.values), np.intp)
        ranks[whole.codes] = given
        is_one_to_one = len(np.unique(given)) == len(np.unique(whole.codes))
        if is_one_to_one and (ranks[whole.codes] == given).all():
            whole = whole._replace(ranks=ranks)
    levels = Levels(whole.learnt(None)[0].values, any(part.levels.holes for part in parts))
    return Seen(levels, any(part.declared for part in parts), None, sum(p.rows for p in parts))


def learnt_schema(surveys: Sequence[Survey], options: Options) -> Schema:
    """The schema of the rows of all the `surveys`, which agree on what is categorical."""
    levels = {}
    for place in surveys[0].seen:
        seen = _merged([each.seen[place] for each in surveys])
        if not (seen.declared or place in options.listed) and seen.levels.values.dtype.kind in "OT":
            name = place if options.names is None else options.names[place]
            words = seen.levels.values
            if len(words) and isinstance(words[0], str):
                check_words(words, seen.rows, f"column {name!r} of X")
        levels[place] = seen.levels
    if not options.fills:
        return Schema(options.inputs, options.names, levels)
    _, means, masses, holes, ranges = map(np.array, zip(*surveys, strict=True))
    total = masses.sum(axis=0)
    means = (means * (masses / np.where(total > 0, total, np.inf))).sum(axis=0)
    # A mean that is one rounding off a constant column would make it a copy of its companion.
    means = np.fmin(np.fmax(means, np.fmin.reduce(ranges[:, 0])), np.fmax.reduce(ranges[:, 1]))
    marked = tuple(np.flatnonzero(holes.any(axis=0)).tolist())
    return Schema(options.inputs, options.names, levels, means, marked)


def learn(table: Table, weights: Any, options: Options) -> tuple[Any, Schema]:
    """The matrix of a fit in memory, and its schema."""
    if not table.coded and not options.fills:
        return table.numbers, Schema(options.inputs, options.names)
    found, codes = survey(table, weights, options.fills)
    schema = learnt_schema([found], options)
    return encoded(table, schema, codes), schema
