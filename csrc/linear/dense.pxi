cdef void add_inner_products(const double* vectors, Size count, Size stride, Size length,
                             const double* other, double* out, Size ahead) noexcept nogil:
    """out[k] += vectors[k]·other."""
    cdef Size k = 0
    while k + 4 <= count:
        fc_dot4(vectors + k * stride, stride, other, length, out + k, ahead)
        k += 4
    while k < count:
        out[k] += fc_dot(vectors + k * stride, other, length)
        k += 1


cdef void add_combination(const double* vectors, Size count, Size stride, Size length,
                          const double* factors, double* out, Size ahead) noexcept nogil:
    """out += Σ factors[k]·vectors[k]."""
    cdef Size k = 0
    while k + 4 <= count:
        fc_combine4(vectors + k * stride, stride, factors + k, length, out, ahead)
        k += 4
    while k < count:
        fc_add_scaled(factors[k], vectors + k * stride, length, out)
        k += 1


cdef inline void widen(const Real* source, Size step, Size count, double* out) noexcept nogil:
    cdef Size i
    if step == 1:
        for i in range(count):
            out[i] = source[i]
    else:
        for i in range(count):
            out[i] = source[i * step]


cdef inline void widen_chosen(const Real* source, Size step, const Size* chosen, Size count,
                              double* out) noexcept nogil:
    cdef Size i
    for i in range(count):
        out[i] = source[chosen[i] * step]


