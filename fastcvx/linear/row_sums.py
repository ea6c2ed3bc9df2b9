"""All that a logistic fit may ask of its rows, whether they are in memory or in chunks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar

from fastcvx.linear.data.rows import Array, Indices
from fastcvx.linear.data.scaling import Scaling
from fastcvx.solvers.objective import Vector

if TYPE_CHECKING:
    from fastcvx.linear.likelihood import Sketch

Out = TypeVar("Out")
# Stands for values of each row. Callers only pass it back, to these rows or a sketch of them.
PerRow = Any


class RowSums(ABC):
    """Sums over the rows of ``strength·Σ weightsᵢ·lossᵢ``, none larger than a Hessian.

    `Likelihood` defines each of them.

    Attributes
    ----------
    spare_rows : float
        The most rows that a sample should have, unless the size of the model needs more.
    """

    rows: int
    columns: int
    classes: int
    width: int
    strength: float
    work: float
    spare_rows: float = math.inf

    def run(self, function: Callable[..., Out], *arguments: Any) -> Out:
        """``function(rows, *arguments)``, in the process that holds the rows if only one does."""
        return function(self, *arguments)

    @property
    @abstractmethod
    def class_mass(self) -> Vector: ...

    @property
    @abstractmethod
    def mass(self) -> float: ...

    @abstractmethod
    def with_strength(self, strength: float) -> Self: ...

    @abstractmethod
    def mean_offset(self) -> Vector | None: ...

    @abstractmethod
    def require_finite(self) -> None: ...

    @abstractmethod
    def sample(self, count: int, seed: int) -> "RowSums": ...

    @abstractmethod
    def sketch(self, state: PerRow, count: int, seed: int, lengths: PerRow) -> "Sketch": ...

    @abstractmethod
    def moments(self, scaling: Scaling) -> Array: ...

    @abstractmethod
    def row_squares(self, scaling: Scaling) -> PerRow: ...

    @abstractmethod
    def evaluate(self, weights: Array) -> tuple[Vector, PerRow]: ...

    @abstractmethod
    def even_state(self) -> PerRow: ...

    @abstractmethod
    def product(self, state: PerRow, direction: Array) -> Vector: ...

    @abstractmethod
    def diagonal(self, state: PerRow, scaling: Scaling) -> Vector: ...

    @abstractmethod
    def magnitudes(self, state: PerRow, scaling: Scaling) -> Vector: ...

    @abstractmethod
    def intercept_hessian(self, state: PerRow) -> Array: ...

    @abstractmethod
    def gram_work(self, size: int, single: bool) -> tuple[float, bool]: ...

    @abstractmethod
    def grams(
        self, state: PerRow, scaling: Scaling, pairs: Indices, quanta: Vector, single: bool
    ) -> Array: ...

    @abstractmethod
    def score_gram(self, state: PerRow, scaling: Scaling, mix: Vector) -> Array: ...
