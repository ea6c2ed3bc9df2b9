from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from fastcvx.chain.data.problem import Problem
from fastcvx.chain.training.hinge import Answers

_Floats = NDArray[np.float64]
_Ints = NDArray[np.int32]
_Longs = NDArray[np.int64]

@final
class Oracle:
    def __new__(cls, longest: int, width: int, edit: bool, relative: bool) -> Self: ...

@final
class Dual:
    def __new__(cls, problem: Problem, costs: _Floats, reach: _Floats, edit: bool) -> Self: ...
    def sweep(
        self, theta: _Floats, order: _Longs, expected: _Floats, ask: bool, nodes: _Longs
    ) -> None: ...
    def support(
        self, slots: _Longs, reach: _Floats
    ) -> tuple[_Longs, _Floats, _Floats, _Floats]: ...
    def add_image(self, out: _Floats, reach: _Floats, masses: _Floats | None = None) -> None: ...
    def refresh(self) -> None: ...

def augmented(
    unary: _Floats,
    transition: _Floats,
    start: _Floats,
    end: _Floats,
    truth: _Ints,
    edit: bool,
    nodes: int,
    path: _Ints,
) -> tuple[float, float]: ...
def answer(
    problem: Problem,
    theta: _Floats,
    edit: bool,
    nodes: _Longs,
    first: int,
    last: int,
    answers: Answers,
) -> None: ...
def add_paths(
    problem: Problem,
    paths: _Ints,
    steps: _Floats,
    reach: _Floats,
    first: int,
    last: int,
    out: _Floats,
) -> None: ...
def subgradient_steps(
    problem: Problem,
    theta: _Floats,
    order: _Longs,
    scales: _Floats,
    steps: _Floats,
    reach: _Floats,
    edit: bool,
    nodes: _Longs,
    paths: _Ints,
    losses: _Ints,
) -> None: ...
def recentre(theta: _Floats, state: _Floats, share: float, momentum: float) -> None: ...
