"""An L1 path on wide data, fitted on the few columns that are near their thresholds.

The proof of such a fit holds for all the columns if its dual point θ pulls no other column past
its threshold. One product with X shows that. The next few fits need none, because
``|xᵀθ| ≤ α·|xᵀθ₀| + ‖x‖·‖θ − α·θ₀‖`` for the θ₀ of that product.
"""

import math
from collections.abc import Callable

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.engine.curvature import WEIGHT_WORK
from fastcvx.linear.engine.memory import Memory
from fastcvx.linear.engine.proof import slope_mass
from fastcvx.linear.fit import Fitter
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Vector

# The candidates are at least this share of the columns, which makes their passes cheap enough, and
# so many times those that are expected to be in use. Past the last share they save too little.
LEAST_SHARE, SPARE, MOST_SHARE = 1 / 20, 2, 1 / 3
# After a long stride the strong rule would take every column. It stops at this share of a kink.
LEAST_PULL = 0.5
# A fit makes about so many passes, whose work on the other columns must repay the interpreter's.
PASSES, CALLS_WORK = 2, 600_000


class Screen:
    """Chooses the candidates of a `fitter`'s path, and checks the fits that are made on them."""

    def __init__(self, fitter: Fitter) -> None:
        sums, statistics = fitter.sums.local, fitter.statistics
        assert sums is not None
        self._sums, self._center = sums, statistics.center[:, None]
        self._problem = problem = fitter.problem(1 / sums.mass)
        penalty, used = problem.by_column, problem.scaling.unit > 0
        with np.errstate(all="ignore"):
            self._scales = np.where(used, 1 / (penalty.l1 * penalty.factors * penalty.scales), 0.0)
        self._spreads = problem.widest * statistics.spread * self._scales
        self._rounding = ROUNDING * statistics.sizes * self._scales
        self._roots = 1.0 if sums.terms.weights is None else sums.terms.weights**0.5
        self.columns: Indices | None = None
        self._C, self._slopes, self._pulls = 0.0, np.zeros(0), np.zeros(0)
        self._latest = 0.0

    @classmethod
    def of(cls, fitter: Fitter) -> "Screen | None":
        """None unless the penalty holds every column at zero for a while, and they are many."""
        sums, settings = fitter.sums.local, fitter.settings
        if (
            sums is None
            or sums.kernel is None
            or not settings.l1_ratio
            or settings.solver != "auto"
        ):
            return None
        # Sparse candidates are the frequent columns, which hold most of the entries.
        saved = WEIGHT_WORK * sums.columns * sums.width + sums.work * sums.design.dense
        if sums.columns < sums.rows * LEAST_SHARE or PASSES * saved < sums.work + CALLS_WORK:
            return None
        problem = fitter.problem(1 / sums.mass)
        return None if len(problem.free) or problem.by_column.bounds is not None else cls(fitter)

    def choose(self, C: float, weights: Callable[[], Array]) -> None:
        """Give `columns` those that the strong rule expects at `C`, and those of `weights`.

        The rule is that a pull seldom nears its threshold faster than the penalty falls.
        """
        before, self.columns = self.columns, None
        if not len(self._pulls) or math.inf == C:
            return
        likely = self._C * self._pulls > max(2 * self._latest / C - 1, LEAST_PULL)
        if before is not None and np.count_nonzero(likely[before]) == np.count_nonzero(likely):
            self.columns = before
            return
        count = max(SPARE * int(np.count_nonzero(likely)), int(LEAST_SHARE * len(likely)))
        if 0 < count < MOST_SHARE * len(likely):
            likely[np.argpartition(self._pulls, -count)[-count:]] = True
            columns = np.flatnonzero((likely | weights()[:-1].any(axis=1)) & (self._scales > 0))
            self.columns = columns if len(columns) else None

    def holds(self, C: float, memory: Memory) -> bool:
        """Whether the proof of the fit at `C` that left this `memory` holds for all the columns."""
        self._latest = C
        if memory.point is None or (memory.distance == math.inf and self.columns is not None):
            self._pulls = self._pulls[:0]
            return self.columns is None
        slopes = self._sums.slopes(memory.point.cache.state)
        if self.columns is None:
            assert memory.slopes is not None
            self._note(C, slopes, memory.slopes[: self._sums.columns])
            return True
        # The proof moved the slopes by at most its distance, whose root measures them as a norm.
        moved = slope_mass(self._problem, memory.distance * self._sums.mass / C)
        rounded = slope_mass(self._problem, memory.loss * self._sums.mass)
        blur = moved * self._spreads + rounded * self._rounding
        new, old = slopes / self._roots, self._slopes / self._roots
        share = max(float(np.vdot(new, old) / (np.vdot(old, old) + 1e-300)), 0.0)
        way = math.sqrt(self._sums.mass * float(np.square(new - share * old).sum(axis=1).max()))
        if self._within(C, share * self._pulls + way * self._spreads + blur):
            return True
        products = self._sums.design.transposed_times(slopes.T)
        self._note(C, slopes, products[:-1] - self._center * products[-1])
        return self._within(C, self._pulls + blur)

    def _note(self, C: float, slopes: Array, gradient: Array) -> None:
        self._C, self._slopes = C, slopes
        self._pulls = np.abs(gradient).max(axis=1) * self._scales

    def _within(self, C: float, pulls: Vector) -> bool:
        pulls[self.columns] = 0
        return bool(C * pulls.max() <= 1)
