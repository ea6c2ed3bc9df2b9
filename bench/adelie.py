"""adelie as a peer for lasso paths of two classes. With more, it has only a group penalty."""

import os
import time
from types import SimpleNamespace

import numpy as np
from scipy import sparse

from bench.harness import isolated


def fit(X, y, Cs, folds=None, threshold=1e-7):
    """As `glmnet.fit`, but adelie deals its own folds, as many as `folds` has."""
    return isolated(_fastest, X, y, Cs, folds, threshold, home="adelie")


def _fastest(X, y, Cs, folds, threshold):
    """On one thread or on all. It reads X by column, and that conversion is not timed."""
    X = sparse.csc_matrix(X) if sparse.issparse(X) else np.asfortranarray(X)
    _timed(X, y, Cs[:2], None, threshold, 1)
    paths = [_timed(X, y, Cs, folds, threshold, threads) for threads in (1, os.cpu_count())]
    return min(paths, key=lambda path: path.seconds)


def _timed(X, y, Cs, folds, threshold, threads):
    import adelie

    options = {"tol": threshold, "irls_tol": threshold, "max_iters": 10**8, "early_exit": False}
    options |= {"n_threads": threads, "progress_bar": False}
    started = time.perf_counter()
    X = adelie.matrix.sparse(X, n_threads=threads) if sparse.issparse(X) else X
    loss = adelie.glm.binomial(y.astype(float))
    if folds is not None:
        grid = {"min_ratio": Cs[0] / Cs[-1], "lmda_path_size": len(Cs)}
        adelie.cv_grpnet(X, loss, n_folds=folds.max() + 1, seed=0, **grid, **options)
    path = adelie.grpnet(X, loss, lmda_path=1 / (len(y) * Cs), **options)
    seconds = time.perf_counter() - started
    return SimpleNamespace(seconds=seconds, coefs=path.betas.toarray(), intercepts=path.intercepts)
