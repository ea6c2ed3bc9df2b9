"""Kernels of the linear models.

Weights are (columns + 1, width) with the intercept last; width is 1 for two classes. Per-row
values are (width, rows), so that the link function runs along rows. Callers check every shape.
"""

from libc.math cimport INFINITY, NAN, fabs, floor, fma, log, sqrt
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from scipy.linalg.cython_blas cimport dsyrk, dtrsv, ssyrk, strsv
from scipy.linalg.cython_lapack cimport dpotrf, spotrf

from numpy import ascontiguousarray, empty, zeros

include "linear/basics.pxi"

ctypedef fused Target:
    float
    double

cdef extern from "tiles.h" nogil:
    double fc_exp(double x)
    double fc_log1p(double x)
    void fc_prefetch(const void* address)
    double fc_top(const double* a, Size n)
    const char* fc_multiply(const double* x, Size across, Size down, Size count, Size depth,
                            const double* vectors, Size stride, Size width, double* out,
                            const char* ahead, const char* end)
    const char* fc_multiply_singles(const float* x, Size across, Size down, Size count, Size depth,
                                    const float* vectors, Size stride, Size width, double* out,
                                    const char* ahead, const char* end)
    void fc_add_moments(const void* a, bint single, Size count, Size stride, Size n,
                        const double* center, const double* unit, const double* weights,
                        double* out, Size step, Size ahead)
    void fc_move_rows(double* row, double* table, Size width, const int32_t* rows,
                      const double* values, Size count, bint back)

include "linear/frame.pxi"
include "linear/matrix.pxi"
include "linear/dense.pxi"
include "linear/sparse.pxi"
include "linear/mixed.pxi"
include "linear/dummies.pxi"
include "linear/slots.pxi"
include "linear/columns.pxi"
include "linear/loss.pxi"
include "linear/logistic.pxi"
include "linear/gram.pxi"
include "linear/epochs.pxi"
include "linear/factor.pxi"
include "linear/hessian.pxi"
include "linear/secants.pxi"
include "linear/spreads.pxi"
include "linear/hinge.pxi"
