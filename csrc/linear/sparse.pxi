cdef enum:
    # Cached weights are multiplied by runs of this many entries. Others are fetched as far ahead.
    ENTRY_RUN = 12
    # The processor cannot foresee where a row ends, which costs as much as this many entries. So a
    # tile of shorter rows is multiplied in one loop, with each entry's row in a byte. Those are
    # written so many at a time, which seldom leaves any to a second turn.
    SHORT_ROW = 10
    OWNER_RUN = 32


cdef inline void move_entries(const Real* values, const Index* columns, Size first, Size last,
                              Size end, double* table, Size width, double* row,
                              bint back) noexcept nogil:
    """`fc_move_rows` for the entries from `first` to `last`. It fetches for those up to `end`."""
    cdef int32_t[ENTRY_RUN] places
    cdef double[ENTRY_RUN] factors
    cdef Size e, line, count
    for e in range(first, last if end else 0):
        for line in range(min(width // 8 + 1, 8)):
            fc_prefetch(table + columns[min(e + ENTRY_RUN, end - 1)] * width + 8 * line)
        if back:
            fc_add_scaled(values[e], row, width, table + columns[e] * width)
        else:
            fc_add_scaled(values[e], table + columns[e] * width, width, row)
    while first < last and not end:
        count = min(<Size>ENTRY_RUN, last - first)
        for e in range(count):
            places[e], factors[e] = <int32_t>columns[first + e], values[first + e]
        fc_move_rows(row, table, width, places, factors, count, back)
        first += count


cdef void sparse_product(const Real* values, const Index* columns, const Index* starts,
                         const Size* chosen, Tile* tile, const double* weights, Size width,
                         double* out) noexcept nogil:
    cdef Size i, k, row, first, last
    if tile.flat:
        first = starts[tile.start]
        for i in range(starts[tile.start + tile.count] - first):
            out[tile.owners[i]] += values[first + i] * weights[columns[first + i]]
        return
    for i in range(tile.count):
        row = chosen[tile.start + i] if chosen else tile.start + i
        first, last = starts[row], starts[row + 1]
        if width == 1:
            out[i] += sparse_inner(values + first, columns + first, last - first, weights)
            continue
        memset(tile.buffer, 0, (width + 3) * sizeof(double))
        move_entries(values, columns, first, last,
                     0 if tile.cached else last if chosen else starts[tile.start + tile.count],
                     <double*>weights, width, tile.buffer, False)
        for k in range(width):
            out[k * tile.count + i] += tile.buffer[k]


cdef void sparse_transposed(const Real* values, const Index* columns, const Index* starts,
                            const Size* chosen, Tile* tile, const double* factors, Size width,
                            double* out) noexcept nogil:
    cdef Size i, row, first, last
    if tile.flat:
        first = starts[tile.start]
        for i in range(starts[tile.start + tile.count] - first):
            out[columns[first + i]] += values[first + i] * factors[tile.owners[i]]
        return
    if width > 1:
        memset(tile.buffer + width, 0, 3 * sizeof(double))
    for i in range(tile.count):
        row = chosen[tile.start + i] if chosen else tile.start + i
        first, last = starts[row], starts[row + 1]
        if width == 1:
            sparse_add(factors[i], values + first, columns + first, last - first, out)
            continue
        convert(factors + i, tile.count, NULL, width, tile.buffer)
        move_entries(values, columns, first, last,
                     0 if tile.cached else last if chosen else starts[tile.start + tile.count],
                     out, width, tile.buffer, True)


cdef void sparse_entries(const Real* values, const Index* columns, const Index* starts, Size row,
                         Frame frame, Row* out) noexcept nogil:
    cdef Size e, length = out.length, first = starts[row], last = starts[row + 1]
    if frame.identity:
        for e in range(last - first):
            out.positions[length + e] = columns[first + e]
            out.values[length + e] = values[first + e]
        length += last - first
    else:
        for e in range(first, last):
            length = add_entry(columns[e], values[e], frame, out, length)
    out.length = length


cdef const void* address(array) except? NULL:
    cdef const unsigned char[::1] raw = array.view("u1")
    return &raw[0] if raw.shape[0] else NULL


cdef class Sparse(Matrix):
    """CSR arrays that passed `structure_fault`. `standard_row` also needs no repeated column."""

    cdef object arrays
    cdef const void* values
    cdef const void* indices
    cdef const void* starts
    cdef bint single, long

    def __init__(self, values, indices, starts, Size columns, const Size[::1] rows):
        self.arrays = values, indices, starts
        self.values, self.indices, self.starts = address(values), address(indices), address(starts)
        self.single, self.long = values.itemsize == 4, indices.itemsize == 8
        self.columns = columns
        self.choose(rows, len(starts) - 1)

    cdef inline Size row_start(self, Size row) noexcept nogil:
        return (<int64_t*>self.starts)[row] if self.long else (<int32_t*>self.starts)[row]

    cdef Tile new_tile(self, Size width, Scratch scratch, bint rough=False) except *:
        cdef Tile tile = Matrix.new_tile(self, width, scratch)
        tile.owners = NULL
        if width == 1 and not self.chosen:
            tile.owners = <uint8_t*>scratch.take((SHORT_ROW * self.tile_rows(1) + OWNER_RUN) // 8)
        return tile

    cdef void load(self, Size start, Size count, Tile* tile) noexcept nogil:
        cdef Size i, place, last, first = self.row_start(start) if tile.owners else 0
        cdef uint8_t* owners = tile.owners
        tile.start, tile.count = start, count
        tile.flat = (owners != NULL and count > 1
                     and self.row_start(start + count) - first <= SHORT_ROW * count)
        for i in range(count if tile.flat else 0):
            place, last = self.row_start(start + i) - first, self.row_start(start + i + 1) - first
            memset(owners + place, <int>i, OWNER_RUN)
            if last - place > OWNER_RUN:
                memset(owners + place, <int>i, last - place)

    cdef void foresee(self, Size row) noexcept nogil:
        row = self.chosen[row] if self.chosen else row
        fc_prefetch(<char*>self.starts + row * (8 if self.long else 4))

    cdef void prefetch(self, Size row) noexcept nogil:
        cdef Size first, last, line
        cdef Size value_size = 4 if self.single else 8, index_size = 8 if self.long else 4
        if row >= self.rows:
            return
        row = self.chosen[row] if self.chosen else row
        first, last = self.row_start(row), self.row_start(row + 1)
        for line in range(min((last - first) * value_size // 64 + 1, 24)):
            fc_prefetch(<char*>self.values + first * value_size + 64 * line)
        for line in range(min((last - first) * index_size // 64 + 1, 12)):
            fc_prefetch(<char*>self.indices + first * index_size + 64 * line)

    cdef void add_product(self, Tile* tile, const double* weights, Size width,
                          double* out) noexcept nogil:
        if self.single and self.long:
            sparse_product(<float*>self.values, <int64_t*>self.indices, <int64_t*>self.starts,
                           self.chosen, tile, weights, width, out)
        elif self.single:
            sparse_product(<float*>self.values, <int32_t*>self.indices, <int32_t*>self.starts,
                           self.chosen, tile, weights, width, out)
        elif self.long:
            sparse_product(<double*>self.values, <int64_t*>self.indices, <int64_t*>self.starts,
                           self.chosen, tile, weights, width, out)
        else:
            sparse_product(<double*>self.values, <int32_t*>self.indices, <int32_t*>self.starts,
                           self.chosen, tile, weights, width, out)

    cdef void add_transposed(self, Tile* tile, const double* factors, Size width,
                             double* out) noexcept nogil:
        if self.single and self.long:
            sparse_transposed(<float*>self.values, <int64_t*>self.indices, <int64_t*>self.starts,
                              self.chosen, tile, factors, width, out)
        elif self.single:
            sparse_transposed(<float*>self.values, <int32_t*>self.indices, <int32_t*>self.starts,
                              self.chosen, tile, factors, width, out)
        elif self.long:
            sparse_transposed(<double*>self.values, <int64_t*>self.indices, <int64_t*>self.starts,
                              self.chosen, tile, factors, width, out)
        else:
            sparse_transposed(<double*>self.values, <int32_t*>self.indices, <int32_t*>self.starts,
                              self.chosen, tile, factors, width, out)

    cdef void add_entries(self, Size row, const Size* places, Frame frame,
                          Row* out) noexcept nogil:
        row = self.chosen[row] if self.chosen else row
        if self.single and self.long:
            sparse_entries(<float*>self.values, <int64_t*>self.indices,
                           <int64_t*>self.starts, row, frame, out)
        elif self.single:
            sparse_entries(<float*>self.values, <int32_t*>self.indices,
                           <int32_t*>self.starts, row, frame, out)
        elif self.long:
            sparse_entries(<double*>self.values, <int64_t*>self.indices,
                           <int64_t*>self.starts, row, frame, out)
        else:
            sparse_entries(<double*>self.values, <int32_t*>self.indices,
                           <int32_t*>self.starts, row, frame, out)


def has_repeats(const Index[::1] indices, const Index[::1] starts, Size columns, Size start,
                Size stop):
    """Whether one of these rows holds a column twice. Rows need not be sorted."""
    cdef Scratch scratch = Scratch()
    cdef Index* seen_in = <Index*>scratch.take(columns)
    cdef Size row, e
    cdef bint unsorted, repeated = False
    with nogil:
        for row in range(start, stop):
            unsorted = False
            for e in range(starts[row] + 1, starts[row + 1]):
                unsorted |= indices[e] <= indices[e - 1]
            if unsorted:
                for e in range(starts[row], starts[row + 1]):
                    repeated |= seen_in[indices[e]] == row + 1
                    seen_in[indices[e]] = <Index>(row + 1)
    return repeated
