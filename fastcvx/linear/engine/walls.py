"""Curvature for the rows that Newton's model cannot see.

Far from its bend a row's loss is flat or straight, so a step runs into it as into a wall, or along
it for ever. Cutting the step wastes it for all the other rows. So after a cut, such rows get the
curvature of a parabola that reaches their bend. That fades, and the last steps are Newton's again.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.losses.logistic import LogisticLoss
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.solvers.objective import Point

# What a cut taught fades by the first factor at each step, and is gone below the second. A row that
# is run into again gets the third times as much.
FADING, FORGOTTEN, FIRMER = 0.3, 2e-3, 10
# A label this unlikely is on the straight part of its loss.
STRAIGHT = 0.02


class Walls:
    """It knows the logistic losses, on rows in memory."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self._fresh = sums.local, False
        self._wall: Array = np.zeros(0)
        self._floor: Array | float = 0.0
        self._caution, self._cuts = 0.0, 0

    @property
    def active(self) -> bool:
        """Whether the last step's curvature, or the next one's, differs from Newton's."""
        return self._fresh or self._caution >= FORGOTTEN

    def hit(self, trial: Point) -> None:
        """The first cut is no cause for new Hessians."""
        self._cuts += 1
        if self._cuts > 1 and self._sums and self._sums.kernel and trial.value < np.inf:
            self._wall, self._fresh = np.asarray(trial.cache.state), True

    def guarded(self, point: Point) -> Point:
        """`point`, with the probabilities that give that curvature."""
        self._caution = 1.0 if self._fresh else FADING * self._caution
        if self._caution < FORGOTTEN:
            self._floor = 0.0
            return point
        sums = cast(LocalSums, self._sums)
        state, labels = np.asarray(point.cache.state), sums.terms.labels
        loss = cast(LogisticLoss, sums.loss)
        self._floor *= FADING
        if self._fresh:
            way = np.log((self._wall + 1e-300) / (state + 1e-300))
            met = (way > 1) * (self._wall / (2 + way * way) * 2 + FIRMER * self._floor).clip(0, 0.5)
            # A row that ran into one class is likely to run into another.
            self._floor = np.maximum(np.maximum(met, met.max(axis=0) / len(met)), self._floor)
            self._wall, self._fresh = self._wall[:0].copy(), False
        hits = (1 - loss.misses(state, labels)).clip(1e-300)
        shares = self._caution * (hits < STRAIGHT) / (2 - np.log(hits))
        state = (1 - shares) * np.maximum(state, self._floor) + shares * ~loss.rivals(labels)
        state /= loss.probabilities(state, labels).sum(axis=1)
        return replace(point, cache=point.cache._replace(state=state))
