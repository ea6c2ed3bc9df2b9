import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcvx.solvers.block_factor import BlockCholesky


@pytest.mark.parametrize(("typical", "accuracy"), [(None, 1e-11), (1e100, 1e-4)])
def test_each_block_is_solved_in_any_units(each_build, typical, accuracy):
    rng = np.random.default_rng(0)
    halves = rng.normal(size=(3, 70, 70)) + 30 * np.eye(70)
    ridge, vector = (typical or 1) * rng.random(70), 1e-90 * rng.normal(size=(70, 3))
    blocks = (typical or 1) * (halves + halves.swapaxes(1, 2)) + np.diag(ridge)
    expected = np.linalg.solve(blocks, vector.T[..., None])[..., 0].T.ravel()
    found = BlockCholesky(halves, typical, ridge)(vector.ravel())
    assert_allclose(found, expected, atol=accuracy * np.abs(expected).max(), rtol=0)


def test_a_block_that_rounding_left_indefinite_is_damped():
    block = np.ones((1, 5, 5)) - 1e-4 * np.eye(5)
    solution = BlockCholesky(block / 2, 1.0, np.zeros(5))(np.ones(5))
    assert_allclose(solution, 0.2, rtol=0.01)
