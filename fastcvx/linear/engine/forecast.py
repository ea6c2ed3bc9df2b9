"""What each way to the optimum should cost, in the units of `threads.split`.

A forecast need only be right to a factor of two or so. Dual ascent, whose cost is the least
certain, is also watched as it runs, and hands over once it looks dearer than the others.
"""

import math

import numpy as np

from fastcvx.linear.data.arrays import Indices
from fastcvx.linear.data.rows import BLAS_SPEED, CACHED_WORK, Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.storage import SPARSE_WORK
from fastcvx.linear.engine.curvature import ROWS_PER_WEIGHT, SMALL_WORK, CurvatureBudget
from fastcvx.linear.engine.problem import Problem
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.solvers.factor import factor_work
from fastcvx.solvers.objective import Vector

# On a diagonal, L-BFGS takes this many steps, and so many more for each unit of the root of the
# coupling, until a crawl has paid for something better.
LEAST_STEPS, STEPS_PER_ROOT, MOST_STEPS = 15, 10, 500
# On a factor of the Hessian it takes at most this many, and builds the factor so many times.
FACTOR_STEPS, BUILDS = 20, 2
# The span of the rows is of use up to this many rows, whose products fill 200 MB. Finding it and
# fitting a second problem there takes this much of the interpreter.
MAX_ROW_SPACE, SECOND_FIT_WORK = 5_000, 2_000_000
# Dual ascent takes this many sweeps where rows do not interact, and so many more for each unit of
# the coupling. It seldom takes more than the last number over the rows' own share of their length.
LEAST_SWEEPS, SWEEPS_PER_COUPLING, WIDE_SWEEPS = 6, 0.5, 12
# A sweep runs on one thread. It also pays for each row and each of its classes, and reads dense
# weights once for each row where a pass reads them once for a tile.
SERIAL, ROW_WORK, CLASS_WORK, DENSE_WEIGHT_WORK = 2, 150, 35, 2
# Only dual ascent can be abandoned early, so it is tried even if it looks this many times dearer.
DOUBT = 1.5
# Its gap may stand still for a few sweeps, so once that is down to the first share of the value
# at the start, it keeps the second share of the others' cost in any case.
HOPEFUL, TRIAL_SHARE = 1e-3, 0.15
# The interpreter's share of a sweep and its revisits.
SWEEP_CALLS_WORK = 600_000
# In cache, one unit pays for this many entries of a Gram matrix. A row's overhead is that of as
# many more columns.
EXACT_SPEED = 12
# Estimates skip the zeros of sparse rows, so a dense copy pays only at this share of the size.
SPARSE_EXACT_SHARE = 0.25
# Products in float32 pay from this many margins, and four times as many columns. With fewer, a pass
# is bound by memory, and a copy in float32 pays for itself within so many steps.
SINGLE_WIDTH, COPY_STEPS = 5, 24
# A solve is dear if a pass costs less than this many times the entries of its factors.
DEAR_SOLVE = 8
# No copy of X has more values than this, as a larger X may be mapped from a file that fills memory.
MOST_COPIED = 100_000_000
# A proximal term on a column has this share of the curvature that the rows' own columns leave to
# it. A row's curvature is taken to be the inverse of the second number, as rare classes have.
HELD_SHARE, FLATNESS = 0.12, 40
# A copy of sparse rows pays if that leaves them at most this share of their square.
# It also pays past this many fields, each of whose codes a step would have to wait for.
SHRUNK_ENOUGH, SCATTERED_FIELDS = 0.85, 16
# On such a copy, dual ascent takes at most so many more sweeps for each unit of the root of the
# coupling, taken midway between that of the rows and that of the copy.
SWEEPS_PER_ROOT = 3
# So many wide dense rows are compared, and each usually has this share of its length to itself.
PROBED_ROWS, USUAL_OWN_SHARE = 64, 0.5

# Under L1, a model on columns costs this much for each entry to build, and to sweep. A pair of a
# row and a class costs the third to choose, and as much in each sweep if classes are coupled.
FILL_WORK, ROUND_WORK, PAIR_WORK = 5, 2, 30
# Until one has been seen, it is expected to take so many sweeps.
USUAL_ROUNDS = 5
# On dense data it keeps this many rows for each weight of a class, or what a pass would pay for.
MODEL_ROWS_PER_WEIGHT = 20
# The matrices of its classes may have so many entries for each unit of its work.
GRAM_ROOM = 2
# Columns in use are the frequent ones: about this many times as full as the mean column.
FULLNESS = 4
# A model on a matrix takes so many factorisations, and this much work for each of its entries.
FACTORISATIONS, MATRIX_ENTRY_WORK = 3, 20


def exact_work(problem: Problem) -> float:
    """An exact Hessian and its factor, from a dense copy of the rows."""
    sums, size = problem.sums, problem.scaling.size
    grams = sums.rows * sums.loss.pairs * size * (size / EXACT_SPEED + 1)
    return grams + factor_work(problem.dimension)


