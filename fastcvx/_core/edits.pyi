import numpy as np
from numpy.typing import NDArray

def total_distance(
    a: NDArray[np.int32],
    a_starts: NDArray[np.int64],
    b: NDArray[np.int32],
    b_starts: NDArray[np.int64],
    n_labels: int,
) -> int: ...
