import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold

import fastcvx as fc

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["a", "b"])
Y = (X.a + RNG.logistic(size=60) > 0).astype(int)
GIVEN = {"y": Y, "sample_weight": X.b.abs(), "offset": X.b / 2, "groups": pd.Series(range(60)) % 4}
ORDER = RNG.permutation(60)


def lazy(values, parts):
    """In the order given, which `from_pandas` would change."""
    pieces = [values.iloc[rows] for rows in np.array_split(np.arange(len(values)), parts)]
    return dd.from_map(lambda piece: piece, pieces)


def fitted(**settings):
    return fc.LogisticRegression(**settings).fit(X, Y)


def on_dask(call):
    return lambda X, **given: call(
        lazy(X, 3), **{k: lazy(v, 3 - (k == "y")) for k, v in given.items()}
    )


USUAL = "y", "sample_weight", "offset"
CALLS = {
    "fit": (fc.LogisticRegression().fit, USUAL),
    "summary": (lambda *a, **k: fitted(C=np.inf).summary(*a, **k), USUAL),
    "score": (lambda *a, **k: fitted().score(*a, **k), USUAL),
    "predict": (lambda *a, **k: fitted().predict_proba(*a, **k), ["offset"]),
    "path": (fc.logistic_path, USUAL),
    "cv": (fc.LogisticRegressionCV(cv=GroupKFold(2)).fit, GIVEN),
    "cv score": (
        lambda *a, **k: fc.LogisticRegressionCV(Cs=1, scoring="f1").fit(X, Y).score(*a, **k),
        USUAL,
    ),
    "svc": (fc.LinearSVC().fit, USUAL[:2]),
    "logistic objective": (fc.objectives.logistic, USUAL[:2]),
    "hinge objective": (fc.objectives.hinge, USUAL[:2]),
    "dask fit": (on_dask(fc.LogisticRegression().fit), USUAL),
    "dask score": (on_dask(lambda *a, **k: fitted().score(*a, **k)), USUAL),
    "dask predict": (on_dask(lambda *a, **k: fitted().predict(*a, **k)), ["offset"]),
    "only X on dask": (lambda X, y: fc.LogisticRegression().fit(lazy(X, 3), y), ["y"]),
    "only y on dask": (lambda X, y: fc.LogisticRegression().fit(X, lazy(y, 3)), ["y"]),
}


@pytest.mark.parametrize(
    ("call", "name"), [(call, name) for call, (_, names) in CALLS.items() for name in names]
)
def test_a_reordered_index_is_refused(call, name):
    function, names = CALLS[call]
    given = {each: GIVEN[each] for each in names} | {name: GIVEN[name].iloc[ORDER]}
    advice = rf"{name}'s index is a reordering of X's.*{name}.loc\[X.index\].*{name}.to_numpy"
    with pytest.raises(ValueError, match=advice):
        function(X, **given)


def test_other_objectives_and_sequences_refuse_it_too():
    for objective in (fc.objectives.least_squares, fc.objectives.absolute, fc.objectives.maximum):
        with pytest.raises(ValueError, match="b's index is a reordering of A's"):
            objective(X, Y.iloc[ORDER])
    sequences, labels = pd.Series([np.eye(2), np.eye(2)[::-1]]), pd.Series(["ab", "ba"])
    for call in (fc.ChainSVM().fit, fc.ChainCRF().fit(sequences, labels).score):
        with pytest.raises(ValueError, match="y's index is a reordering"):
            call(sequences, labels[::-1])


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([f"row {k}" for k in range(60)]),
        pd.Index(np.arange(60) // 2),
        pd.Index([*range(58), "last", None]),
        pd.MultiIndex.from_product([range(6), list("abcdefghij")]),
        pd.date_range("2020", periods=60, tz="UTC"),
    ],
)
def test_any_kind_of_index(index):
    rows, y = X.set_axis(index), Y.set_axis(index)
    with pytest.raises(ValueError, match="reordering"):
        fc.LogisticRegression().fit(rows, y.iloc[ORDER])
    for labels in (y.copy(), y.to_numpy(), Y.set_axis(range(100, 160))):
        np.testing.assert_array_equal(
            fc.LogisticRegression().fit(rows, labels).coef_, fitted().coef_
        )


def test_equal_indexes_in_other_chunks_are_accepted():
    model = fc.LogisticRegression().fit(lazy(X.iloc[ORDER], 3), lazy(Y.iloc[ORDER], 4))
    assert model.result_.fun == pytest.approx(fitted().result_.fun, rel=1e-6)
