"""Made-up columns and labels of the kinds that people have. Each takes a random generator."""

import numpy as np
from scipy import signal, sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize


def correlated(rng, rows, columns, rho=None):
    """Normal AR(1) columns."""
    rho = rng.uniform(0, 0.95) if rho is None else rho
    noise = rng.standard_normal((rows, columns))
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def raw_units(rng, rows, columns):
    """Correlated columns, half of them skewed, with units and offsets of their own."""
    X, skewed = correlated(rng, rows, columns), rng.random(columns) < 0.5
    X[:, skewed] = np.exp(X[:, skewed])
    X += rng.choice([0, 0, 3, 30], columns)
    return X * 10 ** rng.uniform(-2, 3, columns)


def low_rank(rng, rows, columns):
    rank = int(np.clip(log_uniform(rng, 2, 50), 1, columns))
    X = rng.standard_normal((rows, rank)) @ rng.standard_normal((rank, columns)) / np.sqrt(rank)
    return X + rng.uniform(0.05, 0.7) * rng.standard_normal(X.shape)


def log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def zipf(rng, levels, size, power=1.0):
    chances = np.cumsum(np.arange(1.0, levels + 1) ** -power)
    return np.searchsorted(chances, chances[-1] * rng.random(size))


def counts(rng, rows, columns, length):
    """Word counts of texts of about `length` words. Half of a text's words follow its topic."""
    lengths = np.ceil(length * rng.lognormal(-0.25, 0.7, rows)).astype(int)
    texts = np.repeat(np.arange(rows), lengths)
    words, shifts = zipf(rng, columns, len(texts)), rng.integers(columns, size=30)
    words += (rng.random(len(texts)) < 0.5) * shifts[rng.integers(30, size=rows)][texts]
    places = texts.astype(np.int32), rng.permutation(columns).astype(np.int32)[words % columns]
    return sparse.csr_matrix((np.ones(len(texts)), places), (rows, columns))


def tf_idf(rng, rows, columns, length):
    return TfidfTransformer().fit_transform(counts(rng, rows, columns, length)).sorted_indices()


def field_codes(rng, rows, levels):
    """A column of Zipf-distributed codes for each count of `levels`."""
    return np.column_stack([rng.permutation(count)[zipf(rng, count, rows)] for count in levels])


def one_hot(codes, levels):
    columns = (codes + np.cumsum([0, *levels[:-1]])).ravel().astype(np.int32)
    starts = np.arange(0, codes.size + 1, len(levels), dtype=np.int32)
    return sparse.csr_matrix((np.ones(codes.size), columns, starts), (len(codes), sum(levels)))


def fields(rng, rows, columns, length):
    """Up to `length` one-hot fields of very different sizes."""
    shares = np.exp(rng.uniform(0, np.log(columns), int(np.clip(length, 1, min(40, columns / 2)))))
    levels = (2 + (columns - 2 * len(shares)) * shares / shares.sum()).astype(int).tolist()
    return one_hot(field_codes(rng, rows, levels), levels)


def numbers_and_dummies(rng, rows, columns):
    numbers = max(1, int(columns * rng.uniform(0.1, 0.6)))
    dummies = fields(rng, rows, columns - numbers, log_uniform(rng, 2, 20))
    return np.hstack([raw_units(rng, rows, numbers), dummies.toarray()])


def embeddings(rng, rows, columns, classes):
    """Rows of unit length with a decaying spectrum, around class centres that overlap."""
    y, decay = rng.integers(classes, size=rows), np.arange(1, columns + 1) ** -0.5
    X = 0.25 * rng.standard_normal((classes, columns))[y] + rng.standard_normal((rows, columns))
    X = (X * decay) @ np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    return normalize(X).astype(np.float32), y


def labels(rng, X, classes, spread, priors=0.0, used=1.0):
    """Classes from margins of this `spread`, in which a share of the columns is `used`."""
    weights = rng.standard_normal((X.shape[1], classes))
    weights[1:] *= rng.random((X.shape[1] - 1, 1)) < used
    margins = X @ (weights if sparse.issparse(X) else weights / (X.std(axis=0)[:, None] + 1e-12))
    margins -= margins.mean(axis=0)
    margins *= spread / np.sqrt(2) / (margins.std() or 1)
    y = (margins + priors + rng.gumbel(size=margins.shape)).argmax(axis=1)
    return np.unique(y, return_inverse=True)[1]
