"""The plumbing of the chain estimators, through ChainSVM."""

import enum
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.kernel_approximation import Nystroem
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures

import fastcvx as fc

Colour = enum.IntEnum("Colour", "RED GREEN BLUE")


def words(count=30, seed=0):
    """Small whole numbers, so that every dtype holds them. Lengths 0 to 4."""
    rng = np.random.default_rng(seed)
    codes = [rng.integers(3, size=i % 5) for i in range(count)]
    X = [np.eye(3, 5)[row] * 2 + (rng.random((len(row), 5)) < 0.3) for row in codes]
    return X, ["".join("abc"[k] for k in row) for row in codes]


X, Y = words()


def assert_same_model(first, second):
    a, b = first.result_, second.result_
    assert abs(a.fun - b.fun) <= a.gap + b.gap + 1e-9


def unaligned(x):
    return np.frombuffer(b"0" + x.tobytes(), offset=1).reshape(x.shape)


def split_and_shuffled(x):
    """CSR with each entry as two halves, and the columns falling."""
    indices = np.tile(np.arange(5)[::-1], 2 * len(x))
    data = np.tile(x[:, ::-1] / 2, 2).ravel()
    return sparse.csr_array((data, indices, 10 * np.arange(len(x) + 1)), shape=x.shape)


FORMS = {
    **{kind: lambda x, kind=kind: x.astype(kind) for kind in ("u1", ">i4", ">f8", "f2", "g", "O")},
    **{kind: lambda x, kind=kind: sparse.coo_array(x).asformat(kind) for kind in ("csr", "csc")},
    "coo": sparse.coo_matrix,
    "duplicates": split_and_shuffled,
    "mixed": lambda x: sparse.lil_array(x) if len(x) == 2 else x,
    "lists": np.ndarray.tolist,
    "fortran": np.asfortranarray,
    "strided": lambda x: x.repeat(2, axis=1)[:, ::2],
    "unaligned": unaligned,
    "nullable": lambda x: pd.DataFrame(x, columns=list("vwxyz")).astype("Int64"),
    "dicts": lambda x: [{f"f{j}": value for j, value in enumerate(row)} for row in x],
}


