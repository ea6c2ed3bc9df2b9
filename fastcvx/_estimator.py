"""What the linear and the chain estimators share: the end of a fit."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from sklearn.exceptions import ConvergenceWarning

from fastcvx.solvers.result import Result


@contextmanager
def all_or_nothing(estimator: object) -> Iterator[None]:
    """Put the estimator's attributes back if the block fails or is interrupted."""
    before = dict(vars(estimator))
    try:
        yield
    except BaseException:
        estimator.__dict__ = before
        raise


def warn_unless_converged(result: Result, advice: str = "") -> None:
    """Warn, at the line that called `fit`, about a run that did not succeed."""
    if not result["success"]:
        gap = "no proven gap" if result.gap is None else f"a proven gap of {result.gap:.3g}"
        message = f"The fit ended at objective {result.fun:.8g} with {gap}: {result.message}."
        warnings.warn(f"{message} {advice}".rstrip(), ConvergenceWarning, stacklevel=3)
