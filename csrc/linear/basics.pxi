# Types, vector primitives and work arrays.

from libc.stdint cimport int32_t, int64_t
from libc.stdlib cimport calloc, free

ctypedef Py_ssize_t Size

ctypedef fused Real:
    float
    double

ctypedef fused Index:
    int32_t
    int64_t

cdef extern from "lanes.h" nogil:
    double fc_dot(const double* a, const double* b, Size n)
    double fc_largest(const double* a, Size n)
    double fc_total(const double* a, Size n)
    void fc_dots(const void* a, bint single, int count, Size stride, const double* x, Size n,
                 double* out, Size ahead)
    void fc_combine(const void* a, bint single, int count, Size stride, const double* factors,
                    Size n, double* out, Size ahead)
    void fc_add_scaled(double factor, const double* a, Size n, double* out)


cdef class Scratch:
    """Zeroed work arrays that live as long as this object."""

    cdef void** latest  # Each block starts with the address of the one before it.

    cdef double* take(self, Size count) except NULL:
        """Room for `count` values of eight bytes."""
        cdef void** block = <void**>calloc(count + 3, 8)
        if block == NULL:
            raise MemoryError
        block[0], self.latest = self.latest, block
        return <double*>block + 2

    def __dealloc__(self):
        cdef void** block
        while self.latest:
            block, self.latest = self.latest, <void**>self.latest[0]
            free(block)


cdef inline double sparse_inner(const Real* values, const Index* columns, Size length,
                                const double* weights) noexcept nogil:
    cdef Size e = 0
    cdef double a = 0, b = 0, c = 0, d = 0
    while e + 4 <= length:
        a += values[e] * weights[columns[e]]
        b += values[e + 1] * weights[columns[e + 1]]
        c += values[e + 2] * weights[columns[e + 2]]
        d += values[e + 3] * weights[columns[e + 3]]
        e += 4
    while e < length:
        a += values[e] * weights[columns[e]]
        e += 1
    return (a + b) + (c + d)


cdef inline void sparse_add(double factor, const Real* values, const Index* columns, Size length,
                            double* out) noexcept nogil:
    cdef Size e = 0
    while e + 4 <= length:
        out[columns[e]] += factor * values[e]
        out[columns[e + 1]] += factor * values[e + 1]
        out[columns[e + 2]] += factor * values[e + 2]
        out[columns[e + 3]] += factor * values[e + 3]
        e += 4
    while e < length:
        out[columns[e]] += factor * values[e]
        e += 1
