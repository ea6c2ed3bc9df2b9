import numpy as np

from fastcvx.solvers.revisits import revisits, worklist


def test_each_stage_picks_from_the_last_by_the_latest_gains():
    gains = np.arange(100.0)
    stages = revisits([(0.03, 4), (0.0, 30)], gains, among=np.arange(90))
    chosen, repeats = next(stages)
    assert (sorted(chosen), repeats) == ([85, 86, 87, 88, 89], 4)
    gains[[88, 89]] = 0
    chosen, repeats = next(stages)
    assert (sorted(chosen), repeats) == ([86, 87], 30)


def test_gains_and_shares_are_taken_by_cost():
    gains, costs = np.array([9.0, 2.0, 3.0, 1.0]), np.array([90.0, 2.0, 2.0, 6.0])
    [(chosen, _)] = revisits([(0.05, 1)], gains, costs=costs)
    assert chosen.tolist() == [2, 1]


def test_a_worklist_drops_those_that_stop_gaining_and_ends_within_a_sweep():
    gains = np.append(np.zeros(997), [1.0, 1.0, 1.0])
    rounds = worklist(gains, 1e6)
    assert next(rounds)[0].tolist() == [997, 998, 999]
    gains[998] = 0
    assert next(rounds)[0].tolist() == [997, 999]
    assert 0 < sum(len(chosen) * repeats for chosen, repeats in rounds) <= 1000
