"""Both of fastcvx's jobs, on data that ships with it or with scikit-learn."""

import itertools
import time
from typing import Any

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

from fastcvx.chain.svm import ChainSVM
from fastcvx.datasets import load_ocr_letters
from fastcvx.linear.logistic import LogisticRegression
from fastcvx.metrics import position_accuracy


def _fit_and_report(name: str, model: Any, train: tuple[Any, Any], test: tuple[Any, Any]) -> None:
    started = time.perf_counter()
    result = model.fit(*train).result_
    seconds = time.perf_counter() - started
    print(
        f"  {name:<22}{1e3 * seconds:>9.1f}{result.nit:>12}{result.fun:>13.4f}"
        f"{result.gap / result.fun:>13.1e}{1 - model.score(*test):>12.1%}"
    )


def _heading(title: str) -> None:
    print(title)
    print(f"  {'':<22}{'ms':>9}{'iterations':>12}{'objective':>13}{'proven gap':>13}", end="")
    print(f"{'test error':>12}")


def breast_cancer() -> None:
    """Logistic regression on raw columns, with each kind of solver."""
    X, y = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
    LogisticRegression().fit(X_train, y_train)  # The first call loads libraries.
    _heading(f"Breast cancer: {len(X_train)} tumours, {X.shape[1]} unscaled measurements")
    for solver in ("gd", "newton", "sgd", "auto"):
        model = LogisticRegression(solver=solver)
        _fit_and_report(f"solver={solver!r}", model, (X_train, y_train), (X_test, y_test))
    print("  The gap bounds the distance to the optimum, as a share of the objective.")


def handwriting() -> None:
    """Read handwritten words letter by letter, and then with letter bigrams."""
    words, strings, folds = load_ocr_letters()
    train, test = (
        (list(itertools.compress(words, part)), list(itertools.compress(strings, part)))
        for part in (folds != 0, folds == 0)
    )
    train_letters, test_letters = (
        (np.concatenate(images), np.array(list("".join(texts)))) for images, texts in (train, test)
    )
    _heading(f"Handwriting: {len(train[0]):,} words of 16 x 8 pixel letters")
    alone, chain = LogisticRegression(), ChainSVM()
    _fit_and_report("each letter alone", alone, train_letters, test_letters)
    _fit_and_report("ChainSVM with bigrams", chain, train, test)
    print("  The error counts letters. The collectors removed each word's first letter.\n")
    print(f"  {'written':<16}{'letters alone':<16}{'with bigrams':<16}")
    for image, text in zip(test[0][::80], test[1][::80], strict=True):
        read = chain.predict([image])[0]
        verdict = f"{position_accuracy([text], [read]):.0%} right"
        print(f"  {text:<16}{''.join(alone.predict(image)):<16}{read:<16}{verdict}")
