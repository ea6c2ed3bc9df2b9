"""LogisticRegression in the places where scikit-learn's stands."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from scipy.special import expit, softmax
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fastcvx as fc

from .reference import base_data, random_problem


@parametrize_with_checks([fc.LogisticRegression()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 4}])
def test_predictions_agree_with_scikit_learn(classes, class_weight):
    X, y = random_problem(0, 300, 13, classes)
    settings = {"C": 0.3, "class_weight": class_weight, "tol": 1e-12}
    ours = fc.LogisticRegression(**settings).fit(X, y)
    theirs = linear_model.LogisticRegression(**settings, solver="newton-cg").fit(X, y)
    for name in ("decision_function", "predict_proba", "predict_log_proba", "predict"):
        np.testing.assert_allclose(getattr(ours, name)(X), getattr(theirs, name)(X), atol=1e-4)
    assert ours.score(X, y) == theirs.score(X, y)


@pytest.mark.usefixtures("each_build")
def test_offsets_in_prediction_at_any_size():
    X, y = random_problem(0, 60, 3, 3)
    offset = np.random.default_rng(0).normal(size=(60, 3)) * np.geomspace(1, 1e3, 60)[:, None]
    model = fc.LogisticRegression().fit(X, y)
    expected = softmax(X @ model.coef_.T + model.intercept_ + offset, axis=1)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset), expected, 1e-11, 1e-300)
    assert model.score(X, expected.argmax(axis=1), offset=offset) == 1
    assert np.isfinite(model.predict_log_proba(X, offset=offset)).all()
    model.fit(X, y == 0)
    margins = X @ model.coef_[0] + model.intercept_ + offset[:, 0]
    expected = expit(margins[:, None] * [-1, 1])
    np.testing.assert_allclose(model.predict_proba(X, offset=offset[:, 0]), expected, 1e-11, 1e-300)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_feature_names(frame):
    Z, y = base_data()
    X = frame(dict(zip("abcde", Z.T, strict=True)))
    model = fc.LogisticRegression().fit(X, y)
    assert model.feature_names_in_.tolist() == list("abcde")
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[list("edcba")])
    assert not hasattr(model.fit(Z, y), "feature_names_in_")


def test_offsets_are_routed_through_a_search_over_a_pipeline():
    Z, y = base_data()
    offset = 2 * Z[:, 4]
    with sklearn.config_context(enable_metadata_routing=True):
        model = fc.LogisticRegression().set_fit_request(offset=True).set_score_request(offset=True)
        pipeline = make_pipeline(StandardScaler(), model)
        search = GridSearchCV(pipeline, {"logisticregression__C": [1e-4, 1]}, cv=3)
        search.fit(Z, y, offset=offset)
    direct = fc.LogisticRegression().fit(StandardScaler().fit_transform(Z), y, offset=offset)
    best = pickle.loads(pickle.dumps(search.best_estimator_[-1]))
    np.testing.assert_array_equal(best.coef_, direct.coef_)
    assert best.result_.gap == direct.result_.gap
