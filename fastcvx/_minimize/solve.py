"""Running a method on a user's function, with the verdict on how the run ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcvx._minimize import choose, diagnose, goals
from fastcvx._minimize.callables import Callables
from fastcvx._minimize.problem import Problem
from fastcvx.solvers.loop import PATIENCE, Run, run
from fastcvx.solvers.objective import Offer, Point
from fastcvx.solvers.result import Result
from fastcvx.solvers.status import Ending, Status, stalled


@dataclass
class Solver:
    """What the runs of one call of `minimize` share. A `tol` of None is each method's default."""

    problem: Problem
    options: choose.Options
    on_simplex: bool
    tol: float | None
    seed: Any
    callback: Callable[[Point], object] | None
    keep_path: bool
    verbose: bool | None

    def solve(self, method: str, max_iter: int | None, *, automatic: bool) -> Result:
        """Run `method`. If it was chosen for the user and meets a kink, go on by subgradients."""
        flexible = automatic and method in ("lbfgs", "fista")
        first, ending, last = self._run(method, max_iter, leave_kinks=flexible)
        if not flexible or ending.status is not Status.KINK:
            return first
        # The new run sets out from x0, as its stopping test needs planes from all around.
        self.problem.best = Point(last.x, last.value, last.gradient)
        self.problem.offers &= ~Offer.GRADIENT
        left = diagnose.LONG_RUN if max_iter is None else max_iter - first.nit
        result, ending, _ = self._run("subgradient", left, leave_kinks=False)
        if ending.status is Status.MAX_ITER:
            result.message = f"reached max_iter={max_iter}"
            if max_iter is None:
                result.message = f"stalled: {left} subgradient steps at a kink did not reach tol"
        result.nit += first.nit
        result.history["time"] += first.history["time"][-1]
        bound = -math.inf if result.gap is None else result.fun - result.gap
        first.history["gap"] = first.history["fun"] - bound
        for name, earlier in first.history.items():
            result.history[name] = np.concatenate([earlier, result.history[name][1:]])
        return result

    def _run(
        self, method: str, max_iter: int | None, *, leave_kinks: bool
    ) -> tuple[Result, Ending, Point]:
        problem = self.problem
        iterates = choose.start(method, problem, self.options, self.seed)
        slow = method == "subgradient" or problem.slow
        tol = choose.METHODS["subgradient" if slow else method][0] if self.tol is None else self.tol
        by_gradient = (problem.alpha > 0 and problem.start.gradient.size > 0) or self.on_simplex
        has_bound = by_gradient or problem.proves or self.options.optimum is not None
        goal = choose.goal(method, problem, tol, has_bound=has_bound)
        # The best point of a subgradient method improves only now and then.
        watch = diagnose.Watch(
            problem, tol, keep_path=self.keep_path, rays=method != "mirror",
            patience=diagnose.LONG_RUN if slow else 1024, leave_kinks=leave_kinks,
        )  # fmt: skip
        ended = run(
            problem, watch.over(iterates), goal, max_iter=max_iter, callback=self.callback,
            verbose=self.verbose, by_remaining=isinstance(goal, goals.PlaneTest),
            # An earlier run's point hides this one's progress.
            patience=PATIENCE if problem.best is None else diagnose.LONG_RUN,
        )  # fmt: skip
        ending = ended.ending
        if ending.status is Status.SUCCESS:
            ending = self._doubt(watch, goal) or ending
        elif ending.status in (Status.STALLED, Status.DIVERGED):
            ending = self._explain(ended, watch, goal, has_bound, not slow and method != "sgd")
        if not watch.convex:
            ending = ending.adding("; the function is not convex")
        result = replace(ended, ending=ending).result()

        inexact = by_gradient and isinstance(problem.base, Callables) and not problem.base.exact
        if inexact or ending.status in (Status.WRONG_CONSTANT, Status.WRONG_GRADIENT):
            result.gap, result.history["gap"][:] = None, math.inf
            result.message = result.message.replace("proven gap", "gap by finite differences")
        result.method = method
        if watch.path is not None:
            result.history["x"] = np.array(watch.path)
        return result, ending, watch.last

    def _doubt(self, watch: diagnose.Watch, goal: goals.Decrease) -> Ending | None:
        """Withdraw a success that rests on a wrong gradient, or on steps that NaN held back."""
        base, fault = self.problem.base, watch.doubt()
        by_values = isinstance(goal, goals.PlateauTest)
        if by_values and isinstance(base, Callables) and base.nan and 2 * base.nan_at > base.nfev:
            fault = stalled(base.nan)
        return fault

    def _explain(
        self,
        ended: Run,
        watch: diagnose.Watch,
        goal: goals.Decrease,
        has_bound: bool,
        smooth: bool,
    ) -> Ending:
        """Name the cause of a stall, or the test that shows that there was no further to go."""
        problem, point = self.problem, watch.last
        source = problem.base if isinstance(problem.base, Callables) else None
        blocked = source is not None and 2 * source.outside_at > source.nfev
        ending = watch.failure(ended.ending)
        if ending.status is not ended.ending.status:
            return ending
        noise, passed = diagnose.value_noise(problem, point), goal.at_stall(point)
        if point.value - ended.bound <= 10 * noise:
            passed = "the proven gap is at rounding level"
        elif diagnose.at_rounding_level(problem, point, 0.0 if has_bound else 10 * noise):
            passed = "the gradient is at rounding level"
        if passed:
            return Ending(Status.SUCCESS, passed)
        if ending == ended.ending and ending.status is Status.STALLED:
            if smooth and watch.convex and diagnose.at_kink(problem, point):
                return diagnose.KINK
            if blocked:
                return ending.adding("; give a constraint that binds as prox, not as inf")
            if smooth and source is not None and not source.exact:
                return ending.adding("; finite differences may be too coarse, so pass jac")
        return ending
