"""The chain SVM's kernels: loss-augmented inference, dual sweeps and subgradient steps.

Where a kernel takes θ, it is label-major for dense rows, and holds -inf for barred links.
"""

from libc.stdint cimport uint8_t

import numpy as np

cdef enum:
    CHUNK_ROWS = 256  # Rows scored at once: enough for BLAS, few enough for the cache.

include "chain/memory.pxi"
include "chain/unary.pxi"
include "chain/viterbi.pxi"
include "chain/distance.pxi"
include "chain/banded.pxi"
include "chain/oracle.pxi"
include "chain/cells.pxi"
include "chain/dual.pxi"


def augmented(double[:, ::1] unary, transition, start, end, const int32_t[::1] truth,
              bint edit, Py_ssize_t nodes, int32_t[::1] path):
    """Fill `path` for one sequence of length ≥ 1, and return its score and the bound.

    `unary` is overwritten.
    """
    cdef Py_ssize_t length = unary.shape[0]
    cdef Oracle oracle = Oracle(length, unary.shape[1], edit, False)
    oracle.links = links_of(transition, start, end)
    with nogil:
        oracle.solve(&unary[0, 0], &truth[0], length, nodes)
        memcpy(&path[0], oracle.path, length * sizeof(int32_t))
    return oracle.score, oracle.bound


def answer(problem, const double[::1] theta, bint edit, const int64_t[::1] nodes,
           Py_ssize_t first, Py_ssize_t last, answers):
    """Fill in `answers` for those of sequences first to last whose hinge it leaves open."""
    cdef Design design = training_design(problem)
    cdef const int32_t *truth = ints(problem.labels)
    cdef int32_t[::1] paths = answers.paths
    cdef int32_t[::1] losses = answers.losses
    cdef const double *allowances = doubles(answers.allowances)
    cdef double[:, ::1] hinges = answers.hinges
    cdef const int64_t *starts = design.starts
    cdef Py_ssize_t s, at, length, top = 0, stop = first, longest = 0
    for s in range(first, last):
        longest = max(longest, starts[s + 1] - starts[s])
    cdef Oracle oracle = Oracle(longest, design.width, edit, True)
    cdef double[:, ::1] table = np.empty((longest + CHUNK_ROWS, design.width))
    oracle.links = links_in(&design, &theta[0])
    with nogil:
        for s in range(first, last):
            at, length = starts[s], starts[s + 1] - starts[s]
            if not hinges[s, 0] > hinges[s, 1]:
                continue
            if s >= stop:
                top, stop = at, s
                while (stop < last and starts[stop] < top + CHUNK_ROWS
                       and hinges[stop, 0] > hinges[stop, 1]):
                    stop += 1
                unary_scores(&design, &theta[0], top, starts[stop], &table[0, 0])
            oracle.allowances = allowances + at if allowances else NULL
            oracle.solve(&table[at - top, 0], truth + at, length, nodes[s])
            memcpy(&paths[at], oracle.path, length * sizeof(int32_t))
            losses[s] = oracle.loss
            hinges[s, 0] = oracle.bound - oracle.truth_score
            hinges[s, 1] = oracle.score - oracle.truth_score


def add_paths(problem, const int32_t[::1] paths, const double[::1] steps, const double[::1] reach,
              Py_ssize_t first, Py_ssize_t last, double[::1] out):
    """out += Σ steps[s]·reach·(features of paths − features of the truth), over first to last."""
    cdef Design design = training_design(problem)
    cdef const int32_t *truth = ints(problem.labels)
    cdef Py_ssize_t s, at
    cdef Pair *pairs = <Pair *>zeros(2 * problem.batch.lengths.max() + 2, sizeof(Pair))
    with nogil:
        for s in range(first, last):
            at = design.starts[s]
            add_path(&design, &out[0], s, truth + at, &paths[at], steps[s], &reach[0], pairs)
        free(pairs)


cdef void add_path(
    const Design *design, double *theta, Py_ssize_t s, const int32_t *truth, const int32_t *path,
    double step, const double *reach, Pair *pairs,
) noexcept nogil:
    cdef Py_ssize_t length = design.starts[s + 1] - design.starts[s]
    cdef Py_ssize_t n_cells = cell_pairs(design, truth, path, length, pairs)
    cdef Py_ssize_t n_links = link_pairs(design, truth, path, length, pairs + n_cells)
    add_labelling(design, theta, design.starts[s], pairs, n_cells, n_links, step, reach)


def subgradient_steps(problem, double[::1] theta, const int64_t[::1] order,
                      const double[::1] scales, const double[::1] steps, const double[::1] reach,
                      bint edit, const int64_t[::1] nodes, int32_t[::1] paths,
                      int32_t[::1] losses):
    """For each s = order[j], ask the oracle at θ/scales[j], and add steps[s]·reach·d to θ.

    Dividing by a growing scale applies the penalty's shrinkage without touching every weight.
    """
    cdef Design design = training_design(problem)
    cdef const int32_t *truth = ints(problem.labels)
    cdef Py_ssize_t j, s, at, length, work = 0, longest = problem.batch.lengths.max()
    cdef Oracle oracle = Oracle(longest, design.width, edit, True)
    cdef double[:, ::1] table = np.empty((longest, design.width))
    cdef int32_t[:, ::1] room = np.empty((2 * longest + 2, 2), np.int32)
    cdef Pair *pairs = <Pair *>&room[0, 0]
    oracle.links = links_in(&design, &theta[0])
    with nogil:
        for j in range(order.shape[0]):
            s, oracle.unit = order[j], scales[j]
            at, length = design.starts[s], design.starts[s + 1] - design.starts[s]
            unary_scores(&design, &theta[0], at, at + length, &table[0, 0])
            oracle.solve(&table[0, 0], truth + at, length, nodes[s])
            losses[s] = oracle.loss
            memcpy(&paths[at], oracle.path, length * sizeof(int32_t))
            add_path(&design, &theta[0], s, truth + at, oracle.path, steps[s], &reach[0], pairs)
            heed_signals(&work, effort(&design, length, length))


def recentre(double[::1] theta, double[:, ::1] state, double share, double momentum):
    """Fold θ and w = θ + M(θ − centre) into their averages, then move the centre ahead of θ.

    The rows of `state` are M, the centre, the last θ, and the averages of θ and w. θ follows the
    centre, so that w stays as it is.
    """
    cdef Py_ssize_t j
    cdef double x, w, ahead, stiffness, centre
    with nogil:
        for j in range(theta.shape[0]):
            x, stiffness, centre = theta[j], state[0, j], state[1, j]
            w, ahead = x + stiffness * (x - centre), x + momentum * (x - state[2, j])
            theta[j] = x + stiffness / (1 + stiffness) * (ahead - centre)
            state[1, j], state[2, j] = ahead, x
            state[3, j] += share * (x - state[3, j])
            state[4, j] += share * (w - state[4, j])
