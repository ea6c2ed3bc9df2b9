"""Checks on the numbers and arrays that users hand to `minimize` and its pieces."""

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse


def number(name: str, given: Any, *, zero: bool = False) -> float:
    """`given` as a finite, positive float; with `zero`, a non-negative one."""
    if not (isinstance(given, numbers.Real) and 0 <= float(given) < math.inf and (zero or given)):
        kind = "non-negative" if zero else "positive"
        raise ValueError(f"{name} must be a finite, {kind} number, not {given!r}")
    return float(given)


def count(name: str, given: Any, least: int = 1) -> int:
    """`given` as an int of at least `least`."""
    if not isinstance(given, numbers.Integral) or int(given) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {given!r}")
    return int(given)


def real_array(
    name: str, given: Any, *, infinite: bool = False, least: float = -math.inf
) -> NDArray[np.float64]:
    """`given` as a non-empty float64 array without NaN, and without infinity unless allowed."""
    if np.ma.is_masked(given):
        raise ValueError(f"{name}{np.argwhere(given.mask)[0].tolist()} is masked")
    try:
        if np.iscomplexobj(given):
            raise TypeError("it is complex")
        values = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from None
    if values.size == 0:
        raise ValueError(f"{name} is empty")
    good = ~np.isnan(values) if infinite else np.isfinite(values)
    if least > -math.inf:
        good &= values >= least
    if not good.all():
        index = np.unravel_index(np.argmin(good), values.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        need = f"at least {least:g}" if values[index] < least else "a finite number"
        raise ValueError(f"{name}{place} is {values[index]}, but must be {need}")
    return values


def real_matrix(name: str, given: Any) -> Any:
    """`given` as a finite float64 matrix: a dense array, or CSR without duplicates."""
    if np.ndim(given) != 2:
        raise ValueError(f"{name} must have two dimensions, but has shape {np.shape(given)}")
    if not sparse.issparse(given):
        matrix = real_array(name, given)
        return matrix if matrix.flags.forc and matrix.flags.aligned else matrix.copy()
    if given.dtype.kind == "c" or 0 in given.shape:
        raise ValueError(f"{name} must hold real numbers, and not be empty")
    matrix = given.copy()
    # scipy's products and conversions trust the indices. Copying a COO matrix has checked them.
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    matrix = sparse.csr_array(matrix, dtype=np.float64)
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        k = np.argmin(np.isfinite(matrix.data))
        place = f"{np.searchsorted(matrix.indptr, k, 'right') - 1}, {matrix.indices[k]}"
        raise ValueError(f"{name}[{place}] is {matrix.data[k]}, but must be a finite number")
    return matrix
