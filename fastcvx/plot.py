"""Pictures of runs, losses and models. Each function takes ``ax=`` and returns the axes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastcvx._checks import check_reals
from fastcvx.linear.search.choice import best_place, mean_and_error, scored_folds
from fastcvx.solvers.result import Result
from fastcvx.theory import Rate

try:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D
except ImportError as error:
    raise ImportError("fastcvx.plot needs matplotlib: install 'fastcvx[plot]'") from error

__all__ = [
    "convergence",
    "cross_validation",
    "iterates",
    "regularization_path",
    "surrogates",
    "transitions",
]

Results = Result | Sequence[Result] | Mapping[str, Result]
MAX_CURVES = 200
MAX_TICKS = 60
GRID = 120


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _named(results: Results) -> list[tuple[str, Result]]:
    listed = [results] if isinstance(results, Result) else results
    if isinstance(listed, Mapping):
        named = [(str(name), result) for name, result in listed.items()]
    else:
        named = [(getattr(r, "method", f"run {i + 1}"), r) for i, r in enumerate(listed)]
    if not named or not all(isinstance(result, Result) for _, result in named):
        raise ValueError("results must be a Result, or a list or dict of them")
    return named


def _legend(ax: Axes, lines: Sequence[Line2D], **options: Any) -> None:
    """A legend whose labels stay text, even with dollar signs or a leading underscore."""
    legend = ax.legend(lines, ["x"] * len(lines), frameon=False, **options)
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), parse_math=False, usetex=False)


def _against_C(ax: Axes) -> None:
    ax.set(xscale="log", xlabel="C")
    ax.tick_params("x", which="minor", labelrotation=90, labelsize=7)  # They crowd a short range.


def convergence(
    results: Results,
    bounds: Mapping[str, Rate | Callable[[Any], Any]] | None = None,
    *,
    optimum: float | None = None,
    by: str = "iteration",
    ax: Axes | None = None,
) -> Axes:
    """The error of each run on one problem, with its theoretical bound as a dashed line.

    Parameters
    ----------
    results : Result, or a list or dict of them
        The keys of a dict, or else the methods, label the curves.
    bounds : dict, optional
        For a label, a `fastcvx.theory.Rate` or a function of an array of iteration numbers.
    optimum : float, optional
        By default the best proven lower bound of any run, or failing that the lowest value.
    by : {"iteration", "time"}
    ax : Axes, optional
    """
    named, bounds = _named(results), {str(key): rate for key, rate in (bounds or {}).items()}
    if by not in ("iteration", "time"):
        raise ValueError(f"by must be 'iteration' or 'time', not {by!r}")
    if strays := [name for name in bounds if name not in dict(named)]:
        raise ValueError(f"bounds has the label {strays[0]!r}, which no result has")
    reference = "optimum"
    if optimum is None:
        proven = [result.fun - result.gap for _, result in named if result.gap is not None]
        reference = "proven lower bound" if proven else "lowest value seen"
        optimum = max(proven) if proven else min(r.history["fun"].min() for _, r in named)
    ax, lines, smallest = _axes(ax), [], np.inf
    for name, result in named:
        errors = result.history["fun"] - optimum
        steps = np.arange(len(errors))
        along = steps if by == "iteration" else result.history["time"]
        # An exact hit has no logarithm: draw it at the rounding level of the values.
        errors = np.maximum(errors, 1e-16 * (max(abs(optimum), errors[0]) or 1.0))
        smallest = min(smallest, errors.min())
        lines += ax.plot(along, errors, label=name, marker="." if len(errors) < 30 else "")
        if name in bounds:
            bound = bounds[name]
            limits = (bound.bound if isinstance(bound, Rate) else bound)(steps[1:])
            color = lines[-1].get_color()
            lines += ax.plot(along[1:], limits, "--", color=color, lw=1, label=f"{name}, bound")
    ax.set_yscale("log")
    ax.set_ylim(bottom=smallest / 3)
    ax.set(xlabel="iteration" if by == "iteration" else "seconds", ylabel=f"value − {reference}")
    ax.ticklabel_format(axis="x", scilimits=(-2, 5))
    ax.grid(alpha=0.25)
    _legend(ax, lines)
    return ax


def iterates(fun: Callable[[Any], Any], results: Results, *, ax: Axes | None = None) -> Axes:
    """The paths of runs over the contours of a function of two variables.

    Parameters
    ----------
    fun : callable
        The function, or a ready objective. It is left blank where it is not finite.
    results : Result, or a list or dict of them
        From ``minimize(..., keep_path=True)``.
    ax : Axes, optional
    """
    named = _named(results)
    for name, result in named:
        if "x" not in result.history or result.x.shape != (2,):
            raise ValueError(f"{name!r} must be a run on two variables with keep_path=True")
    visited = np.concatenate([result.history["x"] for _, result in named])
    low, high = visited.min(axis=0), visited.max(axis=0)
    margin = 0.2 * np.where(high > low, high - low, (high - low).max() or 1.0)
    xs, ys = np.linspace(low - margin, high + margin, GRID).T
    with np.errstate(all="ignore"):
        values = np.ma.masked_invalid([[fun(np.array([x, y])) for x in xs] for y in ys])
    if values.shape != (GRID, GRID) or not values.count():
        raise ValueError("fun must return one number, and be finite near the iterates")
    # Levels at these quantiles lie evenly apart around a minimum, whatever the function's growth.
    levels = np.unique(np.quantile(values.compressed(), np.linspace(0.04, 0.98, 14) ** 2))
    ax, lines = _axes(ax), []
    ax.contour(xs, ys, values, levels, colors="0.75", linewidths=0.8, linestyles="solid")
    for name, result in named:
        lines += ax.plot(*result.history["x"].T, ".-", lw=1.2, markersize=5, label=name)
        ax.plot(*result.x, "*", color=lines[-1].get_color(), markersize=11)
    ax.set(xlabel="x[0]", ylabel="x[1]")
    _legend(ax, lines)
    return ax


def surrogates(margins: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """The 0-1 loss and the convex losses that bound it, against the margin y·f(x).

    Parameters
    ----------
    margins : array, optional
        Where to draw them; from -2 to 3 by default.
    ax : Axes, optional
    """
    m = np.linspace(-2, 3, 1001) if margins is None else check_reals("margins", margins)
    m, ax = np.sort(m, axis=None), _axes(ax)
    lines = ax.plot(m, m <= 0, color="black", lw=2, drawstyle="steps-post", label="0-1")
    lines += ax.plot(m, np.maximum(1 - m, 0), label="hinge")
    lines += ax.plot(m, np.maximum(1 - m, 0) ** 2, label="squared hinge")
    lines += ax.plot(m, np.logaddexp(0, -m) / np.log(2), label="logistic, in bits")
    ax.set(xlabel="margin y·f(x)", ylabel="loss", ylim=(-0.1, max(2 - m[0], 2)))
    _legend(ax, lines)
    return ax


def regularization_path(
    path: Any, *, label: Any = None, n_named: int = 10, ax: Axes | None = None
) -> Axes:
    """Coefficients against C, for the 200 features that grow largest.

    Parameters
    ----------
    path : object
        From `fastcvx.logistic_path`.
    label : optional
        The class to show, if there are more than two; the first by default.
    n_named : int
        How many of the largest coefficients get a colour and a name.
    ax : Axes, optional
    """
    Cs, coefs, classes = np.asarray(path.Cs), np.asarray(path.coefs), list(path.classes)
    if coefs.ndim != 3 or len(coefs) != len(Cs):
        raise ValueError(f"path.coefs has shape {coefs.shape}, but path.Cs has {len(Cs)} entries")
    rows = classes[-coefs.shape[1] :]
    if label is not None and label not in rows:
        raise ValueError(f"label={label!r} is not among the classes that have coefficients")
    row = 0 if label is None else rows.index(label)
    rising = np.argsort(Cs)
    Cs, curves = Cs[rising], coefs[rising, row]
    largest = np.argsort(-np.abs(curves).max(axis=0), kind="stable")[:MAX_CURVES]
    ax, lines = _axes(ax), []
    ax.axhline(0, color="0.4", lw=0.6)
    if len(largest) > n_named:
        ax.plot(Cs, curves[:, largest[n_named:]], color="0.8", lw=0.7)
    for j in largest[:n_named]:
        name = path.coef_names[j]
        lines += ax.plot(Cs, curves[:, j], label=name, marker="." if len(Cs) == 1 else "")
    _against_C(ax)
    # On nearly separable data the last coefficients would flatten all the others.
    peaks = np.abs(curves).max(axis=1)
    if peaks.any() and peaks.max() > 30 * (usual := np.median(peaks[peaks > 0])):
        ax.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(usual)))
    ax.set_ylabel(f"coefficient for class {rows[row]}", parse_math=False, usetex=False)
    if lines:
        _legend(ax, lines, loc="center left", bbox_to_anchor=(1, 0.5))
    return ax


def cross_validation(model: Any, *, ax: Axes | None = None) -> Axes:
    """The mean held-out score against C, within one standard error, for each l1_ratio.

    Parameters
    ----------
    model : LogisticRegressionCV
    ax : Axes, optional
    """
    if not hasattr(model, "scores_"):
        raise ValueError("model has no scores_: fit a LogisticRegressionCV first")
    Cs, scores, scored = model.Cs_, model.scores_, scored_folds(model.scores_)
    means, errors = mean_and_error(scores[scored], model.fold_weights_[scored])
    ax, lines, rising = _axes(ax), [], np.argsort(Cs)
    for ratio, mean, error in zip(model.l1_ratios_, means, errors, strict=True):
        lines += ax.plot(Cs[rising], mean[rising], ".-", label=f"l1_ratio {ratio:g}")
        band = (mean - error)[rising], (mean + error)[rising]
        ax.fill_between(Cs[rising], *band, color=lines[-1].get_color(), alpha=0.2, lw=0)
    best = Cs[(best_place(scores) or (0, 0))[1]]
    for rule, C, style in ("best", best, "--"), ("1se", model.C_1se_, ":"):
        lines.append(ax.axvline(C, color="0.3", ls=style, lw=1, label=f"{rule}: C = {C:.3g}"))
    _against_C(ax)
    name = getattr(model.scoring, "__name__", model.scoring or "neg_log_loss")
    ax.set_ylabel(
        f"held-out {name if isinstance(name, str) else 'score'}", parse_math=False, usetex=False
    )
    ax.grid(alpha=0.25)
    _legend(ax, lines)
    return ax


def transitions(model: Any, *, position: int | None = None, ax: Axes | None = None) -> Axes:
    """The score of each pair of neighbouring labels in a fitted chain model. Forbidden is grey.

    Parameters
    ----------
    model : ChainSVM or ChainCRF
    position : int, optional
        Which position to show for a model with `position_weights`; their mean by default.
    ax : Axes, optional
    """
    if not hasattr(model, "transition_"):
        raise ValueError("model has no transition_: fit a ChainSVM or a ChainCRF first")
    scores, names = np.asarray(model.transition_, float), [str(c) for c in model.classes_]
    if scores.ndim == 3 and (position is None or -len(scores) <= position < len(scores)):
        scores = scores.mean(axis=0) if position is None else scores[position]
    elif position is not None:
        raise ValueError(f"position={position} does not fit transition_ of shape {scores.shape}")
    allowed = np.asarray(model.allowed_, bool)[:-1, :-1]
    if not scores.shape == allowed.shape == (len(names), len(names)):
        raise ValueError(f"transition_ has shape {scores.shape} for {len(names)} classes")
    shown = np.ma.masked_array(scores, ~allowed)
    limit = float(np.abs(shown.filled(0)).max()) or 1.0
    ax = _axes(ax)
    ax.set_facecolor("0.55")
    image = ax.imshow(shown, cmap="RdBu_r", vmin=-limit, vmax=limit, interpolation="nearest")
    ticks = range(0, len(names), -(-len(names) // MAX_TICKS))
    labels = [names[k] for k in ticks]
    style: dict[str, Any] = {"parse_math": False, "usetex": False}
    style["fontsize"] = min(10, 260 / len(ticks))
    ax.set_xticks(ticks, labels, rotation=90 if max(map(len, labels)) > 2 else 0, **style)
    ax.set_yticks(ticks, labels, **style)
    ax.set(xlabel="to", ylabel="from")
    ax.figure.colorbar(image, ax=ax, label="score")
    return ax
