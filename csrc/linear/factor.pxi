def damped_cholesky(const double[:, ::1] matrix, double damping, double least,
                    double[:, ::1] factor, double[::1] added):
    """Write the upper triangular U with UᵀU = matrix + diag(added), where `added` becomes
    `damping` times the diagonal. A diagonal entry up to `least` counts as 1.

    Returns the smallest pivot on a unit diagonal, or NaN if there is no factor.
    """
    cdef int side = <int>matrix.shape[0], failed = 0
    cdef Size j
    cdef double pivot = INFINITY
    with nogil:
        memcpy(&factor[0, 0], &matrix[0, 0], <Size>side * side * sizeof(double))
        for j in range(side):
            added[j] = matrix[j, j] if matrix[j, j] > least else 1
            factor[j, j] = added[j] * (1 + damping)
        dpotrf("L", &side, &factor[0, 0], &side, &failed)
        for j in range(side):
            pivot = min(pivot, factor[j, j] * factor[j, j] / added[j])
            added[j] *= damping
    return NAN if failed else pivot


def cholesky_solve(const double[:, ::1] factor, double scale, double[::1] vector):
    """vector ← scale·(UᵀU)⁻¹·vector."""
    cdef int side = <int>factor.shape[0], step = 1
    cdef Size j
    with nogil:
        dtrsv("L", "N", "N", &side, <double*>&factor[0, 0], &side, &vector[0], &step)
        dtrsv("L", "T", "N", &side, <double*>&factor[0, 0], &side, &vector[0], &step)
        for j in range(side):
            vector[j] *= scale
