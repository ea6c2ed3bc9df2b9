from typing import Any

import numpy as np
from numpy.typing import NDArray

def encode(
    sequences: list[Any], codes: dict[Any, int], learn: bool
) -> tuple[NDArray[np.int32], NDArray[np.int64]]: ...
