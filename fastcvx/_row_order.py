"""Rows are matched by position, so arguments whose indexes say otherwise are refused."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

# A fingerprint of an index. Those of its parts add up to that of the whole.
Print = tuple[int, int]


def index_of(values: Any) -> Any:
    """The index of a pandas or Dask frame or series, or None."""
    index = getattr(values, "index", None)
    return index if hasattr(index, "to_series") else None


def index_print(values: Any) -> Print | None:
    """Σ hᵢ and Σ i·hᵢ modulo 2⁶⁴, over the hashes of the index. Only the second sees the order."""
    if (index := index_of(values)) is None:
        return None
    from pandas.util import hash_pandas_object

    index = index.compute() if hasattr(index, "compute") else index
    hashes = hash_pandas_object(index, index=False).to_numpy()
    return int(hashes.sum()), int(hashes @ np.arange(len(hashes), dtype=np.uint64))


def check_prints(prints: Mapping[str, Print | None]) -> None:
    """Refuse an argument whose index is a reordering of an earlier one's."""
    known = [(name, found) for name, found in prints.items() if found is not None]
    for (first, expected), (name, found) in itertools.combinations(known, 2):
        if found[0] == expected[0] and found[1] != expected[1]:
            raise ValueError(
                f"{name}'s index is a reordering of {first}'s, but rows are matched by position. "
                f"To match them by index, pass {name}.loc[{first}.index]. To drop the index and "
                f"keep the order, pass {name}.to_numpy()"
            )


def check_row_order(**arguments: Any) -> None:
    """`check_prints` for whole arguments, with no cost where their indexes are equal."""
    indexes: list[Any] = [
        index_of(value) for value in arguments.values() if hasattr(value, "index")
    ]
    indexes = [index for index in indexes if index is not None]
    if len(indexes) > 1 and not all(
        hasattr(one, "equals") and hasattr(other, "equals") and one.equals(other)
        for one, other in itertools.pairwise(indexes)
    ):
        check_prints({name: index_print(value) for name, value in arguments.items()})
