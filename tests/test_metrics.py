import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein
from sklearn.metrics import accuracy_score

from fastcvx.metrics import character_error_rate, position_accuracy, sequence_accuracy

METRICS = [character_error_rate, position_accuracy, sequence_accuracy]
WORDS = st.text("abé", max_size=6)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(WORDS, WORDS), max_size=5))
def test_against_rapidfuzz_and_scikit_learn(pairs):
    truths, guesses = zip(("a", "a"), *pairs, strict=True)
    distance = sum(map(Levenshtein.distance, truths, guesses))
    assert character_error_rate(truths, guesses) == distance / len("".join(truths))
    assert sequence_accuracy(truths, guesses) == accuracy_score(truths, guesses)
    padded = [(guess + "x" * 6)[: len(truth)] for truth, guess in zip(truths, guesses, strict=True)]
    expected = accuracy_score(list("".join(truths)), list("".join(padded)))
    assert position_accuracy(truths, padded) == expected


@pytest.mark.parametrize(
    "lengths", [(64, 64), (65, 63), (1, 300), (300, 0), (700, 1000), (900, 900)]
)
def test_long_sequences(lengths):
    rng = np.random.default_rng(0)
    truth, unrelated = (rng.integers(4, size=length).tolist() for length in lengths)
    for guess in unrelated, truth[200:] + unrelated[:150], unrelated[:3] + truth:
        assert character_error_rate([truth], [guess]) == Levenshtein.distance(truth, guess) / len(
            truth
        )


def test_strings_lists_and_arrays_compare_by_their_labels():
    for guess in [["a", "b"]], np.array([["a", "b"]]), [("a", "b")]:
        assert [metric(["ab"], guess) for metric in METRICS] == [0, 1, 1]
    assert position_accuracy([[1, (2, 3), None]], [["1", (2, 3), None]]) == 2 / 3


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    ("y_true", "y_pred", "message"),
    [
        ([], [], "y_true is empty"),
        (["a"], ["a", "b"], "y_pred has 2 sequences but y_true has 1"),
        ("ab", "ab", "y_true"),
        ([[1], [2]], [[1], 2], r"y_pred\[1\] must be a flat sequence"),
        ([[[1]]], [[1]], r"y_true\[0\] must hold hashable labels"),
        ([[np.nan]], [[1.0]], "NaN"),
        ([[pd.NA]], [[pd.NA]], "missing value"),
        ([pd.DataFrame({"tag": [1]})], [[1]], r"y_true\[0\] must be a flat sequence"),
        (np.ma.masked_equal([[1, 2]], 2), [[1, 2]], r"y_true\[0\]\[1\] is masked"),
    ],
)
def test_bad_input(metric, y_true, y_pred, message):
    with pytest.raises(ValueError, match=message):
        metric(y_true, y_pred)


def test_lengths_that_leave_no_answer():
    with pytest.raises(ValueError, match=r"y_pred\[1\] has 1 labels but y_true\[1\] has 2"):
        position_accuracy(["a", "bc"], ["a", "b"])
    for metric in position_accuracy, character_error_rate:
        with pytest.raises(ValueError, match="no positions"):
            metric([""], [""])


def test_wide_characters_and_arrays_of_any_labels():
    assert character_error_rate(["a字😀ÿ"], [["a", "字", "x", "ÿ"]]) == 0.25
    days = np.arange(3).astype("M8[ns]")
    assert position_accuracy([days], [list(days)]) == 1
    assert sequence_accuracy([np.arange(3), [], [1]], [[0, 1, 2], "", [1, 1]]) == 2 / 3
    with pytest.raises(ValueError, match=r"y_pred\[0\]"):
        position_accuracy([[1, 2]], [np.ones((2, 1))])
