"""Predictions and scores against the formulas, for any storage and any kind of label."""

import datetime
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import fastcvx as fc

from .reference import base_data

Z, Y = base_data()
ESTIMATORS = [fc.LogisticRegression(), fc.LinearSVC(), fc.LogisticRegressionCV(Cs=2, cv=2)]


def model_of(coef, intercept):
    model = fc.LogisticRegression()
    model.coef_, model.intercept_ = coef, intercept
    model.classes_ = np.arange(max(2, len(coef)))
    return model


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.integers(0, 99),
    st.sampled_from([1, 7, 40_000]),
    st.sampled_from([1, 3, 9]),
    st.sampled_from([1e-3, 1, 1e3]),
    st.sampled_from(["f8", "f4", "i8", ">i2", "u1", "?"]),
    st.sampled_from([np.array, np.asfortranarray]),
)
def test_predictions_follow_the_formulas(seed, rows, width, size, dtype, layout):
    rng = np.random.default_rng(seed)
    X = layout(rng.integers(0, 5, (rows, 6)).astype(dtype))
    model = model_of(size * rng.normal(size=(width, 6)), rng.normal(size=width))
    offset = rng.normal(size=(rows, width))
    margins = X @ model.coef_.T + model.intercept_ + offset
    if width == 1:
        logs = special.log_expit(margins * [-1, 1])
    else:
        logs = special.log_softmax(margins, axis=1)
    close = {"rtol": 1e-9, "atol": 1e-300 if width == 1 else 1e-14}
    np.testing.assert_allclose(model.predict_log_proba(X, offset=offset), logs, **close)
    np.testing.assert_allclose(model.predict_proba(X, offset=offset), np.exp(logs), atol=1e-11)
    y, weights = rng.integers(0, 10, rows), rng.random(rows)
    expected = weights[y == logs.argmax(axis=1)].sum() / weights.sum()
    assert model.score(X, y, weights, offset=offset) == pytest.approx(expected)


@pytest.mark.parametrize("width", [1, 3])
def test_a_few_sparse_rows_do_not_copy_a_wide_model(width):
    rng = np.random.default_rng(0)
    model = model_of(rng.normal(size=(width, 300_000)), rng.normal(size=width))
    X = sp.csr_array(([1.0, 2, 3, 4], [299_999, 5, 5, 0], [0, 3, 3, 4]), shape=(3, 300_000))
    model.predict(X)
    tracemalloc.start()
    margins = model.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.coef_.nbytes / 10
    np.testing.assert_allclose(margins.reshape(3, -1), X @ model.coef_.T + model.intercept_)
    X.data[1] = np.nan
    with pytest.raises(ValueError, match=r"X\[0, 5\] is NaN"):
        model.predict(X)


@pytest.mark.parametrize("model", ESTIMATORS)
@pytest.mark.parametrize(
    "labels",
    [
        np.array([0.5, 1.5]),
        np.array([0, 1], object),
        np.array([b"a", b"b"]),
        np.array(["a", "b"], "T"),
        np.array([datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)]),
        pd.interval_range(0, 2),
    ],
)
def test_score_takes_the_labels_that_fit_takes(model, labels):
    y = labels[Y.astype(int)]
    expected = np.mean(model.fit(Z, Y).predict(Z) == Y)
    assert model.fit(Z, y).score(Z, y) == expected


@pytest.mark.parametrize("model", ESTIMATORS)
def test_score_refuses_labels_that_could_never_match(model):
    with pytest.raises(ValueError, match="y has labels like 'False'"):
        model.fit(Z, Y).score(Z, Y.astype(str))


def test_column_names_are_checked_and_forgotten():
    X = pd.DataFrame(Z, columns=list("abcde"))
    model = fc.LogisticRegression().fit(X, Y)
    with pytest.raises(ValueError, match="same order"):
        model.predict(X[list("bacde")])
    assert not hasattr(model.fit(Z, Y), "feature_names_in_")
