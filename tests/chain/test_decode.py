import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from rapidfuzz.distance import Hamming, Levenshtein

import fastcvx as fc

DISTANCES = {"edit": Levenshtein.distance, "hamming": Hamming.distance}


def path_scores(unary, transition, paths):
    paths = np.asarray(paths, int)
    tables = transition.reshape(-1, *transition.shape[-2:])
    steps = np.arange(paths.shape[1])
    bigrams = tables[np.minimum(steps[:-1], len(tables) - 1), paths[:, :-1], paths[:, 1:]]
    return unary[steps, paths].sum(axis=1) + bigrams.sum(axis=1)


def augmented_scores(unary, transition, truth, loss, paths):
    distances = [DISTANCES[loss](list(truth), list(path)) for path in paths]
    return path_scores(unary, transition, paths) + distances


def all_paths(unary):
    return list(itertools.product(range(unary.shape[1]), repeat=len(unary)))


def small_cases():
    rng = np.random.default_rng(0)
    for count, length in itertools.product(range(1, 5), range(8)):
        for scale, whole in [(0, False), (0.1, False), (1, False), (1, True)]:
            unary, transition = (scale * rng.normal(size=(n, count)) for n in (length, count))
            if whole:
                unary, transition = unary.round(), transition.round()
            yield unary, transition, rng.integers(count, size=length).tolist()


def test_viterbi_equals_enumeration(each_build):
    for unary, transition, _ in small_cases():
        path, score = fc.viterbi(unary, transition)
        assert score == pytest.approx(path_scores(unary, transition, all_paths(unary)).max())
        assert score == pytest.approx(path_scores(unary, transition, [path])[0])


@pytest.mark.parametrize("loss", DISTANCES)
def test_loss_augmented_equals_enumeration(each_build, loss):
    for case in small_cases():
        found = fc.loss_augmented_viterbi(*case, loss)
        assert found.exact and found.bound == found.score
        assert found.score == pytest.approx(augmented_scores(*case, loss, all_paths(case[0])).max())
        assert found.score == pytest.approx(augmented_scores(*case, loss, [found.path])[0])


@pytest.mark.parametrize("max_nodes", [0, 10, 100, 1000, 10**7])
def test_a_capped_search_brackets_the_optimum(each_build, max_nodes):
    rng, exact = np.random.default_rng(1), []
    for count, length, scale in [(2, 13, 0.0), (2, 13, 0.1), (2, 12, 0.5), (3, 8, 0.2)] * 2:
        unary, transition = (scale * rng.normal(size=(n, count)) for n in (length, count))
        case = unary, transition, rng.integers(count, size=length).tolist()
        best = augmented_scores(*case, "edit", all_paths(unary)).max()
        found = fc.loss_augmented_viterbi(*case, max_nodes=max_nodes)
        assert found.score == pytest.approx(augmented_scores(*case, "edit", [found.path])[0])
        assert found.bound >= best - 1e-9
        assert not found.exact or found.score == pytest.approx(best)
        exact.append(found.exact)
    assert all(exact) if max_nodes == 10**7 else max_nodes > 10 or not all(exact)


@pytest.mark.parametrize("length", [3, 63, 64, 65, 128, 129, 300, 2000])
def test_distances_agree_with_rapidfuzz(each_build, length):
    rng = np.random.default_rng(length)
    for count, shift, noise in itertools.product([2, 5], [0, 1, -3, 40, -90], [0, 0.1, 1]):
        truth = rng.integers(count, size=length)
        path = np.roll(truth, shift)
        path = np.where(rng.random(length) < noise, rng.integers(count, size=length), path)
        only_path = np.where(np.arange(count) == path[:, None], 0, -np.inf)
        found = fc.loss_augmented_viterbi(only_path, np.zeros((count, count)), truth)
        assert found.score == Levenshtein.distance(truth.tolist(), path.tolist()) <= found.bound
        np.testing.assert_array_equal(found.path, path)


def test_long_flat_sequences_end_with_a_valid_bound(each_build):
    rng = np.random.default_rng(2)
    for length, scale in [(500, 0.01), (500, 3.0), (24, 0.01)]:
        case = scale * rng.normal(size=(length, 2)), np.zeros((2, 2)), rng.integers(2, size=length)
        few, many = (fc.loss_augmented_viterbi(*case, max_nodes=n) for n in (100, 10**6))
        assert many.score == pytest.approx(augmented_scores(*case, "edit", [many.path])[0])
        hamming = fc.loss_augmented_viterbi(*case, "hamming")
        assert few.score <= many.score <= many.bound <= few.bound <= hamming.score
        assert not few.exact
    assert many.exact


