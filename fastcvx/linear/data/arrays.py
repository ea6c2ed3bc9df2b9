"""The arrays that kernels take."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


def aligned(values: Any) -> Any:
    """`values` as kernels need them: an unpickled array may lie at any address."""
    return (
        values
        if values is None or (values.flags.aligned and values.flags.c_contiguous)
        else values.copy()
    )
