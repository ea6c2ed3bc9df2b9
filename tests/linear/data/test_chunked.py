"""Dask input and memory maps give the results and the errors of the same data in memory."""

import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import fastcvx as fc
from fastcvx.linear.data.chunked import matrix as chunked_matrix
from fastcvx.linear.engine import working_set
from fastcvx.linear.sums import chunked
from tests.linear.reference import model_objective, optimum, random_problem

UNEVEN = (1, 0, 149, 50, 0, 200)


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def cut(values, rows=UNEVEN):
    if sp.issparse(values):
        return da.from_array(values, (rows, -1), asarray=False)
    return da.from_array(values, (rows, *np.shape(values)[1:]))


def of_unknown_size(array):
    chunks = ((np.nan,) * array.numblocks[0], *array.chunks[1:])
    return da.Array(array.dask, array.name, chunks, meta=array._meta)


def assert_optimal(model, X, y, weights=None, offset=None):
    best = optimum(X, y, model.C, model.l1_ratio, model.fit_intercept, weights, offset)
    value = model_objective(model, X, y, weights, offset)
    assert model.result_.fun == pytest.approx(value, rel=1e-10)
    assert value - best <= model.result_.gap + 1e-10 * best
    assert model.result_.gap <= 1e-6 * best * (1 + 1e-6)


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(
    seed=st.integers(0, 1000),
    classes=st.sampled_from([2, 3]),
    l1_ratio=st.sampled_from([0, 0.5, 1]),
    options=st.sets(st.sampled_from(["sparse", "sorted", "weights", "offset", "no intercept"])),
)
def test_any_chunks_reach_the_optimum(seed, classes, l1_ratio, options):
    X, y = random_problem(seed, 200, 4, classes, density=0.7)
    rng = np.random.default_rng(seed)
    if "sorted" in options:
        X, y = X[np.argsort(y)], np.sort(y)
    weights = rng.integers(0, 3, 200) / 2 if "weights" in options else None
    offset = rng.normal(size=(200, 1 if classes == 2 else 3)) if "offset" in options else None

    def anyhow(values):
        ends = np.sort([0, 200, *rng.integers(0, 200, 3)])
        return None if values is None else cut(values, tuple(np.diff(ends).tolist()))

    model = fc.LogisticRegression(l1_ratio=l1_ratio, fit_intercept="no intercept" not in options)
    model.fit(*map(anyhow, [sp.csr_array(X) if "sparse" in options else X, y, weights, offset]))
    assert_optimal(model, X, y, weights, offset)


@pytest.mark.parametrize("solver", ["gd", "newton", "newton-cg", "lbfgs", "cd"])
def test_named_solvers(solver):
    X, y = random_problem(0, 400, 5, 2)
    assert_optimal(fc.LogisticRegression(solver=solver).fit(cut(X), cut(y)), X, y)


@pytest.mark.parametrize(("sample_bytes", "held_bytes"), [(4e4, 1e9), (1e5, 0), (1e5, 1e9)])
@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 0), (2, 1), (4, 0)])
def test_samples_of_sorted_rows_reused_held_or_drawn_again(
    monkeypatch, sample_bytes, held_bytes, classes, l1_ratio
):
    monkeypatch.setattr(chunked, "HELD_BYTES", held_bytes)
    monkeypatch.setattr(chunked, "SAMPLE_BYTES", sample_bytes)
    X, y = random_problem(1, 12_000, 6, classes)
    X[:, 0] *= classes == 2 or np.arange(len(X)) % 500 == 0
    X, y = X[np.argsort(y)] * 10.0 ** np.arange(6), np.sort(y)
    model = fc.LogisticRegression(l1_ratio=l1_ratio).fit(cut(X, 700), cut(y, 700))
    assert_optimal(model, X, y)


