from collections import OrderedDict
from types import MappingProxyType

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.feature_extraction import DictVectorizer

from fastcvx.chain.data import features
from fastcvx.chain.data.features import holds_dicts


def encode_dicts(*arguments):
    batch, vocabulary = features.encode_dicts(*arguments)
    return batch.matrix(), batch.starts, vocabulary


def named_rows(X, vocabulary=None):
    matrix, _, vocabulary = encode_dicts(X, vocabulary)
    return [{name: row[j] for name, j in vocabulary.items() if row[j]} for row in matrix.toarray()]


NAMES = st.text("ab:é\0\ud800", max_size=3)
VALUES = st.one_of(NAMES, st.booleans(), st.integers(-3, 3), st.sampled_from([0.25, -1e9]))
SEQUENCES = st.lists(st.lists(st.dictionaries(NAMES, VALUES, max_size=4), max_size=3), max_size=3)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(SEQUENCES, SEQUENCES)
def test_agrees_with_dict_vectorizer(train, test):
    train, test = [[{"a": 1}], *train], [[{}], *test]
    peer = DictVectorizer(separator=":").fit([row for sequence in train for row in sequence])
    _, starts, vocabulary = encode_dicts(train)
    assert np.diff(starts).tolist() == list(map(len, train))
    assert sorted(vocabulary) == peer.feature_names_
    before = dict(vocabulary)
    for X in train, test:
        expected = peer.transform([row for sequence in X for row in sequence]).toarray()
        matrix = encode_dicts(X, vocabulary)[0]
        assert matrix.data.all()
        columns = [vocabulary[name] for name in peer.feature_names_]
        np.testing.assert_array_equal(matrix.toarray()[:, columns], expected)
    assert vocabulary == before


@pytest.mark.parametrize(
    "position",
    [
        {"word": "a"},
        {"word": ["a"]},
        {"word": {"a"}},
        {"word": {"a": 1}},
        {"word:a": True},
        {"word:a": np.True_},
        {"word:a": np.float32(1)},
        {"word:a": np.uint8(1)},
        {b"word": b"a"},
        {np.str_("word"): np.str_("a")},
        OrderedDict(word="a"),
        MappingProxyType({"word": "a"}),
        ["word:a"],
        ("word:a",),
        {"word:a"},
    ],
    ids=repr,
)
def test_every_spelling_of_a_feature_is_the_same(position):
    assert holds_dicts([[], [position]])
    assert named_rows([[position]]) == [{"word:a": 1}]
    assert named_rows([[position]], {"other": 0, "word:a": 1}) == [{"word:a": 1}]


def test_nesting_repeats_and_integer_keys():
    position = {"a": {"b": {"c": 2.5, "d": "e"}, "f": ["g", "g"]}, 7: -1}
    assert named_rows([[position]]) == [{"a:b:c": 2.5, "a:b:d:e": 1, "a:f:g": 2, "7": -1}]


def test_a_set_gives_its_columns_in_sorted_order():
    assert list(encode_dicts([[set("qwertyuiop")]])[2]) == sorted("qwertyuiop")


def test_many_features():
    X = [[{"w": f"word {i % 7001}", "n": i} for i in range(1, 20_000)]]
    matrix, _, vocabulary = encode_dicts(X)
    assert len(vocabulary) == 7002
    assert matrix.indices[::2].tolist() == [vocabulary[f"w:{row['w']}"] for row in X[0]]
    np.testing.assert_array_equal(matrix.data[1::2], np.arange(1, 20_000))
    np.testing.assert_array_equal(encode_dicts(X, vocabulary)[0].indices, matrix.indices)
    few = encode_dicts([[*X[0][:3], {"w": "unseen"}]], vocabulary)[0]
    np.testing.assert_array_equal(few.indices, matrix.indices[:6])
    assert encode_dicts([[list(vocabulary)]], vocabulary)[0].indices.tolist() == list(range(7002))
    assert encode_dicts([[list(vocabulary)]])[2] == vocabulary


def test_long_names_that_differ_only_at_the_end():
    names = ["x" * length + end for length in range(130) for end in ("", "\0", "a", "é")]
    X = [[{"k": name} for name in names * 2]]
    matrix, _, vocabulary = encode_dicts(X)
    assert list(vocabulary) == [f"k:{name}" for name in names]
    assert matrix.indices.tolist() == list(range(len(names))) * 2


def test_matrices_are_not_taken_for_dicts():
    for sequence in np.ones((2, 3)), sparse.csr_array(np.ones((2, 3))), [[1.0, 2.0]], [[], []], 5:
        assert not holds_dicts([sequence])


@pytest.mark.parametrize(
    ("position", "message"),
    [
        ({"a": np.nan}, "feature 'a' is NaN"),
        ({"a": {"b": -np.inf}}, "feature 'a:b' is infinity"),
        ({"a": None}, "feature 'a' is None"),
        ({"a": 1j}, "feature 'a' is 1j"),
        ({"a": np.complex64(1)}, "feature 'a' is"),
        ({"a": 10**400}, "feature 'a' is 1000"),
        ({"a": np.ones(3)}, "feature 'a' is array"),
        ({"a": [1.5]}, "a list of features must hold strings"),
        ({None: 1}, "a feature name must be a string"),
        ("word", "a feature dict or a list of strings is needed"),
    ],
)
def test_bad_positions_are_named(position, message):
    with pytest.raises(ValueError, match=rf"X\[1\]\[2\]: {message}"):
        encode_dicts([[{}], [{}, {"b": "c"}, position]])


def test_a_dict_that_holds_itself():
    position = {}
    position["again"] = position
    with pytest.raises(ValueError, match="nested more than"):
        encode_dicts([[position]])


def test_a_missing_level_of_lists():
    assert holds_dicts([{"a": 1}])
    with pytest.raises(ValueError, match=r"X\[0\] is a dict, but must be a sequence"):
        encode_dicts([{"a": 1}])


@pytest.mark.parametrize("vocabulary", [{"a": 1}, {"a": -1}, {"a": 2**40}, {"a": "b"}, ["a"]])
def test_a_broken_vocabulary(vocabulary):
    with pytest.raises(ValueError, match="vocabulary_ must"):
        encode_dicts([[{"a": 1}]], vocabulary)
