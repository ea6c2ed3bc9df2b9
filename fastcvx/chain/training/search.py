"""How hard training searches for the labelling with the highest score plus edit distance."""

import math

from fastcvx.solvers.status import stalled

FIRST_NODES, MAX_NODES = 64, 2**16
# About 2 s and 0.05 s. Up to the second, nodes are added even if the last ones gained little.
MAX_NODES_A_PASS, CHEAP_NODES_A_PASS = 2**27, 2**21


class SearchBudget:
    """The search's nodes for each position.

    There are none at first, as early steps need only a violating labelling. They grow while the
    slack, the part of the objective that the search left unproven, is what keeps the gap open.
    """

    def __init__(self, n_rows: int) -> None:
        self.nodes = 0
        self.capped = False
        """Whether more nodes are not to be had, or have stopped helping."""
        self._n_rows = n_rows
        self._value, self._slack, self._slack_before = math.inf, 0.0, math.inf
        self._iterations, self._progress_at, self._progress_gap = 0, 0, math.inf

    def record(self, value: float, slack: float) -> None:
        """Note the latest evaluation."""
        self._value, self._slack = value, slack

    def adjust(self, value: float, bound: float, tol: float) -> None:
        """After an iteration, add nodes. Raises StopIteration if they are needed but capped."""
        gap, allowed = value - bound, tol * bound
        self._iterations += 1
        if gap < 0.9 * self._progress_gap:
            self._progress_at, self._progress_gap = self._iterations, gap
        if gap <= allowed or self._slack <= gap / 4:
            return
        rest = self._value - self._slack - bound
        stuck = self._iterations - self._progress_at > max(10, self._progress_at // 2)
        settled = stuck or rest <= max(allowed, self._slack / 10) / 2
        if self.capped and settled:
            raise StopIteration(stalled("the edit-distance search reached its node cap"))
        if self.nodes == 0:
            self.nodes = FIRST_NODES
        elif settled:
            more = min(4 * self.nodes, MAX_NODES, MAX_NODES_A_PASS // self._n_rows)
            hopeless = self._slack > max(0.9 * self._slack_before, 2 * allowed)
            costly = more * self._n_rows > CHEAP_NODES_A_PASS
            self.capped = more <= self.nodes or (hopeless and costly)
            if not self.capped:
                self.nodes, self._slack_before = more, self._slack
                self._progress_at = self._iterations
