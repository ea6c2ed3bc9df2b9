"""The best word of a list for each sequence, by exact search over shared prefixes."""

import numpy as np

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.inference.marginals import transposed
from fastcvx.chain.tables import Codes, Floats, Offsets

# A search may visit every node, each at this cost in the units of `threads.split`.
NODE_WORK = 20


class Trie:
    """Words of one length. Nodes are numbered level by level from the root, so leaves come last."""

    def __init__(self, words: Codes) -> None:
        length = words.shape[1]
        # Rows compared as raw bytes: any order will do that keeps equal prefixes together.
        self.words = np.unique(words.view(f"V{words.itemsize * length}")).view(np.int32)
        self.words = self.words.reshape(-1, length)
        # Word j has a node of its own at depth i once it has differed from word j − 1.
        own = np.ones((length, len(self.words)), bool)
        np.logical_or.accumulate((self.words[1:] != self.words[:-1]).T, axis=0, out=own[:, 1:])
        nodes = np.cumsum(own, dtype=np.int64).reshape(own.shape)
        self.labels = np.r_[np.int32(0), self.words.T[own]]
        self.depths = np.repeat(np.arange(length + 1, dtype=np.int32), np.r_[1, own.sum(axis=1)])
        self.children = np.r_[1, nodes[1:][own[:-1]], len(self.labels)]

    def best(
        self, unary: Floats, first_rows: Offsets, forward: Floats, backward: Floats
    ) -> list[Codes | None]:
        """The best word for the sequence at each of `first_rows`; None if all are forbidden."""
        leaves = np.empty(len(first_rows), np.int64)

        def search(block: tuple[int, int]) -> None:
            rows, found = first_rows[slice(*block)], leaves[slice(*block)]
            _core.search.best_leaves(
                unary, rows, forward, backward, self.labels, self.depths, self.children, found
            )

        work = NODE_WORK * len(self.labels) + self.words.shape[1] * forward[0].size
        threads.map_blocks(search, threads.split(len(leaves), len(leaves) * work))
        first_leaf = len(self.labels) - len(self.words)
        return [None if leaf < 0 else self.words[leaf - first_leaf] for leaf in leaves.tolist()]


def best_words(
    unary: Floats, starts: Offsets, transition: Floats, codes: Codes, word_starts: Offsets
) -> list[Codes | None]:
    """The label codes of each sequence's best word, given the tables of `Scores.tables`.

    The words are joined in `codes`, with -1 for an unknown label. None where no word has the
    sequence's length, known labels and allowed transitions.
    """
    sizes, lengths = np.diff(word_starts), np.diff(starts)
    best: list[Codes | None] = [None] * len(lengths)
    backward = transposed(transition, -np.inf)
    for length in set(lengths.tolist()) - {0}:
        words = codes[word_starts[:-1][sizes == length, None] + np.arange(length)]
        words = words[(words >= 0).all(axis=1)]
        if len(words):
            sequences = np.flatnonzero(lengths == length)
            found = Trie(words).best(unary, starts[sequences], transition, backward)
            for s, word in zip(sequences.tolist(), found, strict=True):
                best[s] = word
    return best
