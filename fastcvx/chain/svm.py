"""The structured SVM on label chains."""

from dataclasses import dataclass, replace

from numpy.random import Generator

from fastcvx._checks import check_choice
from fastcvx.chain.base import ChainModel, Solved
from fastcvx.chain.data.problem import Problem
from fastcvx.chain.inference.decode import LOSSES
from fastcvx.chain.training.hinge import ChainHinge
from fastcvx.chain.training.hinge_fit import in_rounds, steps
from fastcvx.chain.training.proof import PRECISION
from fastcvx.chain.training.rotation import solve_rotated
from fastcvx.chain.training.search import Search
from fastcvx.solvers.loop import Run
from fastcvx.solvers.objective import Point, Vector

# The kernels number a sequence's (position, label) cells in 32 bits.
MAX_CELLS = 2**31 - 1


@dataclass(kw_only=True, eq=False, repr=False)
class ChainSVM(ChainModel):
    """A max-margin labeller of sequences, with label bigrams.

    With ``score(x, y) = Σᵢ w[yᵢ]·φ(xᵢ) + Σᵢ v[yᵢ, yᵢ₊₁]``, it minimises::

        ½‖θ‖² + C·Σₜ [ max_y (score(xₜ, y) + dist(yₜ, y)) − score(xₜ, yₜ) ]

    Parameters
    ----------
    C : float
        The weight of the loss against the penalty. A penalty ``λ‖θ‖²`` is ``C = 1/(2λ)``.
    loss : {"edit", "hamming"}
        ``dist``: the Levenshtein distance, or the number of wrong positions. A sequence that is
        too long and noisy for the exact search falls back to alignments that shift by one place.
    fit_intercept : bool
        Add a score for each label anywhere, at the start and at the end. They are penalised.
    position_weights : bool
        Give each position its own unary and bigram weights. The last are reused past the longest
        training sequence.
    feature_map : scikit-learn transformer, optional
        φ. A clone is fitted on all positions.
    allowed_transitions : collection of (from, to), optional
        The only label pairs that may occur, in training and prediction. None stands for the start
        or the end. See `bio_transitions`.
    all_possible_states : bool
        If False, keep weights only for the (feature, label) pairs seen in training.
    solver : {"auto", "sgd", "gd"}
        Dual block-coordinate ascent, stochastic subgradient steps, or full subgradient steps.
        The last two hand over to the first if they all but stop.
    tol : float, optional
        Stop once the proven gap is at most this share of the optimum. None is 0.01.
    max_iter : int, optional
        None runs until success or a stall.
    warm_start : bool
        Start from the weights of the last fit.
    n_jobs : int, optional
        Threads. None uses the cores that this process may use. The result does not depend on it.
    random_state : int, generator or None
        Seeds the order in which sequences are visited.
    verbose : bool, optional
        Show a progress bar. None shows it for long fits on a terminal or in a notebook.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
    coef_ : ndarray of shape (K, n_features)
        A sparse CSC array if ``all_possible_states=False``. `position_weights` adds a leading
        axis, or makes a list of sparse arrays.
    transition_ : ndarray of shape (K, K)
        From row to column. `position_weights` adds a leading axis.
    intercept_, start_, end_ : ndarray of shape (K,)
    allowed_ : bool ndarray of shape (K + 1, K + 1)
        The allowed transitions, with the start as the last row and the end as the last column.
    vocabulary_ : dict or None
        The column of each feature name, if `X` held dicts.
    feature_map_ : transformer or None
    text_labels_ : bool
        Whether predictions are strs, as `y` held.
    n_features_in_, n_iter_ : int
    result_ : Result
        The objective, its proven gap and their history. ``fallback_sequences`` lists the
        ``n_fallbacks`` sequences of `X` whose ``dist`` is the banded edit distance.

    Examples
    --------
    >>> X = [[[1, 0], [0, 1]], [[0, 1], [0, 1], [1, 0]]]
    >>> ChainSVM(C=1).fit(X, ["ab", "bba"]).predict(X)
    ['ab', 'bba']
    """

    C: float = 0.1
    loss: str = "edit"

    _default_tol, _label_major = 1e-2, True

    def _check_settings(self) -> None:
        check_choice("loss", self.loss, LOSSES)
        check_choice("solver", self.solver, ("auto", "sgd", "gd"))

    def _solve(self, problem: Problem, x0: Vector, tol: float, rng: Generator) -> Solved:
        longest, limit = problem.batch.lengths.max(), MAX_CELLS // problem.layout.width
        if longest > limit:
            raise ValueError(f"X has a sequence of {longest} positions; the limit is {limit}")
        search = Search(problem.batch.lengths, self.loss == "edit")
        x0[problem.layout.barred] = 0

        def solve(problem: Problem, x0: Vector, tol: float) -> Run:
            objective = ChainHinge(problem, search, tol, x0)
            return in_rounds(objective, steps(objective, self.solver, rng), tol, self._run)

        # C must be lifted until the scores, which are at most about ‖w‖·‖d‖, show beside the
        # distances. Far below a distance of 1, θ and the objective are both in proportion to C. A
        # bound scales down too, since the optimum is concave in C.
        if (lift := float(min(PRECISION, tol) / (4 * problem.squares.sum() * longest))) > 1:
            lifted = solve(replace(problem, costs=lift * problem.costs), 0 * x0, tol)
            values = [value / lift for value in lifted.values]
            point = Point(lifted.point.x / lift, values[-1], x0[:0])
            ended = replace(lifted, point=point, bound=lifted.bound / lift, values=values)
        else:
            ended = solve_rotated(
                problem, x0, tol, solve, lambda x: (ChainHinge(problem, search, tol, x).best, 0)
            )
        if count := len(fallbacks := problem.sequences[search.fallbacks]):
            remark = f"; {count} of the sequences use the banded edit distance"
            ended = replace(ended, ending=ended.ending.adding(remark))
        return ended, {"n_fallbacks": count, "fallback_sequences": fallbacks}
