import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

ENTRY: np.dtype[np.void]
RANKED: np.dtype[np.void]

@disjoint_base
class Ranking:
    @property
    def found(self) -> int: ...
    def __init__(
        self,
        prefix: NDArray[np.float64],
        transition: NDArray[np.float64],
        paths: NDArray[np.int32],
        totals: NDArray[np.float64],
    ) -> None: ...
    def extend(self, more: int) -> bool: ...

def best_leaves(
    unary: NDArray[np.float64],
    first_rows: NDArray[np.int64],
    transition: NDArray[np.float64],
    transposed: NDArray[np.float64],
    labels: NDArray[np.int32],
    depths: NDArray[np.int32],
    children: NDArray[np.int64],
    leaves: NDArray[np.int64],
) -> None: ...
