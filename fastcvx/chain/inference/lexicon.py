"""The best word of a list for each sequence, by exact search over shared prefixes."""

import numpy as np

from fastcvx import _core
from fastcvx._core import threads
from fastcvx.chain.inference.marginals import transposed
from fastcvx.chain.tables import Codes, Floats, Offsets

# A search may visit every node, each at this cost in the units of `threads.split`.
NODE_WORK = 20


def _search(
    words: Codes, unary: Floats, firsts: Offsets, tables: tuple[Floats, Floats]
) -> list[Codes | None]:
    """The best of `words`, of one length, for the sequence at each of the rows `firsts`, or None.

    The nodes of their trie are numbered level by level from the root, so leaves come last.
    """
    length, leaves = words.shape[1], np.empty(len(firsts), np.int64)
    # Rows compared as raw bytes: any order will do that keeps equal prefixes together.
    words = np.unique(words.view(f"V{words.itemsize * length}")).view(np.int32).reshape(-1, length)
    # Word j has a node of its own at depth i once it has differed from word j − 1.
    own = np.ones((length, len(words)), bool)
    np.logical_or.accumulate((words[1:] != words[:-1]).T, axis=0, out=own[:, 1:])
    nodes = np.cumsum(own, dtype=np.int64).reshape(own.shape)
    labels = np.r_[np.int32(0), words.T[own]]
    depths = np.repeat(np.arange(length + 1, dtype=np.int32), np.r_[1, own.sum(axis=1)])
    trie = labels, depths, np.r_[1, nodes[1:][own[:-1]], len(labels)]

    def search(block: tuple[int, int]) -> None:
        _core.search.best_leaves(
            unary, firsts[slice(*block)], *tables, *trie, leaves[slice(*block)]
        )

    work = NODE_WORK * len(labels) + length * tables[0][0].size
    threads.map_blocks(search, threads.split(len(leaves), len(leaves) * work))
    return [None if leaf < 0 else words[leaf - len(labels)] for leaf in leaves.tolist()]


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
            found = _search(words, unary, starts[sequences], (transition, backward))
            for s, word in zip(sequences.tolist(), found, strict=True):
                best[s] = word
    return best
