"""Input that could be misread gives the model of clean input, or an error that says what to do."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import fastcvx as fc

ROWS, rng = 120, np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "town": rng.choice(list("pqr"), ROWS),
        "age": rng.normal(size=ROWS),
        "sex": rng.choice(["f", "m"], ROWS),
    }
)
Y = FRAME.age.to_numpy() + rng.logistic(size=ROWS) > 1
HOLES = np.where(rng.random(ROWS) < 0.2, np.nan, 0)


@pytest.mark.parametrize("store", [np.array, sparse.csr_array, lambda X: da.from_array(X, 50)])
@pytest.mark.parametrize("value", [0.1, 0.7, -1e9 / 3])
def test_a_constant_column_with_holes_stays_constant(store, value):
    weights = np.append(0, np.linspace(0.1, 2, ROWS - 1))
    X = np.column_stack([FRAME.age, HOLES + value * (weights > 0), HOLES + np.nan])
    found = fc.LogisticRegression(standardize=True, missing="indicator").fit(store(X), Y, weights)
    clean = np.column_stack([FRAME.age, np.isnan(HOLES)])
    age, mark = fc.LogisticRegression(standardize=True).fit(clean, Y, weights).coef_[0]
    assert_allclose(found.coef_[0], [age, 0, mark, 0, 0], atol=1e-4)


@pytest.mark.parametrize("intercept", [True, False])
def test_a_dropped_column_has_no_part_in_the_reference_levels(intercept):
    model = fc.LogisticRegression(C=np.inf, fit_intercept=intercept)
    expected = model.fit(FRAME[["age", "sex"]], Y).predict_proba(FRAME[["age", "sex"]])
    model.set_params(penalty_factor={"town": np.inf}).fit(FRAME, Y)
    assert_allclose(model.predict_proba(FRAME.assign(town="new")), expected, atol=1e-4)


@pytest.mark.parametrize(
    "setting", [{"categorical_features": [2]}, {"penalty_factor": {2: 0}}, {"bounds": {2: (0, 1)}}]
)
def test_a_position_that_is_the_name_of_another_column(setting):
    X = FRAME.set_axis([1, 2, 3], axis=1)
    for fit in (
        fc.LogisticRegression(**setting).fit,
        lambda *data: fc.logistic_path(*data, **setting),
    ):
        with pytest.raises(ValueError, match="one column's position and another's name"):
            fit(X, Y)
    fc.LogisticRegression(**setting).fit(X.set_axis(range(3), axis=1), Y)


@pytest.mark.parametrize(
    ("X", "of_fit", "of_prediction"),
    [
        (pl.from_pandas(FRAME).lazy(), r"X\.collect\(\)", None),
        (FRAME.town, "X is a series", None),
        (FRAME.to_dict("list"), "make it a frame", r"'age', X\[0, 1\].*must be one value"),
        (FRAME.assign(age=HOLES), "column 'age'.*missing='indicator'", None),
    ],
)
def test_an_error_says_what_to_do(X, of_fit, of_prediction):
    model = fc.LogisticRegression().fit(FRAME, Y)
    with pytest.raises(ValueError, match=of_fit):
        model.fit(X, Y)
    with pytest.raises(ValueError, match=of_prediction or of_fit):
        model.predict(X)


def test_the_first_level_of_an_arrow_array_is_the_base():
    y = pa.DictionaryArray.from_arrays(Y.astype(np.int8), ["well", "ill"])
    summary = fc.LogisticRegression(C=np.inf).fit(FRAME, y).summary(FRAME, y)
    assert summary.classes.tolist() == ["well", "ill"]


def test_a_mask_in_another_order_is_refused():
    mask = FRAME.dtypes.ne(float).sort_index()
    with pytest.raises(ValueError, match="indexed unlike the columns"):
        fc.LogisticRegression(categorical_features=mask).fit(FRAME, Y)


def test_a_summary_knows_a_reference_level_of_another_kind():
    X = FRAME.assign(town=pd.Categorical(FRAME.town).rename_categories([1, "2", "3+"]))
    found, expected = (fc.LogisticRegression(C=np.inf).fit(Z, Y).summary(Z, Y) for Z in (X, FRAME))
    assert_allclose(found.std_err, expected.std_err)


def test_a_scorer_gets_the_rows_of_a_record_batch():
    model = fc.LogisticRegressionCV(Cs=[1], cv=2, scoring="roc_auc")
    expected = model.fit(FRAME, Y).scores_
    assert_allclose(model.fit(pa.RecordBatch.from_pandas(FRAME), Y).scores_, expected)
