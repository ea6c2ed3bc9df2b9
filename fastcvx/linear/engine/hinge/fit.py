"""Solving each class against the rest, by the fastest method that keeps its pace."""

from typing import Any, NamedTuple

import numpy as np

from fastcvx._core import threads
from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.inputs import Targets
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.schema import ColumnError
from fastcvx.linear.engine.forecast import SERIAL
from fastcvx.linear.engine.hinge.basis import Basis
from fastcvx.linear.engine.hinge.dual import ROW_WORK, HingeAscent
from fastcvx.linear.engine.hinge.interior import interior
from fastcvx.linear.engine.hinge.newton import newton
from fastcvx.linear.engine.hinge.objective import HingeObjective
from fastcvx.linear.engine.hinge.proof import Problem
from fastcvx.linear.engine.hinge.system import (
    cg_step_work,
    exact_cost,
    is_wide,
    matrix_cost,
    matrix_work,
)
from fastcvx.linear.losses.hinge import Hinge
from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.methods.dual import hand_over, shrinks
from fastcvx.solvers.objective import Iterates, Vector
from fastcvx.solvers.result import Result

# Dual sweeps are tried where a matrix for Newton's method costs more than this many passes.
MIN_SWEEPS = 40
# On tall data their number grows with a row's cost times its squared length, so that is capped.
MAX_COUPLING = 3000
# They give way if their pace points to more than this many, even with no matrix in reach.
MAX_SWEEPS = 1000
# The interpreter's share of a sweep, in the units of `threads.split`.
SWEEP_WORK = 50_000
# They take about this many, and so many more for each unit of that coupling on tall data.
LEAST_SWEEPS, SWEEPS_PER_COUPLING = 10, 2
# By conjugate gradients Newton's method takes this many passes, and so many more for each unit of
# the coupling's root. A hinge takes the last factor more, for its rounds of multipliers.
LEAST_PASSES, PASSES_PER_ROOT, MULTIPLIER_ROUNDS = 25, 15, 3
# Newton's method must halve its gap within so many steps, the more the dearer a matrix is. Else it
# is finding the support vectors one at a time.
PATIENCE = 15, 100
# Up to this, sums of costs times squares cannot overflow.
MAX_MAGNITUDE = 1e100


class Survey(NamedTuple):
    """What one look at the rows found. Classes with the same costs share it."""

    sizes: Vector
    """The root of Σ cᵢ·zᵢ² for each column, or one for all of them together."""
    sweeps: float = 0.0
    """As many as Newton's method would cost, if they are worth a try."""
    squares: Vector | None = None
    """Each ‖zᵢ‖², for sweeps."""
    gram: Array | None = None
    """Σ cᵢ·zᵢzᵢᵀ, for Newton's first step."""


def fit_classes(
    rows: Rows,
    targets: Targets,
    loss: Hinge,
    C: float,
    rest: Vector | None,
    constant: float,
    tol: float,
    max_iter: int | None,
    seed: int,
    verbose: bool | None,
    names: Any,
) -> Result:
    """The sum of the classes' results, with a row of `x` for each, the intercept last.

    `rest` replaces the weights of the rows that a class stands against.
    """
    labels, costs = targets.labels, np.full(rows.rows, C)
    if is_wide(rows) and not rows.row_major:
        rows = Rows(np.ascontiguousarray(rows.to_array()))
    rows = rows.without_repeats()
    if targets.weights is not None:
        costs *= targets.weights
        if not (kept := costs > 0).all():
            rows.require_finite()
            rows, labels, costs = rows.take(np.flatnonzero(kept)), labels[kept], costs[kept]
            rest = None if rest is None else rest[kept]
    if not 1 / MAX_MAGNITUDE < costs.sum() < MAX_MAGNITUDE:
        raise ValueError(
            f"C times the sum of the weights is {costs.sum():g}, but must lie between "
            f"{1 / MAX_MAGNITUDE:g} and {MAX_MAGNITUDE:g}"
        )
    shared = _survey(Basis(rows, constant), costs, loss) if rest is None else None

    @np.errstate(all="ignore")
    def solve(positive: int) -> Result:
        basis, own = Basis(rows.counted(), constant), labels == positive
        own_costs = costs if rest is None else np.where(own, costs, C * rest)
        problem = Problem(loss, 2.0 * own - 1, own_costs)
        survey = shared or _survey(basis, own_costs, loss)
        objective = HingeObjective(problem, basis, survey.sizes, tol)
        iterates, goal = _relay(objective, survey, seed), RelativeGap(tol, objective.error_share)
        ended = run(objective, iterates, goal, max_iter=max_iter, verbose=verbose)
        result = objective.published(ended, names).result()
        result.x, result.passes = basis.with_constant(result.x), basis.rows.meter.passes
        return result

    count = len(targets.classes)
    total = _total(threads.map_blocks(solve, [1] if count == 2 else range(count)))
    if count == 2 < len(targets.classes.labels):
        # The first class gets a row too, which mirrors this one and has the same objective.
        total.update(_total([total, total]), x=total.x, passes=total.passes)
    total.passes += rows.meter.passes
    return total


