"""The hinge and the squared hinge: the most of ``a·(1 − margin) − bend·a²/2`` on 0 ≤ a ≤ top."""

import math

from fastcvx.solvers.objective import Vector


class Hinge:
    """max(0, 1 − margin)."""

    bend, top = 0.0, 1.0

    def of_misses(self, misses: Vector) -> Vector:
        """The loss at the margins 1 − `misses`."""
        return misses.clip(0)


class SquaredHinge(Hinge):
    """max(0, 1 − margin)²."""

    bend, top = 0.5, math.inf

    def of_misses(self, misses: Vector) -> Vector:
        return misses.clip(0) ** 2
