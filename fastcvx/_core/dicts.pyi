from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class Names:
    def __init__(self, expected: int) -> None: ...

@final
class Encoder:
    def __init__(
        self, vocabulary: dict[str, int], learn: bool, keep_zeros: bool, rows: int
    ) -> None: ...

def encode(
    sequences: list[Any], vocabulary: dict[str, int], learn: bool, keep_zeros: bool
) -> tuple[NDArray[np.float64], NDArray[np.int32], NDArray[np.int64]]: ...
