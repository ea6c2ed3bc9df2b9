"""The arrays that the kernels take: padded tables of scores, and ragged lists."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.int32]
Offsets = NDArray[np.int64]


class Links(NamedTuple):
    """The scores that need no features, with -inf for padding and for what is forbidden."""

    transition: Floats
    start: Floats
    end: Floats


def padded(n_labels: int) -> int:
    return -(-n_labels // 4) * 4


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line. numpy's may not, and then vector loads straddle two."""
    size = math.prod(shape)
    spare = np.zeros(size + 8)
    skip = -spare.ctypes.data % 64 // 8
    return spare[skip : skip + size].reshape(shape)


def aligned_copy(array: Floats) -> Floats:
    copy = aligned_zeros(*array.shape)
    copy[:] = array
    return copy


def starts_of(lengths: Any) -> Offsets:
    """0, then the running sums of `lengths`."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, out=starts[1:], dtype=np.int64)
    return starts


def spans(firsts: Any, counts: Any) -> tuple[Offsets, Offsets]:
    """The ranges of `counts` numbers from `firsts`: where each starts, and all of them joined."""
    starts = starts_of(counts)
    return starts, np.arange(starts[-1]) + np.repeat(firsts - starts[:-1], counts)
