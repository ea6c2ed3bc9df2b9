cdef void add_inner_products(const Real* vectors, Size count, Size stride, Size length,
                             const double* other, double* out, Size ahead) noexcept nogil:
    """out[k] += vectors[k]·other."""
    cdef Size k = 0
    while k + 4 <= count:
        fc_dots(vectors + k * stride, Real is float, 4, stride, other, length, out + k, ahead)
        k += 4
    for k in range(k, count):
        fc_dots(vectors + k * stride, Real is float, 1, stride, other, length, out + k, ahead)


cdef void add_combination(const Real* vectors, Size count, Size stride, Size length,
                          const double* factors, double* out, Size ahead) noexcept nogil:
    """out += Σ factors[k]·vectors[k]."""
    cdef Size k = 0
    while k + 4 <= count:
        fc_combine(vectors + k * stride, Real is float, 4, stride, factors + k, length, out, ahead)
        k += 4
    for k in range(k, count):
        fc_combine(vectors + k * stride, Real is float, 1, stride, factors + k, length, out, ahead)


cdef inline void convert(const Real* source, Size step, const Size* chosen, Size count,
                         Target* out) noexcept nogil:
    cdef Size i
    if chosen:
        for i in range(count):
            out[i] = <Target>source[chosen[i] * step]
    elif step == 1:
        for i in range(count):
            out[i] = <Target>source[i]
    else:
        for i in range(count):
            out[i] = <Target>source[i * step]


cdef inline void narrow(const double* source, Size step, Size count, float* out) noexcept nogil:
    """`convert`, but with zero for values whose products could be subnormal, and so slow."""
    cdef Size i
    for i in range(count):
        out[i] = <float>(0.0 if fabs(source[i * step]) < 1e-25 else source[i * step])


cdef inline Size padded(Size length) noexcept nogil:
    """A stride for whole vectors of float32, which spreads its lines over the cache's sets."""
    return length + 7 & ~7 | 8


cdef inline void move_vector(const Real* values, Tile* tile, Size columns, bint back,
                             const double* vector, double* out) noexcept nogil:
    """out += the tile, or `back` its transpose, times one `vector`."""
    cdef Size count = columns if tile.by_column else tile.count
    cdef Size length = tile.count if tile.by_column else columns
    cdef Size ahead = tile.second_ahead if back else tile.first_ahead
    if tile.by_column == back:
        add_inner_products(values, count, tile.stride, length, vector, out, ahead)
    else:
        add_combination(values, count, tile.stride, length, vector, out, ahead)


cdef inline bint move_few(Tile* tile, Size columns, bint back, const double* vectors, Size width,
                          double* out) noexcept nogil:
    """The same for one vector or one row, which blocks would not help. False if it is not done."""
    cdef Size j, step = tile.stride if tile.by_column else 1
    if width == 1 and tile.single:
        move_vector(<float*>tile.values, tile, columns, back, vectors, out)
    elif width == 1:
        move_vector(<double*>tile.values, tile, columns, back, vectors, out)
    elif tile.count > 1 or tile.single:
        return False
    elif back:
        for j in range(columns):
            fc_add_scaled(tile.buffer[j * step], vectors, width, out + j * width)
    elif step == 1:
        add_combination(vectors, columns, width, width, tile.buffer, out, 0)
    else:
        return False
    return True


cdef inline void multiply(Tile* tile, const void* x, Size across, Size down, Size count, Size depth,
                          const void* vectors, Size stride, Size width, double* out) noexcept nogil:
    """`fc_multiply` in the precision of the tile, while the next is fetched."""
    if tile.single:
        tile.ahead = fc_multiply_singles(<float*>x, across, down, count, depth, <float*>vectors,
                                         stride, width, out, tile.ahead, tile.end)
    else:
        tile.ahead = fc_multiply(<double*>x, across, down, count, depth, <double*>vectors, stride,
                                 width, out, tile.ahead, tile.end)


cdef inline void move_vectors(Tile* tile, Size columns, bint back, const void* vectors,
                              Size stride, Size width, double* out) noexcept nogil:
    """`move_vector` for `width` vectors side by side, in the precision of the tile."""
    cdef Size across = tile.stride if tile.by_column == back else 1
    cdef Size down = 1 if tile.by_column == back else tile.stride
    cdef Size count = columns if back else tile.count, depth = tile.count if back else columns
    multiply(tile, tile.values, across, down, count, depth, vectors, stride, width, out)


