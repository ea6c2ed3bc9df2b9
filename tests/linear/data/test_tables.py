"""A table gives the model of its hand-made dummies, or an error that names the column."""

import datetime
import decimal
import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from sklearn.utils.estimator_checks import check_estimator

import fastcvx as fc

ROWS, rng = 240, np.random.default_rng(0)
SIZES, TOWNS = ["small", "medium", "large"], ["02139", "10001", "Łódź"]
FRAME = pd.DataFrame(
    {
        "size": pd.Categorical(rng.choice(SIZES, ROWS), ["tiny", *SIZES]),
        "age": rng.normal(40, 9, ROWS),
        "town": rng.choice(np.array([*TOWNS, None]), ROWS),
        "race": rng.choice([2, 5, 7], ROWS),
        "smokes": rng.random(ROWS) < 0.3,
    }
)
NAMES = [
    *("size[small]", "size[medium]", "size[large]", "age"),
    *("town[02139]", "town[10001]", "town[Łódź]", "town[missing]"),
    *("race[2]", "race[5]", "race[7]", "smokes"),
]
DUMMIES = np.column_stack(
    [
        *(FRAME["size"] == size for size in SIZES),
        FRAME.age,
        *(FRAME.town == town for town in TOWNS),
        FRAME.town.isna(),
        *(FRAME.race == race for race in (2, 5, 7)),
        FRAME.smokes,
    ]
).astype(float)
FIRSTS = [0, 4, 8]
Y3 = (DUMMIES[:, [0, 5, 9]] + rng.gumbel(size=(ROWS, 3))).argmax(1)
Y = Y3 > 0


def as_polars(frame):
    order = pl.Enum(frame["size"].cat.categories.tolist())
    return pl.from_pandas(frame).with_columns(pl.col("size").cast(pl.String).cast(order))


def as_arrow(frame):
    table = pa.table(frame)
    return pa.concat_tables([table[:5], table[5:]])


LIBRARIES = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype(dict.fromkeys(["town", "age", "race"], object)),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": as_polars,
    "pyarrow": as_arrow,
    "record batch": lambda frame: pa.table(frame).combine_chunks().to_batches()[0],
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}
libraries = pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)


@pytest.fixture(autouse=True)
def one_thread_for_dask():
    with dask.config.set(scheduler="synchronous"):
        yield


def model(estimator=fc.LogisticRegression, **settings):
    return estimator(**{"categorical_features": ["race"], "tol": 1e-11} | settings)


def plain(X, y=Y, estimator=fc.LogisticRegression, weights=None, **settings):
    return estimator(tol=1e-11, **settings).fit(X, y, weights)


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, atol=1e-4)


@libraries
def test_a_frame_gives_the_model_of_its_dummies(library):
    fitted, expected = model().fit(library(FRAME), Y3), plain(DUMMIES, Y3)
    assert fitted.coef_names_.tolist() == NAMES
    assert {name: list(levels) for name, levels in fitted.categories_.items()} == {
        "size": SIZES,
        "town": [*TOWNS, None],
        "race": [2, 5, 7],
    }
    assert fitted.n_features_in_ == 5 and list(fitted.feature_names_in_) == list(FRAME)
    assert_close(fitted.coef_, expected.coef_)
    other = FRAME.assign(
        size=FRAME["size"].cat.reorder_categories(["large", "small", "tiny", "medium"]),
        town=FRAME.town.astype("category"),
        race=FRAME.race.astype("float32"),
    )
    assert_close(model().fit(FRAME, Y3).predict(library(other)), expected.predict(DUMMIES))
    for X in other, library(other):
        assert_close(fitted.predict_proba(X), expected.predict_proba(DUMMIES))
    assert_close(fitted.predict_proba(library(other[:7])), expected.predict_proba(DUMMIES[:7]))
    assert fitted.score(library(other), Y3) == expected.score(DUMMIES, Y3)


@pytest.mark.parametrize("settings", [{}, {"loss": "hinge"}, {"drop_first": True}])
def test_a_support_vector_classifier_takes_a_frame(settings):
    kept = np.delete(np.arange(12), FIRSTS if "drop_first" in settings else [])
    fitted = model(fc.LinearSVC, **settings).fit(FRAME, Y)
    expected = plain(DUMMIES[:, kept], Y, fc.LinearSVC, **settings)
    assert_close(fitted.coef_[:, kept], expected.coef_)
    assert not np.delete(fitted.coef_, kept).any()


