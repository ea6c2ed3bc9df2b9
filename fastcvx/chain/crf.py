"""The linear-chain conditional random field."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from fastcvx._checks import check_choice, check_number
from fastcvx._core import threads
from fastcvx.chain.base import ChainModel, Solved
from fastcvx.chain.data.problem import Problem
from fastcvx.chain.inference.marginals import Factors, Workspaces, marginals
from fastcvx.chain.scores import no_path
from fastcvx.chain.training.crf_dual import DualLikelihood
from fastcvx.chain.training.rotation import solve_rotated
from fastcvx.chain.training.working_set import orthant_steps
from fastcvx.solvers.loop import PATIENCE, RelativeGap, Run
from fastcvx.solvers.methods.dual import dual_ascent, hand_over, shrinks
from fastcvx.solvers.methods.lbfgs import lbfgs
from fastcvx.solvers.objective import Iterates, Point, Vector

# The dual hands over once this many iterations have failed to halve its gap.
DUAL_PATIENCE = 10
# With L1, the bound can rest for hundreds of iterations while the last signs settle.
PATIENCES = PATIENCE, 600


@dataclass(kw_only=True, eq=False, repr=False)
class ChainCRF(ChainModel):
    """A linear-chain conditional random field, fitted to a proven gap.

    Minimises ``C·Σ sᵢ·(−log p(yᵢ | xᵢ)) + l1_ratio·‖θ‖₁ + ½·(1 − l1_ratio)·‖θ‖²``, where
    ``p(y | x)`` is proportional to the exponential of the chain's score.

    Parameters
    ----------
    C : float, default=1.0
        The weight of the data against the penalty. CRFsuite's ``c1`` and ``c2`` are
        ``C = 1/(c1 + 2·c2)`` and ``l1_ratio = c1·C``.
    l1_ratio : float, default=0.0
        From 0 for L2 to 1 for L1. At or very near 1, the proof of the gap takes many more
        iterations.
    fit_intercept : bool, default=True
        Fit `intercept_`, `start_` and `end_`, penalised like the other weights.
    position_weights : bool, default=False
        Separate unary and bigram weights for each position. The last are reused past the longest
        training sequence.
    feature_map : scikit-learn transformer, optional
        Fitted on all positions and applied to each.
    allowed_transitions : collection of (from, to), optional
        The only label pairs that may occur. None stands for the start or the end.
    all_possible_states : bool, default=True
        False keeps weights only for the (feature, label) pairs seen in training, and makes
        `coef_` sparse.
    solver : {"auto", "lbfgs", "dual"}, default="auto"
        "lbfgs" is preconditioned L-BFGS on threads, orthant-wise with an L1 part. "dual" is dual
        coordinate ascent over sequences, which suits many sparse features; it needs
        ``l1_ratio < 1`` and shared weights for all positions, and hands over to "lbfgs" if it
        slows down. "auto" chooses from the shape of the data.
    tol : float, optional
        Succeed at ``gap ≤ tol·(fun − gap)``. The default is 1e-4.
    max_iter : int, optional
        By default, run until success or a stall. An iteration of "dual" is four epochs.
    warm_start : bool, default=False
        Start from the weights of the previous fit.
    n_jobs : int, optional
        Threads; by default all usable cores. The result does not depend on it.
    random_state : int, generator or None, default=0
        Seeds the order of "dual" and the rows that "lbfgs" takes its preconditioner from.
    verbose : bool, optional
        Force the progress bar on or off. By default it shows on a terminal in a long fit.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    coef_ : ndarray or sparse array of shape (K, n_features)
        With `position_weights`, one for each position.
    transition_ : ndarray of shape (K, K)
        From row to column. With `position_weights`, one for each position.
    intercept_, start_, end_ : ndarray of shape (K,)
    vocabulary_ : dict or None
        The column of each feature name, if `X` held dicts.
    n_iter_ : int
    result_ : Result
        The objective, its proven gap and the history of both.

    Examples
    --------
    >>> X = [[{"word": "the"}, {"word": "dog"}], [{"word": "a"}, {"word": "cat"}]]
    >>> model = ChainCRF().fit(X, [["DET", "NOUN"], ["DET", "NOUN"]])
    >>> model.predict([[{"word": "a"}, {"word": "bird"}]])
    [['DET', 'NOUN']]
    """

    l1_ratio: float = 0.0

    _default_tol = 1e-4

    def predict_marginals(self, X: Any) -> list[Vector]:
        """The probability of each label at each position.

        Parameters
        ----------
        X : list of sequences

        Returns
        -------
        list of ndarray, each of shape (length, K)
            Columns follow `classes_`. A label that `allowed_transitions` rules out has exactly 0.
        """
        with threads.using(self.n_jobs):
            scores = self._scores(X)
            factors, starts = Factors(scores.links), scores.batch.starts
            table = np.empty((scores.batch.n_rows, len(self.classes_)))
            workspaces = Workspaces(scores.layout.width)

            def fill(first: int, last: int) -> None:
                block = starts[first : last + 1]
                with workspaces.borrow(block[-1] - block[0]) as work:
                    scores.finite_unary(first, last, work[0])
                    table[block[0] : block[-1]], log_partitions = marginals(work, block, factors)
                if not np.isfinite(log_partitions).all():
                    # A partition function that merely overflows still leaves its marginals.
                    sound = table[block[0] : block[-1]].sum(axis=1) > 0
                    if not sound.all():
                        raise no_path(scores.batch.place(block[0] + sound.argmin())[0])

            scores.map(fill)
        return [table[first:last] for first, last in itertools.pairwise(starts.tolist())]

    def _check_settings(self) -> None:
        check_number("l1_ratio", self.l1_ratio, 0, 1, ends="[]")
        check_choice("solver", self.solver, ("auto", "lbfgs", "dual"))
        if self.solver == "dual" and (self.l1_ratio == 1 or self.position_weights):
            raise ValueError("solver='dual' takes neither l1_ratio=1 nor position_weights=True")

    def _solve(self, problem: Problem, x0: Vector, tol: float, rng: Generator) -> Solved:
        def solve(problem: Problem, x0: Vector, tol: float) -> Run:
            objective = DualLikelihood(problem, float(self.l1_ratio), tol, rng)
            if x0.any():
                x0 = min(0 * x0, x0, key=lambda x: objective.evaluate(x, gradient=False).value)
            if self.solver == "dual" or (self.solver == "auto" and objective.dual_pays()):
                ascent, pace = dual_ascent(objective, x0, rng), shrinks(2, DUAL_PATIENCE)
                iterates = hand_over(ascent, pace, lambda best: _quasi_newton(objective, best.x))
            else:
                iterates = _quasi_newton(objective, x0)
            goal, patience = RelativeGap(tol, objective.error_share), PATIENCES[objective.l1 > 0]
            return self._run(objective, iterates, goal, patience=patience)

        def evaluate(x: Vector) -> tuple[Point, float]:
            point = (objective := DualLikelihood(problem, 0.0, tol, rng)).evaluate(x)
            errors = objective.proof.errors(
                point.cache.doubts if point.cache else problem.row_costs
            )
            return point, float(problem.layout.spread(errors) @ np.abs(x))

        if self.l1_ratio:
            return solve(problem, x0, tol), {}
        return solve_rotated(problem, x0, tol, solve, evaluate), {}


def _quasi_newton(objective: DualLikelihood, x0: Vector) -> Iterates:
    objective.release_dual()
    if objective.l1:
        return orthant_steps(objective, x0)
    return lbfgs(objective, objective.curvature.start(x0.copy()))