@np.errstate(all="ignore")
def _survey(basis: Basis, costs: Vector, loss: Hinge) -> Survey:
    rows = basis.rows
    sweeps = matrix_work(rows, rows.rows) / (rows.work + SWEEP_WORK)
    if sweeps > MIN_SWEEPS and rows.row_major:
        squares = rows.row_squares(Scaling.identity(rows.columns)) + basis.constant**2
        coupling = float(costs @ squares) / rows.rows
        if coupling < (MAX_MAGNITUDE if is_wide(rows) else MAX_COUPLING):
            needed, rival = _forecast(rows, coupling, loss)
            if needed < rival or rows.rows < rows.columns:
                return Survey(np.sqrt([costs @ squares]), min(sweeps, rival, MAX_SWEEPS), squares)
    gram = basis.gram(costs) if matrix_cost(rows) <= 1 else None
    squares = basis.squares(costs) if gram is None else gram.diagonal()
    if not (fit := squares < MAX_MAGNITUDE**2 * costs.sum()).all():
        rows.require_finite()
        raise ColumnError(
            int(fit.argmin()), f"has values of a size above {MAX_MAGNITUDE:g}: rescale it"
        )
    return Survey(np.sqrt(squares), gram=gram)


def _forecast(rows: Rows, coupling: float, loss: Hinge) -> tuple[float, float]:
    """The sweeps that tall data needs, and those that cost as much as Newton's method by conjugate
    gradients, which slows down as columns come to outnumber rows."""
    passes = (LEAST_PASSES + PASSES_PER_ROOT * coupling**0.5) * max(
        rows.columns / rows.rows, 1
    ) ** 0.5
    work = passes * (1 if loss.bend else MULTIPLIER_ROUNDS) * cg_step_work(rows)
    sweep = SERIAL * (rows.work + ROW_WORK * rows.rows)
    return LEAST_SWEEPS + SWEEPS_PER_COUPLING * coupling, work / sweep


def _relay(objective: HingeObjective, survey: Survey, seed: int) -> Iterates:
    """Dual sweeps, Newton's method and the interior-point method: each is surer than the last."""

    def by_matrices(_: object = None) -> Iterates:
        pace = shrinks(2, int(np.clip(PATIENCE[0] * exact_cost(objective.basis.rows), *PATIENCE)))
        return hand_over(newton(objective, survey.gram), pace, lambda _: interior(objective))

    yield objective.best
    if survey.squares is None:
        return (yield from by_matrices())
    ascent = HingeAscent(objective, survey.squares, survey.sweeps, seed)
    return (yield from hand_over(ascent.iterates(), ascent.pace, by_matrices))


def _total(results: list[Result]) -> Result:
    """The result of the sum of the classes' objectives. One that ended early stays as it ended."""
    nit = max(result.nit for result in results)

    def padded(name: str, result: Result) -> Vector:
        return np.asarray(result.history[name].take(np.arange(nit + 1), mode="clip"))

    total = Result(min(results, key=lambda result: result.success))
    total.update({key: sum(result[key] for result in results) for key in ("fun", "gap", "passes")})
    total.history = {key: sum(padded(key, result) for result in results) for key in total.history}
    total.x, total.nit = np.array([result.x for result in results]), nit
    return total
