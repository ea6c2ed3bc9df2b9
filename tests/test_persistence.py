import datetime as dt
import decimal
import enum
import fractions
import io
import json
import os
import pickle
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcvx as fc
from fastcvx import persistence

SAVED = Path(__file__).with_name("saved")
ROWS = pd.DataFrame({"größe": np.arange(24) % 7, "age": np.arange(24) % 5 / 4})
CODES = np.arange(24) % 7 // 3 ^ (np.arange(24) % 11 == 0)
WORDS = [[{"w": w, "n": len(w)} for w in s.split()] for s in ("a café shuts", "the dog", "it runs")]
TAGS = [["B-NP", "I-NP", "O"], ["B-NP", "I-NP"], ["B-NP", "O"]]
LETTERS = [np.eye(3)[word] for word in ([0, 1], [1, 1, 2], [2, 0])]
# What each file in saved/ was fitted with and on.
EXAMPLES = {
    "LogisticRegression": ({"C": np.inf}, ROWS, np.array(["no", "oui", "да"])[np.arange(24) % 3]),
    "LogisticRegressionCV": (
        {"Cs": [0.1, 10.0], "cv": model_selection.KFold(2, shuffle=True, random_state=1)},
        ROWS,
        CODES > 0,
    ),
    "LinearSVC": ({"loss": "hinge", "class_weight": {1: 2.5}}, ROWS.to_numpy(), CODES),
    "ChainSVM": ({"C": 1.0, "position_weights": True}, LETTERS, ["ab", "bbç", "ça"]),
    "ChainCRF": (
        {"all_possible_states": False, "allowed_transitions": fc.bio_transitions(TAGS[0])},
        WORDS,
        TAGS,
    ),
}


def fit_example(name, **changes):
    options, X, y = EXAMPLES[name]
    return getattr(fc, name)(**options | changes).fit(X, y)


def answers(model, X):
    """Every kind of prediction, as JSON would hold it."""
    if hasattr(model, "predict_nbest"):
        ranked = model.predict_nbest(X, 2)
        return model.predict(X), [score for paths in ranked for _, score in paths]
    return model.predict(X).tolist(), model.decision_function(X).ravel().tolist()


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if sparse.issparse(ours):
        assert_same(ours.toarray(), theirs.toarray())
    elif isinstance(ours, np.ndarray):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype == object:
            assert_same(ours.tolist(), theirs.tolist())
        np.testing.assert_array_equal(ours, theirs)
    elif isinstance(ours, dict):
        assert sorted(map(repr, ours)) == sorted(map(repr, theirs))
        for key in ours:
            assert_same(ours[key], theirs[key])
    elif isinstance(ours, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif hasattr(ours, "fit") or hasattr(ours, "get_n_splits"):
        assert_same(vars(ours), vars(theirs))
    else:
        assert ours == theirs


@pytest.fixture(scope="module")
def round_trip(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model"

    def run(model):
        fc.save(model, path)
        return fc.load(path)

    return run


@pytest.fixture
def file(tmp_path):
    fc.save(fit_example("LinearSVC"), tmp_path / "model.npz")
    return tmp_path / "model.npz"


def rewrite(path, change):
    with np.load(path) as archive:
        arrays = dict(archive)
    description = json.loads(arrays["model"].tobytes())
    change(description, arrays)
    np.savez(path, **arrays | {"model": np.frombuffer(json.dumps(description).encode(), np.uint8)})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in EXAMPLES),
        ("LogisticRegression", {"C": 1, "l1_ratio": np.float32(0.5), "class_weight": "balanced"}),
        ("LogisticRegressionCV", {"refit": False, "Cs": np.logspace(-1, 1, 3)}),
        ("LogisticRegressionCV", {"cv": [(np.arange(12), range(12, 24))]}),
        ("ChainSVM", {"all_possible_states": False}),
        ("ChainCRF", {"all_possible_states": True, "l1_ratio": 0.5}),
    ],
)
def test_every_attribute_comes_back(round_trip, name, changes):
    """This fails when an estimator gains an attribute that the format does not list."""
    model, X = fit_example(name, **changes), EXAMPLES[name][1]
    loaded = round_trip(model)
    assert_same(loaded, model)
    assert answers(loaded, X) == answers(model, X)


def test_a_linear_model_stores_its_weights_once(file):
    model = fc.LogisticRegression().fit(np.eye(3, 20_000), [0, 1, 2])
    fc.save(model, file)
    assert file.stat().st_size < 1.1 * model.coef_.nbytes
    model.coef_ = 2 * model.coef_
    fc.save(model, file)
    np.testing.assert_array_equal(fc.load(file).result_.x, model.result_.x)