@pytest.mark.parametrize("all_possible_states", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_numbers_gives_the_same_model(form, all_possible_states):
    model = fc.ChainSVM(tol=1e-6, all_possible_states=all_possible_states)
    given = [FORMS[form](x) for x in X]
    plain, other = clone(model).fit(X, Y), model.fit(given, Y)
    assert_same_model(plain, other)
    assert other.predict(given) == plain.predict(X)


def test_large_arrays_of_mostly_zeros_are_their_sparse_form():
    rng = np.random.default_rng(0)
    y = [rng.integers(3, size=n) for n in (0, 5, 3000, 0, 1, *[9] * 100)]
    X = [(rng.random((len(codes), 300)) < 0.05) + np.eye(3, 300, dtype="f4")[codes] for codes in y]
    model, as_csr = fc.ChainSVM(loss="hamming"), list(map(sparse.csr_array, X))
    np.testing.assert_array_equal(clone(model).fit(X, y).coef_, model.fit(as_csr, y).coef_)
    assert model.predict(X) == model.predict(as_csr)
    X[2][2999, 7] = np.nan
    with pytest.raises(ValueError, match=r"X\[2\]\[2999, 7\] is NaN"):
        model.fit(X, y)


def brute_force(model, x):
    """The best labels by enumeration, from the public attributes alone."""
    coef = model.coef_ if model.position_weights else [model.coef_]
    coef = [part.toarray() if sparse.issparse(part) else part for part in coef]
    tables = model.transition_.reshape(-1, 3, 3)

    def score(path):
        total = model.start_[path[0]] + model.end_[path[-1]]
        for i, k in enumerate(path):
            total += coef[min(i, len(coef) - 1)][k] @ x[i] + model.intercept_[k]
            total += tables[min(i - 1, len(tables) - 1)][path[i - 1], k] if i else 0
        return total

    ranked = sorted(itertools.product(range(3), repeat=len(x)), key=score, reverse=True)
    return [("".join(model.classes_[list(path)]), score(path)) for path in ranked]


@pytest.mark.parametrize("position_weights", [False, True])
@pytest.mark.parametrize("all_possible_states", [True, False])
def test_predictions_follow_the_public_attributes(
    each_build, position_weights, all_possible_states
):
    model = fc.ChainSVM(position_weights=position_weights, all_possible_states=all_possible_states)
    model = pickle.loads(pickle.dumps(model.fit(X, Y)))
    assert model.transition_.shape == ((3, 3, 3) if position_weights else (3, 3))
    model.transition_ = np.random.default_rng(0).normal(size=model.transition_.shape)
    new = [np.random.default_rng(n).normal(size=(n, 5)) for n in (1, 2, 6)]
    expected = [brute_force(model, x) for x in new]
    for inputs in (new, [sparse.csr_array(x) for x in new]):
        assert model.predict(inputs) == [ranked[0][0] for ranked in expected]
        for found, ranked in zip(model.predict_nbest(inputs, 10), expected, strict=True):
            assert dict(found) == pytest.approx(dict(ranked[:10]))


def test_short_sequences_decode_as_they_do_alone():
    model = fc.ChainSVM().fit(X, Y)
    assert model.predict(X[:3]) == [model.predict([x])[0] for x in X[:3]]
    assert model.predict([[], X[0]]) == ["", ""] and model.predict([]) == []
    assert model.predict_nbest([X[0]], 3) == [[("", 0.0)]]


def test_a_lexicon_without_the_length_falls_back():
    model = fc.ChainSVM().fit(X, Y)
    assert model.predict(X[2:4], lexicon=["cc", "zzz"]) == ["cc", model.predict(X[3:4])[0]]


@pytest.mark.parametrize(
    "labels",
    [
        [0, 5, -2],
        ["é", "猫", "B-NP"],
        ["a", "a\0", ""],
        [(1, 2), (1, 3), ()],
        [(), 1, "1"],
        [0.5, 1.0, np.inf],
        [2**70, 2**63, -1],
        list(Colour),
        [b"a", b"b", b"c"],
    ],
)
def test_labels_come_back_as_given(labels):
    y = [[labels["abc".index(letter)] for letter in word] for word in Y]
    model = fc.ChainSVM(C=10).fit(X, y)
    predicted = model.predict(X)
    assert predicted == y and model.score(X, y) == 1
    assert list(map(type, predicted[4])) == list(map(type, y[4]))


def test_str_in_gives_str_out():
    y = [word.translate({97: "é", 98: "\0", 99: "😀"}) for word in Y]
    assert fc.ChainSVM(C=10).fit(X, y).predict(X) == y


@settings(derandomize=True, max_examples=10, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=25, max_size=25))
def test_weights_count_as_repeats(counts):
    counts = [1] * 5 + counts
    repeated = [i for i, count in enumerate(counts) for _ in range(count)]
    model = fc.ChainSVM(tol=1e-5, all_possible_states=False)
    weighted = clone(model).fit([*X, np.ones((9, 5))], [*Y, "z" * 9], sample_weight=[*counts, 0])
    assert_same_model(weighted, model.fit([X[i] for i in repeated], [Y[i] for i in repeated]))
    assert weighted.classes_.tolist() == list("abc")


def test_score_is_the_share_of_positions():
    model = fc.ChainSVM(C=10).fit(X, Y)
    assert model.score(X[3:5], [Y[3], "zzzz"]) == pytest.approx(3 / 7)
    assert model.score(X[3:5], [Y[3], "zzzz"], sample_weight=[4, 1]) == pytest.approx(12 / 16)


def test_a_refit_is_a_fresh_fit():
    model = fc.ChainSVM().fit([FORMS["dicts"](x) for x in X], Y).fit(*words(seed=1))
    np.testing.assert_array_equal(model.coef_, fc.ChainSVM().fit(*words(seed=1)).coef_)
    assert model.vocabulary_ is None


@pytest.mark.parametrize("form", ["u1", "csr", "dicts"])
@pytest.mark.parametrize(
    "options", [{}, {"all_possible_states": False, "position_weights": True}, {"solver": "sgd"}]
)
def test_a_warm_start_begins_at_the_last_weights(form, options):
    given = [FORMS[form](x) for x in X]
    model = fc.ChainSVM(warm_start=True, **options).fit(given, Y)
    first = model.result_
    second = model.fit(given[::-1], Y[::-1]).result_
    assert second.history["fun"][0] == pytest.approx(first.fun)
    assert second.success and second.fun - second.gap <= first.fun
    assert model.fit(given, [word.replace("a", "z") for word in Y]).result_.success


