"""Preconditioners for the CRF's likelihood.

The Hessian's diagonal is a poor one: indicator features are so collinear that dividing by it
takes twice the steps of no scaling at all. What pays is to undo the units of each column, and,
where columns are few or dense, to give each label the Hessian of its own weights.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import sparse

from fastcvx import _core
from fastcvx._core import threads
from fastcvx._core.caching import cached_property
from fastcvx.chain.data.problem import LARGE, Problem
from fastcvx.chain.inference.marginals import Factors, Workspaces, marginals
from fastcvx.solvers.factor import Cholesky
from fastcvx.solvers.objective import LinearMap, Vector

# A large column may owe its size to a few outliers, whose curvature changes by orders of magnitude
# as they are fitted. M is then built anew after every so many steps at first.
STIFF_STEPS = 10
# A new M clears the memory of L-BFGS, so a diagonal one stays until an entry is off by this factor.
STALE = 4
# M is built at step 0, at this one, and then ever later by this factor, as the marginals settle.
SECOND_BUILD, BUILD_GROWTH = 5, 3
# Wider data gets its Hessians on this many leading principal directions: fewer hardly help, and
# more take longer to factor than the passes that they save.
MIN_RANK, MAX_RANK = 16, 160
# Projecting on those directions may take this share of the work of a pass.
PROJECTION_SHARE = 1 / 8
# Steps of subspace iteration. A preconditioner needs those directions only roughly.
POWER_STEPS = 2
# A hundred rows for each direction. A label's Hessian takes a few for each of its columns, by their
# variances, and never too few to be steady.
SAMPLE_ROWS, ROWS_PER_COLUMN, MIN_ROWS = 16_000, 8, 256
# The Hessians of all labels hold at most this many numbers, or 64 MB.
MAX_ENTRIES = 2**23
# Marginals are summarised this many at a time, so that the temporaries stay in cache.
SURVEY_CELLS = 2**15


class Curvature:
    """Builds M⁻¹ now and then. With `diagonal`, M is diagonal, as orthant-wise steps need."""

    def __init__(self, problem: Problem, row_work: float, diagonal: bool, rng: Generator) -> None:
        self.batch, self.layout, self.weights = problem.batch, problem.layout, problem.costs
        self.row_work, self.diagonal, self.rng = row_work, diagonal, rng
        self.rank = 0 if diagonal else self._affordable_rank()
        self.workspaces = Workspaces(self.layout.width)
        self._asked, self._due = 0, 0
        self._inverse: LinearMap | None = None

    def inverse_at(self, theta: Vector) -> LinearMap | None:
        if self._asked == self._due and (self.diagonal or self.rank or self._stiff):
            self._inverse = self._blocks(theta) if self.rank else self._softened_diagonal(theta)
            self._due = max(BUILD_GROWTH * self._due, SECOND_BUILD)
            if self._stiff:
                self._due = min(self._due, self._asked + STIFF_STEPS + self._asked // STIFF_STEPS)
        elif not self._asked and (self.batch.dense is not None or self.batch.values is not None):
            self._inverse = partial(np.multiply, self._slot_scales)
        self._asked += 1
        return self._inverse

    @cached_property
    def _stiff(self) -> bool:
        return bool(self._scales.min(initial=1) < 1 / LARGE)

    def _affordable_rank(self) -> int:
        """How many directions get Hessians, so that applying them costs a fraction of a pass."""
        count, columns = self.layout.n_labels, self.layout.n_columns
        if self.layout.offsets is not None:
            return 0
        most = min(MAX_RANK, int((MAX_ENTRIES / count) ** 0.5))
        if columns <= most:
            return columns
        work = self.batch.n_stored + 3 * count * self.batch.n_rows  # Bigrams are run three times.
        rank = min(most, int(PROJECTION_SHARE * work / columns))
        return rank if rank >= MIN_RANK else 0

    @cached_property
    def _scales(self) -> Vector:
        """For each column, 1 / (1 + c·size²), with c the mean weight and size = Σ x² / Σ |x|."""
        batch, ones, sizes = self.batch, np.ones(self.batch.n_rows), np.ones(self.layout.n_columns)
        if batch.dense is not None or batch.values is not None:
            sizes = batch.column_sums(ones, True) / (batch.column_sums(ones) + np.finfo(float).tiny)
        return 1 / (1 + self.weights.mean() * sizes**2)

    @cached_property
    def _slot_scales(self) -> Vector:
        links = np.full(self.layout.size - self.layout.transition_at, 1 / (1 + self.weights.mean()))
        return self.layout.spread(np.append(self._scales, links))

    def _survey(self, theta: Vector, visit: Any) -> Vector:
        """The Hessian's diagonal past the unary part, were neighbouring labels independent.

        ``visit(first_row, variances, out)`` sees c·p·(1 − p) in pieces of shape (rows, width),
        and may add to the unary part of `out`.
        """
        batch, layout = self.batch, self.layout
        factors, count = Factors(layout.links(theta)), layout.n_labels
        step = max(SURVEY_CELLS // layout.width, MIN_ROWS)

        def part(block: tuple[int, int]) -> Vector:
            starts = batch.starts[block[0] : block[1] + 1]
            top, n_rows, out = int(starts[0]), int(starts[-1] - starts[0]), np.zeros(layout.size)
            costs = np.repeat(self.weights[slice(*block)], np.diff(starts))[:, None]
            firsts, lasts = starts[:-1] - top, starts[1:] - top - 1
            linked, pairs = np.ones((n_rows, 1)), np.zeros((count, count))
            linked[lasts] = 0
            intercept = np.zeros(layout.width)
            with self.workspaces.borrow(n_rows) as work:
                variances = work[0]
                _core.chain.scores(batch, layout, theta, top, top + n_rows, variances)
                probabilities = marginals(work, starts, factors)[0]
                for first in range(0, n_rows, step):
                    threads.checkpoint()
                    rows = slice(first, first + step)
                    p, following = probabilities[rows], probabilities[first + 1 : rows.stop + 1]
                    weighted, table, n = p * costs[rows], variances[rows], len(following)
                    table[:, :count], table[:, count:] = weighted * np.abs(1 - p), 0
                    visit(top + first, table, out)
                    intercept += table.sum(axis=0)
                    weighted *= linked[rows]
                    pairs += weighted[:n].T @ following - (weighted * p)[:n].T @ following**2
                layout.biases(out)[:] = intercept, *(variances[at].sum(0) for at in (firsts, lasts))
            layout.transition(out)[0, :, :count] = np.abs(pairs)
            return out

        total = threads.sum_blocks(part, batch.split(2 * self.row_work, layout.size))
        layout.transition(total)[:] = layout.transition(total)[0] / layout.n_tables
        return total

    def _softened_diagonal(self, theta: Vector) -> LinearMap:
        """The geometric mean of the diagonal and the units: L1 leaves few collinear features."""
        batch, layout = self.batch, self.layout
        squared = batch if batch.values is None else replace(batch, values=batch.values**2)

        def visit(top: int, variances: Vector, out: Vector) -> None:
            bottom = top + len(variances)
            if batch.dense is None:
                _core.chain.scatter(squared, layout, variances, top, bottom, out)
            else:
                out[: layout.transition_at] += (batch.dense[top:bottom].T ** 2 @ variances).ravel()

        diagonal = 1 + self._survey(theta, visit)
        scales = np.sqrt(self._slot_scales) / np.sqrt(diagonal)
        if self._stiff:
            scales = np.maximum(scales, 1 / diagonal)
            kept = None if self.diagonal else self._inverse  # Orthant-wise steps keep their memory.
            if kept and np.abs(np.log(kept(1 / scales))).max() < np.log(STALE):
                return kept
        return partial(np.multiply, scales)

    @cached_property
    def _sample(self) -> tuple[Any, Vector, Vector | None, float]:
        """Some rows, their scaled features and intercept in an orthonormal basis, that basis (None
        for the columns themselves), and the mean square along its weakest direction."""
        n_rows, basis, weakest = self.batch.n_rows, None, 0.0
        rows = np.sort(self.rng.choice(n_rows, min(n_rows, SAMPLE_ROWS), replace=False))
        features = self.batch.matrix()[rows] * np.sqrt(self._scales)
        if self.rank < self.layout.n_columns:
            # Randomised subspace iteration.
            projected = self.rng.standard_normal((len(rows), self.rank))
            for _ in range(POWER_STEPS):
                basis = np.linalg.qr(features.T @ projected)[0]
                projected = features @ basis
            features = projected
            weakest = max(np.linalg.eigvalsh(features.T @ features)[0], 0) / len(rows)
        features = features.toarray() if sparse.issparse(features) else features
        constant = np.full(len(rows), float(self.layout.fit_intercept))
        return rows, np.column_stack([features, constant]), basis, weakest

    def _blocks(self, theta: Vector) -> LinearMap:
        """Each label's own Hessian in the sample's basis, and one level for other directions."""
        layout, count = self.layout, self.layout.n_labels
        rows, features, basis, weakest = self._sample
        variances = np.empty((count, len(rows)))

        def visit(top: int, block: Vector, _: Vector) -> None:
            first, last = np.searchsorted(rows, [top, top + len(block)])
            variances[:, first:last] = block[rows[first:last] - top, :count].T

        links = 1 / (1 + self._survey(theta, visit))
        variances *= self.batch.n_rows / len(rows)
        scales, roots = self._scales, np.sqrt(self._scales)[:, None]
        penalty = np.eye(features.shape[1])
        penalty[:-1, :-1] = np.diag(scales) if basis is None else (basis.T * scales) @ basis
        diagonals = variances @ features**2
        solvers = threads.map_blocks(
            lambda k: Cholesky(penalty + _gram(features, variances[k], diagonals[k])), range(count)
        )
        rest = 1 / (np.median(scales) + 2 * weakest * variances.sum(axis=1))

        def inverse(gradient: Vector) -> Vector:
            # A shift of all labels' weights changes no probability. Label by label it looks
            # stiff, so it is taken out: at the optimum each feature's weights sum to zero.
            scaled = roots * _centred(layout.unary(gradient))
            inside = scaled if basis is None else basis.T @ scaled
            sides = np.vstack([inside, _centred(layout.biases(gradient)[:1, :count])])
            solved = np.array([solve(side) for solve, side in zip(solvers, sides.T, strict=True)]).T
            unary = solved[:-1]
            if basis is not None:
                unary = basis @ (unary - rest * inside) + rest * scaled
            out = links * gradient
            layout.unary(out)[:] = _centred(roots * unary)
            layout.biases(out)[:1, :count] = _centred(solved[-1:])
            return out

        return inverse

    def start(self, theta: Vector) -> Vector:
        """`theta` with the shift that the blocks never move taken out, which only lowers f."""
        if self.rank:
            for part in self.layout.unary(theta), self.layout.biases(theta)[:1]:
                part[:, : self.layout.n_labels] = _centred(part[:, : self.layout.n_labels])
        return theta


def _centred(weights: Vector) -> Vector:
    return weights - weights.mean(axis=1, keepdims=True)


def _gram(features: Vector, weights: Vector, diagonal: Vector) -> Vector:
    """Σ weight·row⊗row from rows drawn in proportion to their weight, with no less than the true
    `diagonal`: a rare column may be missed."""
    unit = weights.sum() / max(ROWS_PER_COLUMN * features.shape[1], MIN_ROWS) or 1.0
    drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(weights) / unit + 0.5), prepend=0))
    scaled = features[drawn] * np.sqrt(np.maximum(weights[drawn], unit))[:, None]
    gram = scaled.T @ scaled
    # Only a large shortfall is made up: any addition would hide how collinear the columns are.
    short = gram.diagonal() < diagonal / 2
    gram[short, short] = diagonal[short]
    return gram