def test_every_estimator_is_covered():
    estimators = {name for name in fc.__all__ if hasattr(getattr(fc, name), "fit")}
    assert estimators == set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
@pytest.mark.parametrize("version", [1, 2])
def test_files_of_each_version_still_open(name, version):
    """The files are never written again. Their answers were recorded when they were."""
    options, X, y = EXAMPLES[name]
    model = fc.load(SAVED / f"{name}-{version}.npz")
    labels, scores = answers(model, X)
    expected = json.loads((SAVED / f"answers-{version}.json").read_text(encoding="utf-8"))[name]
    assert labels == expected["labels"]
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-9, atol=1e-12)
    assert model.result_.success and model.result_.fun == expected["fun"]
    assert_same({key: getattr(model, key) for key in options}, options)
    assert set(vars(model)) == set(vars(fit_example(name)))
    assert model.fit(X, y).result_.fun == pytest.approx(expected["fun"], rel=0.02)


@pytest.fixture(scope="module")
def old_pickles():
    """Release 0.1.0 wrote them, with their inputs and answers. scikit-learn's objects are stored
    as calls of their constructors, so that any version of it opens the file."""
    return pickle.loads((SAVED / "pickles-0.1.0.pkl").read_bytes())


@pytest.mark.parametrize("name", [*EXAMPLES, "pipeline", "feature map", "path", "summary"])
def test_pickles_of_the_first_release_still_open(name, old_pickles):
    pickled, X, expected = old_pickles[name]
    model = pickle.loads(pickled)
    for member, then in expected.items():
        now = getattr(model, member)
        now = now(X) if callable(now) else now
        if member == "predict":
            assert list(now) == list(then)
        else:
            for pair in zip(now, then, strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-9, atol=1e-12)
    assert str(model)


TABLE = ROWS.assign(
    age=ROWS.age.mask(CODES == 1),
    town=np.array(["Łódź", "02139", None])[np.arange(24) % 3],
    band=pd.cut(np.arange(24) % 4, [-1, 1, 3]),
)
TABLE_SETTINGS = {"categorical_features": ["größe"], "missing": "indicator", "drop_first": True}
SHAPE = {"penalty_factor": np.array([1, 0.5, 2, 1]), "bounds": {"age": (-np.inf, 0.0)}}
# What each file of a table in saved/ was fitted with. The logistic ones also had this offset.
TABLE_EXAMPLES = {
    "LogisticRegression": TABLE_SETTINGS | SHAPE | {"standardize": True},
    "LogisticRegressionCV": TABLE_SETTINGS | {"Cs": [0.1, 10.0], "cv": 2, "rule": "1se"},
    "LinearSVC": TABLE_SETTINGS,
}
OFFSET = np.arange(24) % 2 / 2


def table_arguments(name):
    return {} if name == "LinearSVC" else {"offset": OFFSET}


def fit_table(name):
    return getattr(fc, name)(**TABLE_EXAMPLES[name]).fit(TABLE, CODES > 0, **table_arguments(name))


def table_margins(model):
    """Of the table, and of its rows as dicts."""
    arguments = table_arguments(type(model).__name__)
    forms = TABLE, TABLE.to_dict("records")
    return [model.decision_function(X, **arguments).tolist() for X in forms]


@pytest.mark.parametrize("name", TABLE_EXAMPLES)
def test_version_2_tables_still_open(name):
    expected = json.loads((SAVED / "answers-2.json").read_text(encoding="utf-8"))[f"{name}-table"]
    pickled = pickle.loads((SAVED / "tables-2.pkl").read_bytes())[name]
    for model in fc.load(SAVED / f"{name}-table-2.npz"), pickled:
        np.testing.assert_allclose(table_margins(model), [expected["scores"]] * 2, 1e-9, 1e-12)
        assert model.coef_names_.tolist() == expected["names"]
        assert_same(
            {key: getattr(model, key) for key in TABLE_EXAMPLES[name]}, TABLE_EXAMPLES[name]
        )
        assert set(vars(model)) == set(vars(fit_table(name)))
        with pytest.raises(ValueError, match="offset=0" if table_arguments(name) else "reference"):
            model.predict(TABLE.assign(town="Oslo"))


def test_an_upgraded_search_keeps_its_meaning(old_pickles):
    pickled = pickle.loads(old_pickles["LogisticRegressionCV"][0])
    for model in pickled, fc.load(SAVED / "LogisticRegressionCV-1.npz"):
        assert (clone(model).scoring, model.rule, model.missing) == ("accuracy", "best", "error")
        assert model.C_1se_ <= model.C_ and model.categories_ == {}


