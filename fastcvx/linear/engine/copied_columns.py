"""L1 or bounds on sparse chunks: the columns in play are copied to one worker, and fitted there.

Coordinate descent needs them together. Without it, each of some hundred products is a pass.
"""

import math
from functools import partial
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from fastcvx.linear.data.dummies import with_fields
from fastcvx.linear.data.inputs import check_matrix
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.engine.objective import LinearObjective
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.engine.second_order import second_order
from fastcvx.linear.sums import LocalSums, chunked
from fastcvx.solvers.loop import SECOND_ORDER, run
from fastcvx.solvers.methods.prox_newton import SMALL_SIZE
from fastcvx.solvers.objective import Iterates, Point, Vector

Mask = NDArray[np.bool_]

# A column is copied once its gradient reaches this share of its threshold, as it may soon pass it.
NEAR = 0.5
# A fit on the copy leaves all but this share of the tolerance to the proof on all the columns.
COPY_SHARE = 0.1


def suits_copy(problem: Problem) -> bool:
    sums = problem.sums
    if sums.local is not None or problem.kinks is None or len(problem.free):
        return False
    fits = chunked.ROW_BYTES * sums.rows < chunked.HELD_BYTES
    return cast(chunked.ChunkedSums, sums).sparse and fits and problem.dimension > SMALL_SIZE


def on_copied_columns(objective: LinearObjective, x0: Vector) -> Iterates:
    """Fit ever better copies while they have room for a column that wants to move, and then go on
    with `second_order`. A copy has all the columns, and those that are not in play are empty."""
    problem, sums = objective.problem, cast(chunked.ChunkedSums, objective.problem.sums)
    terms = problem.statistics, problem.by_column, problem.scaling
    fit = partial(_fit, terms, COPY_SHARE * objective.goal.tol, objective.seed)
    point, copied = objective.evaluate(x0), np.zeros(sums.columns, bool)
    yield point
    sizes = chunked.ENTRY_BYTES * sums.total(_column_entries)
    while True:
        chosen = _in_play(problem, point, sizes)
        if not (chosen & ~copied & (_pulls(problem, point) > 1)).any():
            return (yield from second_order(objective, point.x))
        x, gap = sums.changed(partial(_only, copied := chosen)).held().run(fit, point.x)
        earlier, point = point, objective.evaluate(x.copy())
        point.remaining = gap if (_pulls(problem, point)[~copied] <= 1).all() else math.inf
        yield point
        if not point.value < earlier.value:
            return (yield from second_order(objective, point.x))


def _pulls(problem: Problem, point: Point) -> Vector:
    """Each column's largest gradient over its threshold, or inf if it is in use."""
    assert problem.kinks is not None
    pulls = 1 + problem.kinks.violation(point.x, point.gradient) / problem.kinks.lasso
    pulls[point.x != 0] = np.inf
    return np.asarray(np.fmax(pulls[: problem.weighted], 0).reshape(-1, problem.sums.width).max(1))


def _in_play(problem: Problem, point: Point, sizes: Vector) -> Mask:
    """The columns that pull hardest, as far as there is room; none if those in use have none."""
    pulls = np.where(problem.scaling.center, np.inf, _pulls(problem, point))
    room, order = chunked.HELD_BYTES - chunked.ROW_BYTES * problem.sums.rows, np.argsort(-pulls)
    chosen = np.zeros(len(pulls), bool)
    chosen[order[sizes[order].cumsum() <= room]] = sizes[pulls == np.inf].sum() <= room
    return chosen & (pulls > NEAR)


# The rest runs where the chunks are.


def _column_entries(part: LocalSums) -> Any:
    return np.bincount(sp.csr_array(part.design.to_matrix()).indices, minlength=part.columns)


def _only(columns: Mask, part: LocalSums) -> LocalSums:
    matrix = sp.csr_array(part.design.to_matrix(), copy=True)
    matrix.data *= columns[matrix.indices]
    matrix.eliminate_zeros()
    return part.on(Rows(check_matrix(matrix)), part.terms.offset)


def _fit(terms: Any, tol: float, seed: int, copy: LocalSums, x0: Vector) -> tuple[Vector, float]:
    """The optimum on the copy, and about how far it is from that."""
    copy = copy.on(with_fields(copy.design), copy.terms.offset)
    objective = LinearObjective(Problem.of(copy, *terms), tol, seed)
    steps = second_order(objective, x0.copy())
    point = run(objective, steps, objective.goal, horizon=SECOND_ORDER).point
    return point.x, point.remaining