@pytest.mark.parametrize("feature_map", [PolynomialFeatures(), OneHotEncoder()])
def test_a_feature_map_equals_mapping_by_hand(feature_map):
    X, y = words(400)
    fitted = clone(feature_map).fit(np.vstack(X))
    mapped = [fitted.transform(x) if len(x) else [] for x in X]
    model, by_hand = fc.ChainSVM(feature_map=feature_map).fit(X, y), fc.ChainSVM().fit(mapped, y)
    np.testing.assert_allclose(model.coef_, by_hand.coef_)
    assert model.predict(X) == by_hand.predict(mapped) and model.predict([[]]) == [""]
    assert not hasattr(feature_map, "n_features_in_")


def test_model_selection():
    assert cross_val_score(fc.ChainSVM(), X, Y, cv=3).min() > 0.9
    model = fc.ChainSVM(C=1, feature_map=Nystroem(n_components=15, random_state=0))
    search = GridSearchCV(model, {"feature_map__gamma": [0.1, 1e-9]}, cv=2).fit(X, Y)
    assert search.best_params_ == {"feature_map__gamma": 0.1}
    assert pickle.loads(pickle.dumps(search)).predict(X) == search.predict(X)


def test_a_million_features_make_a_small_model():
    columns = np.array([0, 17, 500_000, 999_998, 999_999])
    parts = [sparse.csr_array(x) for x in X]
    wide = [
        sparse.csr_array((x.data, columns[x.indices], x.indptr), (x.shape[0], 10**6)) for x in parts
    ]
    model, narrow = (fc.ChainSVM(all_possible_states=False).fit(Z, Y) for Z in (wide, X))
    assert model.coef_.shape == (3, 10**6) and model.coef_.nnz <= 15
    np.testing.assert_allclose(model.coef_[:, columns].toarray(), narrow.coef_.toarray())
    assert model.predict(wide) == narrow.predict(X)


def test_unseen_dict_keys_are_ignored():
    given = [FORMS["dicts"](x) for x in X]
    model = fc.ChainSVM().fit(given, Y)
    assert model.predict([[{**row, "new": "a"} for row in x] for x in given]) == model.predict(
        given
    )
    assert len(model.predict([[{"new": 1}, {}]])[0]) == 2


@pytest.mark.parametrize("all_possible_states", [True, False])
@pytest.mark.parametrize("blank", [np.zeros((2, 0)), np.zeros((2, 3)), [{}, {}]])
def test_no_features_at_all(blank, all_possible_states):
    model = fc.ChainSVM(all_possible_states=all_possible_states).fit([blank] * 2, ["ab"] * 2)
    assert model.predict([blank]) == ["ab"]


def broken(kind, **parts):
    matrix = sparse.csr_array(np.eye(2)).asformat(kind)
    for name, value in parts.items():
        setattr(matrix, name, np.array(value, np.int32))
    return matrix


