"""R's glmnet as a peer: Debian's r-cran-glmnet, timed inside R by glmnet.R."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

# glmnet has no line search, and can oscillate for ever after a longer step in C than this.
PATH_STEP = 1.25


def require():
    if not shutil.which("Rscript"):
        pytest.skip("install Debian's r-cran-glmnet")


def single(X, y, threshold, timeout, C, l1_ratio, fit_intercept, sample_weight=None):
    """One fit, at the end of a short path, without which glmnet is slow or fails."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    marks = y[:, None] == np.unique(y)
    shares = np.average(marks, axis=0, weights=weights) if fit_intercept else 1 / marks.shape[1]
    first = l1_ratio / np.abs(X.T @ (weights[:, None] * (marks - shares))).max()
    Cs = C / PATH_STEP ** np.arange(max(1, np.log(C / first) / np.log(PATH_STEP)))[::-1]
    options = {"alpha": l1_ratio, "intercept": fit_intercept, "row_weights": weights}
    return fit(X, y, Cs * weights.mean(), None, threshold, timeout, **options)


def fit(X, y, Cs=None, folds=None, threshold=1e-7, timeout=None, **options):
    """A lasso path at `Cs`, or with glmnet's own grid and standardising, as its users get them.

    It gives `seconds`, `coefs` and `intercepts`; and with each row's fold, the mean `log_losses`.
    """
    arrays = {"y": y, "folds": folds, "lambda": None if Cs is None else 1 / (len(y) * Cs)}
    arrays |= options
    if sparse.issparse(X):
        X = X.tocoo()
        arrays |= {"X": X.data, "rows": X.row, "columns": X.col, "shape": X.shape}
    else:
        arrays["X"] = np.transpose(X)
    with tempfile.TemporaryDirectory() as folder:
        for name, values in arrays.items():
            if values is not None:
                np.asarray(values, np.float64).tofile(Path(folder, name))
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, folder, str(threshold)], check=True, timeout=timeout)
        found = {file.name: np.fromfile(file) for file in Path(folder).iterdir()}
    classes = len(np.unique(y))
    weights = found["weights"].reshape(1 if classes == 2 else classes, -1, X.shape[1] + 1)
    return SimpleNamespace(
        seconds=float(found["seconds"][0]),
        coefs=weights[:, :, 1:].swapaxes(0, 1),
        intercepts=weights[:, :, 0].T,
        log_losses=found.get("log_losses"),
    )
