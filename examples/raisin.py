"""Tell two varieties of raisin apart by gradient descent, on measurements in their own units.

Usage: python examples/raisin.py CSV

The file has a header, seven measurements and then the variety. The data is by Çınar, Koklu and
Taşdemir (2020), in the UCI Machine Learning Repository. Reading it needs pandas.
"""

import argparse

import pandas as pd
from sklearn.model_selection import StratifiedKFold, cross_val_score

import fastcvx as fc


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify raisin varieties by gradient descent.")
    parser.add_argument("csv", help="the raisin data: measurements, then the variety")
    table = pd.read_csv(parser.parse_args().csv)
    X, y = table.iloc[:, :-1], table.iloc[:, -1]
    if X.empty or y.nunique() != 2:
        parser.error(
            "expected comma-separated measurements and then one of two varieties, but the last "
            f"column, {y.name!r}, has {y.nunique()} values: {y.unique()[:5].tolist()}"
        )

    model = fc.LogisticRegression(solver="gd").fit(X, y)
    result = model.result_
    print(f"{result.nit} steps to objective {result.fun:.4f}, within {result.gap:.1e} of the best")
    print(f"Log-odds of {model.classes_[1]} against {model.classes_[0]}, per unit:")
    for name, weight in zip(X.columns, model.coef_[0], strict=True):
        print(f"  {name:<18}{weight:>12.3g}")

    folds = StratifiedKFold(10, shuffle=True, random_state=0)
    print(f"10-fold accuracy: {cross_val_score(model, X, y, cv=folds).mean():.1%}")


if __name__ == "__main__":
    main()