@pytest.mark.parametrize(("classes", "l1_ratio"), [(2, 1), (3, 0.5)])
def test_working_set_too_large_for_a_matrix(monkeypatch, classes, l1_ratio):
    monkeypatch.setattr(working_set, "MAX_MATRIX_SIDE", 3)
    X, y = random_problem(2, 400, 30, classes, density=0.2)
    model = fc.LogisticRegression(l1_ratio=l1_ratio).fit(cut(sp.csr_array(X), 200), y)
    assert_optimal(model, X, y)
    assert (model.coef_ == 0).any()


@pytest.mark.parametrize(
    ("classes", "l1_ratio", "held_bytes", "most"),
    [(2, 0, 1e9, 25), (3, 0, 1e9, 25), (3, 0.5, 1e9, 15), (2, 1, 1.3e4, 500)],
)
def test_wide_sparse_chunks_take_few_passes(monkeypatch, classes, l1_ratio, held_bytes, most):
    monkeypatch.setattr(chunked, "HELD_BYTES", held_bytes)
    X, y = random_problem(0, 200, 210, classes, density=0.03)
    rng, X, y = np.random.default_rng(0), sp.csr_array(X[np.argsort(y)]), np.sort(y)
    weights, offset = rng.integers(0, 4, 200) / 2, rng.normal(size=(200, classes // 3 * 2 + 1))
    model = fc.LogisticRegression(C=0.5, l1_ratio=l1_ratio, warm_start=True)
    if classes == 3:
        model.fit(X, y, weights, offset)
    model.set_params(C=1).fit(cut(X, 22 if most < 500 else 100), y, weights, offset)
    tight = fc.LogisticRegression(l1_ratio=l1_ratio, tol=1e-10).fit(X, y, weights, offset)
    value, best = (model_objective(each, X, y, weights, offset) for each in (model, tight))
    assert model.result_.fun == pytest.approx(value, rel=1e-10)
    assert value - best <= model.result_.gap + 1e-10 * best and model.result_.passes <= most


def with_repeats(X):
    whole = sp.csr_array(X / 2)
    return sp.csr_array((whole.data.repeat(2), whole.indices.repeat(2), 2 * whole.indptr), X.shape)


FORMS = {
    "unknown sizes": lambda X, y: (of_unknown_size(cut(X)), of_unknown_size(cut(y, 70))),
    "column blocks": lambda X, y: (da.from_array(X, (150, 2)), y.tolist()),
    "sparse column blocks": lambda X, y: (
        da.from_array(X, (150, 2)).map_blocks(sp.csc_matrix),
        pd.Series(y, index=np.arange(len(y))[::-1]),
    ),
    "repeated entries": lambda X, y: (cut(X, 100).map_blocks(with_repeats), y),
    "big-endian integers": lambda X, y: (cut(X.astype(">i2")), cut(y.astype(float))),
    "frame": lambda X, y: (
        dd.from_pandas(pd.DataFrame(X).astype({0: "Int64", 1: "float32"}), 3),
        dd.from_pandas(pd.Series(np.array(list("abc"))[y]), 5),
    ),
    "categories": lambda X, y: (cut(X), dd.from_pandas(pd.Series(y, dtype="category"), 2)),
    "only y in chunks": lambda X, y: (X, cut(y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_input(form):
    X, y = random_problem(3, 400, 5, 3, density=0.6)
    X = np.round(3 * X)
    lazy_X, lazy_y = FORMS[form](X, y)
    model = fc.LogisticRegression().fit(lazy_X, lazy_y)
    assert_optimal(model, X, y)
    margins = X @ model.coef_.T + model.intercept_
    np.testing.assert_allclose(np.asarray(model.predict_proba(lazy_X)), softmax(margins, axis=1))
    assert model.score(lazy_X, lazy_y) == pytest.approx(np.mean(margins.argmax(axis=1) == y))


@pytest.mark.parametrize("class_weight", ["balanced", {0: 0, 1: 2, 2: 1}])
def test_class_weights_and_a_chunk_without_weight(class_weight):
    X, y = random_problem(4, 400, 3, 3)
    weights = np.where(np.arange(400) < 150, 0, 1.5)
    offset = np.random.default_rng(0).normal(size=(400, 3))
    model = fc.LogisticRegression(class_weight=class_weight, tol=1e-12)
    expected = model.fit(X, y, weights, offset).coef_, model.classes_
    model.fit(cut(X), cut(y), weights, cut(offset))
    np.testing.assert_allclose(model.coef_, expected[0], atol=1e-5)
    np.testing.assert_array_equal(model.classes_, expected[1])


def test_predictions_are_lazy_and_outlive_a_new_fit():
    X, y = random_problem(5, 400, 3, 2)
    labels, offset, weights = np.array(["no", "yes"])[y], X[:, 0], np.arange(400.0)
    model = fc.LogisticRegression().fit(X, labels, offset=offset)
    names = "predict", "predict_proba", "predict_log_proba", "decision_function"
    expected = [getattr(model, name)(X, offset=offset) for name in names]
    score = model.score(X, labels, weights, offset=offset)
    assert model.score(cut(X), cut(labels, 9), weights, offset=cut(offset)) == pytest.approx(score)
    inputs = cut(X), cut(offset, 33), of_unknown_size(cut(X)), of_unknown_size(cut(offset))
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = [getattr(model, name)(inputs[0], offset=inputs[1]) for name in names]
        lazy += [getattr(model, name)(inputs[2], offset=inputs[3]) for name in names]
    model.fit(X, 1 - y)
    for found, wanted in zip(lazy, expected * 2, strict=True):
        assert isinstance(found, da.Array) and found.dtype == wanted.dtype
        if wanted.dtype.kind == "U":
            np.testing.assert_array_equal(found.compute(), wanted)
        else:
            np.testing.assert_allclose(found.compute(), wanted, strict=True)


def test_feature_names_are_recorded_and_checked():
    X, y = random_problem(6, 100, 3, 2)
    frame = dd.from_pandas(pd.DataFrame(X, columns=list("abc")), 2)
    model = fc.LogisticRegression().fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abc")
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("cba")])
    with pytest.raises(ValueError, match="X has 2 features"):
        model.fit(X, y).predict(cut(X[:, :2], 50))


def table():
    rng, rows = np.random.default_rng(0), 600
    frame = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "offset"])
    return frame.assign(
        y=2 * frame.a + frame.offset + rng.logistic(size=rows) > 0,
        weight=rng.uniform(size=rows),
        key=rng.integers(0, 20, rows),
    )


KEYS = dd.from_pandas(pd.DataFrame({"key": np.arange(20), "other": np.arange(20.0)}), 3)
SHUFFLES = {
    "set_index": lambda frame: frame.set_index("key"),
    "merge": lambda frame: frame.merge(KEYS, on="key").query("other >= 0"),
    "tasks": lambda frame: frame.set_index("key", shuffle_method="tasks"),
}


@pytest.mark.parametrize(
    ("shuffle", "form", "scheduler"),
    [
        *[(shuffle, "frames", "threads") for shuffle in SHUFFLES],
        ("set_index", "frames", "synchronous"),
        ("merge", "arrays", "synchronous"),
    ],
)
def test_frames_after_a_lazy_shuffle(shuffle, form, scheduler):
    frame = table()
    names = ["a", "b"], "y", "weight", "offset"
    lazy = SHUFFLES[shuffle](dd.from_pandas(frame, 3))
    X, y, weights, offset = (lazy[n] if form == "frames" else lazy[n].values for n in names)
    with dask.config.set(scheduler=scheduler):
        model = fc.LogisticRegression().fit(X, y, weights, offset)
        score = model.score(X, y, weights, offset=offset)
        margins = model.decision_function(X, offset=offset).compute()
    X, y, weights, offset = (frame[name].to_numpy() for name in names)
    assert_optimal(model, X, y.astype(int), weights, offset[:, None])
    expected = X @ model.coef_[0] + model.intercept_ + offset
    np.testing.assert_allclose(np.sort(margins), np.sort(expected))
    assert score == pytest.approx(np.average((expected > 0) == y, weights=weights))


def test_labels_from_outside_the_shuffle_are_refused():
    frame = table()
    lazy = dd.from_pandas(frame, 3)
    for y in (frame.y.to_numpy(), lazy.y):
        with pytest.raises(ValueError, match="X and y do not come from the same shuffle"):
            fc.LogisticRegression().fit(lazy.merge(KEYS, on="key", how="left")[["a", "b"]], y)


def test_partitions_are_read_by_column_name():
    frame = table()

    def lazy(*orders):
        parts = [dask.delayed(frame[200 * k :][:200][list(o)]) for k, o in enumerate(orders)]
        return dd.from_delayed(parts, meta=frame[["a", "b"]][:0], verify_meta=False)

    X = frame[["a", "b"]].to_numpy()
    model = fc.LogisticRegression().fit(lazy("ab", "ba", "ab"), frame.y)
    assert_optimal(model, X, frame.y.to_numpy(int))
    margins = model.decision_function(lazy("ba", "ab", "ba")).compute()
    np.testing.assert_allclose(margins, X @ model.coef_[0] + model.intercept_)
    with pytest.raises(ValueError, match="a partition has the columns"):
        model.fit(lazy("ab", ["a", "key"], "ab"), frame.y)


def awkward(case):
    X, y = random_problem(7, 400, 4, 3 if case == "multinomial" else 2)
    if case == "collinear":
        X[:, 3] = X[:, 0] - X[:, 1]
    if case == "separated":
        X[:, 3] = y * (np.arange(400) % 20 == 0)
    return X, y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("case", ["binary", "multinomial", "collinear", "separated"])
def test_summary(case):
    X, y = awkward(case)
    given = {"sample_weight": np.arange(400.0) % 3, "offset": None if case != "binary" else X[:, 0]}
    model = fc.LogisticRegression(C=np.inf)
    expected = model.fit(X, y, **given).summary(X, y, **given, cov_type="sandwich")
    X, y = cut(X, 150), cut(y)
    found = model.fit(X, y, **given).summary(X, y, **given, cov_type="sandwich")
    for name in "coef", "std_err", "log_likelihood", "null_log_likelihood", "n_obs":
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), 1e-6, 1e-9)
    assert (found.collinear, found.separated) == (expected.collinear, expected.separated)
    assert bool(found.collinear or found.separated) == (case in ("collinear", "separated"))