@pytest.mark.parametrize("listed", [[0, -1], [True, False, True], np.array([2, 0])])
@pytest.mark.parametrize(
    "storage",
    [np.array, sp.csr_array, np.ndarray.tolist, lambda X: X.astype(object), da.from_array],
)
def test_columns_of_an_array_can_be_listed(storage, listed):
    X = np.c_[FRAME.race - 2, FRAME.age.round(), FRAME.smokes].astype(int)
    dummies = np.c_[DUMMIES[:, 8:11], X[:, 1], ~FRAME.smokes, FRAME.smokes].astype(float)
    fitted = model(categorical_features=listed).fit(storage(X), Y)
    assert fitted.coef_names_[:3].tolist() == ["x0[0]", "x0[3]", "x0[5]"]
    assert_close(fitted.decision_function(storage(X)), plain(dummies).decision_function(dummies))
    assert_close(fitted.decision_function(X[:2]), plain(dummies).decision_function(dummies[:2]))


def test_words_in_an_array_are_categories():
    assert plain(np.array([["b"], ["a"]]), [0, 1]).predict([["a"]]) == 1
    X = FRAME.assign(size=FRAME["size"].astype(str)).to_numpy()
    fitted = model(categorical_features=[3]).fit(X, Y)
    assert list(fitted.categories_) == [0, 2, 3]
    assert_close(fitted.predict_proba(X), plain(DUMMIES).predict_proba(DUMMIES))


@pytest.mark.parametrize("listed", ["race", ["nope"], [5], [True], [1.0], 3, [True, 1]])
def test_bad_categorical_features(listed):
    with pytest.raises(ValueError, match="categorical_features"):
        model(categorical_features=listed).fit(FRAME, Y)


@libraries
def test_holes_and_rows_without_weight(library):
    weights = np.where(FRAME.race == 5, 0, np.arange(ROWS) % 3 + 1.0)
    age = FRAME.age.mask(np.arange(ROWS) % 7 == 0)
    X = FRAME.assign(age=age, smokes=FRAME.smokes.astype(float).mask(weights == 0))
    fitted = model(missing="indicator").fit(library(X), Y, weights)
    names = [*NAMES[:4], "age[missing]", *NAMES[4:9], *NAMES[10:]]
    assert fitted.coef_names_.tolist() == names
    dummies = np.delete(np.insert(DUMMIES, 4, age.isna(), axis=1), 10, axis=1)
    dummies[age.isna(), 3] = np.average(age.dropna(), weights=weights[age.notna()])
    dummies[weights == 0, -1] = np.average(FRAME.smokes, weights=weights)
    expected = plain(dummies, weights=weights)
    assert_close(fitted.coef_, expected.coef_)
    assert_close(fitted.predict_proba(library(X)), expected.predict_proba(dummies))
    assert_close(fitted.predict_proba(X.to_dict("records")), expected.predict_proba(dummies))


@pytest.mark.parametrize("storage", [np.array, sp.csr_array])
def test_holes_in_a_matrix(storage):
    X, holes = DUMMIES[:, 2:5].copy(), np.arange(ROWS) % 9 == 0
    X[holes, 1] = np.nan
    filled = np.insert(np.nan_to_num(X, nan=np.nanmean(X[:, 1])), 2, holes, axis=1)
    fitted = fc.LogisticRegression(missing="indicator", tol=1e-11).fit(storage(X), Y)
    assert_close(fitted.predict_proba(storage(X)), plain(filled).predict_proba(filled))


def test_the_estimator_checks_pass_with_an_indicator():
    check_estimator(fc.LogisticRegression(missing="indicator"), on_skip=None)


@libraries
@pytest.mark.parametrize(("value", "missing"), [(np.nan, "error"), (np.inf, "indicator")])
def test_a_bad_number_is_named(library, value, missing):
    X = FRAME.assign(age=FRAME.age.mask(np.arange(ROWS) == 3, value))
    fitted = model(missing=missing).fit(FRAME, Y)
    with np.errstate(invalid="ignore"):
        X, few = library(X), library(X[:7])
    for call in (
        lambda: fitted.fit(X, Y),
        lambda: fitted.score(X, Y),
        lambda: np.asarray(fitted.predict(few)),
    ):
        with pytest.raises(ValueError, match=r"column 'age', X\[3, 1\] is (NaN|infinity)"):
            call()


