"""The forecast of the steps that a run has left."""

import math

import pytest

from fastcvx.linear.engine.pace import PROVABLE, Pace


def paced(values):
    pace = Pace()
    for step, value in enumerate(values):
        pace.note(2 * step, value)
    return pace


def test_a_geometric_run_is_forecast_exactly():
    left = paced(1 + 0.7**step for step in range(31)).steps_left()
    assert left == pytest.approx(2 * (math.log(PROVABLE, 0.7) - 30), rel=1e-3)


@pytest.mark.parametrize("values", [[3, 2], [9, 8, 7, 6, 5, 4], [1] * 9])
def test_a_run_whose_gains_do_not_shrink_has_no_end_in_sight(values):
    assert paced(values).steps_left() == math.inf
