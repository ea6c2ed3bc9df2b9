"""The table of a maximum-likelihood fit: its figures, its text form and its frame."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from fastcvx.linear.data.arrays import Array


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """Estimates, Wald tests and intervals of a logistic regression.

    Each figure of a coefficient has shape (n_terms,) for two classes. For more it has shape
    (n_classes − 1, n_terms), and row k compares ``classes[k + 1]`` with ``classes[0]``.

    Attributes
    ----------
    terms : tuple of str
        The model's `coef_names_` but for reference levels; then "intercept", if there is one.
    classes : ndarray
        The base, and then the others in order.
    coef, std_err, z, p_value, ci_lower, ci_upper : ndarray
        A coefficient that the data does not determine has NaN for all but `coef`.
    odds_ratio, odds_ratio_lower, odds_ratio_upper : ndarray
    covariance : ndarray of shape (coef.size, coef.size)
        In the order of ``coef.ravel()``.
    cov_type : str
    level : float
    n_obs : float
        The number of rows, or the sum of their weights.
    n_params : int
        The number of coefficients, less one for each exact relation among them.
    log_likelihood, deviance, aic, bic : float
        Under separation, their limits.
    null_log_likelihood, null_deviance : float
        Of the model with only the intercept and the offset, where it has them.
    collinear, separated : tuple of str
        The terms that are in an exact linear relation, and those with an infinite coefficient.
    weighted : bool
    """

    terms: tuple[str, ...]
    classes: NDArray[Any]
    coef: Array
    std_err: Array
    covariance: Array
    cov_type: str
    level: float
    n_obs: float
    n_params: int
    log_likelihood: float
    null_log_likelihood: float
    collinear: tuple[str, ...]
    separated: tuple[str, ...]
    weighted: bool

    @property
    def z(self) -> Array:
        with np.errstate(all="ignore"):
            return self.coef / self.std_err

    @property
    def p_value(self) -> Array:
        return np.asarray(2 * special.ndtr(-np.abs(self.z)))

    @property
    def _half_width(self) -> Array:
        return np.asarray(-special.ndtri((1 - self.level) / 2) * self.std_err)

    @property
    def ci_lower(self) -> Array:
        return self.coef - self._half_width

    @property
    def ci_upper(self) -> Array:
        return self.coef + self._half_width

    @property
    def odds_ratio(self) -> Array:
        return _exp(self.coef)

    @property
    def odds_ratio_lower(self) -> Array:
        return _exp(self.ci_lower)

    @property
    def odds_ratio_upper(self) -> Array:
        return _exp(self.ci_upper)

    @property
    def deviance(self) -> float:
        return -2 * self.log_likelihood

    @property
    def null_deviance(self) -> float:
        return -2 * self.null_log_likelihood

    @property
    def aic(self) -> float:
        return self.deviance + 2 * self.n_params

    @property
    def bic(self) -> float:
        return self.deviance + math.log(self.n_obs) * self.n_params

    def to_frame(self) -> Any:
        """A pandas frame indexed by term or, for more than two classes, by class and term."""
        import pandas as pd

        index = pd.Index(self.terms, name="term")
        if self.coef.ndim == 2:
            index = pd.MultiIndex.from_product([self.classes[1:], index], names=["class", "term"])
        names = ["coef", "std_err", "z", "p_value", "ci_lower", "ci_upper"]
        names += ["odds_ratio", "odds_ratio_lower", "odds_ratio_upper"]
        return pd.DataFrame({name: getattr(self, name).ravel() for name in names}, index=index)

    def __repr__(self) -> str:
        head = (
            f"Logistic regression on {self.n_obs:,.10g} observations, {self.cov_type} covariance\n"
            f"Log-likelihood {self.log_likelihood + 0:.4f}   Deviance {self.deviance + 0:.4f}   "
            f"Null deviance {self.null_deviance:.4f}\nAIC {self.aic:.4f}   BIC {self.bic:.4f}"
        )
        notes = [textwrap.fill(note, 88, break_long_words=False) for note in self._notes()]
        return "\n\n".join([head, *self._tables(), *notes])

    def _tables(self) -> list[str]:
        tail = 50 * (1 - self.level)
        columns = {
            "coef": (self.coef, ".6g"),
            "std err": (self.std_err, ".6g"),
            "z": (self.z, ".2f"),
            "p": (self.p_value, ".3g"),
            f"[{tail:.6g}%": (self.ci_lower, ".5g"),
            f"{100 - tail:.10g}%]": (self.ci_upper, ".5g"),
            "odds ratio": (self.odds_ratio, ".5g"),
        }
        base, *others = self.classes.tolist()
        cells = [
            [name, *("." if math.isnan(v) else format(v, spec) for v in values.ravel())]
            for name, (values, spec) in columns.items()
        ]
        widths = [max(map(len, column)) + 2 for column in cells]
        header, *rows = ("".join(map(str.rjust, row, widths)) for row in zip(*cells, strict=True))
        terms, tables = list(map(_one_line, self.terms)), []
        indent = max(map(len, terms))
        for k, label in enumerate(others):
            lines = [f"Log-odds of {label!r} against {base!r}", " " * indent + header]
            lines += [term.ljust(indent) + rows[k * len(terms) + j] for j, term in enumerate(terms)]
            tables.append("\n".join(lines))
        return tables

    def _notes(self) -> list[str]:
        notes = []
        if self.separated:
            notes.append(
                f"Separated: {', '.join(map(_one_line, self.separated))}. The likelihood rises for "
                "ever along these terms, so they have no finite estimate; the other figures are "
                "limits. A finite C gives finite coefficients."
            )
        if self.collinear:
            values = "." if self.separated else "; the values shown are the shortest optimum."
            notes.append(
                f"Collinear: {', '.join(map(_one_line, self.collinear))}. The data does not "
                f"determine these terms one by one, so they have no standard errors{values}"
            )
        if self.weighted:
            notes.append("Weights are taken as counts of repeated rows, not as sampling weights.")
        return notes


def _exp(values: Array) -> Array:
    with np.errstate(over="ignore", under="ignore"):
        return np.exp(values)


def _one_line(name: str) -> str:
    return name if name.isprintable() else repr(name)