def affords_exact(problem: Problem) -> bool:
    """Whether every column has a smooth penalty, and exact Hessians are the quickest way."""
    local, smooth = problem.sums.local, problem.penalised and problem.kinks is None
    if not smooth or local is None or local.kernel is None or local.defers or len(problem.free):
        return False
    share = 1 if local.design.dense else SPARSE_EXACT_SHARE
    return exact_work(problem) + local.work <= share * SMALL_WORK


def coupling(problem: Problem) -> float:
    """The mean of ``cᵢ·‖xᵢ‖²/l2``: how far a row's dual variable moves its own margin."""
    sums, statistics = problem.sums, problem.statistics
    square = float(statistics.spread @ statistics.spread + statistics.center @ statistics.center)
    return square * sums.mass / sums.rows / problem.by_column.l2


def primal_work(problem: Problem, budget: CurvatureBudget) -> float:
    """L-BFGS, on the estimate of the Hessian that it would start with."""
    steps = min(LEAST_STEPS + STEPS_PER_ROOT * math.sqrt(coupling(problem)), MOST_STEPS)
    if (build := budget.build_work()) is None:
        return steps * budget.pass_work
    return BUILDS * build + min(steps, FACTOR_STEPS) * budget.pass_work


def row_space_work(problem: Problem, budget: CurvatureBudget) -> float:
    """The same in the span of the rows, as a share of it, after the products of all their pairs."""
    sums = problem.sums.local
    if sums is None or not sums.design.dense or sums.rows > min(sums.columns, MAX_ROW_SPACE):
        return math.inf
    products = sums.rows**2 * sums.columns / BLAS_SPEED + factor_work(sums.rows)
    return SECOND_FIT_WORK + products + primal_work(problem, budget) * sums.rows / sums.columns


def has_dear_factors(problem: Problem, budget: CurvatureBudget) -> bool:
    """Whether a solve with the factors of the margins is a good part of a step."""
    sums, entries = problem.sums, problem.dimension * problem.scaling.size
    if entries < max(SMALL_WORK, sums.work) / DEAR_SOLVE or not problem.by_column.l2:
        return False
    return sums.local is not None and (sums.local.design.dense or budget.affords_factor())


def allows_single(problem: Problem) -> bool:
    """Whether steps may be taken in float32. Those that follow free columns must all be exact."""
    sums = problem.sums.local
    if sums is None or not sums.design.dense or sums.work < SMALL_WORK:
        return False
    return problem.penalised and not len(problem.free) and problem.suits_single


def bound_by_arithmetic(sums: LocalSums) -> bool:
    return min(sums.width, sums.columns / 4) >= SINGLE_WIDTH


def repays_copy(sums: LocalSums, budget: CurvatureBudget) -> bool:
    """Whether a run has so many steps before it that a float32 copy of X would save time."""
    double = sums.design.storage.row_bytes > 4 * sums.columns
    streamed = double and CACHED_WORK < sums.rows * sums.columns <= MOST_COPIED
    return streamed and min(2 * budget.steps, budget.pace.steps_left()) > COPY_STEPS


def row_work(problem: Problem) -> float:
    """One row's step of dual ascent."""
    sums = problem.sums
    dense = sums.local is not None and sums.local.design.dense
    weights = dense * DENSE_WEIGHT_WORK * (problem.dimension - problem.scaling.size)
    return sums.work / sums.rows + ROW_WORK + CLASS_WORK * sums.width + weights


def sweep_work(problem: Problem) -> float:
    return SERIAL * problem.sums.rows * row_work(problem) + SWEEP_CALLS_WORK


def _shares(problem: Problem, squares: Vector, ties: Vector | None = None) -> Vector:
    """What proximal terms leave of these mean `squares` of the columns. `ties` are the sums of each
    column's shares of the rows, by default as if all rows were alike."""
    whole = squares.sum() + (least := _least_square(problem))
    ties = HELD_SHARE * (problem.sums.rows / whole * squares if ties is None else ties)
    growth = whole / (squares @ (1 / np.maximum(ties, 1)) + least)  # The rows become shorter.
    return np.asarray(1 / np.maximum(growth * ties, 1))


def _least_square(problem: Problem) -> float:
    return FLATNESS * problem.by_column.l2 * problem.sums.rows / problem.sums.mass


def _centred_squares(problem: Problem, design: Rows) -> tuple[Vector, Vector]:
    center = problem.statistics.center * design.dense
    return center, problem.statistics.spread**2 + (problem.statistics.center - center) ** 2