@libraries
def test_an_unseen_level(library):
    X = FRAME.assign(town=FRAME.town.mask(np.arange(ROWS) == 200, "Oslo"))
    dummies = DUMMIES.copy()
    dummies[200, 4:8] = 0
    margins = model().fit(FRAME, Y).decision_function(library(X))
    assert_close(margins, plain(DUMMIES).decision_function(dummies))
    with pytest.raises(ValueError, match=r"column 'town', X\[200, 2\] is 'Oslo', a level that"):
        model(C=np.inf).fit(FRAME, Y).score(library(X), Y)


@pytest.mark.parametrize(
    ("settings", "held"),
    [
        ({"C": np.inf}, FIRSTS),
        ({"drop_first": True}, FIRSTS),
        ({"C": np.inf, "fit_intercept": False}, FIRSTS[1:]),
        ({"penalty_factor": {"town": 0}}, [4]),
        ({"C": np.inf, "drop_first": False}, []),
    ],
)
def test_only_a_column_with_a_reference_refuses_an_unseen_level(settings, held):
    fitted, row = model(**settings).fit(FRAME, Y), FRAME.iloc[0].to_dict()
    assert np.flatnonzero(fitted.coef_[0] == 0).tolist() == held
    for first, change in zip(FIRSTS, [{"size": None}, {"town": "Oslo"}, {"race": 3}], strict=True):
        if first in held:
            with pytest.raises(ValueError, match=f"column '{next(iter(change))}'.*reference"):
                fitted.predict(row | change)
        else:
            fitted.predict(row | change)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([1, 2], [1.0, decimal.Decimal(2)]),
        ([1, 2], ["1", "2"]),
        ([False, True], ["false", "True"]),
        (["02139", "3+"], [2139, "3+"]),
        ([1, "3+"], ["1", "3+"]),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        ([0.1, 0.2], np.float32([0.1, 0.2])),
        ([2**60, 2**60 + 1], np.array([2**60, 2**60 + 1], np.uint64)),
        (pd.date_range("2020", periods=2), [datetime.datetime(2020, 1, day) for day in (1, 2)]),
    ],
)
def test_levels_match_by_value(fitted, given):
    found = fc.LogisticRegression().fit(pd.DataFrame({"a": pd.Categorical(fitted)}), [0, 1])
    assert found.predict([{"a": value} for value in given]).tolist() == [0, 1]
    X = pd.DataFrame({"a": pd.Series(given).repeat(20)})
    X = X.astype("category") if X.a.dtype.kind == "M" else X
    assert found.predict(X).tolist() == [0] * 20 + [1] * 20


@pytest.mark.parametrize("value", [1, [1], b"a", datetime.date.min])
@pytest.mark.parametrize("levels", [["a", "b"], ["01", "001"]])
def test_a_value_of_another_kind_is_no_unseen_level(levels, value):
    fitted = fc.LogisticRegression().fit(pd.DataFrame({"a": levels}), [0, 1])
    for X in ({"a": value}, pd.DataFrame({"a": [value] * 20})):
        with pytest.raises(ValueError, match=r"column 'a'"):
            fitted.predict(X)


FRACTIONS = [f"{k / 4}" for k in range(21)]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, lambda c: dd.from_dict(c, 3)])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["12", "7", "n/a"] * 2, "'12' and 'n/a'.*convert it.*categorical_features"),
        (["1.5", " ", "2"] * 2, "read badly"),
        (FRACTIONS, "read badly"),
        (["3", "#DIV/0!", "4"], "read badly"),
        ([f"1.{k:03},5 €" for k in range(21)], "read badly"),
        ([f"id{k}" for k in range(1001)], "identifier"),
    ],
)
def test_text_that_is_no_category_is_refused(frame, words, message):
    X, y = frame({"a": words}), np.arange(len(words)) % 2
    with pytest.raises(ValueError, match=f"column 'a' of X.*{message}"):
        fc.LogisticRegression().fit(X, y)


