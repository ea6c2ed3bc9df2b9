import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fastcvx as fc

BOWL = fc.objectives.quadratic([1.0, 10.0])
ODD_NAMES = ["$\\broken{$", "_hidden"]


@pytest.fixture
def ax():
    """Axes that must also render."""
    figure = Figure(figsize=(3, 2), dpi=40)
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="raw")


def solve(method, **options):
    return fc.minimize(BOWL, [3.0, 1.0], method=method, **options)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_convergence_with_a_bound(ax):
    runs = dict(zip(ODD_NAMES, [solve("gd", max_iter=9), solve("newton")], strict=True))
    bounds = {ODD_NAMES[0]: fc.theory.rate("gd", smoothness=10, radius=4)}
    assert fc.plot.convergence(runs, bounds, optimum=0, ax=ax) is ax
    assert legend(ax) == [ODD_NAMES[0], f"{ODD_NAMES[0]}, bound", ODD_NAMES[1]]
    steps = np.arange(1, 10)
    assert ax.lines[0].get_ydata()[1:] == pytest.approx(4.5 * 0.81**steps)
    assert ax.lines[1].get_ydata() == pytest.approx(80 / steps)


def test_convergence_by_time(ax):
    result = solve("gd")
    fc.plot.convergence(result, by="time", ax=ax)
    assert np.array_equal(ax.lines[0].get_xdata(), result.history["time"])


def test_iterates(ax):
    fc.plot.iterates(BOWL, [solve("gd", keep_path=True, max_iter=2)], ax=ax)
    assert ax.lines[0].get_xydata() == pytest.approx(np.array([[3, 1], [2.7, 0], [2.43, 0]]))
    assert legend(ax) == ["gd"]


def test_the_surrogates_bound_the_zero_one_loss(ax):
    zero_one, *others = (line.get_ydata() for line in fc.plot.surrogates(ax=ax).lines)
    assert len(others) == 3
    assert (np.array(others) >= zero_one - 1e-12).all()


@pytest.mark.parametrize(("classes", "row"), [("ab", 0), ("abc", 1)])
def test_regularization_path(ax, classes, row):
    y = np.resize(list(classes), 60)
    X = np.random.default_rng(0).normal(size=(60, 2)) + np.outer(y == "b", [0, 3])
    path = fc.logistic_path(pd.DataFrame(X, columns=ODD_NAMES), y, [10, 1, 0.1])
    fc.plot.regularization_path(path, label="b", ax=ax)
    assert legend(ax) == ODD_NAMES[::-1]
    assert ax.lines[1].get_xdata().tolist() == [0.1, 1, 10]
    assert np.array_equal(ax.lines[1].get_ydata(), path.coefs[::-1, row, 1])
    assert ax.get_yscale() == "linear"


def test_cross_validation(ax):
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = fc.LogisticRegressionCV(Cs=[10, np.inf, 0.1], l1_ratios=[0, 1])
    with pytest.raises(ValueError, match="fit a LogisticRegressionCV first"):
        fc.plot.cross_validation(model, ax=ax)
    fc.plot.cross_validation(model.fit(X, X[:, 0] > np.cos(np.arange(60))), ax=ax)
    marks = [f"best: C = {model.C_:.3g}", f"1se: C = {model.C_1se_:.3g}"]
    assert legend(ax) == ["l1_ratio 0", "l1_ratio 1", *marks]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), model.scores_[:, 1, [2, 0, 1]].mean(axis=0))


def test_a_path_that_blows_up_gets_a_log_scale(ax):
    X, y = [[-1.0], [1.0]], [0, 1]
    fc.plot.regularization_path(fc.logistic_path(X, y, [1e-4, 1e-3, 100]), ax=ax)
    assert ax.get_yscale() == "symlog"


@pytest.mark.parametrize("estimator", ["ChainCRF", "ChainSVM"])
def test_transitions_hide_what_is_forbidden(ax, estimator):
    a, b = ODD_NAMES
    allowed = [(None, a), (None, b), (a, a), (b, a), (b, b), (a, None), (b, None)]
    model = getattr(fc, estimator)(allowed_transitions=allowed).fit([np.eye(4)], [[b, b, a, a]])
    fc.plot.transitions(model, ax=ax)
    expected = model.transition_.tolist()
    expected[0][1] = None
    assert ax.images[0].get_array().tolist() == expected
    assert [label.get_text() for label in ax.get_yticklabels()] == ODD_NAMES


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fc.plot.convergence([]), "results must be"),
        (lambda: fc.plot.convergence(solve("gd"), {"cg": abs}), "'cg'"),
        (lambda: fc.plot.iterates(BOWL, solve("gd")), "keep_path=True"),
        (lambda: fc.plot.transitions(object()), "fit a"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
