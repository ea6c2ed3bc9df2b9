# Levenshtein distance between label sequences of one length, on Myers' bit-vectors.
#
# D[r][c] is the distance between the first r labels of the truth and the first c of a path. A
# column of D is held as its steps: `up` has a bit where D rises by one and `down` where it falls.

from libc.stdint cimport int8_t, int32_t, uint64_t

cdef struct Column:
    uint64_t up
    uint64_t down


cdef inline uint64_t free_diagonals(Column column, uint64_t match) noexcept nogil:
    """The rows of the next column where D[r][c] = D[r − 1][c − 1]."""
    return (((match & column.up) + column.up) ^ column.up) | match | column.down


cdef Py_ssize_t banded_distance(
    const int32_t *truth, const int32_t *path, Py_ssize_t length, Py_ssize_t radius,
    uint64_t *matches, int8_t *across,
) except -1 nogil:
    """The cost of an alignment that is no worse than any which shifts by at most `radius`.

    A larger shift costs 2·radius + 2 or more, so a result up to that is the Levenshtein distance.
    Works down D in strips of 64 rows; across[c] is D[r][c + 1] − D[r][c] under the last strip.
    `matches` has a zero for each label, and is left so.
    """
    cdef Py_ssize_t top = 0, first = 0, corner = 0, work = 0, rows, r, c
    cdef uint64_t rise, fall, diagonal, rise_in, fall_in
    cdef Column column
    for c in range(length):
        across[c] = 1
    while top < length:
        rows = min(length - top, 64)
        while first < top - radius:
            corner += across[first]
            first += 1
        for r in range(rows):
            matches[truth[top + r]] |= <uint64_t>1 << r
        column.up, column.down = ~<uint64_t>0, 0
        for c in range(first, min(top + rows + radius, length)):
            rise_in, fall_in = across[c] > 0, across[c] < 0
            diagonal = free_diagonals(column, matches[path[c]] | fall_in)
            rise, fall = column.down | ~(diagonal | column.up), column.up & diagonal
            across[c] = <int8_t>(rise >> (rows - 1) & 1) - <int8_t>(fall >> (rows - 1) & 1)
            rise, fall = rise << 1 | rise_in, fall << 1 | fall_in
            column.up, column.down = fall | ~(diagonal | rise), rise & diagonal
        for r in range(rows):
            matches[truth[top + r]] = 0
        corner += rows
        top += rows
        heed_signals(&work, min(2 * radius, length))
    for c in range(first, length):
        corner += across[c]
    return corner


# The search below keeps only the rows within `band` of the diagonal, so that a column is two words
# and paths with different pasts soon share it. Bit t stands for the row t − band off the diagonal.

cdef inline Column fresh_column(int band) noexcept nogil:
    """The column of an alignment held to the diagonal here. No column is higher."""
    cdef uint64_t half = (<uint64_t>1 << band) - 1
    return Column(half << band, half)


cdef inline bint advance(Column *column, uint64_t match, int band) noexcept nogil:
    """Add a label. True if it differs from the truth and yet the distance does not grow."""
    cdef uint64_t edge = <uint64_t>1 << 2 * band
    column.up |= edge
    cdef uint64_t diagonal = free_diagonals(column[0], match), below = diagonal >> 1
    cdef uint64_t rise = column.down | ~(diagonal | column.up), fall = column.up & diagonal
    column.up, column.down = (fall | ~(below | rise)) & (edge - 1), rise & below & (edge - 1)
    return (diagonal & ~match) >> band & 1