def dual_frame(problem: Problem, design: Rows) -> Scaling | None:
    """The coordinates of a copy of the rows for dual ascent, or None if a copy would not pay."""
    center, squares = _centred_squares(problem, design)
    shares = _shares(problem, squares)
    pays = squares @ shares < SHRUNK_ENOUGH * squares.sum() and sweeps(problem) > WIDE_SWEEPS
    scattered = len(design.fields) > SCATTERED_FIELDS
    fits = design.rows * design.entries <= MOST_COPIED
    if not ((design.dense or pays or scattered) and fits and problem.suits_single):
        return None
    if shares.min() < 1:  # A column that is large in only a few rows does not tie the others.
        frame = Scaling(center, np.ones(design.columns), False)
        weights = 1 / (design.row_squares(frame) + _least_square(problem))
        shares = _shares(problem, squares, design.squares(frame, weights[None])[:, 0])
    return Scaling(center, np.sqrt(shares), True)


def _own_share(problem: Problem, design: Rows) -> float:
    """About the least share of their length that a few dense rows have to themselves. Columns that
    are mixtures of a few factors make it small, though their sizes do not show that."""
    rows = design.to_matrix(np.arange(0, design.rows, design.rows // PROBED_ROWS + 1))
    rows = (rows - problem.statistics.center) / problem.statistics.sizes.max()
    values = np.linalg.eigvalsh(rows @ rows.T)
    return float(max(values[len(values) // 8] / values.mean(), 1e-9))


def sweeps(problem: Problem, shrunk: Rows | None = None) -> float:
    """The sweeps of dual ascent, on the rows as they are or on a copy of those to be `shrunk`.

    Rows share what lies in the largest columns, as many as there are rows. The rest of a row's
    length is its own, and lets its dual variable move without the others.
    """
    count, rows = LEAST_SWEEPS + SWEEPS_PER_COUPLING * coupling(problem), problem.sums.rows
    if rows < problem.sums.columns and count > WIDE_SWEEPS:
        squares = np.partition(problem.statistics.sizes**2, -rows)
        count = min(count, WIDE_SWEEPS * (squares.sum() / squares[:-rows].sum()) ** 0.5)
    if shrunk is not None and shrunk.dense and rows < shrunk.columns and count > WIDE_SWEEPS:
        count *= max(USUAL_OWN_SHARE / _own_share(problem, shrunk), 1)
    if shrunk is not None and not shrunk.dense and count > WIDE_SWEEPS:
        squares = _centred_squares(problem, shrunk)[1]
        kept = squares @ _shares(problem, squares) / squares.sum()
        count = min(count, LEAST_SWEEPS + SWEEPS_PER_ROOT * (coupling(problem) * kept**0.5) ** 0.5)
    return float(count)


def dual_work(problem: Problem) -> float:
    local = problem.sums.local
    return sweeps(problem, None if local is None else local.design) * sweep_work(problem)


def model_rows(sums: Sums, sides: Indices) -> Vector:
    """The rows that a model on columns keeps for classes with so many coordinates."""
    if sums.local is None or not sums.local.design.dense:
        return np.full(len(sides), math.inf)  # A sample would miss the rare columns.
    affordable = sums.work / (sides.sum() * (FILL_WORK + ROUND_WORK * USUAL_ROUNDS))
    return np.maximum(MODEL_ROWS_PER_WEIGHT * (sides + 10.0), affordable)


def rounds_per_gram(work: float, sides: Indices, rows: float) -> float:
    """The sweeps over columns of this `work` that cost as much as a matrix for each class, which
    has so many `rows`. It is inf if they would take too much room."""
    squares = float(sides @ sides)
    if squares > GRAM_ROOM * work:
        return math.inf
    factors = FACTORISATIONS * sum(map(factor_work, sides.tolist()))
    return float(rows * squares / EXACT_SPEED + factors / 2) / (ROUND_WORK * work)


def column_model_work(problem: Problem, size: int, count: int, rounds: int) -> float:
    """An L1 step on `count` coordinates of `size` columns, by `rounds` sweeps over them."""
    sums, width = problem.sums, problem.sums.width
    assert sums.local is not None
    sides = np.full(width, count / width)
    rows = min(sums.rows, model_rows(sums, sides)[0])
    if sums.local.design.dense:
        work = rows * count
        rounds = int(min(rounds, USUAL_ROUNDS + rounds_per_gram(work, sides, rows)))
    else:
        share = min(1, FULLNESS * size / sums.columns) * count / size
        work = sums.rows * sums.local.design.entries * share * (SPARSE_WORK + 1)
    pairs = sums.rows * width + rows * rounds * (width if width > 1 else 1 / 4)
    return float(work * (FILL_WORK + ROUND_WORK * rounds) + PAIR_WORK * pairs)


def matrix_model_work(problem: Problem, budget: CurvatureBudget, size: int, count: int) -> float:
    """The same on a matrix for all the classes of those columns, which serves for two steps."""
    side = size * problem.sums.width
    build = min(problem.sums.rows, ROWS_PER_WEIGHT * side) * budget.row_work(size)
    return build / 2 + FACTORISATIONS * factor_work(count) + MATRIX_ENTRY_WORK * side * side
