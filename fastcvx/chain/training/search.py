"""How hard training searches for the labelling with the highest score plus edit distance."""

import numpy as np
from numpy.typing import NDArray

from fastcvx.chain.tables import Offsets

# Nodes for each position. There are none at first, as early steps need only a violating labelling.
FIRST_NODES, GROWTH, MAX_NODES = 64, 4, 2**16
# Nodes for one sequence, about 0.15 s, and for one pass, about 2 s. A fit takes tens of passes,
# so to keep a small one quick a pass also has a limit for each row of the data.
MAX_NODES_A_SEQUENCE, MAX_NODES_A_PASS, MAX_NODES_A_ROW = 2**23, 2**27, 2**13
# Past this many nodes a pass, about 0.02 s, plus about the cost of its rows, the search grows
# only if the proof needs it, and if its last growth closed this share of the open rows.
CHEAP_NODES_A_PASS, CHEAP_NODES_A_ROW, PAID_OFF = 2**20, 16, 0.25
# A distance takes length/64 steps a position, which past this length outweighs Viterbi itself.
LONGEST = 2**12
# The cost of a node, in the units of `threads.split`.
NODE_WORK = 4
# In place of a sequence's nodes: it has fallen back to alignments that shift by at most one place.
BANDED = -1


class Search:
    """Each sequence's nodes. They grow until its search closes, or else it falls back."""

    def __init__(self, lengths: Offsets, edit: bool) -> None:
        self.edit = edit
        self.nodes = np.where(edit & (lengths > LONGEST), BANDED, 0).astype(np.int64)
        self.row_work = 0
        """About what the search adds to the cost of a row, in the units of `threads.split`."""
        self._lengths, self._level, self._open_before = lengths, 0, np.inf
        n_rows = int(lengths.sum())
        self._cheap = CHEAP_NODES_A_PASS + CHEAP_NODES_A_ROW * n_rows
        self._most = max(self._cheap, min(MAX_NODES_A_PASS, MAX_NODES_A_ROW * n_rows))

    @property
    def fallbacks(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.nodes == BANDED)

    def overspent(self, is_open: NDArray[np.bool_]) -> bool:
        """Whether so many searches have opened again that a pass is past its limit."""
        return bool(self.nodes[is_open].sum() > self._most)

    def widen(self, is_open: NDArray[np.bool_], needed: bool) -> bool:
        """Add nodes, or else let the open sequences fall back if `needed`. False if neither."""
        more, rows = max(GROWTH * self._level, FIRST_NODES), int(self._lengths[is_open].sum())
        paid_off, self._open_before = rows <= (1 - PAID_OFF) * self._open_before, rows
        limit = self._most if needed and paid_off else self._cheap
        if more <= MAX_NODES and more * rows <= limit:
            self._level, self.row_work = more, NODE_WORK * more
            nodes = np.minimum(more * self._lengths, MAX_NODES_A_SEQUENCE)
            np.copyto(self.nodes, nodes, where=self.nodes != BANDED)
            return True
        if needed:
            self.nodes[is_open], self._open_before = BANDED, np.inf
        return needed
