"""The binomial and the multinomial loss. Their per-row formulas are in csrc/linear/logistic.pxi."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx.linear.data.arrays import Array, Indices, exact_sum
from fastcvx.linear.data.rows import Pairs
from fastcvx.linear.losses.base import LOOSE_PIN, Costs, Grams, Loss
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.penalty import Bounds

Labels = NDArray[np.int32]
Mask = NDArray[np.bool_]

# How many Gram rows a thinned Hessian spends on each row of data, over all pairs of classes.
PAIRS_PER_ROW = 3
# A label that is less likely than the first has odds too long for a bound by χ². Below the second,
# rounding may have left none of its probability.
UNLIKELY, LOST = 1e-4, 1e-12


class LogisticLoss(Loss):
    """Minus the log of the label's probability.

    Each value of a state is a probability. One of a class other than the row's own is a *rival*.
    """

    def probabilities(self, state: Array, labels: Labels) -> Array:
        """Of shape (rows, classes)."""
        raise NotImplementedError

    def rivals(self, labels: Labels) -> Mask:
        raise NotImplementedError

    def gains(self, labels: Labels) -> Array:
        """How each rival's log-odds against the label change with the rival's own margin."""
        raise NotImplementedError

    def leads(self, margins: Array, labels: Labels) -> Array:
        """The label's margin minus each rival's, for margins of shape (rows, width)."""
        raise NotImplementedError

    def even_state(self, kept: Mask) -> Array:
        """A state that shares the probability evenly between the label and the `kept` rivals."""
        raise NotImplementedError

    def contrasts(self, values: Array) -> Array:
        """Rows of `width` values as each later class minus the first."""
        raise NotImplementedError

    def misses(self, state: Array, labels: Labels) -> Vector:
        """The probability of all rivals together."""
        raise NotImplementedError

    def shrinkage(self, state: Array, labels: Labels, costs: Costs) -> Vector:
        """Scaled slopes move the probabilities towards the label. A share ε of that way has a χ²
        of ε² times the odds against the label. With a correction beside it, each counts double."""
        hits = 1 - (misses := self.misses(state, labels))
        odds, linear = costs * misses / hits, 0.0
        if (least := hits.min()) < UNLIKELY:
            odd = np.flatnonzero(hits < UNLIKELY)
            losses = np.broadcast_to(costs, len(hits))[odd] @ (1 - np.log(hits[odd]))
            odds[odd], linear = 0, losses if least > LOST else math.inf
        return np.array([2 * odds.sum(), linear])

    def null_model(self, class_mass: Vector, intercept: bool) -> tuple[Vector, float]:
        if not intercept:
            return np.zeros(self.width), float(class_mass.sum()) * math.log(self.classes)
        logs = np.log(class_mass / math.fsum(class_mass.tolist()))
        return logs[-self.width :] - logs[0], -float(class_mass.dot(logs))


class Binomial(LogisticLoss):
    """``log(1 + exp(∓margin))``. The state is the probability of the wrong label."""

    # Curvature fades as margins grow, so Newton's step can be half as long as it should be.
    smoothness, undershoot = 0.25, 1.0

    def kernel(self) -> Any:
        return _core.linear.BinaryLogistic

    def probabilities(self, state: Array, labels: Labels) -> Array:
        return np.where(labels[:, None] == np.arange(2), 1 - state.T, state.T)

    def misses(self, state: Array, labels: Labels) -> Vector:
        return np.asarray(state[0])

    def rivals(self, labels: Labels) -> Mask:
        return np.ones((1, len(labels)), bool)

    def gains(self, labels: Labels) -> Array:
        return np.asarray(1.0 - 2 * labels[None])

    def leads(self, margins: Array, labels: Labels) -> Array:
        return np.asarray(-margins.T * self.gains(labels))

    def even_state(self, kept: Mask) -> Array:
        return np.asarray(kept / 2)

    def contrasts(self, values: Array) -> Array:
        return values


class Multinomial(LogisticLoss):
    """``log Σₖ exp(marginₖ) − margin_y``, which ignores a shift of all of a row's margins.

    A row's second derivative is ``Σ_{k<l} pₖpₗ·(eₖ − eₗ)(eₖ − eₗ)ᵀ``. Most pairs have almost no
    weight in most rows, so sampling (row, pair) makes many classes cost little more than two.
    """

    smoothness = 0.5  # Böhning's bound.
    thins = True

    def __init__(self, classes: int) -> None:
        self.classes = self.width = classes
        self.pairs = classes * (classes - 1) // 2
        self._averaging = np.full((classes, 1), 1 / classes)

    def kernel(self) -> Any:
        return _core.linear.MultinomialLogistic

    def hessian(
        self, grams: Grams, state: Array, costs: Costs, curvature: Array, thinned: bool
    ) -> Array:
        width, (first, second) = self.width, (~np.tri(self.width, dtype=bool)).nonzero()
        quanta = thinning_quanta(curvature) / 2 if thinned else np.zeros(width)
        quanta = np.minimum(quanta[first], quanta[second])
        parts = grams(Pairs(state * costs, state, np.column_stack([first, second]), quanta))
        size = parts.shape[1]
        blocks = np.zeros((width, width, size, size))
        blocks[first, second] = blocks[second, first] = np.negative(parts, out=parts)
        blocks[np.diag_indices(width)] = -blocks.sum(axis=1)
        return blocks.transpose(2, 0, 3, 1).reshape(size * width, size * width)

    def intercept_hessian(self, state: Array, costs: Costs, curvature: Array) -> Array:
        rooted = state * np.sqrt(costs)
        hessian = -(rooted @ rooted.T)
        np.fill_diagonal(hessian, 0)
        np.fill_diagonal(hessian, -hessian.sum(axis=1))
        return np.asarray(hessian)

    def shares(self, state: Array) -> Array:
        return state

    def level(self, margins: Array) -> Array:
        return np.asarray(margins.max(axis=1, keepdims=True))

    def remainders(self, slopes: Array) -> list[Array]:
        """A row's slopes sum to zero, so the label's, which alone is negative, takes the rest."""
        return [np.where(slopes < 0, -exact_sum(slopes), 0.0)]

    def centre(self, values: Array) -> None:
        values -= values.dot(self._averaging)

    def pin(self, hessian: Array, loose: int = 0, trace: float = LOOSE_PIN) -> None:
        """The gradient has no part along the shifts, so this changes no Newton step but keeps the
        matrix well conditioned. An L1 term does pull along them."""
        _core.linear.pin_shifts(hessian, self.width, loose, trace)

    def shorten(self, weights: Array, reach: Vector | float, bounds: Bounds = None) -> bool:
        """The best shift is the median of the weights and of the minima of the pieces between."""
        if bounds is None and not np.count_nonzero(reach):
            self.centre(weights)
            return True
        width, used = self.width, np.flatnonzero(weights.any(axis=1))
        slopes = (width - 2 * np.arange(width + 1)) / width
        reach = np.broadcast_to(np.minimum(reach, 1e300), len(weights))[used, None]
        part = weights[used]
        points = np.hstack([part, part.mean(axis=1, keepdims=True) + reach * slopes])
        shifts = np.sort(points, axis=1)[:, width]
        if bounds is None:
            weights[used] -= shifts[:, None]
            return True
        lower, upper = bounds[:, used, None]
        # Distances from a bound are subtracted first, so the weight that meets it lands on it.
        highest = upper - (part.max(axis=1, keepdims=True) - part)
        lowest = lower + (part - part.min(axis=1, keepdims=True))
        shifted = (part - shifts[:, None]).clip(lowest, highest).clip(lower, upper)
        wedged = (part == lower).any(axis=1) & (part == upper).any(axis=1)
        weights[used] = np.where(wedged[:, None], part, shifted)
        return True

    def shift_groups(self, coordinates: Indices) -> Indices:
        width = self.width
        first = np.flatnonzero(coordinates[width - 1 :] - coordinates[: 1 - width] == width - 1)
        return first[coordinates[first] % width == 0, None] + np.arange(width)

    def probabilities(self, state: Array, labels: Labels) -> Array:
        return state.T

    def misses(self, state: Array, labels: Labels) -> Vector:
        """Rounded up, as the label's probability may have been."""
        hits = state[labels, np.arange(len(labels))]
        return np.asarray(1 - hits * (1 - self.width * math.ulp(1.0)))

    def rivals(self, labels: Labels) -> Mask:
        return np.asarray(labels != np.arange(self.width)[:, None])

    def gains(self, labels: Labels) -> Array:
        return np.ones((self.width, len(labels)))

    def leads(self, margins: Array, labels: Labels) -> Array:
        return np.asarray(margins[np.arange(len(labels)), labels] - margins.T)

    def even_state(self, kept: Mask) -> Array:
        return np.asarray(kept / kept.sum(axis=0))

    def contrasts(self, values: Array) -> Array:
        return values[:, 1:] - values[:, :1]


def thinning_quanta(curvature: Array) -> Vector:
    """For each class, the weight below which rows are sampled to leave PAIRS_PER_ROW in all."""
    return np.asarray(curvature.mean(axis=1) * len(curvature) / PAIRS_PER_ROW)


def logistic_loss(classes: int) -> LogisticLoss:
    return Binomial() if classes == 2 else Multinomial(classes)
