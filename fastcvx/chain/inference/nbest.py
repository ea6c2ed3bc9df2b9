"""The n best paths through tables of scores."""

import itertools
import numbers

import numpy as np

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.tables import Codes, Floats, Offsets

# An answer takes 12 bytes a label, and for each path as much as PATH_OVERHEAD labels more.
MAX_ANSWER = 2**28
PATH_OVERHEAD = 16
# In the units of `threads.split`, a further path costs this much, and so much for each cell.
PATH_WORK, CELL_WORK = 1000, 16


def nbest(unary: Floats, starts: Offsets, transition: Floats, n: int) -> list[tuple[Codes, Floats]]:
    """For each sequence, its paths (m, length) and their scores, best first, with m ≤ `n`.

    The tables are those of `Scores.tables`, and `unary` is overwritten. After one Viterbi pass a
    path costs O(length·K + log n).
    """
    if not isinstance(n, numbers.Integral) or isinstance(n, bool) or n < 1:
        raise ValueError(f"n must be an integer from 1 up, not {n!r}")
    n_labels, lengths = transition.shape[1], np.diff(starts)
    # Capping the exponent keeps the count of all paths finite, and still above the limit.
    counts = np.minimum(float(n_labels) ** np.minimum(lengths, 64), min(n, MAX_ANSWER))
    if counts @ (lengths + PATH_OVERHEAD) > MAX_ANSWER:
        raise ValueError(
            f"n={n} asks for too much: summed over the paths, length + {PATH_OVERHEAD} may be at "
            f"most {MAX_ANSWER:,}. Lower n, or decode fewer sequences at a time"
        )

    def rank(s: int) -> tuple[Codes, Floats]:
        rows = unary[starts[s] : starts[s + 1]]
        paths, totals = np.empty((int(counts[s]), len(rows)), np.int32), np.zeros(int(counts[s]))
        if not len(rows):
            return paths, totals
        ranking = _core.search.Ranking(rows, transition, paths, totals)
        if not totals[0] < np.inf:
            raise ValueError(f"the scores of X[{s}] overflow")
        while ranking.extend(1 + threads.MAX_BLOCK_WORK // (CELL_WORK * rows.size + PATH_WORK)):
            pass
        return paths[: ranking.found], totals[: ranking.found]

    work = n_labels * (lengths @ (CELL_WORK / 2 * counts + n_labels))
    blocks = threads.map_blocks(
        lambda block: [rank(s) for s in range(*block)], threads.split(len(lengths), work)
    )
    return list(itertools.chain.from_iterable(blocks))
