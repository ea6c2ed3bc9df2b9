import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import fastcvx as fc


def summarise(X, y, fit_intercept=True, cov_type="classical", level=0.95, **data):
    model = fc.LogisticRegression(C=math.inf, fit_intercept=fit_intercept).fit(X, y, **data)
    return model.summary(X, y, cov_type=cov_type, level=level, **data)


def summarise_separated(X, y, **options):
    with pytest.warns(ConvergenceWarning, match="separation"):
        return summarise(X, y, **options)


def sample(classes=2, rows=400, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    margins = X @ rng.normal(size=(columns, classes)) / 2 + rng.gumbel(size=(rows, classes))
    return X, margins.argmax(axis=1)


def with_ones(X):
    return np.c_[X, np.ones(len(X))]


def close(ours, theirs, rtol=1e-7):
    np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=1e-10)


@pytest.fixture
def published(data_dir):
    return json.loads((data_dir / "published_fits.json").read_text())


def test_spector_as_in_stata():
    """Stata 11's figures, which stop at its own tolerance and hold its data as float32."""
    data = sm.datasets.spector.load_pandas()
    summary = summarise(data.exog.astype(np.float32), data.endog)
    assert summary.terms == ("GPA", "TUCE", "PSI", "intercept")
    close(summary.coef, [2.82611297201, 0.0951576702557, 2.37868772835, -13.0213483201], 1e-6)
    close(summary.std_err, [1.26294114526, 0.141554207662, 1.06456430165, 4.93132462871], 1e-6)
    close(summary.log_likelihood, -12.8896334653335, 1e-9)


def test_anes96_as_in_stata(data_dir, published):
    frame = pd.read_csv(data_dir / "anes96.csv", sep="\t").rename(columns=lambda c: c.strip("'"))
    frame["popul"] = np.log(frame["popul"] + 0.1)
    summary = summarise(frame[["popul", "selfLR", "age", "educ", "income"]], frame["PID"])
    table = published["anes96"]
    np.testing.assert_allclose(summary.coef, table["coef"], rtol=5e-8, atol=1e-8)
    close(summary.std_err, table["se"])
    close(summary.log_likelihood, table["loglik"], 1e-9)
    assert summary.to_frame().loc[(6, "selfLR"), "coef"] == summary.coef[5, 1]


def test_endometrial_as_in_r(data_dir, published):
    frame, table = pd.read_csv(data_dir / "endometrial.csv"), published["endometrial"]
    summary = summarise_separated(frame[["NV", "PI", "EH"]], frame["HG"])
    ours = summary.to_frame().loc[table["terms"]]
    assert summary.separated == ("NV",) and ours.loc["NV", "coef"] == math.inf
    assert ours.loc["NV", ["std_err", "z", "p_value", "ci_lower", "ci_upper"]].isna().all()
    for name, column in ("coef", "coef"), ("se", "std_err"):
        np.testing.assert_allclose(ours[column].drop("NV"), np.delete(table[name], 1), atol=5e-6)
    assert round(summary.deviance, 3) == table["deviance"]
    assert round(summary.null_deviance, 3) == table["null_deviance"]
    assert "Separated: NV." in str(summary)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 999),
    classes=st.integers(2, 4),
    intercept=st.booleans(),
    sandwich=st.booleans(),
    weighted=st.booleans(),
    store=st.sampled_from([np.array, np.asfortranarray, sparse.csr_array, sparse.csc_matrix]),
)
def test_agrees_with_statsmodels(seed, classes, intercept, sandwich, weighted, store):
    X, y = sample(classes, seed=seed)
    X = X * [1, 30, 0.01] + [3, 0, 0]
    counts = np.random.default_rng(seed).integers(4, size=len(y)) if weighted else None
    cov_type = "sandwich" if sandwich else "classical"
    ours = summarise(store(X), y, intercept, cov_type, 0.9, sample_weight=counts)
    X, y = (np.repeat(a, counts if weighted else 1, axis=0) for a in (X, y))
    peer = (sm.Logit if classes == 2 else sm.MNLogit)(y, with_ones(X) if intercept else X)
    theirs = peer.fit(disp=False, tol=1e-12, cov_type="HC0" if sandwich else "nonrobust")
    close(ours.coef, theirs.params.T)
    close(ours.std_err, theirs.bse.T)
    close(ours.z, theirs.tvalues.T)
    close(ours.p_value, theirs.pvalues.T)
    close(np.stack([ours.ci_lower, ours.ci_upper], axis=-1), theirs.conf_int(0.1))
    close(ours.odds_ratio, np.exp(theirs.params.T))
    close(ours.covariance, theirs.cov_params(), 1e-6)
    close([ours.log_likelihood, ours.deviance], [theirs.llf, -2 * theirs.llf])
    assert ours.n_obs == len(y) and ours.n_params == theirs.params.size
    if intercept:
        close([ours.aic, ours.bic], [theirs.aic, theirs.bic])


