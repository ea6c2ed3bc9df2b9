"""When a proof is worth trying, and what the latest one says of the direction of the weights."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastcvx.linear.engine.curvature import Curvature, CurvatureBudget
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.proof import (
    Proof,
    balanced_columns,
    plain_gap,
    prove,
    prove_without_pass,
)
from fastcvx.linear.sums.local import Sketch
from fastcvx.solvers.loop import ROUNDING
from fastcvx.solvers.objective import Point

# A Newton proof on a sketch pays for its boosts, so the point must be within this share of the
# wanted gap, times the sketch's share of the rows.
SKETCH_HEADROOM = 0.6
# On all the rows its products cost as much as further steps, which also improve the answer, so
# those go first, to this share.
WHOLE_HEADROOM = 1e-4
# On deferred states a product costs more than a step, and the proof's vectors take scarce room.
DEFERRED_HEADROOM = 1e-8
# Under L1 the weights are off by about the gap over their gain, so a proof waits for that share of
# the wanted gap, within these limits. Balancing the classes takes up the rest.
L1_HEADROOM = 0.1, 0.6
# Under L1 the plain proof goes first, until steps gain under this share of the value and no
# longer halve its gap. Rounded margins then leave more gradient than the threshold allows.
L1_SETTLED = 1e-14
# But on under this share of the rows, a Newton proof costs less than the long passes that a plain
# gap of so many times the wanted one would still take.
L1_SKETCH, L1_FAR = 0.3, 30
# After a proof in vain, the error has to fall to this share before the next. Rounding may keep it
# from falling, so that limit grows by the factor that follows at each iterate.
RETRY, RELENTING = 0.01, 2
# A point that L1's plain gap accepts is so nearly balanced that this share of the rows can mend it.
# Drawing them pays once a pass, and each row of it, costs this much work.
FEW_ROWS, LONG_PASS, LONG_ROW = 0.1, 1_000_000, 50


class Prover:
    """Schedules the proofs of one run. `curvature` gives the estimate to correct a point with."""

    def __init__(
        self,
        problem: Problem,
        budget: CurvatureBudget,
        curvature: Callable[[Point], Curvature],
        has_matrix: Callable[[], bool],
    ) -> None:
        self._problem, self._budget, self._curvature = problem, budget, curvature
        self._has_matrix = has_matrix
        self._retry_below = self._last_gap = math.inf
        self._proven: tuple[Point | None, Proof | None] = None, None

    def lower_bound(self, point: Point, wanted: float) -> float:
        """A proven bound, or -inf if `wanted` looks out of reach. inf asks for the best one."""
        if point.remaining > wanted:
            return -math.inf
        problem, last = self._problem, wanted == math.inf
        if last:
            wanted = min(max(point.remaining / RETRY, ROUNDING * point.value), point.value / 2)
        # A sketch may miss the few rows that balance a free column.
        balances = len(balanced_columns(problem)) > 0
        sketch = Sketch(problem.sums) if balances else self._budget.latest.sketch
        gap = plain_gap(problem, point) if problem.penalised or balances else math.inf
        proofs: list[Proof | None] = []
        if last and (problem.penalised or balances):
            proofs.append(prove(problem, point, Curvature(sketch), wanted))
        elif gap <= self.plain_headroom(point) * wanted:
            for proof in self._plain_proofs(point, sketch, wanted, balances):
                proofs.append(proof)
                if proof and proof.gap <= wanted:
                    break
        self._retry_below *= RELENTING
        stuck, self._last_gap = not gap < self._last_gap / 2, gap
        short = not any(proof and proof.gap <= wanted for proof in proofs)
        ready = point.remaining <= min(self._headroom(point, wanted, gap, stuck), self._retry_below)
        if short and (ready or (last and point.remaining < point.value)):
            self._retry_below = RETRY * point.remaining
            proofs.append(prove(problem, point, self._curvature(point), wanted))
        best = max(filter(None, proofs), key=lambda each: each.bound - each.error, default=None)
        if best is None:
            return -math.inf
        self._proven = point, best
        return best.bound - best.error

    def proof_at(self, point: Point) -> Proof | None:
        """The latest proof, if it was made at `point`."""
        return self._proven[1] if self._proven[0] is point else None

    def _plain_proofs(
        self, point: Point, sketch: Sketch, wanted: float, balances: bool
    ) -> Iterator[Proof | None]:
        """Proofs that only balance the slopes, from the cheapest to the tightest."""
        problem = self._problem
        if problem.by_column.l1 and problem.scaling.intercept and not balances:
            simple = problem.by_column.bounds is None and point.cache.exact is None
            if simple and problem.widest < math.inf and problem.sums.loss.kernel():
                yield prove_without_pass(problem, point, wanted)
            if (few := self._few_rows(point, sketch)) is not None:
                yield prove(problem, point, Curvature(few), wanted)
        yield prove(problem, point, Curvature(sketch), wanted)

    def _few_rows(self, point: Point, sketch: Sketch) -> Sketch | None:
        """Rows to balance the classes on, if those of `sketch` would take a long pass."""
        if (sums := self._problem.sums).local is None:
            return None
        count = int(min(FEW_ROWS * sums.rows, sums.spare_rows))
        long = sketch.sums.work > max(LONG_PASS, LONG_ROW * sums.rows, sums.work / 2)
        if not long or count <= sums.loss.classes or point.cache.exact is not None:
            return None
        return sums.sketch(point.cache.state, count, self._budget.steps, None)

    def plain_headroom(self, point: Point) -> float:
        """The share of the wanted gap that the plain one has to reach."""
        penalty, weights = self._problem.by_column, point.x[: self._problem.weighted]
        if not penalty.l1 or penalty.l2:
            return 1.0
        gain = max(float(weights.dot(weights)) / 4, 1 - point.cache.loss / point.value)
        return min(max(gain, L1_HEADROOM[0]), L1_HEADROOM[1])

    def _headroom(self, point: Point, wanted: float, gap: float, stuck: bool) -> float:
        """The error below which a Newton proof is worth its products, beside this plain `gap`."""
        share = self._budget.latest.sketch.sums.rows / self._problem.sums.rows
        if self._problem.by_column.l1 and point.cache.exact is None:
            cheap = share < L1_SKETCH and gap > L1_FAR * wanted and self._has_matrix()
            if not cheap or self._problem.sums.work < LONG_PASS:
                return L1_SETTLED * point.value if stuck else -1.0
        if share < 1:
            return wanted * SKETCH_HEADROOM * share
        if self._problem.sums.defers and self._problem.by_column.l2:
            return wanted * DEFERRED_HEADROOM
        return wanted * WHOLE_HEADROOM

    def error_share(self, point: Point) -> float:
        """The error at `point` over what its weights gain, which is about loss·‖x‖²/4 in standard
        coordinates while that is small. Without weights it is 0 if none wants to move."""
        problem, loss = self._problem, point.cache.loss
        weights, gradient = point.x[: problem.weighted], point.gradient[: problem.weighted]
        if np.count_nonzero(weights):
            error = point.remaining if point.remaining < math.inf else plain_gap(problem, point)
            error = min(error, point.value - point.bound)
            error = min(error, proof.gap if (proof := self.proof_at(point)) else math.inf)
            return float(np.divide(4 * error, loss * weights.dot(weights))) if error else 0.0
        noise = ROUNDING * loss * problem.reach
        pull = np.abs(gradient)
        if problem.kinks is not None:
            pull = problem.kinks.violation(point.x, point.gradient)[: problem.weighted]
        return math.inf if (pull > noise.repeat(problem.sums.width)).any() else 0.0
