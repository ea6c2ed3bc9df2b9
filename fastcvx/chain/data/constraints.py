"""Hard constraints on which label may follow which."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx.chain.data.batch import Batch
from fastcvx.chain.tables import Codes


def bio_transitions(labels: Iterable[str]) -> list[tuple[str | None, str | None]]:
    """The transitions that BIO tags allow: ``I-X`` only after ``B-X`` or ``I-X``.

    Parameters
    ----------
    labels : iterable of str
        Tags such as ``"B-NP"``, ``"I-NP"`` and ``"O"``, or plain ``"B"`` and ``"I"``. They may
        repeat.

    Returns
    -------
    list of (from, to)
        For ``allowed_transitions``. None stands for the start or the end.

    Examples
    --------
    >>> ("O", "I") in bio_transitions(["B", "I", "O"])
    False
    """
    if not isinstance(labels, Iterable):
        raise ValueError(f"labels must be a collection of BIO tags, not {labels!r}")
    tags: dict[str, None] = {}
    for i, tag in enumerate(labels):
        if not isinstance(tag, str) or not (tag in ("B", "I", "O") or tag[:2] in _PREFIXES):
            raise ValueError(f"labels[{i}] is {tag!r:.60}, not a BIO tag such as 'B-NP' or 'O'")
        tags[str(tag)] = None
    ends = [None, *sorted(tags)]
    return [(a, b) for a in ends for b in ends if (a or b) and _may_follow(a, b)]


_PREFIXES = ("B-", "I-", "B_", "I_")


def _may_follow(before: str | None, after: str | None) -> bool:
    if after is None or after[0] != "I":
        return True
    return before is not None and before != "O" and before[2:] == after[2:]


def allowed_table(allowed_transitions: Any, classes: list[Any]) -> NDArray[np.bool_]:
    """(K + 1, K + 1), from row to column. Index K is the start as a row and the end as a column.

    Pairs with labels outside `classes` are ignored: a training fold may lack a rare label.
    """
    count = len(classes)
    if allowed_transitions is None:
        return np.ones((count + 1, count + 1), bool)
    if not hasattr(allowed_transitions, "__len__") or isinstance(allowed_transitions, str):
        raise ValueError(
            "allowed_transitions must be a collection of (from, to) labels, not a "
            f"{type(allowed_transitions).__name__}"
        )
    codes = {label: code for code, label in enumerate(classes)}
    codes[None] = count
    allowed = np.zeros((count + 1, count + 1), bool)
    for i, pair in enumerate(allowed_transitions):
        try:
            before, after = pair
            if before in codes and after in codes:
                allowed[codes[before], codes[after]] = True
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"allowed_transitions[{i}] is {pair!r:.60}, not a pair of labels"
            ) from error
    return allowed


def check_allowed(
    allowed: NDArray[np.bool_], batch: Batch, labels: Codes, classes: list[Any], names: Any
) -> None:
    """Refuse training labels that break a constraint. Sequence s is the user's ``y[names[s]]``."""
    if allowed.all():
        return
    edge = len(classes)
    # Each sequence is followed by the edge, which is also the start of the next.
    after = np.insert(labels, batch.starts[1:], edge)
    before = np.roll(after, 1)
    sound = allowed[before, after]
    if not sound.all():
        at = int(sound.argmin())
        starts = batch.starts + np.arange(len(batch) + 1)
        s = int(np.searchsorted(starts, at, "right")) - 1
        position = min(at - starts[s], batch.lengths[s] - 1)
        pair = ([*classes, None][before[at]], [*classes, None][after[at]])
        hint = " (None stands for the start or the end)" if None in pair else ""
        raise ValueError(
            f"y[{names[s]}][{position}] needs the transition {pair!r}, which is not in "
            f"allowed_transitions{hint}"
        )