def test_a_version_1_model_reads_categories_as_the_numbers_that_it_saw():
    model = fc.load(SAVED / "LogisticRegression-1.npz")
    X = ROWS.astype({"größe": "category", "age": str})
    assert answers(model, X) == answers(model, ROWS)


@pytest.mark.parametrize(
    "levels",
    [
        [True, False],
        [-np.inf, 0.5],
        [b"a", b"b"],
        [(1, "a"), (2, "b")],
        [decimal.Decimal("0.1"), decimal.Decimal(2)],
        pd.date_range("2020", periods=2, tz="UTC"),
        pd.period_range("2020", periods=2),
        pd.interval_range(0, 2),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_levels_and_their_settings_come_back(round_trip, levels):
    X = pd.DataFrame({"a": pd.Categorical([*levels, None]), "b": [1, 2, 2]})
    settings = {
        "categorical_features": X.columns[1:],
        "penalty_factor": pd.Series([1.0, 2], X.columns),
    }
    model = fc.LogisticRegression(**settings).fit(X, [0, 1, 1])
    loaded = round_trip(model)
    assert_same(loaded.categories_, model.categories_)
    assert answers(loaded, X) == answers(model, X)
    assert all(getattr(loaded, name).equals(value) for name, value in settings.items())


@pytest.mark.parametrize("name", TABLE_EXAMPLES)
def test_a_table_model_comes_back(round_trip, name):
    model = fit_table(name)
    for loaded in round_trip(model), pickle.loads(pickle.dumps(model)):
        assert_same(loaded, model)
        assert_same(loaded._schema.__reduce__()[1], model._schema.__reduce__()[1])


def test_a_loaded_model_gives_its_summary(round_trip):
    X, y = np.c_[[-1, 0, 0, 1]], [0, 0, 1, 1]
    with pytest.warns(ConvergenceWarning):
        model = fc.LogisticRegression(C=np.inf).fit(X, y)
    assert_same(round_trip(model), model)
    assert str(round_trip(model).summary(X, y)) == str(model.summary(X, y))


DAYS = pd.date_range("2020-02-28", periods=2)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-1, 2**63 - 1]),
        np.array([0.5, 1.5], np.float32),
        np.array([b"a", b"\xff"]),
        np.array(["a", "b\0"], np.dtypes.StringDType()),
        np.array(["", "\ud83d\ude00\0"], object),
        np.array([2**70, 2**70 + 1], object),
        np.array([dt.date(2020, 1, 1), dt.date(2021, 1, 1)]),
        np.array([dt.datetime(2020, 1, 1, hour, tzinfo=dt.UTC) for hour in (1, 2)]),
        np.array([dt.time(1), dt.time(2)]),
        np.array([decimal.Decimal("1.10"), fractions.Fraction(7, 3)]),
        np.array([uuid.UUID(int=1), uuid.UUID(int=2)]),
        DAYS.to_numpy(),
        DAYS.tz_localize(dt.timezone(dt.timedelta(hours=2))).to_numpy(object),
        DAYS.to_period("D").to_numpy(),
        (DAYS - DAYS[0]).to_numpy(object),
        np.array(pd.cut([1, 9], 2)),
    ],
    ids=lambda labels: ascii(labels[-1])[:24],
)
def test_label_types(round_trip, labels):
    model = fc.LogisticRegression().fit([[0], [1]], labels)
    assert_same(round_trip(model).predict([[0], [1]]), model.classes_)
    chain = fc.ChainCRF().fit([np.eye(2)], [list(labels)])
    assert_same(round_trip(chain).predict([np.eye(2)]), chain.predict([np.eye(2)]))


ATOMS = st.integers() | st.text() | st.binary() | st.floats(allow_nan=False) | st.booleans()
LABELS = st.recursive(ATOMS, lambda inner: st.tuples(inner, inner | st.none()), max_leaves=3)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    labels=st.lists(LABELS, min_size=2, max_size=4, unique=True),
    keys=st.lists(st.text(), min_size=4, max_size=4),
)
def test_any_labels_and_feature_names(round_trip, labels, keys):
    X = [[{key: 1} for key in keys[: len(labels)]]]
    model = fc.ChainCRF().fit(X, [labels])
    assert_same(round_trip(model), model)


@pytest.mark.parametrize("make", [np.random.RandomState, np.random.default_rng])
def test_a_generator_goes_on_where_it_was(round_trip, make):
    model = fit_example("LinearSVC", random_state=make(3))
    model.random_state.normal()
    loaded = round_trip(model).random_state
    assert loaded.normal(size=3).tolist() == model.random_state.normal(size=3).tolist()


