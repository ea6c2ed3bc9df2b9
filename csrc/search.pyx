"""Searches that Viterbi's table guides: the n best paths, and the best listed word."""

from libc.stdint cimport int64_t
from libc.string cimport memcpy

import numpy as np

include "chain/memory.pxi"
include "chain/viterbi.pxi"
include "chain/heap.pxi"

ENTRY = np.dtype([("score", np.float64), ("item", np.int64)])

# Every path but the best is a detour from a better one, its parent: it agrees with the parent
# after some position, takes another label there, and reaches that label by the best prefix.
cdef struct Ranked:
    Py_ssize_t limit  # The path's own detours lie before this position.
    double regret  # What the latest of its detours costs,
    Py_ssize_t position  # where it lies,
    Py_ssize_t label  # and the label that it takes.

RANKED = np.dtype(
    [("limit", np.intp), ("regret", np.float64), ("position", np.intp), ("label", np.intp)])


cdef bint next_detour(
    const Links *links, const double *prefix, const int32_t *path, Py_ssize_t length, Ranked *ranked
) noexcept nogil:
    """Advance to the detour of `path` that is next in order of (regret, position, label)."""
    cdef Py_ssize_t i, k, stride, width = links.width
    cdef Ranked last = ranked[0]
    cdef const double *row
    cdef const double *column
    cdef double taken, regret
    ranked.regret = INFINITY
    for i in range(ranked.limit):
        row, column, stride = prefix + i * width, links.end, 1
        if i + 1 < length:
            column, stride = table_at(links, i) + path[i + 1], width
        taken = row[path[i]] + column[path[i] * stride]
        for k in range(links.n_labels):
            regret = taken - (row[k] + column[k * stride])
            if regret < ranked.regret and k != path[i] and (
                regret > last.regret or regret == last.regret and (
                    i > last.position or i == last.position and k > last.label)
            ):
                ranked.regret, ranked.position, ranked.label = regret, i, k
    return ranked.regret < INFINITY


cdef inline void take_detour(
    const Links *links, const double *prefix, const Ranked *detour, int32_t *path
) noexcept nogil:
    cdef Py_ssize_t i, width = links.width
    path[detour.position] = <int32_t>detour.label
    for i in range(detour.position - 1, -1, -1):
        path[i] = best_sum(
            prefix + i * width, table_at(links, i) + path[i + 1], width, links.n_labels)


cdef class Ranking:
    """Writes the paths of one sequence, best first, into the rows of `paths`.

    `prefix` holds unary scores, with at least one row, and is overwritten. Each path found keeps
    one entry in the heap, for its best detour not yet taken.
    """

    cdef const double[:, :, ::1] transition
    cdef double[::1] zeros, totals
    cdef double[:, ::1] prefix
    cdef int32_t[:, ::1] paths
    cdef Ranked[::1] ranked
    cdef Entry[::1] heap
    cdef Links links
    cdef Py_ssize_t size
    cdef readonly Py_ssize_t found

    def __init__(self, prefix, transition, paths, totals):
        self.prefix, self.transition, self.paths, self.totals = prefix, transition, paths, totals
        self.zeros = np.zeros(self.prefix.shape[1])
        self.links = links_of(self.transition, self.zeros, self.zeros)
        self.ranked, self.heap = np.empty(len(totals), RANKED), np.empty(len(totals), ENTRY)
        cdef double *table = &self.prefix[0, 0]
        cdef Py_ssize_t length = self.prefix.shape[0]
        with nogil:
            self.totals[0] = best_path(&self.links, table, length, table, &self.paths[0, 0])
            if self.totals[0] > -INFINITY:
                self.admit(length)

    cdef void offer(self, Py_ssize_t parent) noexcept nogil:
        cdef Ranked *ranked = &self.ranked[parent]
        cdef Py_ssize_t length = self.prefix.shape[0]
        if next_detour(&self.links, &self.prefix[0, 0], &self.paths[parent, 0], length, ranked):
            push(&self.heap[0], &self.size, Entry(self.totals[parent] - ranked.regret, parent))

    cdef void admit(self, Py_ssize_t limit) noexcept nogil:
        self.ranked[self.found] = Ranked(limit, -1, 0, 0)
        self.offer(self.found)
        self.found += 1

    def extend(self, Py_ssize_t more):
        """Find up to `more` further paths. False once `paths` is full or none is left."""
        cdef Py_ssize_t wanted = min(self.found + more, self.totals.shape[0])
        cdef Entry best
        cdef int32_t *path
        with nogil:
            while self.size and self.found < wanted:
                best = pop(&self.heap[0], &self.size)
                path = &self.paths[self.found, 0]
                memcpy(path, &self.paths[best.item, 0], self.paths.shape[1] * sizeof(int32_t))
                take_detour(&self.links, &self.prefix[0, 0], &self.ranked[best.item], path)
                self.totals[self.found] = best.score
                self.admit(self.ranked[best.item].position)
                self.offer(best.item)
        return self.size > 0 and self.found < self.totals.shape[0]