cdef class Dense(Matrix):
    """An aligned float32 or float64 array with any strides.

    Contiguous float64 tiles are read in place. Others are first copied to a buffer in cache.
    """

    cdef object array
    cdef const char* data
    cdef Size row_step, column_step, item_size
    cdef bint in_place

    def __init__(self, array, const Size[::1] rows):
        cdef const float[:, :] singles
        cdef const double[:, :] doubles
        self.array, self.dense, self.item_size = array, True, array.itemsize
        self.choose(rows, array.shape[0])
        self.columns = array.shape[1]
        self.row_step = array.strides[0] // self.item_size
        self.column_step = array.strides[1] // self.item_size
        if array.size and self.item_size == 4:
            singles = array
            self.data = <const char*>&singles[0, 0]
        elif array.size:
            doubles = array
            self.data = <const char*>&doubles[0, 0]
        # Rows of a few values are too short for the vector units.
        self.by_column = self.columns < 12 or abs(self.row_step) < abs(self.column_step)
        cdef Size inner = self.row_step if self.by_column else self.column_step
        cdef Size outer = self.column_step if self.by_column else self.row_step
        cdef Size length = self.rows if self.by_column else self.columns
        # BLAS takes a 32-bit stride that is no shorter than the vectors.
        self.in_place = (self.item_size == 8 and rows is None and inner == 1
                         and length <= outer < 2147483648)

    cdef Size tile_rows(self, Size width) noexcept nogil:
        cdef Size rows
        if self.by_column:  # Long runs down each column keep the hardware prefetcher going.
            rows = max(min(1024, 65536 // self.columns), min(256, 1048576 // self.columns))
        elif width > 1:  # Each tile also reads and writes all the weights.
            rows = max(min(256, 16384 // self.columns), min(96, 1048576 // self.columns))
        else:
            rows = min(256, 2048 // self.columns)
        return max(8 if self.columns < 16384 else 4, min(rows, 65536 // width) & ~7)

    cdef Tile new_tile(self, Size width, Scratch scratch) except *:
        cdef Tile tile
        cdef Size rows = 0 if self.in_place else min(self.tile_rows(width), self.rows)
        tile.buffer = scratch.take(rows * self.columns)
        return tile

    cdef inline void copy(self, Size first, Size step, const Size* chosen, Size count,
                          double* out) noexcept nogil:
        """out[i] = data[first + step·(chosen[i] or i)]."""
        if self.item_size == 4 and chosen:
            widen_chosen(<const float*>self.data + first, step, chosen, count, out)
        elif self.item_size == 4:
            widen(<const float*>self.data + first, step, count, out)
        elif chosen:
            widen_chosen(<const double*>self.data + first, step, chosen, count, out)
        else:
            widen(<const double*>self.data + first, step, count, out)

    cdef inline Size row_start(self, Size row) noexcept nogil:
        return (self.chosen[row] if self.chosen else row) * self.row_step

    cdef void prefetch(self, Size row) noexcept nogil:
        cdef Size line
        cdef const char* first
        if self.column_step == 1 and row < self.rows:
            first = self.data + self.row_start(row) * self.item_size
            for line in range(min(self.columns * self.item_size // 64 + 1, 32)):
                fc_prefetch(first + 64 * line)

    cdef void load(self, Size start, Size count, Tile* tile) noexcept nogil:
        cdef Size i, j
        tile.start, tile.count, tile.by_column = start, count, self.by_column
        tile.first_ahead = tile.second_ahead = 0
        if self.in_place:
            tile.values = <const double*>self.data + start * self.row_step
            tile.stride = self.column_step if self.by_column else self.row_step
            if self.by_column:
                tile.first_ahead = 4 * self.column_step
            else:
                tile.first_ahead = count * self.row_step
                tile.second_ahead = 2 * tile.first_ahead
            return
        tile.values = tile.buffer
        tile.stride = count if self.by_column else self.columns
        if not (self.by_column or self.chosen) and self.row_step == self.columns * self.column_step:
            self.copy(start * self.row_step, self.column_step, NULL, count * self.columns,
                      tile.buffer)
        elif not self.by_column:
            for i in range(count):
                self.prefetch(start + i + 8)
                self.copy(self.row_start(start + i), self.column_step, NULL, self.columns,
                          tile.buffer + i * self.columns)
        elif self.chosen:
            for j in range(self.columns):
                self.copy(j * self.column_step, self.row_step, self.chosen + start, count,
                          tile.buffer + j * count)
        else:
            for j in range(self.columns):
                self.copy(j * self.column_step + start * self.row_step, self.row_step, NULL,
                          count, tile.buffer + j * count)

    cdef void add_product(self, Tile* tile, const double* weights, Size width,
                          double* out) noexcept nogil:
        cdef int m = <int>tile.count, n = <int>width, k = <int>self.columns
        cdef int stride = <int>tile.stride
        cdef double one = 1
        if width > 1:
            dgemm("N" if tile.by_column else "T", "T", &m, &n, &k, &one, <double*>tile.values,
                  &stride, <double*>weights, &n, &one, out, &m)
        elif tile.by_column:
            add_combination(tile.values, k, stride, m, weights, out, tile.first_ahead)
        else:
            add_inner_products(tile.values, m, stride, k, weights, out, tile.first_ahead)

    cdef void add_transposed(self, Tile* tile, const double* factors, Size width,
                             double* out) noexcept nogil:
        cdef int m = <int>width, n = <int>self.columns, k = <int>tile.count
        cdef int stride = <int>tile.stride
        cdef double one = 1
        if width > 1:
            dgemm("T", "N" if tile.by_column else "T", &m, &n, &k, &one, <double*>factors, &k,
                  <double*>tile.values, &stride, &one, out, &m)
        elif tile.by_column:
            add_inner_products(tile.values, n, stride, k, factors, out, tile.second_ahead)
        else:
            add_combination(tile.values, k, stride, n, factors, out, tile.second_ahead)

    cdef void standard_row(self, Size row, Frame frame, Row* out) noexcept nogil:
        cdef Size p
        cdef double* values = out.values
        if frame.count:
            self.copy(self.row_start(row), self.column_step,
                      &frame.columns[0] if frame.chosen else NULL, frame.count, values)
        for p in range(frame.count):
            values[p] = (values[p] - frame.center[p]) * frame.unit[p]
        values[frame.count] = 1

    cdef void add_entries(self, Size row, const Size* places, Frame frame,
                          Row* out) noexcept nogil:
        cdef Size j, first = self.row_start(row), length = out.length
        cdef double value
        for j in range(self.columns):
            self.copy(first + j * self.column_step, 1, NULL, 1, &value)
            length = add_entry(places[j], value, frame, out, length)
        out.length = length

    cdef void standard_column(self, const Size* rows, Size count, Frame frame, Size position,
                              double* out) noexcept nogil:
        cdef Size i, first = (frame.columns[position] if frame.chosen else position)
        cdef double center = frame.center[position], unit = frame.unit[position]
        first *= self.column_step
        if self.chosen and self.item_size == 4:
            for i in range(count):
                out[i] = (<const float*>self.data)[first + self.row_start(rows[i])]
        elif self.chosen:
            for i in range(count):
                out[i] = (<const double*>self.data)[first + self.row_start(rows[i])]
        elif rows[count - 1] - rows[0] == count - 1:
            self.copy(first + rows[0] * self.row_step, self.row_step, NULL, count, out)
        else:
            self.copy(first, self.row_step, rows, count, out)
        for i in range(count):
            out[i] = (out[i] - center) * unit
