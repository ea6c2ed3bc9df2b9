"""A maximum-likelihood fit with its standard errors."""

import numpy as np
import pytest

import fastcvx as fc
from bench import workloads
from bench.harness import Job, measure
from bench.test_logistic import FEATURES


def ours(X, y, cov_type="classical"):
    model = fc.LogisticRegression(C=np.inf, fit_intercept=False).fit(X, y)
    summary = model.summary(X, y, cov_type=cov_type)
    return summary.log_likelihood, summary.std_err


def statsmodels(X, y):
    from statsmodels.api import Logit

    # Without its check of the rank, a QR factorisation, the peer is at its fastest.
    result = Logit(y, X, check_rank=False).fit(disp=False, tol=1e-4)
    return result.llf, result.bse


def job(fit, X, y, *options):
    def check(output):
        return {"objective": -float(output[0]), "std_err_sum": float(output[1].sum())}

    return Job(lambda: fit(X, y, *options), check)


def on_tall(fit):
    return job(fit, *workloads.load("tall")[:2])


@pytest.mark.parametrize("rows", [500, 50_000])
@pytest.mark.parametrize("cov_type", ["classical", "sandwich"])
def test_summary(regression, cov_type, rows):
    assert regression(job(ours, *workloads.correlated(rows, 30, 0.5), cov_type))["std_err_sum"] > 0


def test_summary_against_statsmodels(compare):
    our_figures, peer = measure(on_tall, ours), measure(on_tall, statsmodels)
    for figure in "objective", "std_err_sum":
        assert our_figures[figure] == pytest.approx(peer[figure], rel=1e-7)
    peers = {"statsmodels": peer}
    compare("tall, fit with standard errors", our_figures, peers, target=5, group=FEATURES)
