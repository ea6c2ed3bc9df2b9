"""From a likelihood and settings to optimal weights: the start, the method and the run."""

import itertools
import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fastcvx._checks import check_choice, check_number, check_seed, check_stopping
from fastcvx.linear.data.rows import Array
from fastcvx.linear.data.scaling import ColumnStatistics
from fastcvx.linear.engine.auto import fastest
from fastcvx.linear.engine.class_shift import best_shift
from fastcvx.linear.engine.hessian import check_side
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.start import SAMPLE_SHARE, best_start, draw_sample, first_guess
from fastcvx.linear.likelihood import Likelihood
from fastcvx.linear.row_sums import RowSums
from fastcvx.linear.statistics.collinearity import share_among_copies
from fastcvx.linear.statistics.unpenalised import run_unpenalised
from fastcvx.prox import ElasticNet
from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.methods.gd import gd
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.methods.newton import newton
from fastcvx.solvers.methods.newton_cg import newton_cg
from fastcvx.solvers.methods.prox_newton import prox_newton
from fastcvx.solvers.methods.sgd import sgd
from fastcvx.solvers.objective import Iterates, Point, Vector
from fastcvx.solvers.result import Result
from fastcvx.solvers.status import Ending, stalled

SOLVERS = ("auto", "gd", "newton", "newton-cg", "lbfgs", "cd", "sgd")
# scikit-learn's names for methods that fastcvx does not have.
AUTO_ALIASES = ("liblinear", "sag", "saga", "newton-cholesky")
# From this many steps on, "gd" and "sgd" stall unless twice the steps leave a quarter of the gap.
CRAWL_STEPS = 2**17
# A column whose mean is this many times its deviation is centred in a copy of X.
MAX_IMPLICIT_CENTRE = 1e6


@dataclass(frozen=True)
class Settings:
    """Checked settings of a logistic fit, other than C."""

    l1_ratio: float = 0.0
    intercept: bool = True
    solver: str = "auto"
    tol: float = 1e-6
    max_iter: int | None = None
    seed: int = 0
    verbose: Any = False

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
    ) -> "Settings":
        check_choice("solver", solver, SOLVERS + AUTO_ALIASES)
        check_choice("fit_intercept", fit_intercept, (True, False))
        return cls(
            check_number("l1_ratio", l1_ratio, 0, 1, ends="[]"),
            bool(fit_intercept),
            "auto" if solver in AUTO_ALIASES else solver,
            check_stopping(tol, max_iter, 1e-2 if solver == "sgd" else 1e-6),
            max_iter,
            check_seed(random_state),
            verbose,
        )

    def penalty(self, C: float) -> tuple[float, float]:
        """The weights of ‖w‖₁ and ‖w‖²/2, if the solver can take them."""
        l1, l2 = (0.0, 0.0) if math.isinf(C) else (self.l1_ratio, 1 - self.l1_ratio)
        if l1 and self.solver in ("newton", "newton-cg", "lbfgs"):
            raise ValueError(
                f"solver={self.solver!r} cannot take an L1 penalty (l1_ratio={l1:g}): "
                "use 'auto', 'cd', 'gd' or 'sgd'"
            )
        return l1, l2


