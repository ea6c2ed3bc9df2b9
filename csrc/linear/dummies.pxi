def survey_dummies(const Real[::1] values, const Index[::1] columns, const Index[::1] starts,
                   Size start, Size stop, Index[::1] before):
    """Raise before[j] to the last column that a row holds ahead of column j, or to j itself if j
    holds anything but ones. Returns whether the columns of each row rise."""
    cdef Size row, e
    cdef Index previous, column
    cdef bint rising = True
    with nogil:
        for row in range(start, stop):
            previous = -1
            for e in range(starts[row], starts[row + 1]):
                column = columns[e]
                rising &= column > previous
                previous = previous if values[e] == 1 else column
                if previous > before[column]:
                    before[column] = previous
                previous = column
    return rising


def code_dummies(const Real[::1] values, const Index[::1] columns, const Index[::1] starts,
                 Size start, Size stop, const int32_t[::1] owners, const Size[::1] firsts,
                 int32_t[:, ::1] codes, Real[:, ::1] numbers):
    """Write each entry as a code of the field owners[column], which begins at its entry of
    `firsts`; or, for an owner −1 − j, into row j of `numbers`."""
    cdef Size row, e, owner
    with nogil:
        for row in range(start, stop):
            for e in range(starts[row], starts[row + 1]):
                owner = owners[columns[e]]
                if owner >= 0:
                    codes[owner, row] = <int32_t>(columns[e] - firsts[owner])
                else:
                    numbers[-1 - owner, row] = values[e]