@pytest.mark.parametrize(
    ("words", "dtype", "listed"),
    [
        (["0", "1", "3+", "n/a"], str, None),
        ([f"{k:05}" for k in range(1000)], str, None),
        (FRACTIONS[:20], str, None),
        (["none", "unknown"], str, None),
        ([*FRACTIONS, "V45"], str, None),
        ([f"({k})" for k in range(21)], str, None),
        ([f"{k}-" for k in range(21)], str, None),
        (FRACTIONS, "category", None),
        ([f"id{k}" for k in range(1001)], str, ["a"]),
    ],
)
def test_other_text_is_a_category(words, dtype, listed):
    X, y = pd.DataFrame({"a": words}, dtype=dtype), np.arange(len(words)) % 2
    fitted = fc.LogisticRegression(categorical_features=listed).fit(X, y)
    assert fitted.categories_["a"].tolist() == sorted(words)


def test_partitions_that_disagree_on_what_a_column_holds():
    X = pd.DataFrame(
        {"a": pd.Series([1, 2, None, 2, "1", "3+"], dtype=object), "b": list("zyzyxx")}
    )
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = dd.from_pandas(X, npartitions=3).astype({"b": "category"})
        fitted = fc.LogisticRegression().fit(lazy, [0, 1] * 3)
    names = ["a[1]", "a[2]", "a[3+]", "a[missing]", "b[x]", "b[y]", "b[z]"]
    assert fitted.coef_names_.tolist() == names
    assert_close(fitted.coef_, plain(X, [0, 1] * 3).coef_)


def test_odd_dictionaries_and_names():
    column = pa.DictionaryArray.from_arrays([0, 1, 2, 3, 4, None], [3.5, None, 1.0, np.nan, 3.5])
    X = pa.table([column, pa.nulls(6, pa.string())], names=["a", "a"])
    names = fc.LogisticRegression().fit(X, [0, 1] * 3).coef_names_
    assert names.tolist() == ["x0[3.5]", "x0[1]", "x0[missing]", "x1[missing]"]
    column = pa.DictionaryArray.from_arrays([0, 1], [7, 2])
    assert plain(pa.table({"a": column}), [0, 1]).categories_["a"].tolist() == [7, 2]
    X = pd.DataFrame([["missing", 1.0], [None, 2.0]], columns=["a", "a"])
    fitted = fc.LogisticRegression().fit(X, [0, 1])
    assert fitted.coef_names_.tolist() == ["x0['missing']", "x0[missing]", "x1"]
    assert fitted.predict(X).tolist() == [0, 1]


@pytest.mark.parametrize("estimator", [fc.LogisticRegression, fc.LinearSVC])
def test_a_huge_column_is_named(estimator):
    with pytest.raises(ValueError, match="column 'age' of X"):
        estimator().fit(FRAME.assign(age=FRAME.age * 1e305), Y)


