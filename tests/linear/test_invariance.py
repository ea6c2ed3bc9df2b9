"""Units, shifts, weights, row order and storage all leave the optimum where it is."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcvx as fc

from .reference import base_data, model_objective, optimum, random_problem

seeded = settings(max_examples=40, derandomize=True, deadline=None, database=None)
problems = st.builds(
    random_problem,
    st.integers(0, 10**6),
    st.integers(20, 150),
    st.integers(1, 14),
    st.integers(2, 4),
    st.sampled_from([1.0, 0.4]),
)
models = st.builds(
    fc.LogisticRegression,
    C=st.sampled_from([1e-3, 1.0, 100.0]),
    l1_ratio=st.sampled_from([0.0, 0.3, 1.0]),
    fit_intercept=st.booleans(),
)
seeds = st.integers(0, 1000)


def assert_same_optimum(first, second):
    assert first.success and second.success
    assert abs(first.fun - second.fun) <= first.gap + second.gap + 1e-9 * first.fun


@seeded
@given(problems, models, seeds)
def test_any_units_give_the_optimum(problem, model, seed):
    X, y = problem
    X = X * 10.0 ** np.random.default_rng(seed).integers(-6, 7, X.shape[1])
    result = model.fit(X, y).result_
    best = optimum(X, y, model.C, model.l1_ratio, model.fit_intercept)
    assert model_objective(model, X, y) <= best * (1 + 1e-6)
    assert result.fun - result.gap <= best * (1 + 1e-9)


@seeded
@given(problems, models, seeds)
def test_the_intercept_absorbs_shifts_of_columns_and_offsets(problem, model, seed):
    X, y = problem
    rng = np.random.default_rng(seed)
    plain = model.set_params(fit_intercept=True).fit(X, y).result_
    shifted = sp.csr_array(X + 10.0 ** rng.integers(0, 6, X.shape[1]))
    offset = np.tile(50 * rng.normal(size=len(model.coef_)), (len(y), 1))
    assert_same_optimum(plain, model.fit(shifted, y, offset=offset).result_)


@seeded
@given(problems, models, seeds, st.sampled_from([None, "balanced", {0: 3}]))
def test_weights_are_repeated_rows_in_any_order(problem, model, seed, class_weight):
    X, y = problem
    rng = np.random.default_rng(seed)
    counts = rng.integers(0, 4, len(y)) + (np.arange(len(y)) < 2)
    rows = rng.permutation(np.repeat(np.arange(len(y)), counts))
    weighted = model.set_params(class_weight=class_weight).fit(X, y, counts).result_
    assert_same_optimum(weighted, model.fit(X[rows], y[rows]).result_)


def long_indices(X):
    X = sp.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def split_and_shuffled(X):
    """Each entry stored as two halves, in falling order of column."""
    rows, columns = X.shape
    indices = np.tile(np.arange(columns)[::-1], 2 * rows)
    values = np.tile(X[:, ::-1] / 2, 2).ravel()
    return sp.csr_matrix((values, indices, 2 * columns * np.arange(rows + 1)), shape=X.shape)


def unaligned(X):
    copy = np.frombuffer(bytearray(X.nbytes + 1), X.dtype, offset=1).reshape(X.shape)
    copy[:] = X
    return copy


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


STORAGE = {
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "float32 fortran": lambda X: np.asfortranarray(X, np.float32),
    "float16": lambda X: X.astype(np.float16),
    "long double": lambda X: X.astype(np.longdouble),
    "int8": lambda X: X.astype(np.int8),
    "big-endian": lambda X: X.astype(">f8"),
    "object": lambda X: X.astype(object),
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 3, 1)[::2, ::3],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "read-only": read_only,
    "list": np.ndarray.tolist,
    "csr": sp.csr_matrix,
    "csr float32": lambda X: sp.csr_array(X, dtype=np.float32),
    "csr int8": lambda X: sp.csr_array(X, dtype=np.int8),
    "csr 64-bit": long_indices,
    "csr 64-bit float32": lambda X: long_indices(X.astype(np.float32)),
    "csr repeats": split_and_shuffled,
    "csc": sp.csc_array,
    "coo": sp.coo_array,
    "lil": sp.lil_matrix,
    "bsr": sp.bsr_array,
    "pandas": pd.DataFrame,
    "pandas nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": pl.DataFrame,
}


@pytest.mark.usefixtures("each_build")
@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize(("columns", "classes"), [(5, 2), (23, 2), (23, 3)])
def test_storage_does_not_matter(storage, columns, classes):
    X, y = random_problem(0, 333, columns, classes, density=0.3)
    X = np.round(4 * X)
    plain = fc.LogisticRegression().fit(X, y)
    stored = STORAGE[storage](X)
    model = fc.LogisticRegression().fit(stored, y)
    assert_same_optimum(plain.result_, model.result_)
    np.testing.assert_allclose(model.predict_proba(stored), plain.predict_proba(X), atol=2e-3)


def test_a_memory_map_is_read_in_place(tmp_path):
    Z, y = base_data()
    np.save(tmp_path / "X.npy", Z)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = fc.LogisticRegression().fit(mapped, y)
    np.testing.assert_array_equal(model.coef_, fc.LogisticRegression().fit(Z, y).coef_)


def test_input_is_not_modified():
    Z, y = base_data()
    X, weights = split_and_shuffled(Z), np.ones(len(y))
    before = X.data.copy(), X.indices.copy()
    fc.LogisticRegression(class_weight="balanced", l1_ratio=0.5).fit(X, y, weights)
    np.testing.assert_array_equal(X.data, before[0])
    np.testing.assert_array_equal(X.indices, before[1])
    assert (weights == 1).all()


@pytest.mark.parametrize(
    "labels",
    [[0, 5], [-1, 1], [0.5, 1.5], [False, True], ["no", "yës"], [b"a", b"b"], [2**62, 2**62 + 1]],
)
@pytest.mark.parametrize("container", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_any_two_labels_come_back_as_given(labels, container):
    Z, y = base_data()
    model = fc.LogisticRegression().fit(Z, container([labels[int(k)] for k in y]))
    plain = fc.LogisticRegression().fit(Z, y)
    assert model.classes_.tolist() == labels
    assert model.predict(Z).tolist() == [labels[int(k)] for k in plain.predict(Z)]