I2 = np.eye(2)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([I2, [[0, 0], [np.nan, 0]]], ["ab"] * 2, r"X\[1\]\[1, 0\] is NaN"),
        ([I2, sparse.csr_array([[0, 0], [0, np.inf]])], ["ab"] * 2, r"X\[1\]\[1, 1\] is infinity"),
        ([I2 * 1e200], ["ab"], r"X\[0\]\[0, 0\] is 1e\+200"),
        ([I2, np.eye(2, 3)], ["ab"] * 2, r"X\[1\] has 3 features, but X\[0\] has 2"),
        ([I2, [[0, 1], [0]]], ["ab"] * 2, r"X\[1\] must be a \(length, n_features\) matrix"),
        ([I2 * 1j], ["ab"], r"X\[0\].*complex"),
        ([np.ma.masked_equal(I2, 0)], ["ab"], r"X\[0\].*masked"),
        ([pd.DataFrame([[1, None], [0, 1]], dtype="Int64")], ["ab"], r"X\[0\]"),
        (I2, "ab", r"for one sequence, pass \[X\]"),
        (None, ["ab"], "X must be a list of sequences"),
        ([I2, broken("csr", indices=[0, 2])], ["ab"] * 2, r"X\[1\] is malformed: an index"),
        ([I2, broken("csr", indices=[-1, 0])], ["ab"] * 2, r"X\[1\] is malformed: an index"),
        ([I2, broken("csr", indptr=[0, 3, 2])], ["ab"] * 2, r"X\[1\] is malformed: its indptr"),
        ([broken("csr", indptr=[0, 1, 9])], ["ab"], r"X\[0\] is malformed: its indptr"),
        ([broken("csc", indices=[0, 10**9])], ["ab"], r"X\[0\]"),
        ([broken("coo", row=[0, 10**9])], ["ab"], r"X\[0\]"),
        ([], [], "X has no positions"),
        ([[], np.zeros((0, 2))], ["", ""], "every sequence is empty"),
        ([I2], ["ab", "ab"], "y has 2 sequences but X has 1"),
        ([I2, I2], ["ab", "abc"], r"y\[1\] has 3 labels but X\[1\] has 2 rows"),
        ([I2, I2], [0, 1], r"y\[0\] must be a flat sequence"),
        ([I2], None, "y must be a list of sequences"),
        ([I2], ["aa"], "only one class"),
        ([I2], [[0, np.nan]], r"y\[0\]\[1\] is nan"),
        ([I2], [[0, [1]]], r"y\[0\]\[1\] is \[1\]"),
        ([np.eye(50)], [np.linspace(0, 1, 50)], "continuous"),
        ([np.ones((5000, 1))], [np.arange(5000)], "the limit is 4096"),
        ([sparse.csr_array((2, 10**9))], ["ab"], "all_possible_states=False"),
    ],
)
def test_bad_training_data_is_named(X, y, message):
    model = fc.ChainSVM()
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict([I2])


@pytest.mark.parametrize("weights", [[1, -1], [0, 0], [1], [1, np.nan], [1, 0]])
def test_bad_weights_are_named(weights):
    with pytest.raises(ValueError, match="sample_weight"):
        fc.ChainSVM().fit([[], I2], ["", "ab"], sample_weight=weights)


def test_prediction_needs_the_columns_of_training():
    frames = [FORMS["nullable"](x) for x in X]
    model = fc.ChainSVM().fit(frames, Y)
    for x, message in [
        (I2, r"X\[0\] has 2 features, but the model was fitted with 5"),
        (frames[1].iloc[:, ::-1], r"X\[0\] has columns"),
        ([{"a": 1}], "fitted on matrices"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict([x])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("coef_", np.ones(shape)) for shape in [(3, 4), (2, 5), (5,), (), (0, 3, 5)]),
        ("coef_", np.full((3, 5), np.nan)),
        ("coef_", sparse.csc_array(([1.0], [7], [0, 1, 1, 1, 1, 1]), shape=(3, 5))),
        ("coef_", sparse.csc_array(([1.0], [0], [0, 9, 1, 1, 1, 1]), shape=(3, 5))),
        *(("transition_", np.ones(shape)) for shape in [(2, 2), (3,), (0, 3, 3)]),
        ("intercept_", np.ones(4)),
        ("end_", np.full(3, np.inf)),
        ("allowed_", np.ones((3, 3), bool)),
        ("classes_", list("abc")),
    ],
)
def test_replaced_attributes_are_checked(name, value):
    model = fc.ChainSVM().fit(X, Y)
    setattr(model, name, value)
    with pytest.raises(ValueError, match=name):
        model.predict(X)


def test_a_masked_label_does_not_become_a_class():
    with pytest.raises(ValueError, match=r"y\[1\]\[0\] is masked"):
        fc.ChainSVM().fit([np.eye(2)] * 2, np.ma.masked_equal([[0, 1], [-1, 1]], -1))


@pytest.mark.parametrize(
    "x",
    [
        sparse.coo_array(([True] * 3, ([0, 0, 1], [0, 0, 1]))),
        sparse.csr_array(([True] * 3, [0, 0, 1], [0, 2, 3])),
    ],
)
def test_a_repeated_bool_counts_once(x):
    found, expected = (fc.ChainCRF(tol=1e-9).fit([form], ["ab"]).result_.fun for form in (x, I2))
    assert found == pytest.approx(expected)
