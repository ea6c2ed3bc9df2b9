"""The calls around a linear fit: frames, labels, predictions, paths, saving and importing."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn import linear_model

import fastcvx as fc
from bench import workloads
from bench.harness import Job, measure
from bench.test_logistic import FEATURES
from bench.test_logistic_calls import converged_fit

sizes = pytest.mark.parametrize("rows", [500, 50_000])
TABLES = {
    "array": np.asarray,
    "integers": lambda X: np.round(4 * X).astype(np.int64),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "pandas-mixed": lambda X: pd.DataFrame(X).add_prefix("x").assign(x0=X[:, 0] > 0),
    "pandas-nullable": lambda X: pd.DataFrame(X, dtype="Float64").add_prefix("x"),
    "polars": pl.DataFrame,
}
LABELS = {
    "text": np.asarray,
    "objects": lambda y: y.astype(object),
    "pandas": pd.Series,
    "categorical": lambda y: pd.Series(y, dtype="category"),
    "polars": pl.Series,
}


def data(rows):
    X, y = workloads.correlated(rows, 30, 0.5)
    return X, np.where(y > 0, "malignant", "benign")


def summed(call):
    return Job(call, lambda output: {"sum": float(np.sum(output))})


@sizes
@pytest.mark.parametrize("table", TABLES)
def test_fit_on_a_table(regression, table, rows):
    X, y = data(rows)
    regression(converged_fit(TABLES[table](X), y == "benign"), 12)


@sizes
@pytest.mark.parametrize("labels", LABELS)
def test_fit_on_text_labels(regression, labels, rows):
    X, y = data(rows)
    regression(converged_fit(X, LABELS[labels](y)), 11)


@sizes
@pytest.mark.parametrize("table", TABLES)
def test_predict_on_a_table(regression, table, rows):
    X, y = data(rows)
    X = TABLES[table](X)
    model = fc.LogisticRegression().fit(X, y == "benign")
    assert 0 < regression(summed(lambda: model.predict(X)))["sum"] < rows


@sizes
@pytest.mark.parametrize("method", ["decision_function", "predict_log_proba", "score"])
def test_other_predictions(regression, method, rows):
    X, y = data(rows)
    call = getattr(fc.LogisticRegression().fit(X, y), method)
    arguments = (X, y) if method == "score" else (X,)
    assert np.isfinite(regression(summed(lambda: call(*arguments)))["sum"])


def one_row(form):
    """Scoring a row of 20 numbers and 10 words; or, by scikit-learn, 30 ready numbers."""
    X, y = data(500)
    if form == "scikit-learn":
        model, row = linear_model.LogisticRegression().fit(X, y), X[:1]
    else:
        frame = pd.DataFrame(X).add_prefix("x")
        for name in frame.columns[:10]:
            frame[name] = np.where(frame[name] > 0, "high", "low")
        model = fc.LogisticRegression().fit(frame, y)
        rows = {"dict": frame.iloc[0].to_dict(), "pandas": frame[:1]}
        row = pl.DataFrame([rows["dict"]]) if form == "polars" else rows[form]
    return summed(lambda: model.predict_proba(row))


@pytest.mark.parametrize("form", ["dict", "pandas", "polars"])
def test_predict_one_row_of_a_table(regression, form):
    assert regression(one_row(form))["sum"] == pytest.approx(1)


def test_one_dict_against_one_ready_row(compare):
    peers = {"scikit-learn": measure(one_row, "scikit-learn")}
    compare("one dict", measure(one_row, "dict"), peers, target=1, group=FEATURES)


def wide_model(columns):
    X = sparse.eye_array(3, columns, format="csr")
    return X, fc.LogisticRegression().fit(X, [0, 1, 2])


def test_predict_a_sparse_row_with_a_wide_model(regression):
    X, model = wide_model(500_000)
    row = X[[2]]
    assert regression(summed(lambda: model.predict(row)))["sum"] == 2


@sizes
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_path(regression, l1_ratio, rows):
    X, y = data(rows)

    def check(path):
        assert all(result.success for result in path.results)
        passes = sum(result.passes for result in path.results)
        return {"objective": path.results[-1].fun, "passes": float(passes)}

    regression(Job(lambda: fc.logistic_path(X, y, 30, l1_ratio=l1_ratio), check), 200)


@pytest.mark.parametrize("columns", [30, 500_000])
@pytest.mark.parametrize("call", ["save", "load"])
def test_saving(regression, tmp_path, call, columns):
    model, file = wide_model(columns)[1], tmp_path / "model.npz"
    fc.save(model, file)

    def check(_):
        np.testing.assert_array_equal(fc.load(file).coef_, model.coef_)
        return {"bytes": file.stat().st_size}

    regression(Job(lambda: fc.save(model, file) if call == "save" else fc.load(file), check))


@pytest.mark.parametrize("name", ["show_config", "LogisticRegression"])
def test_import(regression, name):
    command = [sys.executable, "-c", f"from fastcvx import {name}"]
    regression(Job(lambda: subprocess.run(command, check=True), lambda _: {}))
