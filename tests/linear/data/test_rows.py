"""Every operation on `Blocks` against the same on their dummies."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from fastcvx.linear.data.blocks import Blocks, Field, Numbers
from fastcvx.linear.data.column_copy import ColumnCopy
from fastcvx.linear.data.dummies import with_fields
from fastcvx.linear.data.fields import moments
from fastcvx.linear.data.inputs import check_targets
from fastcvx.linear.data.rows import Rows
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.data.storage import stacked
from fastcvx.linear.fit import Fitter, Settings
from fastcvx.linear.sums import LocalSums

ROWS = 700
FIELDS = (("i1", 3), ("u1", 7), ("i1", 200), ("i2", 1), ("u2", 40), ("i4", 5), ("u4", 2))


def mixed(fields=FIELDS, rows=ROWS, strays=True):
    """Blocks with numbers of each layout between their fields, and their dummies."""
    rng = np.random.default_rng(0)
    made, parts, places = [], [], []
    for dtype, levels in fields:
        places.append(sum(part.shape[1] for part in parts))
        codes = (levels * rng.random(rows) ** 2).astype(int)
        if strays and len(made) % 2 == 0:
            codes[rng.integers(rows, size=9)] = [-1, -100, levels] * 3
        made.append(Field(codes.astype(dtype), places[-1] + 2, levels))
        parts += [rng.normal(1, 1, (rows, 2)), made[-1].codes[:, None] == np.arange(levels)]
    X = np.hstack(parts).astype(np.float32).astype(np.float64)
    dense, single, sparse = np.array_split(np.add.outer([0, 1], places).ravel(), 3)
    dense, single, sparse = map(np.sort, (dense, single, sparse))
    X[:, sparse] *= rng.random((rows, len(sparse))) < 0.3
    numbers = (
        Numbers(np.asfortranarray(X[:, dense]), dense),
        Numbers(np.ascontiguousarray(X[:, single], np.float32), single),
        Numbers(sp.csr_array(X[:, sparse]), sparse),
    )
    return Blocks(X.shape, numbers, tuple(made)), X


@pytest.fixture(params=["all", "view", "copy", "pickled", "stacked"])
def pair(request):
    blocks, X = mixed()
    rows = Rows(blocks)
    if request.param == "all":
        return rows, X
    chosen = np.arange(1, ROWS, 20 if request.param == "copy" else 2)
    if request.param == "stacked":
        return Rows(stacked([rows.to_matrix(part) for part in np.split(chosen, [9])])), X[chosen]
    if request.param == "pickled":
        return Rows(pickle.loads(pickle.dumps(rows.to_matrix(chosen)))), X[chosen]
    return rows.take(chosen), X[chosen]


def with_ones(X):
    return np.column_stack([X, np.ones(len(X))])


@pytest.mark.parametrize("width", [1, 2, 3, 5, 8])
def test_products(each_build, pair, width):
    rng, rows, X = np.random.default_rng(1), pair[0], with_ones(pair[1])
    rows = rows.counted()
    weights, factors = rng.normal(size=(X.shape[1], width)), rng.normal(size=(len(X), width))
    assert_allclose(rows.times(weights), X @ weights, atol=1e-12)
    assert_allclose(rows.exact_times(weights), X @ weights, atol=1e-12)
    assert_allclose(rows.transposed_times(factors), X.T @ factors, atol=1e-11)
    columns = np.arange(0, rows.columns, 3)
    exact = sum(rows.exact_transposed(columns, factors.T.copy()))
    assert_allclose(exact, X[:, [*columns, -1]].T @ factors, atol=1e-11)


@pytest.mark.parametrize("step", [None, 1, 2, 40])
def test_sums_in_standard_coordinates(each_build, monkeypatch, pair, step):
    monkeypatch.setattr("fastcvx.linear.data.fields.MIN_BLOCK_WORK", 0)
    rng, rows, X = np.random.default_rng(2), pair[0].counted(), pair[1]
    center = rng.normal(size=rows.columns) * (rng.random(rows.columns) < 0.05)
    scaling = Scaling(center, rng.random(rows.columns), True)
    standard, weights = (X - center) * scaling.unit, rng.random((2, len(X)))
    whole = scaling
    if step:
        scaling, standard = scaling.take(np.arange(0, rows.columns, step)), standard[:, ::step]
    sums = [weights[0] @ each for each in (standard, standard**2, abs(standard))]
    assert_allclose(rows.moments(scaling, weights[0])[:, :-1], sums, atol=1e-10)
    assert_allclose(moments(rows, scaling, weights[0])[:, :-1], sums, atol=1e-10)
    standard = with_ones(standard)
    assert_allclose(rows.gram(scaling, weights[0]), standard.T * weights[0] @ standard, atol=1e-10)
    assert_allclose(rows.squares(scaling, weights), standard.T**2 @ weights.T, atol=1e-10)
    assert_allclose(rows.row_squares(scaling), (standard**2).sum(axis=1))
    if step:
        copy, positions = ColumnCopy(rows), scaling.positions
        for part in positions[::2], positions:
            dense, peaks, *sparse, places, units = copy.arrays(whole, part)
        sparse = sp.csr_array(tuple(sparse), (len(sparse[2]) - 1, len(X))).toarray()
        used = places[positions][places[positions] < len(dense)]
        every = np.vstack([np.zeros(dense.shape), sparse])
        every[used] = dense[used] * peaks[used, None]
        every = every[places[positions]].T * np.append(units, 1)[positions]
        assert_allclose(every, standard, rtol=1e-7, atol=1e-12)
        assert abs(dense[used]).max() <= 1


@pytest.mark.parametrize("form", [lambda X: None, np.array, np.asfortranarray, sp.csr_array])
def test_copies_of_rows_and_columns(pair, form):
    rows, X = pair
    rows = rows if form(X) is None else Rows(form(X)).take(np.arange(len(X)))
    assert_array_equal(Rows(rows.to_matrix(np.array([5, 2]))).to_array(), X[[5, 2]])
    assert_array_equal(rows.beside(X[:, :2]).to_array(), np.hstack([X, X[:, :2]]))
    for columns in np.arange(9), np.arange(1, rows.columns, 3), np.array([3]):
        part, weights = rows.of_columns(columns), np.arange(len(columns) + 1.0)[:, None]
        assert part.meter is rows.meter
        assert_allclose(part.times(weights), with_ones(X[:, columns]) @ weights, atol=1e-10)


def test_the_first_bad_cell_is_named():
    blocks, _ = mixed()
    blocks.numbers[0].values[9, 0] = np.inf
    blocks.numbers[1].values[4, 2] = np.nan
    with pytest.raises(ValueError, match=rf"X\[4, {blocks.numbers[1].columns[2]}\]"):
        Rows(blocks).require_finite()


@pytest.mark.parametrize(("dtype", "index"), [("f8", "i4"), ("f4", "i8")])
def test_fields_are_found_in_a_sparse_matrix_of_dummies(each_build, dtype, index):
    X = mixed((("i2", 3), ("i2", 600), ("i2", 1), ("i2", 40)))[1].astype(dtype)
    X[-1, 30] = 2  # Only the last row says that this column is no dummy.
    matrix = sp.csr_array(X)
    matrix.indices, matrix.indptr = matrix.indices.astype(index), matrix.indptr.astype(index)
    matrix = sp.hstack([matrix[:, 2:5], matrix[:, 6:607], matrix[:, 612:]], "csr")
    found = with_fields(Rows(matrix))
    assert len(found.fields) == 4
    assert_array_equal(found.to_array(), matrix.toarray())


def test_words_and_unsorted_rows_are_not_taken_for_fields():
    words = sp.csr_array(np.random.default_rng(0).random((400, 600)) < 0.01, dtype=float)
    unsorted = sp.csr_array((np.ones(4), [599, 0, 1, 598], [0, 2, 4]), shape=(2, 600))
    assert not with_fields(Rows(words)).fields and not with_fields(Rows(unsorted)).fields


def fit(matrix, y, C, **settings):
    sums = LocalSums.of(Rows(matrix), check_targets(matrix.shape, y, None, None, None))
    return Fitter(sums, Settings(**settings)).solve(C)[1]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "settings", [{}, {"l1_ratio": 1.0}, {"solver": "sgd", "tol": 1e-2}, {"intercept": False}]
)
def test_codes_fit_as_their_dummies_do(classes, settings):
    blocks, X = mixed()
    rng = np.random.default_rng(3)
    y = (X @ rng.normal(size=(X.shape[1], classes)) / 3 + rng.gumbel(size=(ROWS, classes))).argmax(
        1
    )
    coded, plain = fit(blocks, y, 0.5, **settings), fit(sp.csr_array(X), y, 0.5, **settings)
    assert coded.success
    assert coded.fun == pytest.approx(plain.fun, rel=settings.get("tol", 1e-6))


@pytest.mark.parametrize("width", [1, 3, 10, 17, 70])
@pytest.mark.parametrize("shape", [(301, 5), (131, 141), (9, 1001)])
def test_products_of_every_layout_and_remainder(each_build, shape, width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape).astype(np.float32)
    X[1:] *= rng.random(X[1:].shape) < 0.05
    weights, factors = rng.normal(size=(shape[1] + 1, width)), rng.normal(size=(len(X), width))
    for form in np.array, np.asfortranarray, sp.csr_array:
        for dtype in np.float32, np.float64:
            rows = Rows(form(X.astype(dtype)))
            assert_allclose(rows.times(weights), with_ones(X) @ weights, atol=1e-11)
            assert_allclose(rows.transposed_times(factors), with_ones(X).T @ factors, atol=1e-11)