def test_codes_are_read_in_place_and_levels_make_no_objects():
    levels = pd.Index([f"u{k}" for k in range(70_000)], dtype="string[pyarrow]")
    X = pd.DataFrame({"a": pd.Categorical.from_codes(np.arange(140_000) // 2, levels)})
    reader, y = fc.LogisticRegression(), np.arange(140_000) % 2
    tracemalloc.start()
    rows = reader._read(X, y, None, None, None)[0]
    objects = len(tracemalloc.take_snapshot().traces)
    tracemalloc.stop()
    assert objects < 10_000
    assert np.shares_memory(rows.matrix.fields[0].codes, X.a.array.codes)
    assert reader._schema[69_999] == "a[u69999]"


def test_a_warm_start_does_not_mix_up_levels():
    fitted = model(warm_start=True).fit(FRAME, Y)
    assert fitted.fit(FRAME, Y).n_iter_[0] <= 1
    X = FRAME.assign(race=FRAME.race.replace(2, 9))
    np.testing.assert_array_equal(fitted.fit(X, Y).coef_, model().fit(X, Y).coef_)


def test_a_separating_level_is_named():
    with pytest.warns(UserWarning, match=r"along 'race\[7\]'"):
        model(C=np.inf, tol=None).fit(FRAME, Y | (FRAME.race == 7))


def test_dicts_are_read_by_name():
    fitted, records = model().fit(FRAME, Y3), FRAME.iloc[:, ::-1].assign(id=0).to_dict("records")
    for method in ("decision_function", "predict", "predict_proba", "predict_log_proba"):
        expected = getattr(fitted, method)(FRAME)
        assert_close(getattr(fitted, method)(records), expected)
        assert_close(getattr(fitted, method)(records[3]), expected[3:4])
    assert fitted.score(records, Y3) == fitted.score(FRAME, Y3)
    fitted.coef_[:] = 0
    assert_close(fitted.decision_function(records[0])[0], fitted.intercept_)
    numeric = plain(FRAME[["age", "race"]])
    assert_close(numeric.predict_proba(records), numeric.predict_proba(FRAME[["age", "race"]]))
    for second, message in [
        ({"age": 3}, r"X\[1\] has no key 'size'"),
        (records[1] | {"age": "old"}, r"column 'age', X\[1, 1\] is 'old'"),
        (records[1] | {"age": None}, r"column 'age', X\[1, 1\] is NaN"),
        ([1], r"X\[1\] is \[1\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            fitted.predict([records[0], second])
    with pytest.raises(ValueError, match="no column names"):
        plain(DUMMIES).predict(records)


@pytest.mark.parametrize("library", ["pandas", "dask"])
def test_an_offset_cannot_be_forgotten(library):
    X, offset = LIBRARIES[library](FRAME), np.linspace(-1, 1, 3 * ROWS).reshape(-1, 3)
    fitted = model(tol=None).fit(X, Y3, offset=offset)
    for call in (fitted.predict, fitted.predict_proba, lambda X: fitted.score(X, Y3)):
        with pytest.raises(ValueError, match="offset=0"):
            call(X)
    assert_close(
        fitted.decision_function(X, offset=0), DUMMIES @ fitted.coef_.T + fitted.intercept_
    )
    assert fitted.fit(X, Y3, offset=0).score(X, Y3) > 0


@pytest.mark.parametrize("library", ["pandas", "polars", "dask"])
def test_a_summary_leaves_out_the_reference_levels(library):
    X, kept = LIBRARIES[library](FRAME), np.delete(np.arange(12), FIRSTS)
    summary = model(C=np.inf).fit(X, Y).summary(X, Y)
    expected = sm.Logit(Y, np.c_[DUMMIES[:, kept], np.ones(ROWS)]).fit(disp=0)
    assert summary.terms == (*np.array(NAMES)[kept], "intercept")
    assert not summary.collinear and summary.n_params == 10
    np.testing.assert_allclose(
        [summary.coef, summary.std_err], [expected.params, expected.bse], 1e-6
    )


@pytest.mark.parametrize("library", ["pandas", "dask"])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_summary_compares_with_its_base(library, classes):
    X, codes = LIBRARIES[library](FRAME[["age", "smokes"]]), Y3.clip(0, classes - 1)
    offset = np.linspace(0, 1, ROWS * 3).reshape(-1, 3) ** [1, 2, 3]
    offset, moved = (
        (offset[:, 0], -offset[:, 0]) if classes == 2 else (offset, offset[:, [2, 0, 1]])
    )
    fitted = fc.LogisticRegression(C=np.inf).fit(X, codes, offset=offset)
    y = (codes + 1) % classes
    expected = fc.LogisticRegression(C=np.inf).fit(X, y, offset=moved).summary(X, y, offset=moved)
    ordered = pd.Series(pd.Categorical(codes, [9, *range(classes)[::-1]]))
    for y, base in (codes, classes - 1), (ordered, None):
        summary = fitted.summary(X, y, offset=offset, base=base)
        assert summary.classes.tolist() == [classes - 1, *range(classes - 1)]
        assert_close([summary.coef, summary.std_err], [expected.coef, expected.std_err])
    with pytest.raises(ValueError, match="base must be one of"):
        fitted.summary(X, codes, offset=offset, base=9)


def test_a_summary_needs_a_fit_that_nothing_holds_back():
    free = model(C=3.0, penalty_factor=np.zeros(5)).fit(FRAME, Y).summary(FRAME, Y)
    assert_close(free.coef, model(C=np.inf).fit(FRAME, Y).summary(FRAME, Y).coef)
    for settings in ({"bounds": (-9, 9)}, {"penalty_factor": {"age": np.inf}}):
        with pytest.raises(ValueError, match="would not hold"):
            model(C=np.inf, **settings).fit(FRAME, Y).summary(FRAME, Y)
