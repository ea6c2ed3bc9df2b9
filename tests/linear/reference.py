"""Slow, obvious logistic regression, which shares no code with fastcvx."""

import numpy as np
import scipy.sparse as sp
from scipy.special import expit, logsumexp, softmax
from sklearn.linear_model import LogisticRegression


def base_data(rows=500):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(rows, 5))
    return Z, rng.random(rows) < expit(Z @ [1, -1, 0.5, 0, 2])


def random_problem(seed, rows, columns, classes, density=1.0, spread=2.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) * (rng.random((rows, columns)) < density)
    margins = X @ rng.normal(size=(columns, classes))
    y = (spread * margins / margins.std() + rng.gumbel(size=margins.shape)).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return X, y


def scikit_learn(l1_ratio=0.0, **settings):
    """scikit-learn's estimator, whose older versions ignore `l1_ratio` without a `penalty`."""
    peer = LogisticRegression(**settings)
    if l1_ratio and peer.get_params().get("penalty") == "l2":
        if l1_ratio == 1:
            return peer.set_params(penalty="l1")
        peer.set_params(penalty="elasticnet")
    return peer.set_params(l1_ratio=l1_ratio) if l1_ratio else peer


def _all_margins(margins):
    return np.column_stack([0 * margins, margins]) if margins.shape[1] == 1 else margins


def objective(X, y, coef, intercept, C=1.0, l1_ratio=0.0, weights=None, offset=None):
    margins = X @ coef.T + intercept
    margins = _all_margins(margins + (0 if offset is None else np.reshape(offset, margins.shape)))
    labels = np.unique(y, return_inverse=True)[1]
    losses = logsumexp(margins - margins[np.arange(len(labels)), labels, None], axis=1)
    loss = losses.sum() if weights is None else losses @ weights
    if np.isinf(C):
        return loss
    return C * loss + l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) * (coef**2).sum() / 2


def model_objective(model, X, y, weights=None, offset=None):
    settings = model.C, model.l1_ratio, weights, offset
    return objective(X, y, model.coef_, model.intercept_, *settings)


def optimum(X, y, C=1.0, l1_ratio=0.0, fit_intercept=True, weights=None, offset=None):
    """The least objective, by Newton's method on standardised columns. An L1 term is smoothed to
    sqrt(w² + ε²), and ε is driven down until it no longer matters."""
    X = X.toarray() if sp.issparse(X) else np.asarray(X, dtype=float)
    labels = np.unique(y, return_inverse=True)[1]
    width = 1 if labels.max() == 1 else labels.max() + 1
    costs = (1 if np.isinf(C) else C) * (np.ones(len(X)) if weights is None else weights)
    l1, l2 = (0, 0) if np.isinf(C) else (l1_ratio, 1 - l1_ratio)
    Z = X - X.mean(axis=0) * fit_intercept
    scale = np.abs(Z).max(axis=0)
    scale = np.maximum(scale, 1e-300 if np.isinf(C) else 1e-3)
    Z = np.column_stack([Z / scale, np.full(len(X), float(fit_intercept))])
    unit = np.repeat(np.append(1 / scale, 0), width) * (not np.isinf(C))
    shift = 0 if offset is None else np.reshape(offset, (len(X), width))
    truth = np.eye(labels.max() + 1)[labels]

    def margins(x):
        return _all_margins(Z @ x.reshape(-1, width) + shift)

    def value(x, smoothing):
        z = margins(x)
        loss = costs @ logsumexp(z - (z * truth).sum(axis=1, keepdims=True), axis=1)
        return loss + l1 * unit @ np.hypot(x, smoothing) + l2 * ((unit * x) ** 2).sum() / 2

    x = np.zeros(len(unit))
    for smoothing in 30.0 ** -np.arange(9 if l1 else 1):
        for _ in range(200):
            p, root = softmax(margins(x), axis=1)[:, -width:], np.hypot(x, smoothing)
            gradient = (Z.T @ (costs[:, None] * (p - truth[:, -width:]))).ravel()
            gradient += l1 * unit * x / root + l2 * unit**2 * x
            second = costs[:, None, None] * p[:, :, None] * (np.eye(width) - p[:, None, :])
            blocks = [[(Z.T * column) @ Z for column in row] for row in second.transpose(1, 2, 0)]
            hessian = np.transpose(blocks, (2, 0, 3, 1)).reshape(len(x), -1)
            hessian += np.diag(l1 * unit * smoothing**2 / root**3 + l2 * unit**2)
            size = np.sqrt(hessian.diagonal() + 1e-200)
            balanced = hessian / size / size[:, None] + 1e-13 * np.eye(len(x))
            step = -np.linalg.solve(balanced, gradient / size) / size
            now = value(x, smoothing)
            if -gradient @ step < 1e-12 * now:
                break
            trials = (step * 0.5**k for k in range(60))
            step = next(
                (s for s in trials if value(x + s, smoothing) < now + gradient @ s / 4), None
            )
            if step is None:
                break
            x = x + step
    return value(x, 0)