def test_complete_separation_is_named():
    X, _ = random_problem(8, 400, 2, 2)
    with pytest.warns(ConvergenceWarning, match="of complete separation"):
        fc.LogisticRegression(C=np.inf).fit(cut(X, 150), X[:, 0] > X[:, 1])


def spoiled(name, place, value, dtype=float):
    def spoil(given):
        given[name] = given[name].astype(dtype)
        given[name][place] = value

    return spoil


FAULTS = {
    "NaN": spoiled("X", (slice(3210, None), 2), np.nan),
    "one infinity": spoiled("X", (3999, 0), np.inf),
    "NaN without weight": lambda given: (
        spoiled("X", (2500, 1), np.nan)(given),
        spoiled("sample_weight", slice(2000, 3000), 0)(given),
    ),
    "NaN label": spoiled("y", 1234, np.nan),
    "missing label": spoiled("y", 2234, None, object),
    "fractional label": spoiled("y", slice(3000, None), 0.5),
    "one class": spoiled("y", slice(None), 1, int),
    "continuous target": lambda given: given.update(y=np.arange(4000)),
    "short y": lambda given: given.update(y=given["y"][:-1]),
    "no y": lambda given: given.update(y=None),
    "negative weight": spoiled("sample_weight", 1500, -1),
    "no weight": spoiled("sample_weight", slice(None), 0),
    "infinite offset": spoiled("offset", 3001, np.inf),
    "wide offset": lambda given: given.update(offset=np.zeros((4000, 2))),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_errors_are_those_of_data_in_memory(fault):
    X, y = random_problem(9, 4000, 3, 2)
    given = {"X": X, "y": y, "sample_weight": np.ones(4000), "offset": np.zeros(4000)}
    FAULTS[fault](given)
    with pytest.raises(ValueError) as expected:
        fc.LogisticRegression().fit(**given)
    model = fc.LogisticRegression()
    with pytest.raises(ValueError) as found:
        model.fit(**{name: None if v is None else cut(v, 1000) for name, v in given.items()})
    assert str(found.value) == str(expected.value)
    assert not hasattr(model, "n_features_in_")


def test_errors_in_predictions_name_the_row():
    X, y = random_problem(10, 400, 3, 2)
    model = fc.LogisticRegression().fit(X, y)
    X[205, 1] = np.nan
    with pytest.raises(ValueError, match=r"X\[205, 1\] is NaN"):
        model.predict(cut(X)).compute()
    with pytest.raises(ValueError, match=r"X\[5, 1\] is NaN.*within chunk 5"):
        model.predict(of_unknown_size(cut(X))).compute()


def test_what_cannot_run_on_chunks_says_so():
    X, y = random_problem(11, 400, 3, 2)
    rng = np.random.default_rng(0)
    refusals = [
        (fc.LogisticRegression(solver="sgd"), cut(X), "cannot run on Dask"),
        (fc.LogisticRegressionCV(), cut(X), "only data in memory"),
        (fc.LinearSVC(), cut(X), "only data in memory"),
        (fc.LogisticRegression(), cut(X[:, 0]), "Expected 2D"),
        (fc.LogisticRegression(), cut(X)[:0], "at least one row"),
        (fc.LogisticRegression(), dask.delayed(X), "must be a Dask array or frame"),
        (fc.LogisticRegression(), cut(X).map_blocks(lambda x: x[:, 1:]), "state its chunks"),
        (fc.LogisticRegression(), cut(X).map_blocks(rng.permutation), "other rows each time"),
    ]
    for model, lazy, message in refusals:
        with pytest.raises(ValueError, match=message):
            model.fit(lazy, y)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["f8", "i1", ">f4"])
