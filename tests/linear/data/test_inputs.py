"""Bad input gets an error that names the argument and the place."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import fastcvx as fc

from ..reference import base_data, random_problem

Z, Y = base_data()


def spoiled(array, place, value):
    array = np.array(array, dtype=object if value is None else float)
    array[place] = value
    return array


@pytest.mark.parametrize("storage", [np.array, np.asfortranarray, sp.csr_array, pd.DataFrame])
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named(storage, value, name):
    X = storage(spoiled(Z, (17, 3), value))
    with pytest.raises(ValueError, match=rf"X\[17, 3\] is {name}"):
        fc.LogisticRegression().fit(X, Y)
    with pytest.raises(ValueError, match=rf"X\[17, 3\] is {name}"):
        fc.LogisticRegression().fit(X, Y, np.arange(500) != 17)
    with pytest.raises(ValueError, match=rf"X\[17, 3\] is {name}"):
        fc.LogisticRegression(C=1e-3, l1_ratio=1).fit(Z, Y).predict(X)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_bad_value_outside_the_first_sample_is_found(value):
    X, y = random_problem(0, 100_000, 10, 2)
    X[77_777, 2] = value
    with pytest.raises(ValueError, match=r"X\[77777, 2\]"):
        fc.LogisticRegression().fit(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": Z[:0], "y": Y[:0]}, "0 sample"),
        ({"X": Z[:, :0]}, "0 feature"),
        ({"X": [[1, 2], [3]], "y": [0, 1]}, r"X\[1\] has 1 values but X\[0\] has 2"),
        ({"X": (Z * 100).astype(int).astype("M8[D]")}, "X has dtype datetime64"),
        ({"sample_weight": np.ma.masked_equal(np.arange(500), 6)}, r"weight\[6\] is masked"),
        ({"offset": np.ones(500, "m8[s]")}, "offset must hold real numbers"),
        ({"X": Z * 1e306}, "column . of X is so large"),
        ({"X": np.ma.masked_greater(Z, 3)}, r"X\[\d+, \d\] is masked"),
        ({"X": pd.DataFrame(spoiled(Z, (4, 1), np.nan)).astype("Float64")}, r"X\[4, 1\] is NaN"),
        ({"y": Y[1:]}, "y has 499 labels but X has 500 rows"),
        ({"y": np.ones(500)}, "only one class"),
        ({"y": spoiled(Y, 9, np.nan)}, r"y\[9\] is NaN"),
        ({"y": spoiled(Y, 9, None)}, r"y\[9\] is missing"),
        ({"y": ["a", "b", np.nan, "b"] * 125}, r"y\[2\] is missing"),
        ({"y": pd.array(["a", "b", None, "b"] * 125, dtype="string")}, r"y\[2\] is missing"),
        ({"y": ["a", 1] * 250}, "cannot be sorted"),
        ({"y": Z[:, 0]}, r"continuous. y\[0\]"),
        ({"y": np.arange(500)}, "500 classes in 500 rows"),
        ({"sample_weight": spoiled(np.ones(500), 3, -1)}, r"sample_weight\[3\] is -1"),
        ({"sample_weight": np.zeros(500)}, "zero for all"),
        ({"sample_weight": Y}, "only one class"),
        ({"sample_weight": np.ones(3)}, r"sample_weight has shape \(3,\)"),
        ({"sample_weight": np.full(500, 1e200)}, "sum of the weights"),
        ({"offset": spoiled(np.ones(500), 8, np.inf)}, r"offset\[8\] is infinity"),
        ({"offset": np.ones((500, 2))}, r"offset has shape \(500, 2\)"),
    ],
)
def test_bad_data(arguments, message):
    with pytest.raises(ValueError, match=message):
        fc.LogisticRegression().fit(**{"X": Z, "y": Y, **arguments})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("C", 0), ("C", np.nan), ("C", "1"), ("l1_ratio", 2), ("tol", -1), ("max_iter", 1.5)],
        *[("solver", "adam"), ("n_jobs", 0), ("random_state", -1), ("fit_intercept", "no")],
        *[("class_weight", "equal"), ("class_weight", {"x": 1}), ("class_weight", {True: -1})],
    ],
)
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=name):
        fc.LogisticRegression(**{name: value}).fit(Z, Y)


@pytest.mark.parametrize("storage", [sp.csr_array, sp.csc_matrix])
@pytest.mark.parametrize(
    ("array", "place", "value", "message"),
    [
        ("indices", 7, 10**6, r"X.indices\[7\] is 1000000"),
        ("indices", 7, -1, r"X.indices\[7\] is -1"),
        ("indptr", 2, 0, "X.indptr falls at position 2"),
        ("indptr", 0, -5, "start at 0"),
        ("indptr", -1, 10**6, "X.indptr ends at 1000000"),
    ],
)
def test_malformed_sparse_structures(storage, array, place, value, message):
    X = storage(Z)
    getattr(X, array)[place] = value
    with pytest.raises(ValueError, match=message):
        fc.LogisticRegression().fit(X, Y)
    with pytest.raises(ValueError, match=message):
        fc.LogisticRegression().fit(Z, Y).predict(X)


def test_one_rare_word_among_the_labels_is_a_class():
    y = np.array(["no", "yes", "maybe"])[np.where(np.arange(500) == 1, 2, Y)]
    assert fc.LogisticRegression().fit(Z, y).classes_.tolist() == ["maybe", "no", "yes"]


def test_a_hessian_that_cannot_fit_is_refused():
    X = sp.csr_array((np.ones(2), [0, 999_999], [0, 1, 2]), shape=(2, 10**6))
    with pytest.raises(ValueError, match="dense Hessian of 1,000,001"):
        fc.LogisticRegression(solver="newton").fit(X, [0, 1])


@pytest.mark.parametrize(
    ("name", "value"),
    [("coef_", np.ones((1, 2))), ("coef_", np.ones(5)), ("intercept_", np.ones(3))],
)
def test_fitted_attributes_of_the_wrong_shape(name, value):
    model = fc.LogisticRegression().fit(Z, Y)
    setattr(model, name, value)
    with pytest.raises(ValueError, match="coef_ and intercept_ have shapes"):
        model.predict_proba(Z)


def test_another_width_at_prediction():
    with pytest.raises(ValueError, match="X has 4 features, but LogisticRegression is expecting 5"):
        fc.LogisticRegression().fit(Z, Y).predict(Z[:, :4])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.data(),
    st.sampled_from(["auto", "gd", "newton", "newton-cg", "cd", "sgd"]),
    st.sampled_from([np.array, sp.csr_array]),
)
def test_any_numbers_give_a_sound_model_or_a_value_error(data, solver, storage):
    rows, columns = data.draw(st.tuples(st.integers(2, 7), st.integers(1, 3)))
    X = data.draw(arrays(float, (rows, columns), elements=st.floats(allow_nan=False)))
    y = data.draw(arrays(int, rows, elements=st.integers(0, 2), fill=st.nothing()))
    model = fc.LogisticRegression(
        C=data.draw(st.sampled_from([1e-9, 1.0, 1e9, np.inf])),
        l1_ratio=data.draw(st.sampled_from([0.0, 0.0, 0.5, 1.0])),
        fit_intercept=data.draw(st.booleans()),
        solver=solver,
        max_iter=20,
    )
    with contextlib.suppress(ValueError):
        model.fit(storage(X), y)
    if hasattr(model, "coef_"):
        assert np.isfinite(model.coef_).all()
        assert model.result_.fun >= 0
        np.testing.assert_allclose(model.predict_proba(storage(X)).sum(axis=1), 1)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int64, np.float32, np.longdouble])
@pytest.mark.parametrize("form", ["coo", "csr", "csc", "bsr", "lil", "dok", "dia"])
def test_repeated_sparse_entries_are_what_toarray_holds(form, dtype):
    rng = np.random.default_rng(0)
    values, y = rng.integers(90, 120, 24).astype(dtype), [0, 1, 1, 0, 1, 0]
    arrays = values, rng.integers(0, 6, 24), np.arange(0, 25, 4)
    if form in ("csr", "csc"):
        X = getattr(sp, f"{form}_array")(arrays, shape=(6, 6))
    elif form == "bsr":
        X = sp.bsr_array((values[:, None, None], *arrays[1:]), shape=(6, 6))
    else:
        X = sp.coo_array((values, (np.arange(24) // 4, arrays[1])), shape=(6, 6)).asformat(form)
    stored, dense = X.nnz, X.copy().toarray().astype(float)
    model = fc.LogisticRegression(C=1e-3).fit(X, y)
    expected = fc.LogisticRegression(C=1e-3).fit(dense, y).result_.fun
    assert model.result_.fun == pytest.approx(expected, rel=2e-6)
    margins = dense @ model.coef_[0] + model.intercept_
    np.testing.assert_allclose(model.decision_function(X), margins)
    residuals = dense.sum(axis=1) - y
    assert fc.objectives.least_squares(X, y)(np.ones(6)) == pytest.approx(residuals @ residuals / 2)
    crf = fc.ChainCRF(C=1e-3, tol=1e-9)
    assert crf.fit([X], [y]).result_.fun == pytest.approx(crf.fit([dense], [y]).result_.fun)
    assert X.nnz == stored
