# Loss-augmented inference for the edit distance whose alignments shift by at most one position.
#
# A column of that distance's table has two steps, each of −1, 0 or 1. So there are nine columns,
# and Viterbi over (column, label) is exact:
#
#     best[i, c′, k] = unary[i, k] + max over c, j of best[i − 1, c, j] + transition[j, k] − saving
#
# where label k turns column c into c′, and `unary` already counts the Hamming distance.

cdef enum:
    COLUMNS = 9

cdef struct Turn:
    int8_t column
    int8_t saves

cdef Turn[COLUMNS][8] TURNS  # By column, and by which of the three nearest true labels match.


cdef inline int column_number(Column column) noexcept nogil:
    return 4 + (column.up & 1) - (column.down & 1) + 3 * (column.up >> 1) - 3 * (column.down >> 1)


cdef void list_turns() noexcept:
    cdef Column column
    cdef int c, match
    for c in range(COLUMNS):
        for match in range(8):
            column = Column((c % 3 == 2) | (c // 3 == 2) << 1, (c % 3 == 0) | (c // 3 == 0) << 1)
            TURNS[c][match].saves = advance(&column, match, 1)
            TURNS[c][match].column = column_number(column)


list_turns()


cdef inline Turn turn_at(
    const int32_t *truth, Py_ssize_t length, Py_ssize_t i, Py_ssize_t column, Py_ssize_t label
) noexcept nogil:
    cdef bint before = i > 0 and truth[i - 1] == label
    cdef bint after = i + 1 < length and truth[i + 1] == label
    return TURNS[column][before | (truth[i] == label) << 1 | after << 2]


cdef double best_banded_path(
    const Links *links, const double *unary, const int32_t *truth, Py_ssize_t length, double unit,
    double *best, int32_t *path, Py_ssize_t *distance,
) except? -1 nogil:
    """Fill `path` and its `distance`, and return its score.

    `best` has room for (length + 1)·COLUMNS rows.
    """
    cdef Py_ssize_t i, c, j, k, work = 0, count = links.n_labels, width = links.width
    cdef Py_ssize_t column = column_number(fresh_column(1)), size = COLUMNS * width, chosen = 0
    cdef int reached = 1 << column, live
    cdef double *row = best + length * size
    cdef const double *links_to
    cdef double score, top, total = 0
    cdef Turn turn
    for k in range(count):
        row[k] = unary[k] + links.start[k]
    for i in range(length):
        for k in range(i * size, (i + 1) * size):
            best[k] = -INFINITY
        live, reached = reached, 0
        for c in range(COLUMNS):
            if not live >> c & 1:
                continue
            if i:
                fc_max_plus(
                    row, unary + i * width, best + (i - 1) * size + c * width,
                    table_at(links, i - 1), width, count)
            for k in range(count):
                turn = turn_at(truth, length, i, c, k)
                j, reached = i * size + turn.column * width + k, reached | 1 << turn.column
                best[j] = max(best[j], row[k] - unit * turn.saves)
        heed_signals(&work, COLUMNS * bigram_effort(links))
    distance[0] = 0
    for i in range(length - 1, -1, -1):
        top, path[i], turn = -INFINITY, truth[i], Turn(column, 0)
        links_to = links.end if i == length - 1 else table_at(links, i) + path[i + 1]
        k = 1 if i == length - 1 else width
        for c in range(COLUMNS):
            if i < length - 1:
                turn = turn_at(truth, length, i + 1, c, path[i + 1])
            if turn.column == column:
                row = best + i * size + c * width
                j = best_sum(row, links_to, k, count)
                score = row[j] + links_to[j * k] - unit * turn.saves
                if score > top:
                    top, path[i], chosen = score, j, c
        if i == length - 1:
            total = top
        else:
            distance[0] -= turn_at(truth, length, i + 1, chosen, path[i + 1]).saves
        distance[0] += path[i] != truth[i]
        column = chosen
    return total
