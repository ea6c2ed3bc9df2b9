from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
_Sizes = NDArray[np.intp]

class Scratch: ...

class Frame:
    count: int
    size: int
    def __init__(
        self,
        center: _Floats,
        unit: _Floats,
        columns: _Sizes | None,
        all_columns: int,
        intercept: bool,
    ) -> None: ...
    def to_weights(self, x: _Floats, weights: _Floats) -> None: ...
    def pull_back(self, sums: _Floats, width: int) -> None: ...

class Matrix:
    rows: int
    columns: int
    dense: bool
    def times(self, start: int, stop: int, weights: _Floats, out: _Floats) -> None: ...
    def transposed_times(self, start: int, stop: int, factors: _Floats, out: _Floats) -> None: ...

class Dense(Matrix):
    def __init__(self, array: NDArray[Any], rows: _Sizes | None) -> None: ...

class Sparse(Matrix):
    def __init__(
        self,
        values: NDArray[Any],
        indices: NDArray[Any],
        starts: NDArray[Any],
        columns: int,
        rows: _Sizes | None,
    ) -> None: ...

def __getattr__(name: str) -> Any: ...
