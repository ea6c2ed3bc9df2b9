# Sums of squares are safe for magnitudes between this and its inverse.
cdef double SAFE_MAGNITUDE = 1e100
# A variance under this share of the mean square has lost too many digits to the subtraction.
cdef double CANCELLED = 1e-6


def find_spreads(Frame frame, const double[:, ::1] moments, bint intercept, double evenness,
                 double limit, double[:, ::1] out):
    """From the means of x, x² and |x| of each standard column x, write four rows in the user's
    units: its centre, its spread, their sum or 0 if it is constant, and 0 or else the unit in which
    to measure it again, because its squares overflowed, underflowed or cancelled.

    Returns the place of the largest column if its mean magnitude is not under `limit`, or −1; how
    many to measure again; and whether each other one has evenness·(mean |x|)² > mean x².
    """
    cdef Size p, largest = -1, repeats = 0
    cdef double mean, square, size, unit, variance
    cdef bint unsafe, again, even = True
    with nogil:
        for p in range(frame.count):
            mean, square, size, unit = moments[0, p], moments[1, p], moments[2, p], frame.unit[p]
            if not size / unit < limit:
                largest, limit = p, size / unit
            unsafe = size > SAFE_MAGNITUDE or 0 < size < 1 / SAFE_MAGNITUDE
            mean = mean if intercept and not unsafe and 2 * mean * mean > square else 0.0
            variance = square - mean * mean
            out[0, p], out[1, p] = frame.center[p] + mean / unit, sqrt(fabs(variance)) / unit
            out[2, p] = out[1, p] + fabs(out[0, p]) if out[1, p] else 0.0
            again = unsafe or variance < CANCELLED * square
            out[3, p] = (unit / max(size, 1e-300) if unsafe else unit) if again else 0.0
            repeats += again
            even &= again or size * size * evenness > square
    return largest, repeats, even
