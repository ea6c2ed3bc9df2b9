import numpy as np
import pytest
from sklearn.linear_model import Lasso

from fastcvx.solvers.loop import RelativeGap, run
from fastcvx.solvers.methods.owlqn import owlqn
from fastcvx.solvers.objective import Objective, Offer, Point


class LeastSquares(Objective):
    offers = Offer.GRADIENT

    def __init__(self, A, b, l1):
        self.A, self.b, self.l1 = A, b, l1

    def evaluate(self, x):
        residual = self.A @ x - self.b
        return Point(x, residual @ residual / 2 + self.l1 * abs(x).sum(), self.A.T @ residual)


@pytest.mark.parametrize("l1", [0.1, 5.0, 1e4])
@pytest.mark.parametrize("start", [0.0, 3.0])
def test_solves_the_lasso_with_exact_zeros(l1, start):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(60, 20)) + rng.normal(size=(60, 1))
    b = A[:, :3].sum(axis=1) + rng.normal(size=60)
    objective = LeastSquares(A, b, l1)
    result = run(
        objective, owlqn(objective, np.full(20, start), l1), RelativeGap(0), max_iter=150
    ).result()
    expected = Lasso(l1 / 60, fit_intercept=False, tol=1e-13, max_iter=10**5).fit(A, b).coef_
    np.testing.assert_allclose(result.x, expected, atol=1e-7)
    np.testing.assert_array_equal(result.x == 0, expected == 0)