def test_memory_map_is_never_copied(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(chunked_matrix, "LARGE_MAP_BYTES", 0)
    monkeypatch.setattr(chunked_matrix, "MAP_CHUNK_BYTES", 2**18)
    monkeypatch.setattr(chunked, "SAMPLE_BYTES", 2**18)
    X, y = random_problem(12, 50_000, 40, 2)
    X = np.round(3 * X)
    np.save(tmp_path / "X.npy", X.astype(dtype))
    mapped, model = np.load(tmp_path / "X.npy", mmap_mode="r"), fc.LogisticRegression()
    expected = model.fit(X, y).result_.fun
    assert peak_bytes(lambda: model.fit(mapped, y).predict(mapped)) < X.nbytes / 8
    assert model_objective(model, X, y) == pytest.approx(expected, rel=1e-6)
    np.testing.assert_array_equal(model.predict(mapped), model.predict(X))


READS = []


def counted(part):
    READS.append(len(part))
    return part


def test_parquet_is_read_a_file_at_a_time_and_passes_are_counted(tmp_path):
    X, y = random_problem(13, 12_000, 6, 2)
    dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(y=y), 4).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    READS.clear()
    frame = frame[frame["x0"] > -1]
    features = frame.drop(columns="y")
    features = features.map_partitions(counted, meta=features._meta)
    model = fc.LogisticRegression().fit(features, frame["y"])
    assert_optimal(model, X[X[:, 0] > -1], y[X[:, 0] > -1])
    assert len(READS) == 4 * model.result_.passes


def test_dask_is_not_imported_for_data_in_memory():
    script = (
        "import sys, fastcvx;"
        "fastcvx.LogisticRegression().fit([[0], [1]], [0, 1]).predict([[1]]);"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
