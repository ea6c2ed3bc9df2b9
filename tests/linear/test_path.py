import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, special
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc
from fastcvx.linear.sums import LocalSums

from .reference import scikit_learn


def data(rows=200, columns=6, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    margins = X @ rng.normal(size=(columns, classes)) + rng.gumbel(size=(rows, classes))
    return X, np.r_[np.arange(classes), margins.argmax(axis=1)[classes:]]


def objective(X, y, C, l1_ratio, coef, intercept):
    margins = X @ coef.T + intercept
    margins = np.c_[np.zeros(len(y)), margins] if len(coef) == 1 else margins
    loss = -special.log_softmax(margins, axis=1)[np.arange(len(y)), y].sum()
    return C * loss + l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * np.sum(coef**2) / 2


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_each_fit_is_scikit_learns_optimum(classes, l1_ratio):
    X, y = data(classes=classes)
    path = fc.logistic_path(X, y, [0.3, 0.03, 1, 0.1, 0.3, 0.05], l1_ratio=l1_ratio)
    assert path.coefs.shape == (6, 1 if classes == 2 else 3, 6)
    assert path.feature_names is None
    for C, *weights, result in zip(path.Cs, path.coefs, path.intercepts, path.results, strict=True):
        peer = scikit_learn(C=C, l1_ratio=l1_ratio, solver="saga")
        peer.set_params(tol=1e-9, max_iter=10**5, random_state=0).fit(X, y)
        optimum = objective(X, y, C, l1_ratio, peer.coef_, peer.intercept_)
        assert objective(X, y, C, l1_ratio, *weights) == pytest.approx(optimum, rel=1e-6)
        assert result.fun - result.gap <= optimum * (1 + 1e-12)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    classes=st.integers(2, 3),
    l1_ratio=st.sampled_from([0, 0.3, 1]),
    Cs=st.lists(st.floats(-6, 4).map(lambda power: 10**power), min_size=1, max_size=7),
    intercept=st.booleans(),
    store=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_path_agrees_with_separate_fits(seed, classes, l1_ratio, Cs, intercept, store):
    rng = np.random.default_rng(seed)
    X, y = data(80, 4, classes, seed)
    X = store((X + 1) * rng.lognormal(0, 3, 4))
    options = {"l1_ratio": l1_ratio, "fit_intercept": intercept, "class_weight": "balanced"}
    rows = {"sample_weight": rng.random(80), "offset": rng.normal(size=(80, 3)[: classes - 1])}
    path = fc.logistic_path(X, y, Cs, **options, **rows)
    for C, result in zip(Cs, path.results, strict=True):
        alone = fc.LogisticRegression(C=C, **options).fit(X, y, **rows).result_
        assert abs(alone.fun - result.fun) <= alone.gap + result.gap + 1e-11 * alone.fun


def test_a_path_takes_fewer_passes_than_separate_fits():
    X, y = data(3000, 20)
    path = fc.logistic_path(X, y, 30)
    np.testing.assert_allclose(path.Cs, np.logspace(-4, 4, 30))
    separate = sum(fc.LogisticRegression(C=C).fit(X, y).result_.passes for C in path.Cs)
    assert sum(result.passes for result in path.results) < 0.7 * separate


def test_a_lasso_path_passes_its_hessians_on(monkeypatch):
    hessian, built = LocalSums.hessian, []
    monkeypatch.setattr(LocalSums, "hessian", lambda *given: built.append(1) or hessian(*given))
    fc.logistic_path(*data(2000), np.logspace(-2, 0, 40), l1_ratio=1)
    assert len(built) < 20


def test_no_fit_starts_above_the_last_optimum():
    X, y = data(300, 4, 3)
    X = X[:, :1] + X * [0, 1e-2, 1e-3, 1e-4]
    path = fc.logistic_path(X, y, np.logspace(0, 4, 21), l1_ratio=1)
    for k, result in enumerate(path.results[1:]):
        last = objective(X, y, path.Cs[k + 1], 1, path.coefs[k], path.intercepts[k])
        assert result.history["fun"][0] <= last * (1 + 2e-6)


def test_long_rows_are_balanced_on_a_few_and_keep_their_proof():
    X, y = data(150, 8000)
    path = fc.logistic_path(X, y, np.logspace(-1.3, -0.7, 6), l1_ratio=1, tol=1e-3)
    for C, result in zip(path.Cs, path.results, strict=True):
        near = X[:, path.coefs.any(axis=(0, 1))]  # Fewer columns can only raise the optimum.
        peer = scikit_learn(C=C, l1_ratio=1, solver="saga", tol=1e-8, max_iter=10**4).fit(near, y)
        assert result.fun - result.gap <= objective(near, y, C, 1, peer.coef_, peer.intercept_)


def test_names_labels_and_no_penalty():
    X, y = data()
    frame = pd.DataFrame(X, columns=list("abcdef"))
    path = fc.logistic_path(frame, np.array(["no", "yes"])[y], [np.inf, 0.1, 1, 2, 4])
    assert path.feature_names.tolist() == list("abcdef")
    assert path.classes.tolist() == ["no", "yes"]
    peer = scikit_learn(C=np.inf, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(path.coefs[0], peer.coef_, atol=1e-2)


def test_a_table_with_a_shaped_penalty():
    X, y = data()
    frame = pd.DataFrame({"side": np.where(X[:, 0] > 0, "up", "down"), "size": X[:, 1] * 100})
    frame.loc[:9, "size"] = np.nan
    options = {"standardize": True, "missing": "indicator", "drop_first": True, "tol": 1e-10}
    options |= {"bounds": {"size": (-1e-3, 1e-3)}, "penalty_factor": [2, 1], "l1_ratio": 1}
    path = fc.logistic_path(frame, y, **options)
    assert path.coef_names.tolist() == ["side[down]", "side[up]", "size", "size[missing]"]
    assert path.categories["side"].tolist() == ["down", "up"]
    alone = fc.LogisticRegression(C=path.Cs[9], **options).fit(frame, y)
    np.testing.assert_allclose(path.coefs[9], alone.coef_, atol=1e-5)


def test_one_warning_and_one_bar_for_the_whole_path(capsys):
    with pytest.warns(ConvergenceWarning, match="C=1; 2 of 2 fits") as caught:
        fc.logistic_path(*data(), [1, 100], max_iter=0, verbose=True)
    assert len(caught) == 1
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("Cs", "message"),
    [
        (0, "Cs must be"),
        (10**9, "Cs must be"),
        ([], "Cs must be a list"),
        (0.5, "Cs must be a list"),
        ([1, -1], r"Cs\[1\]"),
        ([np.nan], r"Cs\[0\]"),
    ],
)
def test_bad_grids(Cs, message):
    with pytest.raises(ValueError, match=message):
        fc.logistic_path(*data(), Cs)


def test_a_path_too_large_to_hold_is_refused():
    with pytest.raises(ValueError, match="use fewer Cs"):
        fc.logistic_path(sparse.eye_array(2, 100_000), [0, 1], 100_000)
