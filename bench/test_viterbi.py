"""The public decoders, and `viterbi` against hmmlearn's."""

import numpy as np
import pytest

import fastcvx as fc
from bench.harness import Job, measure

LENGTHS = {5: 100_000, 26: 20_000, 200: 2_000}


def tables(count, length):
    rng = np.random.default_rng(0)
    return rng.normal(size=(length, count)), rng.normal(size=(count, count))


def path_score(unary, transition, path):
    return float(unary[np.arange(len(path)), path].sum() + transition[path[:-1], path[1:]].sum())


def ours(count, length):
    unary, transition = tables(count, length)

    def check(found):
        assert found.score == pytest.approx(path_score(unary, transition, found.path))
        return {"score": found.score}

    return Job(lambda: fc.viterbi(unary, transition), check)


def hmmlearn(count, length):
    from hmmlearn import _hmmc

    unary, transition = tables(count, length)
    start, bigrams = np.ones(count), np.exp(transition)
    return Job(
        lambda: _hmmc.viterbi(start, bigrams, unary),
        lambda output: {"score": path_score(unary, transition, output[1])},
    )


def augmented(loss, length):
    from rapidfuzz.distance import Hamming, Levenshtein

    unary, transition = tables(5, length)
    truth = (unary + np.random.default_rng(1).normal(size=unary.shape)).argmax(axis=1)
    distance = (Levenshtein if loss == "edit" else Hamming).distance

    def check(found):
        loss = distance(truth.tolist(), found.path.tolist())
        assert found.score == pytest.approx(path_score(unary, transition, found.path) + loss)
        return {"score": found.score, "bound": found.bound}

    return Job(lambda: fc.loss_augmented_viterbi(unary, transition, truth, loss), check)


@pytest.mark.parametrize(("count", "length"), [(26, 8), *LENGTHS.items()])
def test_viterbi(regression, count, length):
    regression(ours(count, length))


@pytest.mark.parametrize("loss", ["edit", "hamming"])
@pytest.mark.parametrize("length", [12, 2000])
def test_loss_augmented(regression, loss, length):
    regression(augmented(loss, length))


@pytest.mark.parametrize(("count", "target"), [(5, 1), (26, 4), (200, 4)])
def test_against_hmmlearn(compare, count, target):
    mine, peer = (measure(job, count, LENGTHS[count]) for job in (ours, hmmlearn))
    assert mine["score"] == pytest.approx(peer["score"])
    compare(f"Viterbi, {count} labels", mine, {"hmmlearn": peer}, target=target, group="Sequences")
