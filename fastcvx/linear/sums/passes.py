"""A pass over the rows: fused in a kernel, or in numpy for a loss that has none."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcvx._core.threads import map_blocks
from fastcvx.linear.data.arrays import Array, aligned
from fastcvx.linear.data.rows import Rows
from fastcvx.solvers.objective import Vector

# The cost of one margin's exp and log, in the units of `threads.split`.
LINK_WORK = 6
# KL(q‖p) ≤ χ²/(2(1 − s)) when no probability moves by more than the kernel's safe share s.
SAFE_SHARE, DIVERGENCE_PER_CHI_SQUARE = 1 / 4, 2 / 3
# So many values of a state stay in cache between the kernels that write and read them.
RUN_VALUES = 2**15


class Run(NamedTuple):
    """Consecutive rows, with their part of a state and their curvatures."""

    start: int
    stop: int
    state: Array
    curvature: Array


class Terms(NamedTuple):
    """Row i adds ``strength·weights[i]`` times its loss, at its margins plus ``offset[i]``."""

    labels: NDArray[Any]
    strength: float = 1.0
    weights: Vector | None = None
    offset: Array | None = None

    @property
    def costs(self) -> Vector | float:
        return self.strength if self.weights is None else self.strength * self.weights


def pass_work(design: Rows, width: int) -> float:
    return design.product_work(width) + LINK_WORK * design.rows * width


def _runs(start: int, stop: int, width: int) -> Iterator[tuple[int, int]]:
    step = RUN_VALUES // width + 1
    return ((first, min(first + step, stop)) for first in range(start, stop, step))


class Deferred:
    """A state that would take too much room, as the weights that give it again when it is needed.

    Only what reads it run by run saves that room. Anything else takes it as an array.
    """

    def __init__(self, kernel: Any, weights: Array, rows: int) -> None:
        self._kernel, self._weights, self._rows = kernel, weights, rows

    def of_run(self, start: int, stop: int, sums: Vector | None = None) -> Array:
        state = np.empty((self._weights.shape[1], stop - start))
        self._kernel.evaluate(start, stop, self._weights, state, start, sums)
        return state

    def add(self, start: int, stop: int, sums: Vector) -> None:
        for run in _runs(start, stop, self._weights.shape[1]):
            self.of_run(*run, sums)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        width = self._weights.shape[1]
        state, fill = np.empty((width, self._rows)), self._kernel.evaluate
        runs = list(_runs(0, self._rows, width))
        map_blocks(lambda run: fill(*run, self._weights, state, 0, None), runs)
        return state


class FusedPass:
    """Margins, loss and gradient come from one visit to each cache-sized tile of rows."""

    def __init__(self, design: Rows, loss: Any, terms: Terms) -> None:
        self._design, self._work, self._width = design, pass_work(design, loss.width), loss.width
        self.kernel = loss.kernel()(design.kernel, terms.labels, loss.width, *terms[1:])

    def evaluate(self, weights: Array, defer: bool, rough: bool) -> tuple[Vector, Any]:
        rows, weights = self._design.rows, aligned(weights)
        state: Any = (
            Deferred(self.kernel, weights, rows) if defer else np.empty((self._width, rows))
        )

        def add(start: int, stop: int, out: Vector) -> None:
            self.kernel.evaluate(start, stop, weights, state, 0, out, rough)

        return self._design.sum_rows(
            state.add if defer else add, weights.size + 1, self._work
        ), state

    def product(self, state: Array, direction: Array, boost: Vector | None = None) -> Vector:
        return self._product(state, direction, boost)[:-1]

    def correction(self, state: Array, direction: Array, boost: Vector | None) -> Vector:
        sums = self._product(state, direction, boost)
        sums[-2] *= np.inf if sums[-1] else DIVERGENCE_PER_CHI_SQUARE
        return sums[:-1]

    def _product(self, state: Array, direction: Array, boost: Vector | None) -> Vector:
        direction = aligned(direction)

        def add(start: int, stop: int, out: Vector) -> None:
            if type(state) is not Deferred:
                return self.kernel.product(start, stop, direction, state, 0, boost, out)
            for run in _runs(start, stop, self._width):
                self.kernel.product(*run, direction, state.of_run(*run), run[0], boost, out)

        return self._design.sum_rows(add, direction.size + 2, self._work)

    def slopes(self, state: Array) -> Array:
        self.kernel.slopes(state := np.asarray(state), out := np.empty_like(state))
        return out

    def curvature(self, state: Array) -> Array:
        self.kernel.curvature(0, state := np.asarray(state), 0, out := np.empty_like(state))
        return out

    def curvatures(self, state: Any, start: int, stop: int) -> Iterator[Run]:
        for run in _runs(start, stop, self._width):
            own = state.of_run(*run) if type(state) is Deferred else state[:, slice(*run)].copy()
            self.kernel.curvature(run[0], own, run[0], out := np.empty_like(own))
            yield Run(*run, own, out)


class NumpyPass:
    """The same for a `MarginLoss`. The state is the margins with their signs, or None for zeros."""

    kernel = None

    def __init__(self, design: Rows, loss: Any, terms: Terms) -> None:
        self._design, self._loss, self._terms = design, loss, terms

    def _signed(self, values: Vector) -> Vector:
        return np.where(self._terms.labels, values, -values)

    def evaluate(self, weights: Array, defer: bool, rough: bool) -> tuple[Vector, Array]:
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

    def curvatures(self, state: Array, start: int, stop: int) -> Iterator[Run]:
        own, costs = state[:, start:stop], np.broadcast_to(self._terms.costs, state.shape)
        yield Run(start, stop, own, costs[:, start:stop] * self._loss.curvature(own[0]))
