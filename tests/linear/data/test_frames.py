"""Frames and series give the model of the same numbers in arrays, or an error with the column."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp

import fastcvx as fc

from ..reference import base_data

Z, Y = base_data()
FRAME = pd.DataFrame(Z, columns=list("abcde"))
COUNTS = np.round(3 * Z[:, 3]).astype(int)
MOMENTS = pd.to_datetime(1_700_000_000 + COUNTS, unit="s")
WORDS = np.where(Y, "yes", "no")


def assert_same_model(X, values):
    model, clean = fc.LogisticRegression(tol=1e-12).fit(X, Y), fc.LogisticRegression(tol=1e-12)
    assert list(model.feature_names_in_) == list(X.columns)
    expected = clean.fit(values, Y).predict_proba(values)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    "dtype",
    [bool, "boolean", "i1", "Int64", "Float32", object, pd.SparseDtype(int, 0)],
)
def test_a_pandas_column_of_another_type(dtype):
    values = COUNTS > 0 if dtype in (bool, "boolean") else COUNTS
    X = FRAME.assign(d=pd.Series(values).astype(dtype))
    assert_same_model(X, np.c_[Z[:, :3], values, Z[:, 4]])


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int8, pl.Float32, pl.Decimal(9, 2)])
def test_a_polars_column_of_another_type(dtype):
    values = COUNTS > 0 if dtype == pl.Boolean else COUNTS
    X = pl.DataFrame(Z, schema=list("abcde")).with_columns(d=pl.Series(values).cast(dtype))
    assert_same_model(X, np.c_[Z[:, :3], values, Z[:, 4]])


@pytest.mark.parametrize("fill", [0.0, 1.0, np.nan])
def test_sparse_columns_with_any_fill_value(fill):
    assert_same_model(FRAME.round().astype(pd.SparseDtype(float, fill)), Z.round())


def test_sparse_dummies_beside_a_dense_column_stay_sparse():
    rows, levels = 20_000, 400
    level, age = np.arange(rows) % levels, np.random.default_rng(0).normal(40, 9, rows)
    X = pd.get_dummies(pd.Series(level), prefix="level", sparse=True).assign(age=age)
    values = sp.hstack([sp.eye_array(levels, format="csr")[level], age[:, None]])
    model = fc.LogisticRegression().fit(X, age + level % 7 > 43)
    tracemalloc.start()
    margins = model.decision_function(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * levels
    np.testing.assert_allclose(margins, values @ model.coef_[0] + model.intercept_, atol=1e-9)


@pytest.mark.parametrize(
    "column",
    [MOMENTS, MOMENTS.tz_localize("UTC"), MOMENTS - MOMENTS[0], COUNTS + 1j],
)
def test_a_column_without_numbers_is_named(column):
    with pytest.raises(ValueError, match="column 'd' of X has dtype"):
        fc.LogisticRegression().fit(FRAME.assign(d=column), Y)


@pytest.mark.parametrize("column", [MOMENTS.to_numpy("M8[us]"), MOMENTS.to_numpy("M8[D]")])
def test_a_polars_column_without_numbers_is_named(column):
    with pytest.raises(ValueError, match="column 'd' of X has dtype"):
        fc.LogisticRegression().fit(pl.DataFrame({"a": Z[:, 0], "d": column}), Y)


@pytest.mark.parametrize("dtype", [object, "Int64"])
def test_a_missing_value_is_named(dtype):
    column = pd.Series(COUNTS, dtype="Int64").mask(np.arange(500) == 7).astype(dtype)
    with pytest.raises(ValueError, match=r"column 'd', X\[7, 3\] is NaN"):
        fc.LogisticRegression().fit(FRAME.assign(d=column), Y)


@pytest.mark.parametrize(
    "y",
    [
        pd.Series(WORDS, dtype="string"),
        pd.Series(pd.Categorical(WORDS, ["yes", "unused", "no"])),
        pd.Series(Y, dtype="boolean"),
        pd.Series(Y.astype(int) + 2**60, dtype="Int64"),
        pl.Series(WORDS),
        pl.Series(WORDS, dtype=pl.Enum(["yes", "unused", "no"])),
    ],
)
def test_labels_in_a_series_come_back_as_given(y):
    low, high = sorted(set(y.to_list()))
    expected = np.where(fc.LogisticRegression().fit(Z, Y).predict(Z), high, low).tolist()
    predicted = fc.LogisticRegression().fit(Z, y).predict(Z).tolist()
    assert predicted == expected
    assert type(predicted[0]) is type(expected[0])


@pytest.mark.parametrize("series", [pd.Series, lambda y: pd.Series(y, dtype="category"), pl.Series])
def test_a_missing_label_in_a_series_is_named(series):
    with pytest.raises(ValueError, match=r"y\[499\] is missing"):
        fc.LogisticRegression().fit(Z, series([*WORDS[:-1].tolist(), None]))
