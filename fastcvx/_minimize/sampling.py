"""Stochastic epochs on gradients that are sampled one Python call at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcvx.solvers.objective import Prox, Schedule, Vector, nearest, norm

STEPS_PER_EPOCH = 100  # For a stream of samples, which has no passes of its own.
# The first step comes from this many batches, each probed at up to so many lengths. It is only a
# start, as the step halves whenever an epoch fails.
PROBED_BATCHES, PROBED_DECADES = 10, 12


@dataclass
class Sampler:
    """`gradient(x, draw)` is unbiased, where `draw` is a batch of rows, or else a generator."""

    gradient: Callable[[Vector, Any], Vector]
    n_samples: int | None
    batch_size: int
    independent: bool
    """Draw rows with replacement, as the textbook bounds assume. Shuffling has less variance."""

    def _draws(self, rng: np.random.Generator) -> Iterator[Any]:
        n = self.n_samples
        if n is None:
            return iter([rng] * STEPS_PER_EPOCH)
        rows = rng.integers(n, size=n) if self.independent else rng.permutation(n)
        return iter(np.array_split(rows, self._steps()))

    def _steps(self) -> int:
        return STEPS_PER_EPOCH if self.n_samples is None else -(-self.n_samples // self.batch_size)

    def _batch(self, x: Vector, draw: Any) -> Vector:
        if self.n_samples is not None or self.batch_size == 1:
            return self.gradient(x, draw)
        return np.mean([self.gradient(x, draw) for _ in range(self.batch_size)], axis=0)

    def safe_step(self, x: Vector, prox: Prox | None) -> float:
        """One over the largest curvature that a few batches show along their own gradients."""
        curvature, rng = 0.0, np.random.default_rng(0)
        for seed, draw in zip(range(PROBED_BATCHES), self._draws(rng), strict=False):

            def gradient(at: Vector, seed: int = seed, draw: Any = draw) -> Vector:
                return self._batch(at, np.random.default_rng(seed) if draw is rng else draw)

            first, length = gradient(x), norm(x) or 1.0
            if not np.isfinite(first).all():
                raise ValueError("sample_jac returned NaN or infinity at x0")
            for _ in range(PROBED_DECADES):
                moved = nearest(prox, x - length / (norm(first) or 1.0) * first)
                change = norm(gradient(moved) - first)
                if 0 < change < math.inf:
                    curvature = max(curvature, change / (norm(moved - x) or length))
                    break
                length *= 10 if change == 0 else 0.1
        return 1 / (curvature or norm(first) or 1.0)

    def epoch(
        self, x: Vector, prox: Prox | None, schedule: Schedule, epoch: int, rng: np.random.Generator
    ) -> tuple[Vector, Vector]:
        steps = self._steps()
        sizes = schedule(np.arange(epoch * steps, (epoch + 1) * steps)).tolist()
        total = np.zeros_like(x)
        for size, draw in zip(sizes, self._draws(rng), strict=True):
            total += x
            x = x - size * self._batch(x, draw)
            if not math.isfinite(x.dot(x)):
                return x, np.full_like(x, math.nan)
            if prox is not None:
                x = prox.prox(x, size)
        return x, total / steps
