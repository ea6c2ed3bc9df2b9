"""The logistic workloads, and the objective on which every solver is judged."""

import gzip
import json
import re
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from bench import generators
from bench.data import cached, data_file

FASHION = Path("/usr/share/datasets/fashion-mnist")
TUNING = Path(__file__).with_name("tuning.json")
ACCURACY = 1e-6
CLICK_LEVELS = [5, 10, 30, 100, 300, 1_000, 3_000, 30_000, 100_000]


@cached
def correlated(rows, columns=100, rho=0.9, seed=0):
    """Normal AR(1) columns, and logistic labels from margins of spread 2.5."""
    rng = np.random.default_rng(seed)
    X = generators.correlated(rng, rows, columns, rho)
    margins = X @ rng.standard_normal(columns)
    return X, (rng.random(rows) < special.expit(2.5 * margins / margins.std())).astype(int)


@cached
def table(file, header=0, label=-1, standardise=False):
    cells = np.loadtxt(data_file(file), dtype=str, delimiter=",", skiprows=header, quotechar='"')
    X = np.ascontiguousarray(np.delete(cells, label, axis=1), dtype=float)
    y = np.unique(cells[:, label], return_inverse=True)[1]
    return ((X - X.mean(axis=0)) / X.std(axis=0) if standardise else X), y


@cached
def a9a():
    X, y = load_svmlight_file(data_file("a9a"), n_features=123)
    X = sparse.csr_matrix((X.data, X.indices.astype("i4"), X.indptr.astype("i4")), X.shape)
    return X, (y > 0).astype(int)


def _posts(groups=20):
    """The texts of the first so many newsgroups, and each one's group."""
    with tarfile.open(data_file("20news-bydate.tar.gz")) as archive:
        posts = {post.name: archive.extractfile(post).read() for post in archive if post.isfile()}
    names = np.array(sorted(posts))
    y = np.unique([name.split("/")[1] for name in names], return_inverse=True)[1]
    return [posts[name].decode("latin-1") for name in names[y < groups]], y[y < groups]


@cached
def news():
    texts, y = _posts()
    return sparse.csr_matrix(TfidfVectorizer().fit_transform(texts)).sorted_indices(), y


@cached
def subject_counts(words=1):
    """Counts of up to so many words in a row, in the subject lines of six groups, as halves."""
    texts, y = _posts(6)
    lines = [re.search(r"(?m)^Subject:(.*)", text)[1] for text in texts]
    X = CountVectorizer(ngram_range=(1, words), dtype=np.float64).fit_transform(lines)
    return X.sorted_indices(), (y > 2).astype(int)


@cached
def character_grams():
    texts, y = _posts(6)
    starts = [text.partition("\n\n")[2][:200] for text in texts]
    X = CountVectorizer(analyzer="char", ngram_range=(2, 4), dtype=np.float64).fit_transform(starts)
    return X.sorted_indices(), (y > 2).astype(int)


@cached
def clicks():
    """One-hot fields as CSR, with about 3% positives."""
    rng = np.random.default_rng(0)
    X = generators.one_hot(generators.field_codes(rng, 500_000, CLICK_LEVELS), CLICK_LEVELS)
    return X, generators.labels(rng, X, 2, 1.5, np.array([4.45, 0]))


@cached
def embeddings():
    return generators.embeddings(np.random.default_rng(0), 20_000, 768, 77)


@cached
def many_classes():
    rng = np.random.default_rng(0)
    X = generators.correlated(rng, 3_000, 20, 0.6)
    return X, generators.labels(rng, X, 100, 2.5)


@cached
def _fashion_bytes(kind, header):
    if not FASHION.exists():
        pytest.skip("install Debian's dataset-fashion-mnist")
    with gzip.open(FASHION / f"train-{kind}-ubyte.gz") as file:
        return np.frombuffer(file.read(), np.uint8, offset=header)


def fashion(rows):
    pixels = _fashion_bytes("images-idx3", 16).reshape(-1, 784)
    return pixels[:rows] / 255, _fashion_bytes("labels-idx1", 8)[:rows].astype(int)


def halves(loader, *args):
    X, y = loader(*args)
    return X, (y > y.max() // 2).astype(int)


ORIGIN = {"fit_intercept": False}
WORKLOADS = {
    "raisin": (partial(table, "raisin.csv", header=1, standardise=True), {}),
    "spambase-raw": (partial(table, "spambase.data"), {}),
    "skin-raw": (partial(table, "skin.csv"), {}),
    "tall": (partial(correlated, 500_000), ORIGIN),
    "tall-easy": (partial(correlated, 500_000, rho=0.0), ORIGIN),
    "fashion-binary": (partial(halves, fashion, 60_000), {}),
    "a9a": (a9a, ORIGIN),
    "news-binary": (partial(halves, news), {"C": 100.0, **ORIGIN}),
    "news-l1": (partial(halves, news), {"C": 10.0, "l1_ratio": 1.0, **ORIGIN}),
    "fashion-l1": (partial(halves, fashion, 20_000), {"C": 0.1, "l1_ratio": 1.0, **ORIGIN}),
    "bean-multi": (partial(table, "dry_bean.csv", header=1, standardise=True), {}),
    "letter-multi": (partial(table, "letter-recognition.data", label=0, standardise=True), {}),
    "fashion-multi": (partial(fashion, 10_000), {"C": 0.1}),
    "news-multi": (news, {"C": 10.0}),
}
UNTUNED = {
    "counts": (subject_counts, {}),
    "counts-l1": (partial(subject_counts, 2), {"l1_ratio": 1.0}),
    "grams": (character_grams, {}),
    "clicks": (clicks, {}),
    "embeddings": (embeddings, {"C": 10.0}),
    "wide": (partial(correlated, 2_000, 8_000, 0.6), {}),
    "square": (partial(correlated, 6_000, 3_000, 0.6), {}),
    "narrow": (partial(correlated, 30_000, 12, 0.6), {}),
    "classes-l1": (many_classes, {"l1_ratio": 1.0}),
}
WORKLOADS |= UNTUNED


def load(name):
    """X, labels counted from 0, and the keyword arguments of ``LogisticRegression``."""
    loader, settings = WORKLOADS[name]
    return *loader(), {"C": 1.0, "l1_ratio": 0.0, "fit_intercept": True, **settings}


def objective(X, y, settings, coef, intercept):
    """``C·Σ loss + l1_ratio·‖w‖₁ + ½(1 − l1_ratio)·‖w‖²``, without the help of any solver."""
    coef = np.atleast_2d(coef).astype(np.float64)
    margins = X @ coef.T + intercept
    if len(coef) == 1:
        loss = np.logaddexp(0, (1 - 2 * y) * margins[:, 0])
    else:
        loss = special.logsumexp(margins, axis=1) - margins[np.arange(len(y)), y]
    l1 = settings["l1_ratio"]
    penalty = l1 * np.abs(coef).sum() + (1 - l1) * np.square(coef).sum() / 2
    return float(settings["C"] * np.sum(settings.get("sample_weight", 1) * loss) + penalty)


def excess(value, optimum):
    """How far `value` is above `optimum`, relatively; for several fits, the worst."""
    return float(np.max(np.divide(value, optimum)) - 1)


def assert_accurate(name, value, slack=1):
    """Far below the stored optimum is as wrong as far above it: the data would have changed."""
    np.testing.assert_allclose(value, tuning()[name]["optimum"], rtol=slack * ACCURACY)


def tuning():
    """For each workload its ``optimum``, and the ``tolerances`` of the peers that matter."""
    return json.loads(TUNING.read_text())
