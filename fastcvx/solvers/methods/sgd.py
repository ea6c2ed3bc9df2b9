"""Averaged stochastic gradient descent."""

import dataclasses
import math

import numpy as np

from fastcvx.solvers.objective import Iterates, Objective, Offer, Schedule, Vector, method, nearest


@method("sgd", Offer.STOCHASTIC_EPOCH, takes_prox=True)
def sgd(
    objective: Objective,
    x0: Vector,
    rng: np.random.Generator,
    schedule: Schedule | None = None,
    *,
    plain: bool = False,
) -> Iterates:
    """x ← prox(x − ηₖ·ĝ) for sampled gradients ĝ. An iterate is the average after an epoch.

    The average weights epoch e by e³, which forgets the start and keeps the rates of plain
    averaging: 1/√T, and 1/T with strong convexity. A constant step is halved whenever an epoch
    makes the average worse, so it needs no tuning. `plain` is the textbook method: equal weights,
    and the schedule as given.
    """
    schedule = schedule or objective.schedule()
    point = objective.evaluate(x0)
    x, epoch = x0, 0
    while True:
        yield point
        x, mean = objective.stochastic_epoch(x, schedule, epoch, point, rng)
        epoch += 1
        weight = 1 / epoch if plain else 4 / (epoch + 3)
        following = objective.evaluate(nearest(objective.prox, point.x + weight * (mean - point.x)))
        worse = schedule.decay == 0 and not plain and following.value > point.value
        if worse or not following.value < math.inf:
            schedule = dataclasses.replace(schedule, size=schedule.size / 2)
            x, epoch = point.x, 0
        else:
            following.remaining = abs(point.value - following.value)
            point = following
