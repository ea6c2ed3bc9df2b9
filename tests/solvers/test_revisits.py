import numpy as np

from fastcvx.solvers.revisits import worklist


def test_a_worklist_drops_those_that_stop_gaining_and_ends_within_a_sweep():
    gains = np.append(np.zeros(997), [1.0, 1.0, 1.0])
    rounds = worklist(gains, 1e6)
    assert next(rounds)[0].tolist() == [997, 998, 999]
    gains[998] = 0
    assert next(rounds)[0].tolist() == [997, 999]
    assert 0 < sum(len(chosen) * repeats for chosen, repeats in rounds) <= 1000
