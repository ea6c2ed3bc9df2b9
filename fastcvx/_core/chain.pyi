import numpy as np
from numpy.typing import NDArray

from fastcvx.chain.data.batch import Batch
from fastcvx.chain.data.layout import Layout

_Floats = NDArray[np.float64]
_Ints = NDArray[np.int32]
_Longs = NDArray[np.int64]

def scores(
    batch: Batch, layout: Layout, theta: _Floats, first: int, last: int, out: _Floats
) -> None: ...
def scatter(
    batch: Batch, layout: Layout, residual: _Floats, first: int, last: int, gradient: _Floats
) -> None: ...
def viterbi(
    unary: _Floats,
    starts: _Longs,
    transition: _Floats,
    start: _Floats,
    end: _Floats,
    paths: _Ints,
    totals: _Floats,
) -> None: ...
def decode(
    unary: _Floats, transition: _Floats, start: _Floats, end: _Floats, prefix: _Floats, path: _Ints
) -> float: ...
def compress(dense: _Floats, counts: _Longs) -> tuple[_Ints, _Floats]: ...
def mark_pairs(batch: Batch, labels: _Ints, seen: NDArray[np.uint8]) -> None: ...
def add_columns(batch: Batch, factors: _Floats, squared: bool, out: _Floats) -> None: ...