@pytest.mark.parametrize("name", persistence._SPLITTERS)
def test_splitters(round_trip, name):
    arguments = {"LeavePOut": [2], "LeavePGroupsOut": [2], "PredefinedSplit": [CODES % 2]}
    model = fit_example("LogisticRegressionCV")
    model.cv = getattr(model_selection, name)(*arguments.get(name, []))
    assert_same(round_trip(model).cv, model.cv)


class Colour(enum.IntEnum):
    RED, BLUE = 1, 2


class LinearSVC(fc.LinearSVC):
    pass


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fit_example("ChainSVM", feature_map=StandardScaler()), "feature_map holds"),
        (lambda: fit_example("LogisticRegressionCV", scoring=lambda m, X, y: 0), "scoring holds"),
        (lambda: fc.ChainCRF().fit([np.eye(2)], [list(Colour)]), "classes_ holds a Colour"),
        (lambda: make_pipeline(fc.LinearSVC()), "model holds a Pipeline"),
        (lambda: LinearSVC().fit(ROWS, CODES), "model holds"),
    ],
)
def test_code_is_refused_and_the_old_file_kept(file, make, message):
    before = file.read_bytes()
    with pytest.raises(ValueError, match=message + ".*skops or pickle"):
        fc.save(make(), file)
    with pytest.raises(NotFittedError):
        fc.save(fc.ChainCRF(), file)
    assert file.read_bytes() == before


def test_a_full_disk_leaves_the_old_file_and_no_other(file, monkeypatch):
    def fail(stream, **arrays):
        stream.write(b"PK")
        raise OSError("no space left")

    before = file.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(OSError, match="no space"):
        fc.save(fc.load(file), file)
    assert file.read_bytes() == before and list(file.parent.iterdir()) == [file]


def test_a_killed_save_leaves_the_old_file(file):
    script = (
        "import os, sys, fastcvx as fc; model = fc.load(sys.argv[1]).set_params(C=7)\n"
        "os.fsync = lambda descriptor: os._exit(9); fc.save(model, sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, file]).returncode == 9
    assert fc.load(file).C == 1


@pytest.mark.skipif(os.name != "posix", reason="needs modes and symbolic links")
def test_a_save_keeps_the_mode_and_follows_links(file):
    file.chmod(0o600)
    (link := file.with_name("link")).symlink_to(file)
    fc.save(fc.load(link).set_params(C=7), link)
    assert link.is_symlink() and fc.load(file).C == 7 and file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(ValueError, match="not a regular file"):
        fc.save(fc.load(file), file.parent)


def test_damage_is_an_error_or_harmless(file):
    whole, model, rng = file.read_bytes(), fc.load(file), np.random.default_rng(0)
    for place in rng.integers(len(whole), size=200):
        file.write_bytes(whole[:place])
        with pytest.raises(ValueError, match="truncated or damaged"):
            fc.load(file)
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 4]) + whole[place + 1 :])
        try:
            loaded = fc.load(file)
        except ValueError as error:
            assert "truncated or damaged" in str(error)
        else:
            assert_same(loaded, model)


def test_foreign_files(file):
    arrays = io.BytesIO()
    np.savez(arrays, weights=np.ones(3))
    for content in b"", b"a,b\n1,2\n", pickle.dumps(fc.load(file)), arrays.getvalue():
        file.write_bytes(content)
        with pytest.raises(ValueError, match="not a model saved by fastcvx"):
            fc.load(file)
    with pytest.raises(FileNotFoundError):
        fc.load(file.with_name("missing"))


def test_a_newer_file(file):
    rewrite(file, lambda description, _: description.update(version=3, written_by="9.1"))
    with pytest.raises(ValueError, match=r"version 3, from fastcvx 9\.1.*upgrade"):
        fc.load(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda d, _: d.update(estimator="Popen"),
        lambda d, _: d["fitted"].pop("coef_"),
        lambda d, _: d["settings"].update(C={"splitter": ["GridSearchCV", {"dict": [[], []]}]}),
        lambda d, _: d["settings"].update(C={"eval": ["1"]}),
        lambda d, _: d["fitted"].update(coef_={"sparse": [[1, 1], [1.0], [5], [0, 1]]}),
        lambda _, arrays: arrays.update(array_0=np.array([print], object)),
    ],
)
def test_only_what_the_format_lists_is_built(file, change):
    rewrite(file, change)
    with pytest.raises(ValueError, match="not a model saved by fastcvx"):
        fc.load(file)


def test_a_header_cannot_ask_for_more_memory_than_the_file_holds(file):
    with zipfile.ZipFile(file, "w") as archive, archive.open("model.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match="does not hold an array"):
        fc.load(file)
