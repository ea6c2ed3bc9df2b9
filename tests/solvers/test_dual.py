import math

import numpy as np
import pytest

from fastcvx.solvers.methods.dual import hand_over, shrinks
from fastcvx.solvers.objective import Point


def points(values, **fields):
    for i, value in enumerate(values):
        yield Point(np.zeros(1), value, np.empty(0), **{k: v[i] for k, v in fields.items()})


@pytest.mark.parametrize(
    ("fields", "pace", "expected"),
    [
        ({"remaining": [math.inf, 10, 1, 0.5, 0.01]}, shrinks(5), [9, 4, 3, 5, 3]),
        ({"remaining": [math.inf, 10, math.nan, 1, 1]}, shrinks(5), [9, 4, 3, 3]),
        ({"bound": [0, 0, 0, 0, 0]}, shrinks(2, within=2), [9, 4, 3, 5, 3]),
        ({"bound": [0, 4, 0, 0, 0]}, shrinks(2), [9, 4, 4]),
        ({}, shrinks(2), [9, 4, 3, 5, 2, 2]),
    ],
)
def test_the_second_method_starts_from_the_best_point(fields, pace, expected):
    iterates = hand_over(points([9, 4, 3, 5, 2], **fields), pace, lambda best: points([best.value]))
    assert [point.value for point in iterates] == expected
