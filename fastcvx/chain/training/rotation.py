"""Fits with an L2 penalty on several large columns, which are solved in a rotation of those."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from fastcvx.chain.data.batch import Batch
from fastcvx.chain.data.problem import LARGE, MAX_LARGE, Problem
from fastcvx.solvers.loop import RelativeGap, Run
from fastcvx.solvers.objective import Point, Vector
from fastcvx.solvers.rotation import axes, exact_product
from fastcvx.solvers.status import Ending, Status, stalled


def solve_rotated(
    problem: Problem,
    x0: Vector,
    tol: float,
    solve: Callable[[Problem, Vector, float], Run],
    evaluate: Callable[[Vector], tuple[Point, float]],
) -> Run:
    """``solve(problem, x0, tol)``, with half of `tol` kept for turning the weights back.

    `evaluate` gives their point in `problem`, and what rounding may have taken from its value.
    """
    batch, layout = problem.batch, problem.layout
    large = np.flatnonzero(problem.squares[: layout.n_columns] > LARGE * batch.n_rows)
    if not 1 < len(large) <= MAX_LARGE:
        return solve(problem, x0, tol)
    # Only columns that have a weight for every label can be mixed.
    slots = sparse.csr_array(layout.unary(np.arange(1.0, layout.size + 1))[large]).toarray() - 1
    large, slots = large[full := (slots >= 0).all(axis=1)], slots[full].astype(np.intp)
    if len(large) < 2:
        return solve(problem, x0, tol)
    block, others = batch.columns(large), np.isin(np.arange(layout.n_columns), large, invert=True)
    turn = axes(np.sqrt(problem.row_costs)[:, None] * block)
    turned = sparse.csr_array(exact_product(block, turn))
    parts, shape = (turned.data, large[turned.indices], turned.indptr), (len(block), len(others))
    matrix = sparse.csr_array(parts, shape) + batch.matrix() * others
    start = x0.copy()
    start[slots] = turn.T @ x0[slots]
    ended = solve(replace(problem, batch=Batch.of_matrix(matrix, batch.starts)), start, tol / 2)
    ended.point.x[slots] = exact_product(turn, ended.point.x[slots])
    (point, blur), ending = evaluate(ended.point.x), ended.ending
    # The rotation is orthogonal only to about an ulp for each column, and so is the penalty.
    bound = max(ended.bound * (1 - len(large) * np.finfo(float).eps) - blur, 0)
    if passed := RelativeGap(tol).met(point, point.value - bound):
        ending = ending if ending.status is Status.MAX_ITER else Ending(Status.SUCCESS, passed)
    elif ending.status is not Status.MAX_ITER:
        # Rotated columns share their outliers, and the weights may be too fine for float64.
        plain = solve(problem, x0, tol)
        point, ending = evaluate(point.x)[0], stalled("rounding hides the gap that is left")
        if plain.ending.status is Status.SUCCESS or plain.point.value < point.value:
            return plain
    return Run(point, bound, ending, [*ended.values[:-1], point.value], ended.times)
