from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

_Floats = NDArray[np.float64]
_Sizes = NDArray[np.intp]

@disjoint_base
class Scratch: ...

@disjoint_base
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
    def penalise(
        self, sums: _Floats, x: _Floats, ridge: _Floats, lasso: _Floats | None
    ) -> tuple[float, float]: ...

@disjoint_base
class Matrix:
    rows: int
    columns: int
    dense: bool
    def times(self, start: int, stop: int, weights: _Floats, out: _Floats) -> None: ...
    def transposed_times(self, start: int, stop: int, factors: _Floats, out: _Floats) -> None: ...
    def gram_product(
        self, start: int, stop: int, direction: _Floats, weights: _Floats, out: _Floats
    ) -> None: ...

@disjoint_base
class Dense(Matrix):
    def __init__(self, array: NDArray[Any], rows: _Sizes | None) -> None: ...

@disjoint_base
class Sparse(Matrix):
    def __init__(
        self,
        values: NDArray[Any],
        indices: NDArray[Any],
        starts: NDArray[Any],
        columns: int,
        rows: _Sizes | None,
    ) -> None: ...

@disjoint_base
class Mixed(Matrix):
    def __init__(
        self,
        fields: Sequence[tuple[NDArray[Any], int, int]],
        parts: Sequence[tuple[Matrix, _Sizes | None]],
        shape: tuple[int, int],
        rows: _Sizes | None,
    ) -> None: ...

def survey_dummies(
    values: NDArray[Any],
    columns: NDArray[Any],
    starts: NDArray[Any],
    start: int,
    stop: int,
    before: NDArray[Any],
) -> bool: ...
def code_dummies(
    values: NDArray[Any],
    columns: NDArray[Any],
    starts: NDArray[Any],
    start: int,
    stop: int,
    owners: NDArray[np.int32],
    firsts: _Sizes,
    codes: NDArray[np.int32],
    numbers: NDArray[Any],
) -> None: ...
def add_crosstab(
    matrix: Mixed,
    slots: NDArray[np.int32],
    numbers: Matrix | None,
    frame: Frame | None,
    first: int,
    weights: _Floats,
    start: int,
    stop: int,
    out: _Floats,
) -> None: ...

@disjoint_base
class SlotMap:
    def __init__(
        self, frame: Frame, places: NDArray[np.int32], shared: int, first: int, side: int
    ) -> None: ...
    def diagonals(
        self,
        totals: _Floats,
        ridge: _Floats,
        gradient: _Floats,
        move: float,
        scale: float,
        out: _Floats,
        within: NDArray[np.float32],
    ) -> None: ...
    def gather(self, vector: _Floats, out: _Floats) -> None: ...
    def spread(
        self,
        values: _Floats,
        within: NDArray[np.float32],
        scale: float,
        vector: _Floats,
        out: _Floats,
    ) -> None: ...

@disjoint_base
class Loss:
    def __init__(
        self,
        matrix: Matrix,
        labels: NDArray[Any],
        width: int,
        strength: float,
        weights: _Floats | None,
        offset: _Floats | None,
    ) -> None: ...
    def evaluate(
        self,
        start: int,
        stop: int,
        weights: _Floats,
        state: _Floats,
        first: int,
        sums: _Floats | None,
        rough: bool = ...,
    ) -> None: ...
    def evaluate_standard(
        self, frame: Frame, x: _Floats, ridge: _Floats, lasso: _Floats | None
    ) -> tuple[float, float, _Floats, _Floats]: ...
    def product(
        self,
        start: int,
        stop: int,
        direction: _Floats,
        state: _Floats,
        first: int,
        boost: _Floats | None,
        sums: _Floats,
    ) -> None: ...
    def curvature(self, start: int, state: _Floats, first: int, out: _Floats) -> None: ...
    def slopes(self, state: _Floats, out: _Floats) -> None: ...

class Logistic(Loss): ...
class BinaryLogistic(Logistic): ...
class MultinomialLogistic(Logistic): ...

