"""Predictions and accuracy, a chunk at a time."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx._checks import check_reals, check_sample_weight
from fastcvx.linear.data.chunked.matrix import ChunkedMatrix, is_single
from fastcvx.linear.data.labels import matches


class Predictor(NamedTuple):
    predict: Callable[[Any, Any], NDArray[Any]]
    """From one chunk's checked matrix and its offset to its predictions."""
    example: NDArray[Any]
    """The predictions of no rows."""


def predictions(X: ChunkedMatrix, offset: Any, predictor: Predictor) -> Any:
    """A lazy Dask array; or an array, if X is a memory map."""
    if not X.can_align(offset):
        X.measure()
    chunks = X.designs().beside(X.aligned("offset", offset))
    chunks = chunks.then(X.located(partial(_predict, predictor)))
    if X.lazy:
        return chunks.to_array(X.sizes, predictor.example)
    return np.concatenate(chunks.gather())


def accuracy(
    X: ChunkedMatrix, y: Any, sample_weight: Any, offset: Any, predictor: Predictor
) -> float:
    X.measure()
    given = {"offset": offset, "y": y, "sample_weight": sample_weight}
    chunks = X.designs().beside(*(X.aligned(*pair) for pair in given.items()))
    right, total = chunks.then(X.located(partial(_tally, predictor))).total()
    check_sample_weight(total, 1)
    return float(right / total)


def _predict(predictor: Predictor, chunk: list[Any]) -> NDArray[Any]:
    design, offset = chunk
    if design is None and not is_single(offset) and len(offset):
        raise ValueError(f"offset has {len(offset)} rows where X has none")
    return predictor.example if design is None else predictor.predict(design.matrix, offset)


def _tally(predictor: Predictor, chunk: list[Any]) -> tuple[float, float]:
    design, offset, y, weights = chunk
    predicted = predictor.predict(design.matrix, offset)
    if weights is not None:
        weights = check_reals("sample_weight", weights, (design.rows,), least=0)
        if not weights.any():
            return 0.0, 0.0
    right = matches(y, predicted)
    return (right.sum(), design.rows) if weights is None else (weights[right].sum(), weights.sum())