cdef class Dense(Matrix):
    """An aligned float32 or float64 array with any strides.

    For one vector, contiguous tiles are read in place. Others are first copied to a buffer in
    cache, where products with several vectors are taken in float32 if the tile is rough.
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
        self.in_place = rows is None and inner == 1

    cdef Size tile_rows(self, Size width) noexcept nogil:
        cdef Size rows
        if self.by_column and width == 1:  # Long runs keep the hardware prefetcher going.
            rows = max(min(1024, 65536 // self.columns), min(256, 1048576 // self.columns))
        elif self.by_column:
            rows = min(120, 1048576 // self.columns)
        elif width > 1:  # Each tile also reads and writes all the weights.
            rows = max(min(120, 16384 // self.columns), min(40 + width // 2, 88))
            rows = min(rows, 1048576 // self.columns)
        else:
            rows = min(256, 2048 // self.columns)
        return max(8 if self.columns < 16384 else 4, min(rows, 65536 // width) & ~7)

    cdef Tile new_tile(self, Size width, Scratch scratch, bint rough=False) except *:
        cdef Tile tile
        cdef Size rows = padded(min(self.tile_rows(width), self.rows))
        tile.copied, tile.narrowed = width > 1 or not self.in_place, NULL
        # With more vectors than columns, X is cheaper to transpose than the margins.
        tile.turned = width > self.columns
        tile.single = (rough and width > 1) if tile.copied else self.item_size == 4
        tile.buffer = scratch.take(tile.copied * rows * padded(self.columns))
        cdef Size lanes = padded(width) if width > 1 else 0
        tile.by_row = scratch.take(rows * lanes)
        tile.weights = <float*>scratch.take(tile.single * self.columns * lanes // 2)
        return tile

    cdef inline void copy(self, Size first, Size step, const Size* chosen, Size count,
                          Target* out) noexcept nogil:
        """out[i] = data[first + step·(chosen[i] or i)]."""
        if self.item_size == 4:
            convert(<const float*>self.data + first, step, chosen, count, out)
        else:
            convert(<const double*>self.data + first, step, chosen, count, out)

    cdef inline Size row_start(self, Size row) noexcept nogil:
        return (self.chosen[row] if self.chosen else row) * self.row_step

    cdef void prefetch(self, Size row) noexcept nogil:
        cdef Size line
        cdef const char* first
        if self.column_step == 1 and row < self.rows:
            first = self.data + self.row_start(row) * self.item_size
            for line in range(min(self.columns * self.item_size // 64 + 1, 32)):
                fc_prefetch(first + 64 * line)

    cdef void fill(self, Tile* tile, Target* out) noexcept nogil:
        cdef Size i, j, line, start = tile.start, count = tile.count, step = self.row_step
        if not tile.by_column:
            for i in range(count):
                if self.chosen:
                    self.prefetch(start + i + 8)
                self.copy(self.row_start(start + i), self.column_step, NULL, self.columns,
                          out + i * tile.stride)
        elif self.chosen:
            for j in range(self.columns):
                self.copy(j * self.column_step, step, self.chosen + start, count,
                          out + j * tile.stride)
        else:
            for j in range(self.columns):
                for line in range(count * self.item_size // 64 + 1 if step == 1 else 0):
                    fc_prefetch(self.data + ((j + 4) * self.column_step + start) * self.item_size
                                + 64 * line)
                self.copy(j * self.column_step + start * step, step, NULL, count,
                          out + j * tile.stride)

    cdef void load(self, Size start, Size count, Tile* tile) noexcept nogil:
        cdef Size row_bytes = self.row_step * self.item_size
        tile.start, tile.count = start, count
        tile.by_column = self.by_column or (tile.turned and count > 1)
        tile.first_ahead = tile.second_ahead = 0
        if not tile.copied:
            tile.values = self.data + start * row_bytes
            tile.stride = self.column_step if self.by_column else self.row_step
            if self.by_column:
                tile.first_ahead = 4 * self.column_step
            else:
                tile.first_ahead = count * self.row_step
                tile.second_ahead = 2 * tile.first_ahead
            return
        tile.values, tile.stride = tile.buffer, padded(count if tile.by_column else self.columns)
        tile.ahead = tile.end = self.data
        if not self.chosen and 0 < self.row_step <= 2 * self.columns:
            tile.ahead = self.data + (start + count) * row_bytes
            tile.end = tile.ahead + count * row_bytes
        if tile.single:
            self.fill(tile, <float*>tile.buffer)
        else:
            self.fill(tile, tile.buffer)

    cdef void add_product(self, Tile* tile, const double* weights, Size width,
                          double* out) noexcept nogil:
        cdef Size i, k, stride = padded(width)
        if move_few(tile, self.columns, False, weights, width, out):
            return
        for i in range(self.columns if tile.single and tile.narrowed != weights else 0):
            convert(weights + i * width, 1, NULL, width, tile.weights + i * stride)
        tile.narrowed = weights
        cdef const void* vectors = <const void*>tile.weights if tile.single else weights
        stride = stride if tile.single else width
        if tile.by_column and tile.count > 8:  # The margins come out in their own order.
            multiply(tile, vectors, 1, stride, width, self.columns, tile.values, tile.stride,
                     tile.count, out)
            return
        memset(tile.by_row, 0, tile.count * width * sizeof(double))
        move_vectors(tile, self.columns, False, vectors, stride, width, tile.by_row)
        for k in range(width):
            for i in range(tile.count):
                out[k * tile.count + i] += tile.by_row[i * width + k]

    cdef void add_transposed(self, Tile* tile, const double* factors, Size width,
                             double* out) noexcept nogil:
        cdef Size i, stride = padded(width)
        if move_few(tile, self.columns, True, factors, width, out):
            return
        for i in range(tile.count):
            if tile.single:
                narrow(factors + i, tile.count, width, <float*>tile.by_row + i * stride)
            else:
                convert(factors + i, tile.count, NULL, width, tile.by_row + i * stride)
        move_vectors(tile, self.columns, True, tile.by_row, stride, width, out)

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
