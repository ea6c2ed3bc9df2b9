"""Label sequences to integer codes and back."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastcvx import _core
from fastcvx.chain.data.batch import as_list
from fastcvx.chain.tables import Codes, Offsets, starts_of

# Inference costs K² a position, and a K×K table of 4096 labels takes 134 MB.
MAX_LABELS = 4096
# Up to this many fractions may be grades, such as 0.5, even if each is rare.
MAX_GRADES = 20


def label_lists(y: Any, lengths: Offsets) -> list[Any]:
    """`y` as a list of strings or lists, each as long as its sequence."""
    y = as_list("y", y)
    if len(y) != len(lengths):
        raise ValueError(f"y has {len(y)} sequences but X has {len(lengths)}")
    for i, (labels, length) in enumerate(zip(y, lengths.tolist(), strict=True)):
        if not isinstance(labels, str | list):
            _check_flat("y", i, labels)
            plain = isinstance(labels, np.ndarray) and labels.dtype.kind not in "mM"
            labels = y[i] = labels.tolist() if plain else list(labels)
        if len(labels) != length:
            raise ValueError(f"y[{i}] has {len(labels)} labels but X[{i}] has {length} rows")
    return y


def find_classes(y: list[Any], used: NDArray[np.bool_]) -> NDArray[Any]:
    """The distinct labels of the `used` sequences: sorted, or else in order of appearance."""
    try:
        found = list(dict.fromkeys(itertools.chain.from_iterable(itertools.compress(y, used))))
    except TypeError:
        found = []
    if not found or not all(label is not None and is_label(label) for label in found):
        check_labels(y, np.flatnonzero(used))
    if len(found) < 2:
        raise ValueError(f"y has only one class, {found[0]!r}: at least two are needed")
    if len(found) > MAX_LABELS:
        raise ValueError(f"y has {len(found)} distinct labels; the limit is {MAX_LABELS}")
    fractions = sum(isinstance(label, float | np.floating) and label % 1 != 0 for label in found)
    if fractions > max(MAX_GRADES, sum(map(len, y)) / 2):
        raise ValueError(f"y looks continuous, with {fractions} distinct fractions as labels")
    with contextlib.suppress(TypeError):
        found = sorted(found)
    if len(set(map(type, found))) == 1 and isinstance(found[0], str | int | float | np.generic):
        classes = np.array(found)
        # numpy drops trailing NULs, rounds huge integers and forgets subclasses such as enums.
        kept = class_list(classes)
        if kept == found and (type(kept[0]) is type(found[0]) or isinstance(found[0], np.generic)):
            return classes
    return np.fromiter(found, object, len(found))


def check_labels(y: list[Any], sequences: Iterable[int]) -> None:
    """Refuse a label of these sequences that is missing or has no hash."""
    for i in sequences:
        for t, label in enumerate(y[i]):
            if label is None or not is_label(label):
                raise ValueError(
                    f"y[{i}][{t}] is {label!r:.60}, but a label must be hashable, not NaN or None"
                )


def class_list(classes: NDArray[Any]) -> list[Any]:
    """`classes` as the labels that users see."""
    return list(classes) if classes.dtype.kind in "mM" else classes.tolist()


def encode(y: list[Any], classes: NDArray[Any]) -> Codes:
    """The index in `classes` of each label of all sequences; -1 for any other label."""
    return encode_all("y", y, {label: code for code, label in enumerate(class_list(classes))})[0]


def encode_all(
    name: str, sequences: list[Any], codes: dict[Any, int], *, learn: bool = False
) -> tuple[Codes, Offsets]:
    """The joined `codes` of all labels, and where each sequence starts among them.

    Any other label is added to `codes` if `learn`, and otherwise gets -1.
    """
    if set(map(type, sequences)) - {str, list, tuple}:
        for i, labels in enumerate(sequences):
            _check_flat(name, i, labels)
    try:
        return _core.labels.encode(sequences, codes, learn)
    except TypeError as error:
        for i, labels in enumerate(sequences):
            try:
                _core.labels.encode([labels], {}, False)
            except TypeError:
                raise ValueError(f"{name}[{i}] must hold hashable labels: {error}") from error
        raise


def encode_lexicon(lexicon: Any, classes: list[Any]) -> tuple[Codes, Offsets]:
    """The joined label codes of all words, with -1 for an unknown label, and where each starts."""
    if not isinstance(lexicon, Iterable) or isinstance(lexicon, str | bytes):
        raise ValueError(f"lexicon must be a collection of words, not {lexicon!r:.60}")
    words = list(lexicon)
    if not words:
        raise ValueError("lexicon is empty: pass None to decode without one")
    known = {label: code for code, label in enumerate(classes)}
    codes, starts = encode_all("lexicon", words, known)
    if len(codes) and codes.max() < 0:
        raise ValueError(f"lexicon has none of the model's labels, such as {classes[0]!r}")
    return codes, starts


def decode(codes: Codes, lengths: Any, classes: NDArray[Any], as_text: bool) -> list[Any]:
    """Label sequences, as strings or lists, from their joined codes."""
    labels = class_list(classes[codes])
    joined = "".join(labels) if as_text else labels
    return [joined[a:b] for a, b in itertools.pairwise(starts_of(lengths).tolist())]


def _check_flat(name: str, i: int, labels: Any) -> None:
    if (
        not isinstance(labels, Collection)
        or isinstance(labels, Mapping | set | frozenset)
        or getattr(labels, "ndim", 1) != 1
    ):
        raise ValueError(f"{name}[{i}] must be a flat sequence of labels, not {labels!r:.60}")
    if isinstance(labels, np.ma.MaskedArray) and labels.mask.any():
        raise ValueError(f"{name}[{i}][{labels.mask.argmax()}] is masked, but needs a label")


def is_label(label: Any) -> bool:
    """Whether `label` is hashable and not a missing value such as NaN."""
    try:
        hash(label)
        return bool(label == label)
    except TypeError:
        return False
