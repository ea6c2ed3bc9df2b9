import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastcvx import prox

X = np.array([3.0, -4.0, 0.5, 0.0])
TERMS = [
    prox.L1(0.7),
    prox.L1([1, 0, 2, 1]),
    prox.SquaredL2([1, 0, 2, 1]),
    prox.ElasticNet(0.5, 2),
    prox.ElasticNet([1, 0, 2, 1], [0, 0, 1, 3]),
    prox.GroupL2([[0, 3], [2]], [1, 2]),
    prox.Box([-1, -math.inf, 0, 2], [1, 0, math.inf, 2]),
    prox.NonNegative(),
    prox.L2Ball(1.5),
    prox.Simplex(2),
]


@pytest.mark.parametrize(
    ("term", "value", "moved"),
    [
        (prox.L1(2), 15, [2, -3, 0, 0]),
        (prox.L1([2, 0, 2, 2]), 7, [2, -4, 0, 0]),
        (prox.SquaredL2(2), 25.25, [1.5, -2, 0.25, 0]),
        (prox.ElasticNet(2, 2), 40.25, [1, -1.5, 0, 0]),
        (prox.GroupL2([[0, 1], [3]], 2), 10, [2.4, -3.2, 0.5, 0]),
        (prox.Box(-1, 2), math.inf, [2, -1, 0.5, 0]),
        (prox.Box(-4, 3), 0, X),
        (prox.NonNegative(), math.inf, [3, 0, 0.5, 0]),
        (prox.L2Ball(math.sqrt(25.25) / 2), math.inf, X / 2),
        (prox.Simplex(3), math.inf, [2.75, 0, 0.25, 0]),
    ],
)
def test_worked_examples(term, value, moved):
    assert term.value(X) == pytest.approx(value)
    assert term.prox(X, 0.5) == pytest.approx(moved)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(TERMS), st.integers(0, 2**32), st.floats(-3, 3), st.floats(-3, 6))
def test_the_move_is_a_subgradient(term, seed, log_step, log_size):
    """u is the proximal point of x exactly if h(v) ≥ h(u) + (x − u)ᵀ(v − u)/step for all v."""
    rng, step = np.random.default_rng(seed), 10**log_step
    x = rng.normal(size=4) * 10**log_size
    u = term.prox(x, step)
    assert term.value(u) < math.inf
    for _ in range(10):
        v = term.prox(u + rng.normal(size=4), 1e-9)
        rounding = 1e-12 * (1 + x @ x) * (1 + 1 / step)
        assert term.value(v) >= term.value(u) + (x - u) @ (v - u) / step - rounding


@pytest.mark.parametrize("term", [term for term in TERMS if hasattr(term, "prox_coordinate")])
def test_a_step_per_coordinate(term):
    steps = np.array([0.1, 1, 0.2, 5])
    expected = [term.prox(X, step)[j] for j, step in enumerate(steps)]
    assert term.prox(X, steps) == pytest.approx(expected)
    assert [term.prox_coordinate(j, X[j], steps[j]) for j in range(4)] == pytest.approx(expected)


def test_the_simplex_beside_a_large_offset():
    assert prox.Simplex().prox(1e17 + np.zeros(4)) == pytest.approx([0.25] * 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: prox.L1([1, -1]), r"weight\[1\] is -1"),
        (lambda: prox.ElasticNet(1, math.nan), "l2 is NaN"),
        (lambda: prox.L1([1, 2]).prox(X), "2 coordinates"),
        (lambda: prox.Box([0, 2], 1), "coordinate 1"),
        (lambda: prox.Box([0, 0], [1, 1, 1]), "lower has 2"),
        (lambda: prox.GroupL2([[0, 1], [1]]), "overlap at coordinate 1"),
        (lambda: prox.GroupL2([0, 1]), r"groups\[0\]"),
        (lambda: prox.GroupL2([[4]]).value(X), "coordinate 4"),
        (lambda: prox.L2Ball(0), "radius"),
        (lambda: prox.Simplex(-1), "total"),
        (lambda: prox.Simplex().prox([1, math.nan]), "NaN"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
