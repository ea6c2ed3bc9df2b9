"""Running a method on a user's function, with the verdict on how the run ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcvx._minimize import choose, diagnose
from fastcvx._minimize.goal import LONGEST, Goal
from fastcvx._minimize.problem import Problem
from fastcvx.prox import Simplex
from fastcvx.solvers.loop import Run, run
from fastcvx.solvers.objective import Iterates, Offer, Point, Vector
from fastcvx.solvers.result import Result
from fastcvx.solvers.status import Ending, Status, stalled

# After a kink, "auto" takes at most this many subgradient steps: a few seconds.
STEPS_AT_A_KINK = 2**17


@dataclass
class Solver:
    """What the runs of one call of `minimize` share. A `tol` of None is each method's default."""

    problem: Problem
    options: choose.Options
    automatic: bool
    tol: float | None
    seed: Any
    callback: Callable[[Point], object] | None
    keep_path: bool
    verbose: bool | None
    _path: list[Vector] = field(default_factory=list)
    _scouted: Point | None = None

    def solve(self, method: str, max_iter: int | None) -> Result:
        """Run `method`. If it was chosen for the user and turns out not to suit, run another."""
        problem = self.problem
        flexible = self.automatic and method in ("lbfgs", "fista")
        ended = first = self._run(method, max_iter, flexible=flexible)
        status, left = first.ending.status, max_iter and max_iter - len(first.values) + 1
        inside = isinstance(problem.prox, Simplex) and problem.start.x.min() > 0
        if flexible and status is Status.KINK:
            # The new run sets out from x0, as its stopping test needs planes from all around.
            best = min(first.point, self._scouted or first.point, key=lambda point: point.value)
            problem.best = Point(best.x, best.value, best.gradient)
            problem.offers &= ~Offer.GRADIENT
            method = "subgradient"
            ended = self._run(method, STEPS_AT_A_KINK if left is None else left)
        elif flexible and status is Status.STALLED and inside:
            # Projections land on faces, where an entropy or a logarithm has no finite slope.
            method = "mirror"
            ended = self._run(method, left)
        if ended is not first:
            ending = ended.ending
            if ending.status is Status.MAX_ITER:
                limit = f"{STEPS_AT_A_KINK} subgradient steps at a kink did not reach tol"
                ending = Ending(Status.MAX_ITER, str(max_iter)) if max_iter else stalled(limit)
            times = first.times + [first.times[-1] + time for time in ended.times[1:]]
            ended = Run(ended.point, ended.bound, ending, first.values + ended.values[1:], times)
        result = ended.result()
        result.method = method
        if self.keep_path:
            result.history["x"] = np.array([problem.start.x, *self._path])
        return result

    def _run(self, method: str, max_iter: int | None, *, flexible: bool = False) -> Run:
        problem = self.problem
        iterates = choose.start(method, problem, self.options, self.seed, problem.start.x)
        tol = self.tol
        if tol is None:
            tol = choose.METHODS["subgradient" if problem.slow else method][0]
        by_gradient = problem.alpha > 0 and problem.start.gradient.size > 0
        by_gradient |= method == "mirror" and problem.prox is not None
        bounded = by_gradient or problem.proves or problem.optimum is not None
        eager = flexible or problem.best is not None or method in ("lbfgs", "smoothing")
        goal = Goal(problem, method, tol, max_iter, bounded=bounded, eager=eager)
        watch = diagnose.Watch(problem, tol, leave_kinks=flexible)
        ended = run(
            problem, self._supervised(method, iterates, goal, watch), goal, max_iter=max_iter,
            callback=self.callback, verbose=self.verbose, patience=LONGEST,
        )  # fmt: skip
        ending, bound = ended.ending, ended.bound
        self._scouted = goal.found.point if goal.found else None
        if ending.status is Status.SUCCESS:
            ending = watch.doubt(by_values=not bounded and method in ("sgd", "mirror")) or ending
        elif ending.status is Status.STALLED:
            ending = watch.explained(ending, smooth=goal.smooth and not goal.sure)
        if goal.rescued:
            remark = f"; {method!r} stalled, and L-BFGS on rescaled variables went on"
            ending = ending.adding(remark)
        if not watch.convex:
            ending = ending.adding("; the function is not convex")
        refuted = ending.status in (Status.WRONG_CONSTANT, Status.WRONG_GRADIENT)
        if refuted or (by_gradient and not problem.base.exact):
            bound = -math.inf
        return Run(ended.point, bound, ending, ended.values, ended.times)

    def _supervised(
        self, method: str, iterates: Iterates, goal: Goal, watch: diagnose.Watch
    ) -> Iterates:
        """The method's iterates until they show a fault, and the scout's where they are taken."""
        point = next(iterates)
        while True:
            yield point
            ending, better = None, goal.found and goal.better(point)
            if better is None:
                try:
                    following = next(iterates)
                    ending = watch.fault(following) or goal.stall(following)
                except StopIteration as stop:
                    ending = stop.value
            if ending and ending.status in (Status.STALLED, Status.DIVERGED):
                ending = watch.cause(point) or ending
            if ending and ending.status in (Status.STALLED, Status.KINK):
                better = goal.better(point, at_stall=True)
            if ending is diagnose.KINK and goal.sure:
                ending = None  # Raw units make a smooth bend look like a kink.
            if goal.found and (goal.found.run_off or self.problem.base.bottomless):
                return diagnose.UNBOUNDED
            if better and ending is not diagnose.KINK:
                iterates = choose.start(method, self.problem, self.options, self.seed, better.x)
                following = next(iterates)
            elif ending:
                return ending
            point = watch.last = following
            if self.keep_path:
                self._path.append(point.x)
