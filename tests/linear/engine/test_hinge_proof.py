"""Each bound, at points near the optimum and far from it, against a solver in many digits."""

import numpy as np
import pytest

from fastcvx._core import threads
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.engine.hinge.basis import Basis, Rotation
from fastcvx.linear.engine.hinge.proof import Problem, mended_bound, plain_bound
from fastcvx.linear.svc import LOSSES

from ..hinge_reference import optimum
from ..hostile import draw, exact_margins


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("columns", [3, 310])
@pytest.mark.parametrize(("shift", "rotate"), [(0, False), (1e13, False), (1e13, True)])
def test_no_bound_passes_the_optimum(loss, columns, shift, rotate):
    rng = np.random.default_rng(0)
    X, y = draw(0, 14, columns, 2)
    X[:, :2] += shift
    problem = Problem(LOSSES[loss], 2.0 * y - 1, rng.uniform(0.5, 2, len(y)))
    least, weights = optimum(X, problem.signs, problem.costs, loss)
    misses = 1 - problem.signs * exact_margins(X, weights[None, :-1], weights[-1])[:, 0]
    near = np.float64(2 * misses if loss == "squared_hinge" else 0.5 + 10 * misses)
    basis = Basis(Rows(X), 1.0)
    length = basis.squares(problem.costs).sum() ** 0.5
    basis = Rotation(basis, np.arange(2), problem.costs) if rotate else basis
    for noise in 10.0 ** rng.uniform(-8, 1, 40 if columns < 10 else 4):
        duals = (near + noise * rng.normal(size=len(y))).clip(0, problem.loss.top)
        x = basis.from_original(weights)
        x *= 1 + noise * rng.normal(size=len(x))
        v = basis.transposed_times(problem.signs * problem.costs * duals)
        with np.errstate(all="ignore"), threads.using(1):
            assert plain_bound(problem, basis, duals, v, length) <= least
            assert mended_bound(problem, basis, duals, x, 10 ** rng.uniform(-6, 2)) <= least
