"""Data that ships with fastcvx."""

from importlib import resources
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

__all__ = ["OcrLetters", "load_ocr_letters"]


class OcrLetters(NamedTuple):
    """What `load_ocr_letters` returns."""

    words: list[NDArray[np.uint8]]
    strings: list[str]
    folds: NDArray[np.int64]


def load_ocr_letters() -> OcrLetters:
    """6,877 handwritten words, cut into 52,152 letters of 16 × 8 pixels.

    Collected by Rob Kassel at MIT and prepared by Taskar, Guestrin and Koller (2003), who removed
    each word's capital first letter. There are only 55 distinct words. See ``ocr_letters.md``
    beside the data for its terms.

    Returns
    -------
    words : list of ndarray of shape (length, 128)
        A row of 0s and 1s for each letter: the image, row by row.
    strings : list of str
        The letters of each word, from a to z.
    folds : ndarray of shape (6877,)
        Each word's cross-validation fold, from 0 to 9.
    """
    with (resources.files(__name__) / "ocr_letters.npz").open("rb") as file, np.load(file) as data:
        pixels, labels, lengths, folds = (data[k] for k in ("pixels", "labels", "lengths", "folds"))
    text = (labels + ord("a")).tobytes().decode("ascii")
    ends = np.cumsum(lengths).tolist()
    spans = [slice(start, end) for start, end in zip([0, *ends[:-1]], ends, strict=True)]
    return OcrLetters([pixels[s] for s in spans], [text[s] for s in spans], folds.astype(np.int64))