cdef struct Trie:
    Py_ssize_t length  # Of every word. Node 0 is the root, and nodes are numbered level by level.
    const int32_t *labels
    const int32_t *depths
    const int64_t *children  # Node v has children[v] to children[v + 1].


cdef Py_ssize_t best_leaf(
    const Trie *trie, const Links *links, const double *unary, const double *suffix,
    double *prefixes, Entry *stack,
) noexcept nogil:
    """Depth first, best child first, skipping a prefix if no completion beats the best word so far.

    suffix[i, k] is the best score of positions i onwards with label k at i, in a listed word or
    not. Returns -1 if every word is forbidden.
    """
    cdef Py_ssize_t child, i, k, node, top, leaf = -1, size = 1, width = links.width
    cdef const double *bigrams
    cdef double score, best = -INFINITY
    prefixes[0], stack[0] = 0, Entry(INFINITY, 0)
    while size:
        size -= 1
        if not stack[size].score > best:
            continue
        node = stack[size].item
        i, top = trie.depths[node], size
        if i == trie.length:
            leaf, best = node, stack[size].score
            continue
        bigrams = table_at(links, i - 1) + trie.labels[node] * width if i else links.start
        for child in range(trie.children[node], trie.children[node + 1]):
            k = trie.labels[child]
            score = prefixes[node] + bigrams[k]
            prefixes[child] = score + unary[i * width + k]
            stack[size] = Entry(score + suffix[i * width + k], child)
            top = size if stack[size].score > stack[top].score else top
            size += stack[size].score > best
        if top < size - 1:
            stack[top], stack[size - 1] = stack[size - 1], stack[top]
    return leaf


def best_leaves(const double[:, ::1] unary, const int64_t[::1] first_rows, transition, transposed,
                const int32_t[::1] labels, const int32_t[::1] depths, const int64_t[::1] children,
                int64_t[::1] leaves):
    """The best leaf of a trie, or -1, for each sequence of its length that starts at a row."""
    cdef Trie trie = Trie(depths[depths.shape[0] - 1], &labels[0], &depths[0], &children[0])
    cdef Py_ssize_t s, i, width = unary.shape[1]
    zeros = np.zeros(width)
    cdef Links links = links_of(transition, zeros, zeros)
    cdef Links reverse = links_of(transposed, zeros, zeros)
    cdef double[:, ::1] suffix = np.empty((trie.length, width))
    cdef double[::1] prefixes = np.empty(labels.shape[0])
    cdef Entry[::1] stack = np.empty(labels.shape[0], ENTRY)
    cdef const double *rows
    with nogil:
        for s in range(first_rows.shape[0]):
            rows = &unary[first_rows[s], 0]
            i = trie.length - 1
            memcpy(&suffix[i, 0], rows + i * width, width * sizeof(double))
            for i in range(trie.length - 2, -1, -1):
                fc_max_plus(
                    &suffix[i, 0], rows + i * width, &suffix[i + 1, 0], table_at(&reverse, i),
                    width, links.n_labels)
            leaves[s] = best_leaf(&trie, &links, rows, &suffix[0, 0], &prefixes[0], &stack[0])
