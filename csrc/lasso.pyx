"""Minimising a quadratic plus ``Σ lasso·|x|`` within bounds: the inner problem of proximal Newton.

Callers check every shape.
"""

from libc.math cimport INFINITY, copysign, fabs, hypot, nextafter, sqrt
from libc.stdint cimport uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk, dtrsv
from scipy.linalg.cython_lapack cimport dgeqr2, dpotrf

include "linear/basics.pxi"
include "lasso/kinks.pxi"
include "lasso/gap.pxi"
include "lasso/gram.pxi"
include "lasso/pairs.pxi"
include "lasso/columns.pxi"
include "lasso/descent.pxi"