@pytest.mark.parametrize("count", [*range(1, 38, 4), 26, 64, 70])
def test_viterbi_at_every_vector_width(each_build, count):
    rng = np.random.default_rng(count)
    unary, transition = rng.normal(size=(300, count)), rng.normal(size=(5, count, count))
    best = unary[0]
    for i in range(1, len(unary)):
        best = unary[i] + (best[:, None] + transition[min(i - 1, 4)]).max(axis=0)
    path, score = fc.viterbi(unary, transition)
    assert score == pytest.approx(best.max())
    assert score == pytest.approx(path_scores(unary, transition, [path])[0])


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.data(), st.integers(1, 3), st.integers(1, 6), st.integers(1, 3))
def test_forbidden_scores_and_several_tables(data, count, length, tables):
    scores = st.sampled_from([-np.inf, -1.0, 0.0, 0.25, 0.5, 2.0])
    unary = data.draw(arrays.arrays(float, (length, count), elements=scores))
    transition = data.draw(arrays.arrays(float, (tables, count, count), elements=scores))
    truth = data.draw(st.lists(st.integers(0, count - 1), min_size=length, max_size=length))
    best = path_scores(unary, transition, all_paths(unary)).max()
    if best == -np.inf:
        with pytest.raises(ValueError, match="no feasible path"):
            fc.viterbi(unary, transition)
        with pytest.raises(ValueError, match="no feasible path"):
            fc.loss_augmented_viterbi(unary, transition, truth)
        return
    assert fc.viterbi(unary, transition).score == best
    found = fc.loss_augmented_viterbi(unary, transition, truth)
    assert found.score == augmented_scores(unary, transition, truth, "edit", all_paths(unary)).max()
    assert found.score == augmented_scores(unary, transition, truth, "edit", [found.path])[0]


def test_any_layout_gives_the_same_path_and_is_left_alone():
    unary = np.random.default_rng(3).integers(9, size=(20, 4)).astype(float)
    transition, before = unary[:4].copy(), unary.copy()
    expected = fc.viterbi(unary, transition).path
    unaligned = np.frombuffer(b"0" + unary.tobytes(), offset=1).reshape(unary.shape)
    others = [unary.astype(kind) for kind in (">f8", "f2", "i1", object)]
    for same in (*others, unaligned, np.asfortranarray(unary), unary.repeat(2, 1)[:, ::2]):
        np.testing.assert_array_equal(fc.viterbi(same, transition.tolist()).path, expected)
    np.testing.assert_array_equal(unary, before)


@pytest.mark.parametrize(
    ("unary", "transition", "truth", "message"),
    [
        ([[0, 0], [0, np.nan]], np.eye(2), None, r"unary\[1, 1\] is NaN"),
        ([[0, 0], [np.inf, 0]], np.eye(2), None, r"unary\[1, 0\] is \+infinity"),
        (np.eye(2), [[0, np.nan], [0, 0]], None, r"transition\[0, 1\] is NaN"),
        (np.eye(2), np.eye(3), None, r"unary has shape \(2, 2\)"),
        (np.eye(2), np.ones((2, 3)), None, r"transition has shape \(2, 3\)"),
        ([0, 1], np.eye(2), None, r"unary has shape \(2,\)"),
        (np.zeros((2, 0)), np.zeros((0, 0)), None, "K ≥ 1"),
        ([[0, 1], [2]], np.eye(2), None, "unary must be an array of real numbers"),
        (np.eye(2) * 1j, np.eye(2), None, "unary must be an array of real numbers"),
        ([[0, 0], [-np.inf, -np.inf]], np.eye(2), None, "every label at position 1"),
        (np.full((2, 2), 1e308), np.eye(2), None, "overflow"),
        (np.full((2, 2), -1e308), np.eye(2), None, "overflow"),
        (np.eye(2), np.eye(2), [0, 2], r"truth\[1\] is 2, but labels run from 0 to 1"),
        (np.eye(2), np.eye(2), [-1, 0], r"truth\[0\] is -1"),
        (np.eye(2), np.eye(2), [0.5, 0], r"truth\[0\] is 0.5"),
        (np.eye(2), np.eye(2), [0], r"truth has shape \(1,\), but unary has 2 rows"),
    ],
)
def test_bad_input_is_named(unary, transition, truth, message):
    with pytest.raises(ValueError, match=message):
        fc.loss_augmented_viterbi(unary, transition, truth or [0, 0])
    if truth is None:
        with pytest.raises(ValueError, match=message):
            fc.viterbi(unary, transition)


@pytest.mark.parametrize("option", [{"loss": "l2"}, {"max_nodes": -1}, {"max_nodes": 1.5}])
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        fc.loss_augmented_viterbi(np.eye(2), np.eye(2), [0, 1], **option)
