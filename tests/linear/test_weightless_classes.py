"""A class whose weights are all 0 keeps its column, and the others fit as if it had no rows."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse, special
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.metrics import log_loss

import fastcvx as fc


def data(classes, dead):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(240, 4))
    y = (3 * X[:, :classes] + rng.gumbel(size=(240, classes))).argmax(axis=1)
    return X, y, y != dead, np.arange(classes) != dead


each_shape = pytest.mark.parametrize(("classes", "dead"), [(3, 0), (3, 1), (4, 3)])


@each_shape
@pytest.mark.parametrize("by_class_weight", [False, True])
@pytest.mark.parametrize(
    "store", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, (130, -1))]
)
def test_logistic_regression_with_offsets(classes, dead, by_class_weight, store):
    X, y, kept, live = data(classes, dead)
    offset = np.random.default_rng(1).normal(size=(240, classes)) + 1e6 * ~live
    plain_offset = offset[:, live] if classes > 3 else np.diff(offset[:, live])
    plain = fc.LogisticRegression(tol=1e-12).fit(X[kept], y[kept], offset=plain_offset[kept])
    model = fc.LogisticRegression(tol=1e-12, class_weight={dead: 0} if by_class_weight else None)
    model.fit(store(X), y, None if by_class_weight else kept, offset)
    assert model.classes_.tolist() == list(range(classes))
    assert model.result_.fun == pytest.approx(plain.result_.fun, rel=1e-10)

    expected = np.zeros((240, classes))
    expected[:, live] = plain.predict_proba(X, offset=plain_offset)
    margins = np.asarray(model.decision_function(store(X), offset=offset))
    assert np.isfinite(margins).all()
    for chances in (
        np.asarray(model.predict_proba(store(X), offset=offset)),
        np.exp(np.asarray(model.predict_log_proba(store(X), offset=offset))),
        special.softmax(margins, axis=1),
        special.softmax(X @ model.coef_.T + model.intercept_ + offset, axis=1),
    ):
        np.testing.assert_allclose(chances, expected, rtol=1e-4)
    assert model.score(store(X), y, offset=offset) == np.mean(expected.argmax(axis=1) == y)


@each_shape
def test_linear_svc(classes, dead):
    X, y, kept, live = data(classes, dead)
    model, plain = fc.LinearSVC().fit(X, y, kept), fc.LinearSVC().fit(X[kept], y[kept])
    coef, intercept = model.coef_[live], model.intercept_[live]
    signs = np.where(y[kept, None] == model.classes_[live], 1, -1)
    misses = np.maximum(1 - signs * (X[kept] @ coef.T + intercept), 0)
    value = (np.sum(coef**2) + np.sum(intercept**2)) / 2 + np.sum(misses**2)
    assert model.result_.fun == pytest.approx(value, rel=1e-9)
    X = np.r_[X, 1e9 * X]
    margins, expected = model.decision_function(X), plain.decision_function(X)
    np.testing.assert_allclose(
        margins[:, live], expected if classes > 3 else np.c_[-expected, expected]
    )
    np.testing.assert_array_equal(model.predict(X), plain.predict(X))
    assert np.isfinite(margins).all() and (margins.argmin(axis=1) == dead).all()


@each_shape
@pytest.mark.parametrize(
    "scoring",
    [
        "neg_log_loss",
        lambda m, X, y, sample_weight: (
            -log_loss(y, m.predict_proba(X), sample_weight=sample_weight)
        ),
    ],
)
def test_the_path_and_cross_validation(classes, dead, scoring):
    X, y, kept, live = data(classes, dead)
    Cs, rows = [0.1, 1.0], np.arange(240)
    folds = [(rows[::2], rows[1::2]), (rows[1::2], rows[::2])]
    model = fc.LogisticRegressionCV(Cs=Cs, cv=folds, scoring=scoring, tol=1e-12).fit(X, y, kept)
    assert model.coefs_paths_.shape == (2, 1, 2, classes, 5)
    assert not model.predict_proba(X)[:, dead].any()
    train, test = (part[kept[part]] for part in folds[0])
    path = fc.logistic_path(X[::2], y[::2], Cs, sample_weight=kept[::2], tol=1e-12)
    assert path.classes.tolist() == model.classes_.tolist() == list(range(classes))
    for k, C in enumerate(Cs):
        expected = fc.LogisticRegression(C=C, tol=1e-12).fit(X[train], y[train]).predict_proba(X)
        chances = special.softmax(X @ path.coefs[k].T + path.intercepts[k], axis=1)
        np.testing.assert_allclose(chances[:, live], expected, atol=1e-5)
        assert model.scores_[0, 0, k] == pytest.approx(-log_loss(y[test], expected[test]), abs=1e-5)


@each_shape
def test_saving_warm_starts_and_summaries(classes, dead, tmp_path):
    X, y, kept, _ = data(classes, dead)
    model = fc.LogisticRegression(C=np.inf, warm_start=True).fit(X, y, kept)
    fc.save(model, tmp_path / "model")
    loaded = fc.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    found = loaded.summary(X, y, sample_weight=kept)
    expected = clone(model).fit(X[kept], y[kept]).summary(X[kept], y[kept])
    for name in ("classes", "coef", "std_err"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-6)
    assert loaded.fit(X, y, kept).result_.nit <= 1 < model.result_.nit
    assert loaded.fit(X, y).predict_proba(X).any(axis=0).all()


@pytest.mark.parametrize("base", [fc.LogisticRegression(), fc.LinearSVC()], ids=repr)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda base: VotingClassifier(
            [("ours", base), ("other", fc.LogisticRegression(C=0.1))],
            voting="soft" if hasattr(base, "predict_proba") else "hard",
        ),
        lambda base: CalibratedClassifierCV(base, cv=2),
        lambda base: CalibratedClassifierCV(base, cv=2, method="isotonic"),
        lambda base: StackingClassifier([("ours", base)], cv=2),
        lambda base: BaggingClassifier(base, 3, max_samples=1.0, random_state=0),
    ],
)
@pytest.mark.parametrize(("classes", "dead"), [(3, 0), (4, 1)])
def test_inside_ensembles(wrap, base, classes, dead):
    X, y, kept, _ = data(classes, dead)
    model = wrap(base).fit(X, y, sample_weight=kept.astype(float))
    alone = clone(base).fit(X[kept], y[kept]).predict(X)
    assert np.mean(model.predict(X) == alone) > 0.85
    assert dead not in model.predict(X)


def test_a_model_with_no_finite_intercept_is_refused():
    X, y, kept, _ = data(3, 0)
    model = fc.LogisticRegression().fit(X, y, kept)
    with pytest.raises(ValueError, match=r"X\[0, 0\] is NaN"):
        model.predict(X * np.nan)
    model.intercept_[:] = -np.inf
    with pytest.raises(ValueError, match=r"intercept_\[0\] is infinity"):
        model.predict(X)