class LogisticProblem:
    """One data set, ready to be fitted at any C."""

    def __init__(self, data: RowSums, settings: Settings) -> None:
        self.data, self.settings = data, settings
        dimension = (data.columns + 1) * data.width
        if settings.solver == "newton":
            check_side(dimension, "solver='newton'", "use solver='auto'")
        self._passes = 0.0
        self._shift: Vector | None = None
        self._measure(data)

    def _measure(self, data: RowSums) -> None:
        settings, self.data = self.settings, data
        self._sample = draw_sample(data, settings.seed)
        if self._sample is not None:
            self.statistics = self._sample.run(ColumnStatistics.measure, settings.intercept)
            self._passes += SAMPLE_SHARE
        if self._sample is None or not self.statistics.even:
            self.statistics = ColumnStatistics.measure(data, settings.intercept)
            self._passes += 1

    def _take_out_large_centres(self) -> None:
        """Go on with a centred copy if centring in the weights would cancel too many digits."""
        center, spread = self.statistics.center, self.statistics.spread
        far = (np.abs(center) > MAX_IMPLICIT_CENTRE * spread) & (spread > 0)
        if self._shift is None and far.any() and isinstance(self.data, Likelihood):
            self._shift = np.where(far, center, 0.0)
            self._measure(self.data.minus(self._shift))

    def objective(self, C: float) -> LinearObjective:
        data = self.data if C == 1 or math.isinf(C) else self.data.with_strength(C)
        if not 1e-150 < data.mass < 1e150:
            raise ValueError(
                f"C times the sum of the weights is {data.mass:g}, but must lie between 1e-150 and "
                "1e150; C=inf fits without a penalty"
            )
        penalty = self.settings.penalty(C)
        return LinearObjective(data, self.statistics, *penalty, self.settings.seed)

    def solve(self, C: float, start: Array | None = None) -> tuple[Array, Result]:
        """The optimal weights, of shape (columns + 1, width), and the run that found them."""
        self._take_out_large_centres()
        objective, settings = self.objective(C), self.settings
        objective.passes, self._passes = self._passes, 0.0
        # Trial steps may overflow. Such points have the value inf, and the methods back off.
        with np.errstate(all="ignore"):
            guess = None
            if start is not None and self._shift is not None:
                start = np.vstack([start[:-1], start[-1] + self._shift @ start[:-1]])
            if start is not None:
                guess = objective.scaling.from_weights(start)
            elif settings.solver == "auto" and settings.max_iter != 0:
                guess = first_guess(objective, self._sample, settings.tol)
            x0 = best_start(objective, guess)
            if objective.penalised:
                iterates, goal = _iterates(objective, x0, settings), RelativeGap(settings.tol)
                result = run(
                    objective, iterates, goal, max_iter=settings.max_iter, verbose=settings.verbose
                ).result()
            else:
                result = run_unpenalised(objective, x0, _iterates, settings)
            if objective.l1 and not objective.l2:
                result.x = share_among_copies(objective, result.x)
        weights = objective.scaling.to_weights(result.x)
        if self._shift is not None:
            weights[-1] -= self._shift @ weights[:-1]
        if objective.data.width > 1:
            _remove_class_shifts(weights, objective, result)
        result.x = weights[: objective.scaling.size].T.flatten()
        result.passes = objective.passes
        return weights, result


def _iterates(objective: LinearObjective, x0: Vector, settings: Settings) -> Iterates:
    if objective.evaluate(x0).value == math.inf:
        raise ValueError("X or offset holds values so large that the loss overflows: rescale them")
    if settings.solver == "auto":
        return fastest(objective, x0)
    if settings.solver == "cd":
        lasso = np.zeros(len(x0)) if objective.lasso is None else objective.lasso
        return prox_newton(objective, x0, lasso)
    if settings.solver in ("newton", "newton-cg", "lbfgs"):
        methods = {"newton": newton, "newton-cg": newton_cg, "lbfgs": lbfgs}
        return methods[settings.solver](objective, x0)
    if settings.solver == "gd":
        return _with_borrowed_bound(objective, gd(objective, x0), settings)
    rng = np.random.default_rng(settings.seed)
    return _with_borrowed_bound(objective, sgd(objective, x0, rng), settings)


def _with_borrowed_bound(
    objective: LinearObjective, iterates: Iterates, settings: Settings
) -> Iterates:
    """Give a first-order method a tight dual point once its progress has become small.

    Its own iterates are too rough in the steep directions to prove much, so the dual point comes
    from a run of "auto", to an eighth of the tolerance, from one of them. They never see that run.
    """
    goal, bound, earlier_gap = RelativeGap(settings.tol), None, math.inf
    for count in itertools.count():
        try:
            point: Point = next(iterates)
        except StopIteration as stop:
            return cast(Ending, stop.value)
        checkpoint = count >= CRAWL_STEPS and count.bit_count() == 1
        if bound is None and (point.remaining <= goal.wanted(point) or checkpoint):
            proof = run(objective, fastest(objective, point.x.copy()), RelativeGap(goal.tol / 8))
            bound = min(proof.bound, proof.point.value)
        point.bound, point.remaining = -math.inf if bound is None else bound, math.inf
        yield point
        if checkpoint:
            if point.value - point.bound > earlier_gap / 4:
                break
            earlier_gap = point.value - point.bound
    return stalled(f"{settings.solver!r} only crawls on this data, so use solver='auto'")


def _remove_class_shifts(weights: Array, objective: LinearObjective, result: Result) -> None:
    """Of the weights that differ by a shift of all classes, take the shortest optimal ones."""
    weights[-1] -= weights[-1].mean()
    if objective.l1:
        used = np.flatnonzero(weights[:-1].any(axis=1))
        before, penalty = weights[used], ElasticNet(objective.l1, objective.l2)
        shift = best_shift(before, objective.l1 / objective.l2 if objective.l2 else math.inf)
        weights[used] -= shift[:, None]
        gain = penalty.value(before.ravel()) - penalty.value(weights[used].ravel())
    else:
        width = weights.shape[1]
        shift = weights[:-1] @ np.full(width, 1 / width)
        weights[:-1] -= shift[:, None]
        gain = objective.l2 * width * float(shift @ shift) / 2 if objective.l2 else 0.0
    result.fun = result.history["fun"][-1] = result.fun - gain
    if result.gap is not None:
        result.gap = result.history["gap"][-1] = max(result.gap - gain, 0.0)
