"""A matrix made of blocks side by side: dense numbers, sparse numbers and categorical codes."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from fastcvx.linear.data.arrays import Indices


class Field(NamedTuple):
    """One categorical column, which stands for `levels` columns of zeros and ones.

    A code c from 0 to ``levels − 1`` puts a one in column ``start + c``. Any other puts none.
    The codes are contiguous integers of one, two or four bytes, with a sign or without.
    """

    codes: NDArray[Any]
    start: int
    levels: int


class Numbers(NamedTuple):
    """A float array or a CSR matrix, and the rising places of its columns in the whole."""

    values: Any
    columns: Indices


@dataclass(frozen=True, eq=False)
class Blocks:
    """Each column of the whole belongs to exactly one of `numbers` and `fields`."""

    shape: tuple[int, int]
    numbers: tuple[Numbers, ...]
    fields: tuple[Field, ...]
