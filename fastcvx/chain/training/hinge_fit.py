"""A fit of the chain SVM: its methods, in rounds that each end by closing the edit search."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastcvx.chain.training.hinge import ChainHinge
from fastcvx.chain.training.hinge_dual import ascent
from fastcvx.chain.training.search import Search
from fastcvx.solvers.loop import RelativeGap, Run
from fastcvx.solvers.methods.dual import hand_over, shrinks
from fastcvx.solvers.methods.sgd import sgd
from fastcvx.solvers.objective import Iterates, Point
from fastcvx.solvers.status import Ending, Status, stalled

# Subgradient steps hand over to the dual once they fall behind this pace, which is just ahead of
# what the loop would call a stall. At a rate of 1/T that takes about 2,000 steps.
PACE = shrinks(1.1, within=180)
# A round also ends once the rest of the gap is this share of what the search has left open.
SETTLED = 0.1


@dataclass(frozen=True, kw_only=True)
class FoundGap(RelativeGap):
    """The goal of a round, which counts what the search has left open only up to half the gap."""

    search: Search

    def met(self, point: Point, gap: float, *, at_stall: bool = False) -> str | None:
        excess = max(point.slack - self.wanted(point) / 2, 0)
        if excess and gap > self.wanted(point) and self.search.overspent(point.cache.is_open):
            return "the open searches must fall back"
        return super().met(point, gap - (1 + SETTLED) * excess, at_stall=at_stall)


def steps(objective: ChainHinge, solver: str, rng: np.random.Generator) -> Iterates:
    """The best point after each iteration of `solver`."""
    if solver == "auto":
        return ascent(objective, objective.best.x, rng)
    first = _subgradients(objective) if solver == "gd" else _epochs(objective, rng)
    # A point at which those steps were stuck would only hold the dual back.
    return hand_over(first, PACE, lambda best: ascent(objective, 0 * best.x, rng))


def _epochs(objective: ChainHinge, rng: np.random.Generator) -> Iterates:
    iterates = sgd(objective, objective.best.x, rng)
    next(iterates)
    while True:
        yield objective.keep(next(iterates))


def _subgradients(objective: ChainHinge) -> Iterates:
    """θ ← θ + γ·(w − θ) for the w of the oracle's labellings, so that θ − w is a subgradient.

    θ is then the w of a mixture of labellings, and γ makes that mixture's bound highest: this is
    Frank-Wolfe on the dual. The gap falls as 1/T.
    """
    point, mixture = objective.best, None
    while True:
        corner = objective.plane(point.cache.losses, objective.image(point.cache.paths))
        mixture = mixture or corner
        way = corner.slope - mixture.slope
        rise, bend = corner.height - mixture.height - float(way @ mixture.slope), float(way @ way)
        mixture = mixture.towards(corner, 0.0 if rise <= 0 else rise / max(rise, bend))
        objective.prove(mixture)
        point = objective.evaluate(mixture.slope)
        yield objective.keep(point)


def in_rounds(
    objective: ChainHinge, iterates: Iterates, tol: float, run: Callable[..., Run]
) -> Run:
    """Run until the gap is small by the labellings found, and then close the search at that point.

    That may raise the objective, as a sequence may fall back to a larger distance. The bounds stay
    valid, and another round follows if they no longer suffice.
    """

    def resumed() -> Iterates:
        yield objective.keep(objective.best)
        for point in iterates:  # noqa: UP028 (`yield from` would close them with the round.)
            yield point
        return stalled("the method has ended")

    def needed(point: Point) -> bool:
        """Whether the search is what keeps the gap open."""
        stopped = ended.ending.status is Status.MAX_ITER
        return not (stopped or proven(point)) and point.slack > goal.wanted(point) / 2

    def proven(point: Point) -> str | None:
        return RelativeGap(tol).met(point, point.value - ended.bound)

    goal = FoundGap(tol, objective.error_share, search=objective.search)
    values, times = [0.0], [0.0]
    while True:
        ended = run(objective, resumed(), goal, done=len(values) - 1)
        changed, best, ending = objective.close(needed), objective.best, ended.ending
        values[-1:] = *ended.values[:-1], best.value
        times[-1:] = [times[-1] + time for time in ended.times]
        if ending.status is Status.MAX_ITER or proven(best) or not changed:
            if ending.status is Status.STALLED and (passed := proven(best)):
                ending = Ending(Status.SUCCESS, passed)
            return Run(best, ended.bound, ending, values, times)
