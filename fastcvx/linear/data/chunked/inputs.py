"""From labels, weights and offsets in chunks to `LabelledChunks`, checked as in memory."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx._checks import check_reals, check_sample_weight
from fastcvx.linear.data.chunked.chunks import Chunks, only, renumbered
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix, is_single
from fastcvx.linear.data.inputs import (
    MAX_COUNT,
    Targets,
    check_class_count,
    class_factors,
    encode_labels,
    margin_count,
)
from fastcvx.linear.data.rows import Array, Indices, Rows, aligned
from fastcvx.solvers.objective import Vector


class Census(NamedTuple):
    """For each class of one chunk: its label, first row, rows of positive weight, and weight."""

    classes: NDArray[Any]
    first_rows: Indices
    counts: NDArray[Any]
    totals: Vector
    offset_shape: tuple[int, ...] | None
    """That of one row's offset."""


class LabelledChunks(NamedTuple):
    """Chunks of (Rows, Targets), with their rows of positive weight and their class totals."""

    chunks: Chunks
    counts: Vector
    totals: Array
    classes: NDArray[Any]


def labelled_chunks(
    X: ChunkedMatrix, y: Any, sample_weight: Any, class_weight: Any, offset: Any
) -> LabelledChunks:
    """Label codes, weights and offsets are held until ``X.chunks.release()``."""
    sizes = X.measure()
    rows = sum(sizes)
    given = X.aligned("y", y).beside(
        X.aligned("sample_weight", sample_weight), X.aligned("offset", offset)
    )
    checks = [partial(_checked, size, rows, X.columns) for size in sizes]
    targets = given.then(X.located(checks)).hold(1, only)
    censuses: list[Census] = targets.then(_census).gather()
    classes, places = _all_classes(censuses, sizes)
    _check_class_count(classes, sizes, X.columns)
    if not is_single(offset):
        _check_offset_shape(censuses, rows, margin_count(len(classes)))

    counts, totals = np.zeros((2, len(sizes), len(classes)))
    for chunk, (census, own) in enumerate(zip(censuses, places, strict=True)):
        np.add.at(counts[chunk], own, census.counts)
        np.add.at(totals[chunk], own, census.totals)
    check_sample_weight(totals.max(), 1)
    factors = None
    if class_weight is not None:
        factors = class_factors(class_weight, classes, totals.sum(axis=0))
        totals *= factors
    kept = np.asarray(totals.any(axis=0))
    _check_class_count(classes[kept], sizes, X.columns)
    counts = counts[:, kept].sum(axis=1)
    if counts.sum() < rows:
        X.require_finite()  # No pass will read the rows of weight 0.

    steps = [partial(_labelled, own, factors, kept) for own in places]
    chunks = X.designs().beside(targets).then(steps).select(np.flatnonzero(counts))
    counts, totals = counts[counts > 0], totals[counts > 0][:, kept]
    return LabelledChunks(chunks, counts, totals, classes[kept])


def _all_classes(censuses: list[Census], sizes: list[int]) -> tuple[NDArray[Any], list[Any]]:
    """The sorted classes, and the place among them of each chunk's own."""
    own = [census.classes for census in censuses]
    if len({labels.dtype.kind in "biuf" for labels in own}) > 1:
        own = [labels.astype(object) for labels in own]  # numpy would turn numbers into text
    labels = np.concatenate(own)
    try:
        classes, places = encode_labels(labels, len(labels))
    except ValueError as error:
        starts = np.cumsum(sizes) - sizes
        rows = np.concatenate([c.first_rows + s for c, s in zip(censuses, starts, strict=True)])
        raise renumbered(error, rows.item) from None
    if len(classes) == 2 and classes[0] == classes[1]:
        classes, places = classes[:1], np.zeros_like(places)
    return classes, np.split(places, np.cumsum([len(each) for each in own])[:-1])


def _check_class_count(classes: NDArray[Any], sizes: list[int], columns: int) -> None:
    """The limit on classes times rows holds for each chunk, and not for their total."""
    rows = min(sum(sizes), max(*sizes, MAX_COUNT // max(len(classes), 1)))
    check_class_count(classes, rows, columns)


def _check_offset_shape(censuses: list[Census], rows: int, width: int) -> None:
    for shape in {census.offset_shape for census in censuses}:
        if shape is not None and shape != (width,) and (shape or width > 1):
            raise ValueError(f"offset has shape {(rows, *shape)}, but {(rows, width)} is needed")


# The rest runs where the chunks are.


def _checked(rows: int, all_rows: int, columns: int, given: list[Any]) -> Targets:
    """One chunk's targets, with its labels as places among its own classes."""
    y, weights, offset = given
    classes, labels = encode_labels(y, rows)
    if len(classes) ** 2 > MAX_COUNT:
        check_class_count(classes, all_rows, columns)
    if weights is not None:
        weights = check_reals("sample_weight", weights, (rows,))
        if weights.any():
            check_sample_weight(weights, rows)
    if offset is not None:
        offset = check_reals("offset", offset, (rows, *np.shape(offset)[1:]))
    return Targets(classes, labels.astype(np.min_scalar_type(len(classes))), weights, offset)


def _census(targets: Targets) -> Census:
    classes, labels, weights, offset = targets
    first_rows = np.zeros(len(classes), np.intp)
    if classes.dtype.kind in "fO":  # Only these can be refused once all chunks are seen.
        first_rows[labels[::-1]] = np.arange(len(labels))[::-1]
    totals = np.bincount(labels, weights, len(classes)).astype(np.float64)
    counts = totals if weights is None else np.bincount(labels, weights > 0, len(classes))
    return Census(classes, first_rows, counts, totals, None if offset is None else offset.shape[1:])


def _labelled(
    places: NDArray[np.int32], factors: Vector | None, kept: NDArray[np.bool_], chunk: list[Any]
) -> tuple[Rows, Targets]:
    design, (_, own, weights, offset) = chunk
    codes = (np.cumsum(kept, dtype=np.int32) - 1).clip(0)[places]
    labels = own.astype(np.int32) if (codes == np.arange(len(codes))).all() else codes.take(own)
    if factors is not None:
        weights = factors[places].take(own) * (1 if weights is None else weights)
    if offset is not None:
        offset = _kept_offset(offset.reshape(len(own), -1), kept)
    return design, Targets(np.flatnonzero(kept), labels, aligned(weights), aligned(offset))


def _kept_offset(offset: Array, kept: NDArray[np.bool_]) -> Array:
    if len(kept) == 2:
        return offset
    offset = np.broadcast_to(offset, (len(offset), len(kept)))[:, kept]
    return np.diff(offset) if offset.shape[1] == 2 else offset
