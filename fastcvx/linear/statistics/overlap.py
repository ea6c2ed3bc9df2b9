"""The row-by-row part of the search for separation, which needs the rows in memory.

A pair is a row and a class other than its own. Along a direction, the pair's lead is the change in
the row's own margin minus that in the other class's. A direction separates if no lead is negative
and some are positive. The pairs that no such direction lifts are the overlap.
"""

from typing import Any, cast

import numpy as np
from scipy import sparse

from fastcvx.linear.data.arrays import Array
from fastcvx.linear.data.scaling import Scaling
from fastcvx.linear.losses.logistic import LogisticLoss
from fastcvx.linear.statistics.null_space import Gram, NullBasis
from fastcvx.linear.sums import LocalSums, Sums
from fastcvx.solvers.objective import Vector

# In a settled fit a separated pair has a tiny probability, or a tiny share of the loss.
SUSPECT_PROBABILITY, SUSPECT_SHARE = 1e-3, 1e-8
# Leads under this share of their terms count as zero: rounding, and the error of a projection.
ROUNDING, PROJECTION_ERROR = 1e-14, 1e-10
# The linear program takes seconds at this many non-zeros, and building it at this many cells.
MAX_PROGRAM, MAX_PROGRAM_CELLS = 300_000, 30_000_000


class Suspects:
    """The pairs that may be separated, given the state and the loss of a settled fit.

    Attributes
    ----------
    pairs : bool ndarray of shape (width, rows)
    """

    def __init__(self, data: LocalSums, scaling: Scaling, state: Array, loss: float) -> None:
        self._data, self._scaling = data, scaling
        self._loss, self._labels = cast(LogisticLoss, data.loss), data.terms.labels
        least = max(SUSPECT_SHARE * loss, SUSPECT_PROBABILITY * data.mass / data.rows)
        self.pairs = (state < SUSPECT_PROBABILITY) | (data.terms.costs * state < least)
        self.pairs &= self._loss.rivals(self._labels)
        self._lengths = np.sqrt(data.row_squares(scaling)) if self.count else np.empty(0)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.pairs))

    @property
    def complete(self) -> bool:
        return self.count == self._data.rows * (self._data.loss.classes - 1)

    def others_state(self) -> Array:
        """A state with even curvature on the other pairs, and none on the suspects."""
        return self._loss.even_state(~self.pairs)

    def others(self) -> Sums:
        """The sums in the limit where every suspect has probability 0."""
        data, push = self._data, -1e100 * (self.pairs * self._loss.gains(self._labels)).T
        offset = push if data.terms.offset is None else push + data.terms.offset
        return data.on(data.design, np.ascontiguousarray(offset))

    def leads(self, direction: Vector) -> Vector:
        """Each suspect's lead, as a share of the terms it is summed from; 0 if that is noise."""
        data, scaling = self._data, self._scaling
        margins = data.design.times(scaling.to_weights(direction))
        leads, rows = self._loss.leads(margins, self._labels)[self.pairs], self.pairs.nonzero()[1]
        sizes = np.abs(direction).reshape(-1, data.width).max(axis=1)
        shift = np.abs(scaling.center * scaling.unit) @ sizes[: scaling.count]
        terms = self._lengths[rows] * np.linalg.norm(sizes) + 1e-300
        error = ROUNDING * shift + (ROUNDING if self.complete else PROJECTION_ERROR) * terms
        return np.where(np.abs(leads) > error, leads / terms, 0.0)

    def own_part(self, direction: Array) -> Array | None:
        """The part of a `Gram`'s direction on columns that only suspects have, if it separates."""
        gram = Gram(self._data, self._scaling, self.others_state())
        unseen = gram.own(self._data.diagonal(gram.state, self._scaling)) == 0
        part = direction * unseen.reshape(direction.shape)
        leads = self.leads(gram.embed(part))
        return part if leads.any() and (leads >= 0).all() else None

    def keep_lifted(self, direction: Vector) -> None:
        """Clear the suspects whose lead is not positive."""
        self.pairs[self.pairs.copy()] = self.leads(direction) > 0

    def lead_matrix(self, directions: list[Vector]) -> Any:
        """The leads of the suspects that any of `directions` moves, with a column for each."""
        columns = [sparse.csr_array(self.leads(direction)[None]) for direction in directions]
        leads = sparse.csr_array(sparse.vstack(columns).T)
        return None if leads.nnz > MAX_PROGRAM else leads[np.flatnonzero(np.diff(leads.indptr))]

    def best_direction(self, flat: NullBasis) -> Vector | None:
        """The flat direction that separates most suspects, or None if that is too much work.

        With Z the leads of the basis, it maximises Σ t subject to Z·u ≥ t and 0 ≤ t ≤ 1.
        """
        from scipy.optimize import linprog

        if self._data.rows * self._data.width * len(flat.free) > MAX_PROGRAM_CELLS:
            return None
        # `leads` divides by this norm, and is linear only where that is 1.
        sizes = np.abs(flat.basis).reshape(self._scaling.size, -1, len(flat.free)).max(axis=1)
        basis = flat.basis / np.linalg.norm(sizes, axis=0)
        leads = self.lead_matrix([flat.gram.embed(vector) for vector in basis.T])
        if leads is None or not leads.nnz:
            return None
        leads.data /= np.repeat(abs(leads).max(axis=1).toarray(), np.diff(leads.indptr))
        pairs, count = leads.shape
        solution = linprog(
            np.repeat([0.0, -1.0], [count, pairs]),
            A_ub=sparse.hstack([-leads, sparse.eye_array(pairs)]),
            b_ub=np.zeros(pairs),
            bounds=[(None, None)] * count + [(0, 1)] * pairs,
        )
        if not solution.success:
            return None
        return np.asarray(basis @ solution.x[:count] * (solution.fun < -0.5))
