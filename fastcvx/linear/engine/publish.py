"""From a run to what holds for the weights that the user gets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcvx.linear.data.arrays import Array, Indices
from fastcvx.linear.sums import Sums
from fastcvx.solvers.loop import ROUNDING, RelativeGap, Run
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.status import Ending, Status, stalled

# A value is taken as it is while rounding cannot move it by these shares of itself and of `tol`.
TRUSTED, TRUSTED_SHARE = 1e-10, 0.01
# Weights that differ along a relation among the columns have the same value to this share.
SAME_VALUE = 1e-9
# Columns are to blame if their terms in the margins reach this share of the largest.
BLAMED_SHARE = 1e-3
MAX_NAMED = 10


def list_names(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (" and others" if len(names) > MAX_NAMED else "")


def name_columns(columns: Indices, names: Any) -> str:
    """`columns` by their `names`, which may be places in X. None stands for their own places."""
    shown = [j if names is None else names[j] for j in columns[: MAX_NAMED + 1]]
    return list_names([f"X[:, {j}]" if isinstance(j, np.integer) else repr(str(j)) for j in shown])


def imprecise(columns: Indices, names: Any) -> Ending:
    return Ending(Status.IMPRECISE, name_columns(columns, names))


def is_trusted(blur: float, value: float, tol: float) -> bool:
    """Whether a `value` that rounded margins may have moved by `blur` needs no `confirm`."""
    return blur <= min(TRUSTED, TRUSTED_SHARE * tol) * value


def moved(run: Run, point: Point) -> Run:
    """`run` with another last point. A value that is clearly below the bound refutes the proof."""
    bound, ending = min(run.bound, point.value * (1 - ROUNDING)), run.ending
    if run.bound > point.value * (1 + SAME_VALUE):
        bound = -math.inf
        ending = stalled("rounding spoilt the proof") if ending.status is Status.SUCCESS else ending
    return Run(point, bound, ending, [*run.values[:-1], point.value], run.times)


def confirm(
    run: Run, sums: Sums, penalty: float, weights: Array, sizes: Vector, tol: float, names: Any
) -> Run:
    """`run` with the exact objective of `weights`, in the units of `sums`, and their `penalty`.

    It stays a success only if the bound holds for that, and for the rounded margins that
    predictions use. `sizes` are those of the columns, and tell which to blame.
    """
    exact, rounded = (
        float(sums.evaluate(weights, of)[0][-1]) for of in (np.arange(sums.columns), None)
    )
    value = exact + penalty
    noise = max(abs(rounded - exact), abs(value - run.point.value))
    run = moved(run, replace(run.point, value=value))
    wanted = RelativeGap(tol).wanted(run.point)
    if run.ending.status is Status.SUCCESS:
        spoilt = not value + max(rounded - exact, 0.0) - run.bound <= wanted
    else:
        spoilt = run.ending.status is Status.STALLED and noise > TRUSTED_SHARE * wanted
        spoilt &= noise > TRUSTED * value
    if not spoilt:
        return run
    terms = np.abs(weights[:-1]).max(axis=1) * sizes
    return replace(
        run, ending=imprecise(np.flatnonzero(terms >= BLAMED_SHARE * terms.max()), names)
    )
