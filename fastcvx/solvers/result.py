"""What every fit and every call of `minimize` returns."""

from scipy.optimize import OptimizeResult


class Result(OptimizeResult):
    """The outcome of a run, as a scipy ``OptimizeResult``.

    Attributes
    ----------
    x : ndarray
        The solution.
    fun : float
        The objective at `x`.
    gap : float or None
        An upper bound on ``fun − optimum``, proven up to float64 rounding; None without a proof.
    success : bool
        Whether the stopping test passed. A stall or an iteration limit is never success.
    message : str
        The test that passed, or why the run ended without it.
    nit : int
        Iterations made.
    history : dict of ndarray, each of shape (nit + 1,)
        ``"fun"``, ``"gap"`` (inf without a proof) and ``"time"`` in seconds, from the start point
        on. Each gap is taken from the best lower bound of the whole run.
    """