def has_repeats(
    indices: NDArray[Any], starts: NDArray[Any], columns: int, start: int, stop: int
) -> bool: ...
def add_moments(
    matrix: Matrix, frame: Frame, start: int, stop: int, weights: _Floats | None, out: _Floats
) -> None: ...
def add_squares(
    matrix: Matrix, frame: Frame, start: int, stop: int, weights: _Floats, out: _Floats
) -> None: ...
def row_squares(matrix: Matrix, frame: Frame, start: int, stop: int, out: _Floats) -> None: ...
def copy_rows(matrix: Matrix, frame: Frame, start: int, stop: int, out: Any) -> None: ...
def sort_by_column(
    matrix: Matrix,
    frame: Frame,
    start: int,
    stop: int,
    ends: _Sizes,
    rows: NDArray[np.int32] | None,
    values: _Floats | None,
) -> None: ...
def add_exact_product(
    matrix: Matrix,
    frame: Frame,
    start: int,
    stop: int,
    weights: _Floats,
    out: _Floats,
    rounded: _Floats,
) -> None: ...
def add_exact_transposed(
    matrix: Matrix, frame: Frame, start: int, stop: int, factors: _Floats, out: _Floats
) -> None: ...
def damped_cholesky(
    matrix: _Floats, damping: float, least: float, factor: _Floats, added: _Floats
) -> float: ...
def cholesky_solve(factor: _Floats, scale: float, vector: _Floats) -> None: ...
def factor_blocks(
    first: int, last: int, blocks: NDArray[Any], scales: _Floats, damping: float
) -> bool: ...
def solve_blocks(first: int, last: int, blocks: NDArray[Any], vectors: NDArray[Any]) -> None: ...
def pin_shifts(hessian: _Floats, width: int, loose: int, trace: float) -> None: ...

@disjoint_base
class ExactHessian:
    scale: float
    def __init__(self, loss: Loss, frame: Frame, ridge: _Floats) -> None: ...
    def update(
        self, state: _Floats, gradient: _Floats, damping: float, least: float
    ) -> tuple[float, float]: ...
    def solve(self, vector: _Floats) -> _Floats: ...

@disjoint_base
class Secants:
    def __init__(self, memory: int, size: int) -> None: ...
    def add(self, count: int, step: _Floats, change: _Floats, curvature: float) -> None: ...
    def combine(self, vectors: _Floats, out: _Floats) -> None: ...
    def direction(
        self, gradient: _Floats, preconditioner: Callable[[_Floats], _Floats] | None, scale: float
    ) -> _Floats: ...

def find_spreads(
    frame: Frame, moments: _Floats, intercept: bool, evenness: float, limit: float, out: _Floats
) -> tuple[int, int, bool]: ...
def probabilities(margins: _Floats, out: _Floats) -> None: ...
def sample_rows(
    scores: _Floats,
    least: float,
    quantum: float,
    seed: int,
    start: int,
    stop: int,
    rows: _Sizes,
    boosts: _Floats,
) -> int: ...
def add_grams(
    matrix: Matrix,
    frame: Frame,
    start: int,
    stop: int,
    left: _Floats,
    right: _Floats | None,
    pairs: _Sizes,
    quanta: _Floats,
    emphasis: _Floats | None,
    divisor: float,
    by_entry: bool,
    out: NDArray[Any],
) -> None: ...
def stochastic_steps(
    loss: Loss,
    frame: Frame,
    runs: _Sizes,
    run_length: int,
    batch_runs: int,
    step: float,
    anchor_state: _Floats,
    anchor_gradient: _Floats,
    ridge: _Floats,
    lasso: _Floats | None,
    bounds: _Floats | None,
    inverse_metric: _Floats,
    x: _Floats,
    total: _Floats,
) -> None: ...
def loss_and_gaps(
    loss: Loss,
    start: int,
    stop: int,
    weights: _Floats,
    dual: _Floats,
    state: _Floats,
    gaps: _Floats,
) -> float: ...
def logistic_dual_steps(
    loss: Loss,
    order: _Sizes,
    squares: _Floats,
    intercept_square: float,
    dual: _Floats,
    weights: _Floats,
    gaps: _Floats,
) -> None: ...
def exact_product(left: _Floats, right: _Floats, out: _Floats) -> None: ...
def hinge_duals(
    margins: _Floats,
    costs: _Floats,
    anchor: _Floats,
    damping: float,
    bend: float,
    top: float,
    duals: _Floats,
) -> tuple[float, float]: ...
def hinge_slope(
    step: float,
    margins: _Floats,
    changes: _Floats,
    costs: _Floats,
    anchor: _Floats,
    damping: float,
    bend: float,
    top: float,
) -> tuple[float, float]: ...
def hinge_dual_steps(
    matrix: Matrix,
    order: _Sizes,
    signs: _Floats,
    costs: _Floats,
    squares: _Floats,
    intercept_square: float,
    bend: float,
    top: float,
    duals: _Floats,
    weights: _Floats,
    misses: _Floats,
    gains: _Floats,
) -> None: ...
