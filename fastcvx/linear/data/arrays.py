"""The arrays that kernels take."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


def aligned(values: Any) -> Any:
    """`values` as kernels need them: an unpickled array may lie at any address."""
    is_ready = values is None or ((flags := values.flags).aligned and flags.c_contiguous)
    return values if is_ready else values.copy()


def exact_sum(parts: Iterable[Array]) -> Array:
    """The sum of `parts` as if in twice the precision, by Knuth's two-sum."""
    total: Any = 0.0
    lost: Any = 0.0
    for part in parts:
        following = total + part
        taken = following - total
        total, lost = following, lost + (total - (following - taken) + (part - taken))
    return np.asarray(total + lost)
