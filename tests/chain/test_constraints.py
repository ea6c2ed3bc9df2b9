import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastcvx as fc

TAGS = ["B-NP", "I-NP", "B-VP", "I-VP", "O"]


@settings(derandomize=True, max_examples=200)
@given(st.lists(st.sampled_from(TAGS), min_size=1, max_size=5))
def test_bio_transitions_accept_just_the_well_formed(tags):
    well_formed = all(
        before[2:] == tag[2:] for before, tag in itertools.pairwise(["O", *tags]) if tag[0] == "I"
    )
    pairs = set(itertools.pairwise([None, *tags, None]))
    assert (pairs <= set(fc.bio_transitions(TAGS))) == well_formed


@pytest.mark.parametrize("labels", [["B", "E-NP"], ["O", 1], ["O", "Inside"], ["O", ["B"]]])
def test_other_tags_are_refused(labels):
    with pytest.raises(ValueError, match=r"labels\[1\]"):
        fc.bio_transitions(labels)


def one_hot(words):
    return [np.eye(3)[["BIO".index(tag) for tag in word]] for word in words]


def test_predictions_keep_to_the_constraints():
    y, tempting = ["BIO", "OBI", "BII", "OOB", "B"], one_hot(["OI", "I", "OIIO"])
    tempting = [10 * x for x in tempting]
    assert fc.ChainSVM(C=10).fit(one_hot(y), y).predict(tempting) == ["OI", "I", "OIIO"]
    model = fc.ChainSVM(C=10, allowed_transitions=fc.bio_transitions("BIO")).fit(one_hot(y), y)
    listed = [word for ranked in model.predict_nbest(tempting, 100) for word, _ in ranked]
    for word in model.predict(tempting) + model.predict(tempting, lexicon=["OI", "BO"]) + listed:
        assert "OI" not in "O" + word


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("BOI", r"y\[2\]\[2\] needs the transition \('O', 'I'\)"),
        ("IB", r"y\[2\]\[0\] needs the transition \(None, 'I'\)"),
        ("OB", r"y\[2\]\[1\] needs the transition \('B', None\)"),
    ],
)
def test_a_training_label_that_breaks_one_is_named(word, message):
    allowed, y = set(fc.bio_transitions("BIO")) - {("B", None)}, ["", "BIO", word, "O"]
    with pytest.raises(ValueError, match=message):
        fc.ChainSVM(allowed_transitions=allowed).fit(one_hot(y), y)


def test_a_length_without_a_path_is_named():
    model = fc.ChainSVM(allowed_transitions=[(None, "B"), ("B", "I"), ("I", None), ("I", "?")])
    model.fit(one_hot(["BI"]), ["BI"])
    with pytest.raises(ValueError, match=r"X\[1\] has no feasible path"):
        model.predict(one_hot(["BI", "BII"]))
    with pytest.raises(ValueError, match=r"X\[0\] has no feasible path"):
        model.predict_nbest(one_hot(["B"]), 2)


@pytest.mark.parametrize("allowed", [[("B", "I", "O")], [1], [(["B"], "I")], "BI", iter([])])
def test_malformed_constraints_are_named(allowed):
    with pytest.raises(ValueError, match="allowed_transitions"):
        fc.ChainSVM(allowed_transitions=allowed).fit(one_hot(["BI"]), ["BI"])
