cpdef double damped_cholesky(const double[:, ::1] matrix, double damping, double least,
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


cpdef cholesky_solve(const double[:, ::1] factor, double scale, double[::1] vector):
    """vector ← scale·(UᵀU)⁻¹·vector."""
    cdef int side = <int>factor.shape[0], step = 1
    cdef Size j
    with nogil:
        dtrsv("L", "N", "N", &side, <double*>&factor[0, 0], &side, &vector[0], &step)
        dtrsv("L", "T", "N", &side, <double*>&factor[0, 0], &side, &vector[0], &step)
        for j in range(side):
            vector[j] *= scale


cdef enum:
    MIRRORED = 32  # A square of this side and its mirror image stay in cache together.


cdef inline void mirror(Real* block, Size side, const double* scales) noexcept nogil:
    """Off the diagonal, replace A by A + Aᵀ times the `scales` of the row and of the column."""
    cdef Size i, j, top = 0, left
    while top < side:
        left = 0
        while left <= top:
            for i in range(top, min(top + MIRRORED, side)):
                for j in range(left, min(left + MIRRORED, i)):
                    block[j * side + i] = <Real>(
                        (block[i * side + j] + block[j * side + i]) * scales[i] * scales[j]
                    )
                    block[i * side + j] = block[j * side + i]
            left += MIRRORED
        top += MIRRORED


def factor_blocks(Size first, Size last, Real[:, :, ::1] blocks, const double[:, ::1] scales,
                  double damping):
    """Replace each A by the Cholesky factor of A + Aᵀ, scaled, with 1 + `damping` on its diagonal.

    The damping grows as far as a block needs. Returns False if one has no factor even so.
    """
    cdef int side = <int>blocks.shape[1], failed = 0
    cdef Size k, i, j
    cdef double added
    with nogil:
        for k in range(first, last):
            mirror(&blocks[k, 0, 0], side, &scales[k, 0])
            added = damping
            while added < 1e30:
                for i in range(side):
                    blocks[k, i, i] = <Real>(1 + added)
                if Real is float:
                    spotrf("L", &side, &blocks[k, 0, 0], &side, &failed)
                else:
                    dpotrf("L", &side, &blocks[k, 0, 0], &side, &failed)
                if not failed:
                    break
                added *= 10
                for i in range(side):
                    for j in range(i):
                        blocks[k, j, i] = blocks[k, i, j]
            if failed:
                break
    return not failed


def solve_blocks(Size first, Size last, const Real[:, :, ::1] blocks, Real[:, ::1] vectors):
    """`cholesky_solve` for each of these blocks and its own vector."""
    cdef int side = <int>blocks.shape[1], step = 1
    cdef Size k
    with nogil:
        for k in range(first, last):
            if Real is float:
                strsv("L", "N", "N", &side, <float*>&blocks[k, 0, 0], &side, &vectors[k, 0], &step)
                strsv("L", "T", "N", &side, <float*>&blocks[k, 0, 0], &side, &vectors[k, 0], &step)
            else:
                dtrsv("L", "N", "N", &side, <double*>&blocks[k, 0, 0], &side, &vectors[k, 0], &step)
                dtrsv("L", "T", "N", &side, <double*>&blocks[k, 0, 0], &side, &vectors[k, 0], &step)
