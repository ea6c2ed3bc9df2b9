"""Marginals, n-best and lexicon decoding on score tables, against enumeration of all paths."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from fastcvx.chain.data.labels import encode_lexicon
from fastcvx.chain.inference.lexicon import best_words
from fastcvx.chain.inference.marginals import Factors, marginals
from fastcvx.chain.inference.nbest import nbest
from fastcvx.chain.tables import Links, padded

pytestmark = pytest.mark.usefixtures("each_build")


def pad(table):
    extra = np.full((*table.shape[:-1], padded(table.shape[-1]) - table.shape[-1]), -np.inf)
    return np.concatenate([table, extra], axis=-1)


def path_scores(unary, transition, paths):
    steps = np.arange(len(unary))
    tables = np.minimum(steps[:-1], len(transition) - 1)
    return unary[steps, paths].sum(1) + transition[tables, paths[:, :-1], paths[:, 1:]].sum(1)


def cases(scale=1.0, count=150):
    """Tables with ties, forbidden entries and position weights, and each path with its score."""
    rng = np.random.default_rng(0)
    for case in range(count):
        n_labels, length = rng.integers(1, 6), rng.integers(1, 6)
        unary = rng.normal(size=(length, n_labels))
        transition = rng.normal(size=(rng.choice([1, 3]), n_labels, n_labels))
        if case % 3 == 0:
            unary, transition = unary.round(), transition.round()
        unary, transition = scale * unary, scale * transition
        if case % 2:
            unary[rng.random(unary.shape) < 0.15] = -np.inf
            transition[rng.random(transition.shape) < 0.4] = -np.inf
        paths = np.array(list(itertools.product(range(n_labels), repeat=length)))
        yield unary, transition, paths, path_scores(unary, transition, paths)


def infer(unary, transition):
    zeros = pad(np.zeros(unary.shape[1]))
    factors = Factors(Links(pad(transition), zeros, zeros))
    work = np.stack([pad(unary)] * 4)
    probabilities, log_partitions = marginals(work, np.array([0, len(unary)]), factors)
    return probabilities, log_partitions[0]


@pytest.mark.parametrize("scale", [0, 1, 30, 300, 3000])
def test_marginals_and_partition_function(scale):
    for unary, transition, paths, scores in cases(scale):
        probabilities, log_partition = infer(unary, transition)
        if scores.max() == -np.inf:
            assert log_partition == -np.inf
            assert not probabilities.any()
            continue
        assert log_partition == pytest.approx(logsumexp(scores), rel=1e-12, abs=1e-12)
        expected = np.einsum("p,ptk->tk", softmax(scores), np.eye(unary.shape[1])[paths])
        np.testing.assert_allclose(probabilities, expected, rtol=1e-9, atol=1e-75)
        assert not probabilities[expected == 0].any()


@pytest.mark.parametrize("scale", [1e20, 1e300])
def test_marginals_stay_finite_at_any_score(scale):
    for unary, transition, _, scores in cases(scale):
        if scores.max() > -np.inf:
            probabilities, log_partition = infer(unary, transition)
            np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-12)
            assert log_partition == pytest.approx(scores.max(), abs=1e-12 * scale)


def test_a_best_path_that_underflows_at_both_ends():
    # Labels never change. Label 1 loses 800 at each end, but gains 200 ten times between.
    unary = np.array([[0, -800]] + [[-200, 0]] * 10 + [[0, -800]], float)
    probabilities, log_partition = infer(unary, np.array([[[0, -np.inf], [-np.inf, 0]]]))
    assert log_partition == pytest.approx(-1600)
    np.testing.assert_allclose(probabilities[:, 1], 1)


@pytest.mark.parametrize(("n_labels", "length"), [(3, 20_000), (37, 50), (130, 5)])
def test_long_and_wide_chains_without_bigrams_are_softmax(n_labels, length):
    unary = 5 * np.random.default_rng(1).normal(size=(length, n_labels))
    probabilities, log_partition = infer(unary, np.zeros((1, n_labels, n_labels)))
    np.testing.assert_allclose(probabilities, softmax(unary, axis=1), rtol=1e-10)
    assert log_partition == pytest.approx(logsumexp(unary, axis=1).sum(), rel=1e-12)


@pytest.mark.parametrize("scale", [0, 1])
@pytest.mark.parametrize("n", [1, 7, 10**12])
def test_nbest(scale, n):
    for unary, transition, _, scores in cases(scale):
        [(paths, totals)] = nbest(pad(unary), np.array([0, len(unary)]), pad(transition), n)
        expected = np.sort(scores[scores > -np.inf])[::-1][:n]
        np.testing.assert_allclose(totals, expected, atol=1e-12)
        np.testing.assert_allclose(path_scores(unary, transition, paths), totals, atol=1e-12)
        assert len(np.unique(paths, axis=0)) == len(paths)
        assert (np.diff(totals) <= 0).all()


def test_nbest_of_lengths_0_1_and_3_in_one_batch():
    unary = pad(np.log([[1, 2], [1, 2], [1, 4], [1, 16]]))
    found = nbest(unary, np.array([0, 0, 1, 4]), pad(np.zeros((1, 2, 2))), 10)
    assert [paths.shape for paths, _ in found] == [(1, 0), (2, 1), (8, 3)]
    np.testing.assert_allclose(np.exp(found[2][1]), 2 ** np.arange(7, -1, -1))


@pytest.mark.parametrize("n", [0, -1, 2.0, True, None, 10**8, 10**400])
def test_bad_or_absurd_n(n):
    with pytest.raises(ValueError, match=r"^n must be|asks for too much"):
        nbest(np.zeros((100, 4)), np.array([0, 100]), np.zeros((1, 4, 4)), n)


@pytest.mark.parametrize("scale", [0, 1])
def test_lexicon(scale):
    rng = np.random.default_rng(2)
    for unary, transition, paths, scores in cases(scale, 300):
        listed = rng.integers(len(paths), size=rng.integers(1, 40))
        others = [[], [0] * (len(unary) + 1), [9] * len(unary)]
        lexicon, classes = paths[listed].tolist() + others, list(range(unary.shape[1]))
        starts = np.array([0, len(unary)])
        [word] = best_words(pad(unary), starts, pad(transition), *encode_lexicon(lexicon, classes))
        if scores[listed].max() == -np.inf:
            assert word is None
        else:
            assert word.tolist() in lexicon
            found = path_scores(unary, transition, word[None])[0]
            assert found == pytest.approx(scores[listed].max(), abs=1e-12)


def test_a_large_lexicon_over_a_batch():
    rng = np.random.default_rng(3)
    lengths = [4, 0, 6, 5, 4, 6]
    starts = np.cumsum([0, *lengths])
    unary, transition = rng.normal(size=(starts[-1], 300)), rng.normal(size=(1, 300, 300))
    words = {length: rng.integers(250, 262, size=(20_000, length)) for length in (4, 6)}
    lexicon = itertools.chain.from_iterable(group.tolist() for group in words.values())
    found = best_words(unary, starts, transition, *encode_lexicon(lexicon, list(range(300))))
    for word, start, length in zip(found, starts, lengths, strict=False):
        if length in words:
            scores = path_scores(unary[start : start + length], transition, words[length])
            np.testing.assert_array_equal(word, words[length][scores.argmax()])
        else:
            assert word is None


@pytest.mark.parametrize(
    ("lexicon", "message"),
    [
        ("ab", "lexicon must be a collection of words"),
        (3, "lexicon must be a collection of words"),
        ([], "lexicon is empty"),
        (["ab", 3], r"lexicon\[1\] must be a flat sequence of labels, not 3"),
        ([[["a"]]], r"lexicon\[0\] must hold hashable labels"),
        (["AB"], "lexicon has none of the model's labels"),
    ],
)
def test_bad_lexicons(lexicon, message):
    with pytest.raises(ValueError, match=message):
        encode_lexicon(lexicon, ["a", "b"])
