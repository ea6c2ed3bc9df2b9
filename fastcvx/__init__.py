"""Fast convex learning that proves how close each fit is to the optimum."""

from typing import TYPE_CHECKING, Any

from fastcvx._config import __version__ as __version__
from fastcvx._config import show_config as show_config
from fastcvx._core import forks as _forks

if TYPE_CHECKING:
    from fastcvx import datasets as datasets
    from fastcvx import metrics as metrics
    from fastcvx import objectives as objectives
    from fastcvx import plot as plot
    from fastcvx import prox as prox
    from fastcvx import theory as theory
    from fastcvx._minimize.minimize import minimize as minimize
    from fastcvx.chain.crf import ChainCRF as ChainCRF
    from fastcvx.chain.data.constraints import bio_transitions as bio_transitions
    from fastcvx.chain.inference.decode import loss_augmented_viterbi as loss_augmented_viterbi
    from fastcvx.chain.inference.decode import viterbi as viterbi
    from fastcvx.chain.svm import ChainSVM as ChainSVM
    from fastcvx.linear.cross_validation import LogisticRegressionCV as LogisticRegressionCV
    from fastcvx.linear.logistic import LogisticRegression as LogisticRegression
    from fastcvx.linear.path import logistic_path as logistic_path
    from fastcvx.linear.svc import LinearSVC as LinearSVC
    from fastcvx.persistence import load as load
    from fastcvx.persistence import save as save
    from fastcvx.solvers.result import Result as Result

# Names load on first use, because scikit-learn and scipy.optimize are slow to import.
_HOMES = {
    "ChainCRF": "chain.crf",
    "ChainSVM": "chain.svm",
    "LinearSVC": "linear.svc",
    "LogisticRegression": "linear.logistic",
    "LogisticRegressionCV": "linear.cross_validation",
    "Result": "solvers.result",
    "bio_transitions": "chain.data.constraints",
    "load": "persistence",
    "logistic_path": "linear.path",
    "loss_augmented_viterbi": "chain.inference.decode",
    "minimize": "_minimize.minimize",
    "save": "persistence",
    "viterbi": "chain.inference.decode",
}
_SUBMODULES = ("datasets", "metrics", "objectives", "plot", "prox", "theory")

__all__ = ["show_config", *_HOMES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return _forks.load(f"fastcvx.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastcvx' has no attribute {name!r}")
    value = globals()[name] = getattr(_forks.load(f"fastcvx.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES, *_SUBMODULES})