@pytest.mark.parametrize("cov_type", ["classical", "sandwich"])
@pytest.mark.parametrize("rows", [400, 20_000])
def test_offsets(cov_type, rows):
    X, y = sample(rows=rows, columns=20)
    offset = np.random.default_rng(1).normal(3, size=rows)
    ours = summarise(X, y, cov_type=cov_type, offset=offset)
    peer = sm.GLM(y, with_ones(X), sm.families.Binomial(), offset=offset)
    theirs = peer.fit(tol=1e-13, cov_type="HC0" if cov_type == "sandwich" else "nonrobust")
    close(ours.coef, theirs.params)
    close(ours.std_err, theirs.bse)
    null = sm.GLM(y, np.ones(rows), sm.families.Binomial(), offset=offset).fit(start_params=[-3])
    close([ours.deviance, ours.null_deviance], [theirs.deviance, null.deviance])


def test_a_multinomial_offset_moves_one_coefficient():
    X, y = sample(3)
    plain, moved = summarise(X, y), summarise(X, y, offset=np.outer(X[:, 0], [1, 0, 3]))
    close(moved.coef, plain.coef - [[-1, 0, 0, 0], [2, 0, 0, 0]])
    close(moved.std_err, plain.std_err)


def test_units_change_no_test():
    X, y = sample()
    units = np.array([1e-200, 1e6, 1e200])
    plain, scaled = summarise(X, y), summarise(X * units + [0, 1.7e9, 0], y)
    close(scaled.std_err[:3] * units, plain.std_err[:3])
    close(scaled.z[:3], plain.z[:3])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("cov_type", ["classical", "sandwich"])
def test_collinear_columns_are_named_and_the_rest_hold(classes, cov_type):
    Z, y = sample(classes)
    dummies = np.eye(3)[np.arange(len(y)) % 3]
    X = pd.DataFrame(np.c_[Z + 7, dummies, 2 * Z[:, 0] + 14], columns=[*"abc", *"rgy", "a2"])
    ours = summarise(X, y, cov_type=cov_type)
    reduced = summarise(X[[*"abc", *"rg"]], y, cov_type=cov_type)
    assert ours.collinear == ("a", "r", "g", "y", "a2", "intercept")
    assert np.isnan(ours.p_value[..., [0, 3, 4, 5, 6, 7]]).all()
    close(ours.std_err[..., 1:3], reduced.std_err[..., 1:3])
    close(ours.coef[..., [0, 6]], reduced.coef[..., :1] * [1 / 5, 2 / 5])
    close([ours.aic, ours.bic], [reduced.aic, reduced.bic])
    assert "Collinear: a, r, g, y, a2, intercept." in str(ours)


@pytest.mark.parametrize(("value", "names"), [(0, ("x3",)), (1, ("x3", "intercept"))])
def test_a_constant_column(value, names):
    X, y = sample()
    ours = summarise(np.c_[X, np.full(len(y), value)], y)
    assert ours.collinear == names
    close(ours.std_err[:3], summarise(X, y).std_err[:3])


