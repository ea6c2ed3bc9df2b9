"""The hinge engine on categorical codes, against their dummies and an independent solver."""

import numpy as np
import pytest
from sklearn import svm

from fastcvx._core import threads
from fastcvx.linear.data.blocks import Blocks, Field, Numbers
from fastcvx.linear.data.inputs import check_targets
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.engine.hinge.fit import fit_classes
from fastcvx.linear.svc import LOSSES

from ..hinge_reference import objectives, signs_and_costs

TOL = 1e-6
SHAPES = {"tall": (600, (3, 12)), "wide": (150, (5, 400, 900))}


def table(rows, levels, close_columns):
    """Blocks, their dummies and labels. The close columns are a start and an end."""
    rng = np.random.default_rng(0)
    numbers, starts = rng.normal(size=(rows, 3)), 3 + np.cumsum([0, *levels])
    fields = tuple(
        Field(rng.integers(count, size=rows, dtype=np.int16), int(start), count)
        for start, count in zip(starts, levels, strict=False)
    )
    y = (numbers[:, 0] + fields[0].codes % 2 + rng.normal(size=rows) > 0.5).astype(int)
    if close_columns:
        numbers[:, 1] = 1.7e12 + rng.uniform(0, 3e10, rows)
        numbers[:, 2] = numbers[:, 1] + rng.uniform(0, 1e3, rows) + 300 * y
    X = np.hstack([numbers, *(np.eye(field.levels)[field.codes] for field in fields)])
    return Blocks(X.shape, (Numbers(numbers, np.arange(3)),), fields), X, y


@pytest.mark.parametrize("close_columns", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("loss", LOSSES)
def test_codes_have_the_optimum_of_their_dummies(loss, shape, close_columns):
    blocks, X, y = table(*SHAPES[shape], close_columns)
    weights = np.arange(len(y)) % 4.0
    targets = check_targets(X.shape, y, weights, None, None)
    settings = 1.0, TOL, None, 0, False, None

    def attained(coef, intercept):
        terms = signs_and_costs(y, 1.0, weights, None)
        return float(objectives(X, *terms, loss, coef, intercept)[0])

    with threads.using(1):
        coded, plain = (
            fit_classes(Rows(matrix), targets, LOSSES[loss], 1.0, None, *settings)
            for matrix in (blocks, X)
        )
    assert coded.success and coded.fun == pytest.approx(plain.fun, rel=2 * TOL)
    assert coded.fun == pytest.approx(attained(coded.x[:, :-1], coded.x[:, -1]), rel=1e-9)
    if not close_columns:
        peer = svm.LinearSVC(loss=loss, tol=1e-7, max_iter=10**6, random_state=0).fit(X, y, weights)
        assert coded.fun == pytest.approx(attained(peer.coef_, peer.intercept_), rel=2 * TOL)
