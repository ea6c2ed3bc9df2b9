"""A pass over the rows: fused in a kernel, or in numpy for a loss that has none."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx.linear.data.arrays import Array, aligned
from fastcvx.linear.data.rows import Rows
from fastcvx.solvers.objective import Vector

# The cost of one margin's exp and log, in the units of `threads.split`.
LINK_WORK = 6
# KL(q‖p) ≤ χ²/(2(1 − s)) when no probability moves by more than the kernel's safe share s = ¼.
DIVERGENCE_PER_CHI_SQUARE = 2 / 3


class Terms(NamedTuple):
    """Row i adds ``strength·weights[i]`` times its loss, at its margins plus ``offset[i]``."""

    labels: NDArray[np.int32]
    strength: float = 1.0
    weights: Vector | None = None
    offset: Array | None = None

    @property
    def costs(self) -> Vector | float:
        return self.strength if self.weights is None else self.strength * self.weights


def pass_work(design: Rows, width: int) -> float:
    return design.product_work(width) + LINK_WORK * design.rows * width


class FusedPass:
    """Margins, loss and gradient come from one visit to each cache-sized tile of rows."""

    def __init__(self, design: Rows, loss: Any, terms: Terms) -> None:
        self._design, self._work = design, pass_work(design, loss.width)
        self.kernel = loss.kernel()(design.kernel, terms.labels, loss.width, *terms[1:])

    def evaluate(self, weights: Array) -> tuple[Vector, Array]:
        state, weights = np.empty((weights.shape[1], self._design.rows)), aligned(weights)
        sums = self._design.sum_rows(
            lambda start, stop, out: self.kernel.evaluate(start, stop, weights, state, out),
            weights.size + 1,
            self._work,
        )
        return sums, state

    def product(self, state: Array, direction: Array, boost: Vector | None = None) -> Vector:
        return self._product(state, direction, boost)[:-1]

    def correction(self, state: Array, direction: Array, boost: Vector | None) -> Vector:
        sums = self._product(state, direction, boost)
        sums[-2] *= np.inf if sums[-1] else DIVERGENCE_PER_CHI_SQUARE
        return sums[:-1]

    def _product(self, state: Array, direction: Array, boost: Vector | None) -> Vector:
        add, direction = self.kernel.product, aligned(direction)
        return self._design.sum_rows(
            lambda start, stop, out: add(start, stop, direction, state, boost, out),
            direction.size + 2,
            self._work,
        )

    def slopes(self, state: Array) -> Array:
        self.kernel.slopes(state, out := np.empty_like(state))
        return out

    def curvature(self, state: Array) -> Array:
        self.kernel.curvature(state, out := np.empty_like(state))
        return out


class NumpyPass:
    """The same for a `MarginLoss`. The state is the margins with their signs, or None for zeros."""

    kernel = None

    def __init__(self, design: Rows, loss: Any, terms: Terms) -> None:
        self._design, self._loss, self._terms = design, loss, terms

    def _signed(self, values: Vector) -> Vector:
        return np.where(self._terms.labels, values, -values)

    def evaluate(self, weights: Array) -> tuple[Vector, Array]:
        margins, offset = self._design.times(weights), self._terms.offset
        state = self._signed((margins if offset is None else margins + offset)[:, 0])[None]
        loss = np.sum(self._terms.costs * self._loss.value(state[0]))
        return np.append(self._design.transposed_times(self.slopes(state).T), loss), state

    def product(self, state: Array, direction: Array) -> Vector:
        return self._design.gram_product(self.curvature(state)[0], direction)

    def correction(self, state: Array, direction: Array, boost: Vector | None) -> Vector:
        loss, margins, boosts = self._loss, state[0], 1.0 if boost is None else boost
        changes = self._signed(self._design.times(direction)[:, 0])
        slopes = loss.slope(margins) + boosts * loss.curvature(margins) * changes
        misses = loss.value(margins) + loss.conjugate(slopes) - slopes * margins
        distance = np.sum(self._terms.costs / boosts * misses)
        return np.append(self.product(state, direction)[:-1], abs(distance))

    def slopes(self, state: Array) -> Array:
        return self._signed(self._terms.costs * self._loss.slope(state[0]))[None]

    def curvature(self, state: Array | None) -> Array:
        margins = np.zeros(self._design.rows) if state is None else state[0]
        return np.asarray(self._terms.costs * self._loss.curvature(margins), np.float64)[None]