@pytest.mark.parametrize("cov_type", ["classical", "sandwich"])
def test_separation_leaves_the_fit_on_the_other_rows(cov_type):
    X, y = sample()
    marked = (np.arange(len(y)) < 40) & (y == 0)
    ours = summarise_separated(np.c_[X, marked], y, cov_type=cov_type)
    rest = summarise(X[~marked], y[~marked], cov_type=cov_type)
    assert ours.coef[3] == -math.inf and ours.odds_ratio[3] == 0
    close(np.delete(ours.coef, 3), rest.coef)
    close(np.delete(ours.std_err, 3), rest.std_err)
    flipped = summarise_separated(np.c_[X, ~marked], y)
    assert flipped.coef[3:].tolist() == [math.inf, -math.inf]


def test_a_class_that_one_group_never_has():
    """A saturated table: each log-odds is that of its counts, with variance 1/a + 1/b."""
    counts = np.array([10, 20, 30, 8, 12, 0])
    X, y = np.repeat([0, 0, 0, 1, 1, 1], counts)[:, None], np.repeat([0, 1, 2] * 2, counts)
    ours = summarise_separated(X, y)
    close(ours.coef, [[math.log(12 / 8 / 2), math.log(2)], [-math.inf, math.log(3)]])
    variances = [[1 / 10 + 1 / 20 + 1 / 8 + 1 / 12, 1 / 10 + 1 / 20], [math.nan, 1 / 10 + 1 / 30]]
    close(ours.std_err**2, variances)


def test_complete_separation_leaves_nothing():
    ours = summarise_separated(np.c_[[1, 2, 3, 4]], [0, 0, 1, 1])
    assert ours.coef.tolist() == [math.inf, -math.inf] and np.isnan(ours.p_value).all()
    assert ours.deviance < 1e-100


def test_a_rough_fit_is_polished_on_a_copy():
    X, y = sample()
    model = fc.LogisticRegression(C=math.inf, solver="sgd").fit(X, y)
    before = pickle.dumps(model)
    close(model.summary(X, y).coef, sm.Logit(y, with_ones(X)).fit(disp=False).params)
    assert pickle.dumps(model) == before


def test_text():
    data = sm.datasets.spector.load_pandas()
    X = data.exog.rename(columns={"PSI": "two\nlines"})
    lines = str(summarise(X, np.where(data.endog, "up", "same"))).splitlines()
    assert "32 observations" in lines[0] and "AIC 33.7793" in lines[2]
    assert lines[4] == "Log-odds of 'up' against 'same'"
    assert " ".join(lines[6].split()) == "GPA 2.82611 1.26294 2.24 0.0252 0.35079 5.3014 16.88"
    assert len(lines) == 10 and len(set(map(len, lines[5:]))) == 1


@pytest.mark.parametrize(
    ("options", "request_", "message"),
    [
        ({"C": 1.0}, {}, r"penalised.*C=float\('inf'\)"),
        ({"C": 1e12}, {}, "penalised"),
        ({"class_weight": "balanced"}, {}, "class_weight=None"),
        ({}, {"cov_type": "HC3"}, "cov_type"),
        ({}, {"level": 95}, "level"),
        ({}, {"sample_weight": np.full(400, 2)}, "sample_weight and offset of the fit"),
        ({}, {"y": np.arange(400) % 2}, "of the fit"),
        ({}, {"y": np.arange(400) % 3}, "classes"),
        ({}, {"X": np.ones((400, 2))}, "2 features"),
        ({}, {"X": np.full((400, 3), np.nan)}, "NaN"),
    ],
)
def test_refusals(options, request_, message):
    X, y = sample()
    model = fc.LogisticRegression(**{"C": math.inf, **options}).fit(X, y)
    with pytest.raises(ValueError, match=message):
        model.summary(**{"X": X, "y": y, **request_})


def test_changing_c_without_a_refit_is_refused():
    X, y = sample()
    with pytest.raises(NotFittedError):
        fc.LogisticRegression(C=math.inf).summary(X, y)
    with pytest.raises(ValueError, match="fit again"):
        fc.LogisticRegression().fit(X, y).set_params(C=math.inf).summary(X, y)


def test_a_hessian_past_the_limit_is_refused():
    X, y = sparse.csr_array((4, 30_000)), [0, 1, 0, 1]
    with pytest.raises(ValueError, match="dense Hessian of 30,001"):
        summarise(X, y)
