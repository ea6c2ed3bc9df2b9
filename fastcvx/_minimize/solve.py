"""Running a method on a user's function, with the verdict on how the run ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcvx._minimize import choose, diagnose, goals
from fastcvx._minimize.callables import Callables
from fastcvx._minimize.problem import Problem
from fastcvx.solvers.loop import PATIENCE, run
from fastcvx.solvers.objective import Offer, Point
from fastcvx.solvers.result import Result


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
        first, last = self._run(method, max_iter, leave_kinks=flexible)
        if not flexible or first.message != diagnose.KINK:
            return first
        # The new run sets out from x0, as its stopping test needs planes from all around.
        self.problem.best = Point(last.x, last.value, last.gradient)
        self.problem.offers &= ~Offer.GRADIENT
        left = diagnose.LONG_RUN if max_iter is None else max_iter - first.nit
        result = self._run("subgradient", left, leave_kinks=False)[0]
        if result.message.startswith("reached max_iter"):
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

    def _run(self, method: str, max_iter: int | None, *, leave_kinks: bool) -> tuple[Result, Point]:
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
        result = run(
            problem, watch.over(iterates), goal, max_iter=max_iter, callback=self.callback,
            verbose=self.verbose, by_remaining=isinstance(goal, goals.PlaneTest),
            # An earlier run's point hides this one's progress.
            patience=PATIENCE if problem.best is None else diagnose.LONG_RUN,
        )  # fmt: skip
        if result.success:
            self._confirm(result, watch, goal)
        elif result.message.startswith(("stalled", "diverged")):
            self._explain(result, watch, goal, has_bound, smooth=not slow and method != "sgd")
        if not watch.convex:
            result.message += "; the function is not convex"

        inexact = by_gradient and isinstance(problem.base, Callables) and not problem.base.exact
        if inexact or result.message.startswith((diagnose.REFUTED, "wrong gradient")):
            result.gap, result.history["gap"][:] = None, math.inf
            result.message = result.message.replace("proven gap", "gap by finite differences")
        result.method = method
        if watch.path is not None:
            result.history["x"] = np.array(watch.path)
        return result, watch.last

    def _confirm(self, result: Result, watch: diagnose.Watch, goal: goals.Decrease) -> None:
        """Withdraw a success that rests on a wrong gradient, or on steps that NaN held back."""
        base, fault = self.problem.base, watch.doubt()
        by_values = isinstance(goal, goals.PlateauTest)
        if by_values and isinstance(base, Callables) and base.nan and 2 * base.nan_at > base.nfev:
            fault = f"stalled: {base.nan}"
        result.success, result.message = fault is None, fault or result.message

    def _explain(
        self,
        result: Result,
        watch: diagnose.Watch,
        goal: goals.Decrease,
        has_bound: bool,
        smooth: bool,
    ) -> None:
        """Name the cause of a stall, or the test that shows that there was no further to go."""
        problem, point, message = self.problem, watch.last, result.message
        source = problem.base if isinstance(problem.base, Callables) else None
        blocked = source is not None and 2 * source.outside_at > source.nfev
        result.message = watch.failure(message)
        if message == diagnose.KINK or not result.message.startswith(message):
            return
        noise, passed = diagnose.value_noise(problem, point), goal.at_stall(point)
        if result.gap is not None and result.gap <= 10 * noise:
            passed = "the proven gap is at rounding level"
        elif diagnose.at_rounding_level(problem, point, 0.0 if has_bound else 10 * noise):
            passed = "the gradient is at rounding level"
        if passed:
            result.success, result.message = True, passed
        elif result.message == message and message.startswith("stalled"):
            if smooth and watch.convex and diagnose.at_kink(problem, point):
                result.message = diagnose.KINK
            elif blocked:
                result.message += "; give a constraint that binds as prox, not as inf"
            elif smooth and source is not None and not source.exact:
                result.message += "; finite differences may be too coarse, so pass jac"
