from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

_Array = NDArray[np.float64]
_Indices = NDArray[np.intp]

def list_eager(
    x: _Array,
    gradient: _Array,
    lasso: _Array,
    bounds: _Array | None,
    chosen: _Indices,
    urges: _Array,
) -> tuple[int, int]: ...
def slope_along(gradient: _Array, chosen: _Indices, start: _Array, end: _Array) -> float: ...
def step_towards(
    chosen: _Indices, target: _Array, length: float, lasso: _Array, bounds: _Array | None, x: _Array
) -> float | None: ...
def mend_matrix(
    hessian: _Array,
    inside: _Indices,
    start: _Array,
    end: _Array,
    before: _Array,
    after: _Array,
    surprise: float,
) -> bool: ...
def penalty_gap(
    x: _Array,
    gradient: _Array,
    ridge: Any,
    lasso: Any,
    bounds: _Array | None,
    slack: _Array | None,
    loss: float,
    distance: float,
    square: float,
    linear: float,
    doubt: float,
) -> float: ...
def minimise_matrix(
    hessian: _Array,
    root: _Array | None,
    gradient: _Array,
    lasso: _Array,
    bounds: _Array | None,
    x: _Array,
) -> None: ...

@disjoint_base
class Scratch: ...

@disjoint_base
class Pairs:
    count: int
    def __init__(
        self,
        costs: _Array,
        shares: _Array | None,
        lengths: _Array | None,
        wanted: _Array,
        negligible: float,
        seed: int,
    ) -> None: ...

@disjoint_base
class Columns:
    work: float
    entries: int
    def __init__(
        self,
        pairs: Pairs,
        chosen: _Indices,
        x: _Array,
        gradient: _Array,
        ridge: _Array,
        lasso: _Array,
        bounds: _Array | None,
        damping: float,
        copy: tuple[Any, ...],
    ) -> None: ...
    def lay_out(self, room: NDArray[np.float32]) -> None: ...
    def fill(self, part: int, parts: int) -> None: ...

@disjoint_base
class Descent:
    gap: float
    rounds: int
    def __init__(self, source: Columns, intercept: bool) -> None: ...
    def make_room_for_grams(self) -> None: ...
    def form_gram(self, k: int) -> None: ...
    def run(self, rounds: int, accuracy: float, enough: float, odds: float) -> bool: ...
    def result(self, x: _Array) -> None: ...
