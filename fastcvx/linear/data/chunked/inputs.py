"""Labels, weights and offsets in chunks, checked and weighed as in memory."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx._checks import RowError, check_reals, check_sample_weight
from fastcvx.linear.data.arrays import Array, Indices, aligned
from fastcvx.linear.data.chunked.chunks import Chunks, only
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix, has_numbers_only, is_single
from fastcvx.linear.data.inputs import MAX_COUNT, Classes, Targets, check_class_count, margin_count
from fastcvx.linear.data.labels import encode_labels
from fastcvx.linear.data.learning import Options, Survey, learnt_schema, survey
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.data.tables import as_table, read_table
from fastcvx.solvers.objective import Vector


class LabelledChunks(NamedTuple):
    """The chunks of X that have any weight. ``X.chunks.release()`` frees what they hold."""

    chunks: Chunks
    """Each makes its `Rows` and `Targets`, which may include rows of weight 0."""
    classes: Classes
    counts: Vector
    """The rows of positive weight in each chunk."""
    totals: Array
    """The weight of each chunk and live class."""


class _Given(NamedTuple):
    """One chunk's checked arguments, with its labels as places among its own classes."""

    classes: NDArray[Any]
    codes: NDArray[Any]
    weights: Vector | None
    offset: Array | None


class _Census(NamedTuple):
    """For each class of one chunk: its label, first row, rows of positive weight, and weight."""

    classes: NDArray[Any]
    first_rows: Indices
    counts: NDArray[Any]
    totals: Vector
    offset_shape: tuple[int, ...] | None
    """That of one row's offset."""


def labelled_chunks(
    X: ChunkedMatrix,
    y: Any,
    sample_weight: Any,
    class_weight: Any,
    offset: Any,
    options: Options | None,
) -> LabelledChunks:
    """With `options`, the schema of X is learnt, and set."""
    sizes = X.measure()
    rows = sum(sizes)
    arguments = X.aligned("y", y).beside(
        X.aligned("sample_weight", sample_weight), X.aligned("offset", offset)
    )
    checks = [partial(_checked, size, rows, X.columns) for size in sizes]
    given = arguments.then(X.located(checks)).hold(1, only)
    censuses: list[_Census] = given.then(_census).gather()
    labels, places = _all_classes(censuses, sizes)
    # The limit on classes times rows holds for each chunk, and not for their total.
    longest = min(rows, max(*sizes, MAX_COUNT // len(labels)))
    check_class_count(labels, longest, X.columns)
    if not is_single(offset):
        _check_offset_shape(censuses, rows, margin_count(len(labels)))

    counts, totals = np.zeros((2, len(sizes), len(labels)))
    for chunk, (census, own) in enumerate(zip(censuses, places, strict=True)):
        np.add.at(counts[chunk], own, census.counts)
        np.add.at(totals[chunk], own, census.totals)
    check_sample_weight(totals.max(), 1)
    classes = Classes.weighed(labels, totals.sum(axis=0), class_weight)
    totals *= 1 if classes.factors is None else classes.factors
    counts = counts[:, classes.live].sum(axis=1)
    if options and (options.listed or options.fills or not has_numbers_only(X.header)):
        X.schema = _learnt(X, given, classes, places, options)
        check_class_count(labels, longest, X.columns)
    if counts.sum() < rows:
        X.require_finite()  # No pass will read the rows of weight 0.

    kept = np.flatnonzero(counts)
    chunks = X.designs().beside(given).then([partial(_labelled, classes, own) for own in places])
    totals = totals[np.ix_(kept, np.flatnonzero(classes.live))]
    return LabelledChunks(chunks.select(kept), classes, counts[kept], totals)


def _learnt(
    X: ChunkedMatrix, given: Chunks, classes: Classes, places: list[Any], options: Options
) -> Schema:
    """One round finds the schema, or two if a column is categorical in only some chunks."""
    listed = options.listed
    while True:
        steps = [partial(_survey, listed, options.fills, classes, own) for own in places]
        surveys = X.chunks.beside(given).then(X.located(steps)).gather()
        listed = listed.union(*(each.seen for each in surveys))
        if all(len(each.seen) == len(listed) for each in surveys):
            return learnt_schema(surveys, options)


def _all_classes(censuses: list[_Census], sizes: list[int]) -> tuple[NDArray[Any], list[Any]]:
    """The sorted classes, and the place among them of each chunk's own."""
    own = [census.classes for census in censuses]
    if len({labels.dtype.kind in "biuf" for labels in own}) > 1:
        own = [labels.astype(object) for labels in own]  # numpy would turn numbers into text
    labels = np.concatenate(own)
    try:
        classes, places = encode_labels(labels, len(labels))
    except RowError as error:
        starts = np.cumsum(sizes) - sizes
        rows = np.concatenate([c.first_rows + s for c, s in zip(censuses, starts, strict=True)])
        raise error.at(rows[error.row]) from None
    return classes, np.split(places, np.cumsum([len(each) for each in own])[:-1])


def _check_offset_shape(censuses: list[_Census], rows: int, width: int) -> None:
    for shape in {census.offset_shape for census in censuses}:
        if shape is not None and shape != (width,) and (shape or width > 1):
            raise ValueError(f"offset has shape {(rows, *shape)}, but {(rows, width)} is needed")


# The rest runs where the chunks are.


def _checked(rows: int, all_rows: int, columns: int, arguments: list[Any]) -> _Given:
    y, weights, offset = arguments
    classes, codes = encode_labels(y, rows)
    if len(classes) ** 2 > MAX_COUNT:
        check_class_count(classes, all_rows, columns)
    if weights is not None:
        weights = check_reals("sample_weight", weights, (rows,), least=0)
    if offset is not None:
        offset = check_reals("offset", offset, (rows, *np.shape(offset)[1:]))
    return _Given(classes, codes.astype(np.min_scalar_type(len(classes))), weights, offset)


def _census(given: _Given) -> _Census:
    classes, codes, weights, offset = given
    first_rows = np.zeros(len(classes), np.intp)
    if classes.dtype.kind in "fO":  # Only these can be refused once all chunks are seen.
        first_rows[codes[::-1]] = np.arange(len(codes))[::-1]
    totals = np.bincount(codes, weights, len(classes)).astype(np.float64)
    counts = totals if weights is None else np.bincount(codes, weights > 0, len(classes))
    shape = None if offset is None else offset.shape[1:]
    return _Census(classes, first_rows, counts, totals, shape)


def _survey(
    listed: frozenset[int], fills: bool, classes: Classes, places: Any, chunk: list[Any]
) -> Survey:
    block, given = chunk
    weights = classes.targets(places.take(given.codes), given.weights, None).weights
    return survey(read_table(as_table(block), listed, infer=True), weights, fills)[0]


def _labelled(
    classes: Classes, places: NDArray[np.int32], chunk: list[Any]
) -> tuple[Rows, Targets]:
    rows, (_, own, weights, offset) = chunk
    codes = own.astype(np.int32) if (places == np.arange(len(places))).all() else places.take(own)
    if offset is not None:
        offset, width = offset.reshape(len(own), -1), margin_count(len(classes.labels))
        offset = offset if offset.shape[1] == width else offset.repeat(width, axis=1)
    return rows, classes.targets(codes, aligned(weights), aligned(offset))
