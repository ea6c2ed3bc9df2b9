"""From sums and settings to optimal weights: the start, the run, and what holds of its end."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from fastcvx._checks import check_choice, check_number, check_seed, check_stopping
from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.data.schema import Schema
from fastcvx.linear.engine.curvature import STEP_WORK, WEIGHT_WORK
from fastcvx.linear.engine.memory import Memory
from fastcvx.linear.engine.methods import SMOOTH, horizon, iterates
from fastcvx.linear.engine.objective import DEFAULT_TOL, LinearObjective
from fastcvx.linear.engine.problem import Problem, check_side
from fastcvx.linear.engine.proof import loose_columns, slope_mass
from fastcvx.linear.engine.publish import confirm, imprecise, is_trusted, moved
from fastcvx.linear.engine.start import (
    best_start,
    draw_sample,
    first_guess,
)
from fastcvx.linear.engine.threshold import strongest
from fastcvx.linear.penalty import ColumnPenalty, PenaltyShape
from fastcvx.linear.statistics.collinearity import TIE, find_relations, free_relations
from fastcvx.linear.statistics.null_space import NullSpace, affords_matrix
from fastcvx.linear.statistics.resolution import doubtful_directions, hidden_gain
from fastcvx.linear.statistics.ties import Copies, DummySets
from fastcvx.linear.statistics.unpenalised import run_with_free_columns
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.linear.sums.moments import ColumnStatistics
from fastcvx.solvers.loop import ROUNDING, RelativeGap, Run, run
from fastcvx.solvers.objective import Vector
from fastcvx.solvers.result import Result
from fastcvx.solvers.status import Status

SOLVERS = ("auto", "gd", "newton", "newton-cg", "lbfgs", "cd", "sgd")
KINKED_ADVICE = "use 'auto', 'cd', 'gd' or 'sgd'"
# scikit-learn's names for methods that fastcvx does not have.
AUTO_ALIASES = ("liblinear", "sag", "saga", "newton-cholesky")
# Stochastic steps pay only for the first digits.
SGD_TOL = 1e-2
# The square of the sum of the costs must neither overflow nor underflow.
MAX_MASS = 1e150
# The root mean square of a standard column is 1, but for rounding.
WIDEST = 1.001
PLAIN = PenaltyShape()


@dataclass(frozen=True)
class Settings:
    """Checked settings of a logistic fit, other than C."""

    l1_ratio: float = 0.0
    intercept: bool = True
    solver: str = "auto"
    tol: float = DEFAULT_TOL
    max_iter: int | None = None
    seed: int = 0
    verbose: Any = False
    shape: PenaltyShape = PLAIN

    @classmethod
    def checked(
        cls,
        l1_ratio: Any,
        fit_intercept: Any,
        solver: Any,
        tol: Any,
        max_iter: Any,
        random_state: Any,
        verbose: Any,
        shape: PenaltyShape = PLAIN,
    ) -> "Settings":
        check_choice("solver", solver, SOLVERS + AUTO_ALIASES)
        check_choice("fit_intercept", fit_intercept, (True, False))
        return cls(
            check_number("l1_ratio", l1_ratio, 0, 1, ends="[]"),
            bool(fit_intercept),
            "auto" if solver in AUTO_ALIASES else solver,
            check_stopping(tol, max_iter, SGD_TOL if solver == "sgd" else DEFAULT_TOL),
            max_iter,
            check_seed(random_state),
            verbose,
            shape,
        )

    def penalty(self, C: float) -> tuple[float, float]:
        """The weights of ‖w‖₁ and ‖w‖²/2, if the solver can take them."""
        l1, l2 = (0.0, 0.0) if math.isinf(C) else (self.l1_ratio, 1 - self.l1_ratio)
        if l1 and self.solver in SMOOTH:
            raise ValueError(
                f"solver={self.solver!r} cannot take an L1 penalty (l1_ratio={l1:g}): "
                + KINKED_ADVICE
            )
        return l1, l2


class Fitter:
    """One data set, ready to be fitted at any C. No `schema` means unnamed numbers."""

    def __init__(self, sums: Sums, settings: Settings, schema: Schema | None = None) -> None:
        self.sums, self.settings, self.schema = sums, settings, schema or Schema(sums.columns)
        self._names: Any = self.schema.labels
        if settings.solver == "newton":
            check_side((sums.columns + 1) * sums.width, "solver='newton'", "use solver='auto'")
        self._reported = 0.0
        self._dummies: DummySets | None = None
        self._copies = Copies()
        self._latest: Problem | None = None
        self._doubtful: dict[bytes, Array | None] = {}
        self._sample = draw_sample(self.sums, settings.seed)
        if self._sample is not None:
            self.statistics = self._sample.run(ColumnStatistics.measure, settings.intercept)
        self._widest = math.inf
        if self._sample is None or not self.statistics.even:
            self.statistics = ColumnStatistics.measure(self.sums, settings.intercept)
            self._widest = WIDEST
        self._by_column = settings.shape.resolve(self.schema, sums, self.statistics)
        if self._by_column.bounds is not None and settings.solver in SMOOTH:
            raise ValueError(f"solver={settings.solver!r} cannot take bounds: {KINKED_ADVICE}")

    def narrowed(self, columns: Indices) -> "Fitter":
        """The same on a copy of these columns, none of which is held at zero or has bounds."""
        other, sums, shape = copy.copy(self), cast(LocalSums, self.sums), self._by_column
        other.sums = sums.on(sums.design.of_columns(columns), sums.terms.offset)
        other.statistics = self.statistics.take(columns)
        own = (each[columns] if np.ndim(each) else each for each in (shape.factors, shape.scales))
        other._by_column, other.schema = ColumnPenalty(0.0, 0.0, *own), Schema(len(columns))
        other._names = columns if self._names is None else [self._names[j] for j in columns]
        other._sample = other._dummies = other._latest = None
        other._copies, other._doubtful = Copies(), {}
        return other

    def widened(self, places: Any, weights: Array, result: Result | None = None) -> Array:
        """The `weights` of a `narrowed` fit among zeros, also as the `x` of its `result`."""
        whole = np.zeros((self.sums.columns + 1, self.sums.width))
        whole[places] = weights
        if result is not None:
            result.x = whole[: len(whole) - (not self.settings.intercept)].T.flatten()
        return whole

    def _in_use(self, C: float) -> Indices | None:
        """The columns that are not empty, if the work on the others outweighs a copy of them."""
        sums, used = self.sums, self.statistics.spread
        if sums.local is None or not self._by_column.plain or len(self.schema.first_levels):
            return None
        count = np.count_nonzero(used)
        idle_work = WEIGHT_WORK * (sums.columns - count) * sums.width
        worth = count and idle_work > sums.work + STEP_WORK and math.inf > C
        return np.flatnonzero(used) if worth else None

    def references(self, C: float) -> Indices:
        """The columns that a fit at `C` holds at zero, as reference levels."""
        return self.settings.shape.references(self.schema, C, self.settings.intercept)

    def strongest(self) -> float | None:
        """The C at which the first penalised weight starts to move, if any ever does."""
        C = strongest(self.problem(1 / self.sums.mass), self.settings.seed)
        # Well inside the limits, so that a fold's share of the rows is inside them too.
        limit, mass = MAX_MASS / 100, self.sums.mass
        return None if C is None else min(max(C, 1 / limit / mass), limit / mass)

    def problem(self, C: float) -> Problem:
        sums = self.sums if math.isinf(C) else self.sums.with_strength(C)
        if not 1 / MAX_MASS < sums.mass < MAX_MASS:
            raise ValueError(
                f"C times the sum of the weights is {sums.mass:g}, but must lie between 1e-150 and "
                "1e150; C=inf fits without a penalty"
            )
        l1, l2 = self.settings.penalty(C)
        if l1 and not l2 and self._latest is not None:
            return self._latest.on(sums)
        shape = self._by_column.holding(self.references(C), sums.columns)
        by_column = ColumnPenalty(l1, l2, shape.factors, shape.scales, shape.bounds, shape.held)
        problem = Problem.of(sums, self.statistics, by_column, widest=self._widest)
        self._latest = problem if l1 and not l2 else None
        return problem

    def prepare_for_path(self) -> None:
        """Make the passes that only many L1 fits repay."""
        if self.settings.l1_ratio and self._widest == math.inf:
            squares = self.sums.moments(self.statistics.scaling())[1]
            self._widest, self._latest = WIDEST * math.sqrt(squares.max()), None

    def solve(
        self,
        C: float,
        start: Array | None = None,
        memory: Memory | None = None,
        slopes: Array | None = None,
    ) -> tuple[Array, Result]:
        """The optimal weights, of shape (columns + 1, width), and the run that found them.

        The fits of a path share one `memory`, which each brings up to date. They may come with a
        guess at the `slopes` at their `start`.
        """
        if memory is None and (columns := self._in_use(C)) is not None:
            places, part = np.append(columns, -1), self.narrowed(columns)
            part.sums = cast(LocalSums, part.sums).counted()  # Its passes read every entry.
            weights, result = part.solve(C, None if start is None else start[places])
            result.passes += self.sums.passes
            return self.widened(places, weights, result), result
        problem, settings = self.problem(C), self.settings
        legacy = None if memory is None else memory.legacy
        objective = LinearObjective(problem, settings.tol, settings.seed, legacy)
        options: dict[str, Any] = {"max_iter": settings.max_iter, "verbose": settings.verbose}
        relations = separation = None
        # Trial steps may overflow. Such points have the value inf, and the methods back off.
        with np.errstate(all="ignore"):
            x0, solver = self._start(objective, start, memory, slopes), settings.solver
            if problem.penalised and not len(problem.free):
                steps = iterates(solver, objective, x0)
                options |= {"horizon": horizon(solver), "callback": objective.watch}
                ended = run(objective, steps, objective.goal, **options)
            else:
                objective.evaluate(x0)  # This names any NaN in X, before a factorisation meets it.
                relations = free_relations(problem, settings.seed)
                ended, separation = run_with_free_columns(
                    objective, relations, solver, x0, **options
                )
            if ended.bound > 0 or ended.ending.status is Status.STALLED:
                ended = self._resolved(problem, ended, relations)
            last = ended.point
            if problem.by_column.l1 and not problem.by_column.l2:
                ended = self._shared(problem, ended)
            weights, ended = self._public(problem, ended)
        if problem.penalised and ended.bound < 0 and separation is None:
            ended = replace(ended, bound=0.0)
        if memory is not None:
            memory.keep(objective, last, ended, weights)
        result = ended.result()
        result.x = weights[: problem.scaling.size].T.flatten()
        result.passes, self._reported = self.sums.passes - self._reported, self.sums.passes
        if separation is not None:
            result.separating_columns = separation.columns(problem.scaling, relations)
        return weights, result

    def _start(
        self,
        objective: LinearObjective,
        start: Array | None,
        memory: Memory | None,
        slopes: Array | None,
    ) -> Vector:
        chooses = self.settings.solver == "auto" and self.settings.max_iter != 0
        if start is None:
            return best_start(objective, first_guess(objective, self._sample) if chooses else None)
        return (memory or Memory()).start(objective, start, slopes if chooses else None)

    def _shared(self, problem: Problem, ended: Run) -> Run:
        """`ended` with its weights shared among copies, if that leaves its objective as it is."""
        point = ended.point
        if (x := self._copies.shared(problem, point)) is point.x:
            return ended
        blur = TIE * float(np.abs(x - point.x).sum()) * slope_mass(problem, point.cache.loss)
        unclipped = problem.by_column.bounds is None and point.cache.exact is None
        if unclipped and is_trusted(blur, point.value, self.settings.tol):
            value = point.cache.loss + problem.penalty.value(x)
            return moved(ended, replace(point, x=x, value=value))
        point = problem.evaluate(x)
        return moved(ended, point) if point.value <= (1 + ROUNDING) * ended.point.value else ended

    def _resolved(self, problem: Problem, ended: Run, relations: NullSpace | None) -> Run:
        """`ended`, less its bound if nearly dependent columns hid more than it may leave."""
        point, wanted = ended.point, RelativeGap(self.settings.tol).wanted(ended.point)
        gap = point.value - ended.bound if ended.bound > 0 else wanted
        directions = doubtful_directions(relations)
        if problem.penalised or problem.kinks:
            loose = loose_columns(problem, point, max(wanted, gap))
            if len(loose) > 1 and affords_matrix(problem.sums, len(loose)):
                if (key := loose.tobytes()) not in self._doubtful:
                    scaling = self.statistics.scaling().take(loose)
                    self._doubtful[key] = doubtful_directions(find_relations(problem.sums, scaling))
                directions = self._doubtful[key]
        if directions is None:
            return ended
        room = wanted - gap if ended.ending.status is Status.SUCCESS else max(wanted, gap)
        gain, columns = hidden_gain(problem, point, directions, gap, room)
        blamed = gain > room
        # Far from the optimum, a gain measured here does not limit the one that is left there.
        if gap > wanted and hidden_gain(problem, point, directions, 0.0, math.inf)[0] > 0:
            gain, blamed = math.inf, blamed or ended.ending.status is Status.STALLED
        if blamed:
            return replace(ended, bound=-math.inf, ending=imprecise(columns, self._names))
        return replace(ended, bound=ended.bound - gain)

    def _public(self, problem: Problem, ended: Run) -> tuple[Array, Run]:
        """The shortest weights with the run's margins, in the user's units; and their run."""
        point, loss, tol = ended.point, problem.sums.loss, self.settings.tol
        weights = problem.scaling.to_weights(point.x)
        penalty, shifted = problem.by_column, False
        if penalty.l1 and not penalty.l2 and self.settings.intercept:
            self._dummies = self._dummies or DummySets(problem)
            shifted = self._dummies.shorten(weights)
        shifted |= loss.shorten(weights[:-1], penalty.reach, penalty.bounds)
        penalty.snap(weights[:-1])
        if shifted:
            loss.centre(weights[-1:])
            value = point.cache.loss + penalty.value(weights[:-1])
            ended = moved(ended, replace(point, value=value))
        blur = point.cache.blur * slope_mass(problem, point.cache.loss)
        cut_short = ended.ending.status is Status.MAX_ITER
        reached = max(tol, 1 - ended.bound / point.value) if cut_short and ended.bound >= 0 else tol
        if point.cache.exact is not None or not is_trusted(blur, point.value, reached):
            terms = problem.sums, penalty.value(weights[:-1]), weights, self.statistics.sizes
            ended = confirm(ended, *terms, tol, self._names)
        return weights, ended
