"""One sequence that is too long to be taken in one piece."""

import contextvars
from concurrent.futures import CancelledError

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logsumexp

import fastcvx as fc
from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.data.batch import Batch
from fastcvx.chain.data.layout import Layout
from fastcvx.chain.inference.marginals import Factors, marginals
from fastcvx.chain.training import curvature
from fastcvx.chain.training.search import Search

pytestmark = pytest.mark.usefixtures("each_build")
ROWS, COLUMNS, LABELS = 3000, 300, 256


def long_problem(storage=np.asarray):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(ROWS, COLUMNS))
    layout = Layout(LABELS, COLUMNS, 1, True, np.ones((LABELS + 1, LABELS + 1), bool))
    batch = Batch.of_matrix(storage(rows), np.array([0, ROWS]))
    return rows, batch, layout, rng.normal(size=layout.size)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_scores_and_their_adjoint_across_pieces(storage):
    rows, batch, layout, theta = long_problem(storage)
    table, gradient = np.empty((ROWS, LABELS)), np.zeros(layout.size)
    _core.chain.scores(batch, layout, theta, 0, ROWS, table)
    expected = rows @ layout.unary(theta) + layout.biases(theta)[0]
    np.testing.assert_allclose(table, expected, atol=1e-10)
    _core.chain.scatter(batch, layout, table, 0, ROWS, gradient)
    np.testing.assert_allclose(layout.unary(gradient), rows.T @ table, atol=1e-8)


@pytest.mark.parametrize("kernel", ["scores", "scatter", "viterbi", "marginals"])
def test_an_interrupt_is_seen_inside_one_sequence(kernel):
    _, batch, layout, theta = long_problem()
    work, links = np.zeros((4, ROWS, LABELS)), layout.links(theta)
    call = {
        "scores": lambda: _core.chain.scores(batch, layout, theta, 0, ROWS, work[0]),
        "scatter": lambda: _core.chain.scatter(batch, layout, work[0], 0, ROWS, theta),
        "viterbi": lambda: fc.viterbi(work[0], links.transition),
        "marginals": lambda: marginals(work, batch.starts, Factors(links)),
    }[kernel]
    # This is what a helper thread finds once the main thread has had its KeyboardInterrupt.
    abandoned = contextvars.copy_context()
    abandoned.run(threads._abandoned.set, lambda: True)
    with pytest.raises(CancelledError):
        abandoned.run(call)


@pytest.mark.parametrize("l1_ratio", [0, 0.5])
def test_fit_across_pieces(l1_ratio, monkeypatch):
    rng = np.random.default_rng(0)
    y = [rng.integers(3, size=length) for length in (700, 1, 300)]
    X = [np.eye(3)[labels] + rng.normal(size=(len(labels), 3)) for labels in y]
    whole = fc.ChainCRF(l1_ratio=l1_ratio).fit(X, y)
    monkeypatch.setattr(curvature, "SURVEY_CELLS", 1)
    model = fc.ChainCRF(l1_ratio=l1_ratio).fit(X, y)
    assert model.n_iter_ == whole.n_iter_
    np.testing.assert_allclose(model.coef_, whole.coef_, atol=1e-8)
    theta = model.result_.x
    total = l1_ratio * np.abs(theta).sum() + (1 - l1_ratio) * theta @ theta / 2
    for x, labels in zip(X, y, strict=True):
        unary = x @ model.coef_.T + model.intercept_
        unary[0] += model.start_
        unary[-1] += model.end_
        forward = unary[0]
        for row in unary[1:]:
            forward = row + logsumexp(forward[:, None] + model.transition_, axis=0)
        total += logsumexp(forward) - unary[range(len(x)), labels].sum()
        total -= model.transition_[labels[:-1], labels[1:]].sum()
    assert model.result_.fun == pytest.approx(total, rel=1e-10)


def test_searches_that_open_again_past_the_limit_fall_back(monkeypatch):
    """Three searches earn many nodes, and then nearly all of them use those up in every pass."""
    passes, overspent = [], Search.overspent
    monkeypatch.setattr(
        Search, "overspent", lambda *given: passes.append(overspent(*given)) or passes[-1]
    )
    rng = np.random.default_rng(1)
    model = fc.ChainSVM().fit(rng.normal(size=(10, 25, 10)), rng.integers(4, size=(10, 25)))
    assert model.result_.success and model.result_.n_fallbacks and sum(passes) <= 2
