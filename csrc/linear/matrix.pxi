cdef enum:
    CACHED_WEIGHTS = 65536  # So many fill the second-level cache.


cdef struct Tile:
    # Consecutive rows that stay in cache between a product and its transpose.
    Size start, count
    bint cached  # Whether the weights of sparse rows are few enough to need no prefetching.
    bint flat  # Whether `owners` holds the row of each of their entries.
    uint8_t* owners
    # Dense values: `stride` lies between rows, or between columns if `by_column`.
    const void* values
    Size stride
    bint by_column, single, copied, turned
    # How far on the values to prefetch lie, while multiplying and while adding the transpose.
    Size first_ahead, second_ahead
    double* buffer
    # For several vectors: room for a value for each row and vector; the weights in float32, and
    # those that they were `narrowed` from; and the memory of the next tile that is yet to fetch.
    double* by_row
    float* weights
    const double* narrowed
    const char* ahead
    const char* end
    # Of a `Mixed` matrix: the columns of its fields' ones, and the tiles of its numbers.
    int32_t* ones
    Tile* parts


cdef struct Row:
    # One row in standard coordinates. A dense row is in order, and has no `positions`.
    Size length
    double* values
    Size* positions


cdef inline Size add_entry(Size column, double value, Frame frame, Row* row,
                           Size length) noexcept nogil:
    """Put a stored value into a row of `length` that begins with the centred positions."""
    cdef Size p, place = frame.place[column]
    if place >= 0:
        row.positions[length], row.values[length] = place, value * frame.unit[place]
    elif place < -1:
        p = frame.centred[-2 - place]
        row.values[-2 - place] = (value - frame.center[p]) * frame.unit[p]
    return length + (place >= 0)


cdef class Matrix:
    """What kernels know of a design matrix, or of a view of some of its rows."""

    cdef readonly Size rows, columns
    cdef readonly bint dense
    cdef bint by_column  # Whether loops should run down the columns.
    cdef const Size[::1] chosen_rows
    cdef const Size* chosen

    cdef int choose(self, const Size[::1] rows, Size all_rows) except -1:
        self.chosen_rows = rows
        self.rows = all_rows if rows is None else rows.shape[0]
        self.chosen = &rows[0] if rows is not None and self.rows else NULL
        return 0

    cdef Size tile_rows(self, Size width) noexcept nogil:
        """The most rows that a tile may have."""
        if width == 1:
            return 256  # So a byte tells the rows apart.
        # Margins that lie a power of two apart would evict each other. Long tiles let the frequent
        # columns' weights stay in cache, where not all of them do.
        return max(8, min(72 if self.columns * width <= CACHED_WEIGHTS else 248, 65536 // width))

    cdef Tile new_tile(self, Size width, Scratch scratch, bint rough=False) except *:
        """A `rough` tile may multiply in float32, by weights that must not change meanwhile."""
        cdef Tile tile
        tile.buffer = scratch.take(width + 4)
        tile.first_ahead = 0
        tile.cached = self.columns * width <= CACHED_WEIGHTS
        return tile

    cdef Row new_row(self, Frame frame, Scratch scratch) except *:
        cdef Size* positions = NULL
        if not self.dense:
            positions = <Size*>scratch.take(frame.size + 1)
        return Row(frame.size, scratch.take(frame.size + 1), positions)

    cdef void load(self, Size start, Size count, Tile* tile) noexcept nogil:
        tile.start, tile.count = start, count

    cdef void foresee(self, Size row) noexcept nogil:
        """Start fetching what `prefetch` will read of this row."""

    cdef void prefetch(self, Size row) noexcept nogil:
        """Start fetching a row that will be needed out of order."""

    cdef void add_product(self, Tile* tile, const double* weights, Size width,
                          double* out) noexcept nogil:
        """out (width, count) += (tile @ weights)ᵀ. One more row must follow the weights."""

    cdef void add_transposed(self, Tile* tile, const double* factors, Size width,
                             double* out) noexcept nogil:
        """out (columns, width) += tileᵀ @ factorsᵀ. One more row must follow `out`."""

    cdef void standard_row(self, Size row, Frame frame, Row* out) noexcept nogil:
        """One row in the coordinates of `frame`."""
        cdef Size e, p
        for e in range(frame.centred_count):
            p = out.positions[e] = frame.centred[e]
            out.values[e] = -frame.center[p] * frame.unit[p]
        out.length = frame.centred_count
        self.add_entries(row, NULL, frame, out)
        out.positions[out.length], out.values[out.length] = frame.count, 1
        out.length += frame.intercept

    cdef void add_entries(self, Size row, const Size* places, Frame frame,
                          Row* out) noexcept nogil:
        """`add_entry` for the values of one row. A dense one lies at `places` in a wider matrix."""

    cdef void standard_column(self, const Size* rows, Size count, Frame frame, Size position,
                              double* out) noexcept nogil:
        """One position of `frame` in these ascending rows. Only if `dense`."""

    cdef void margins(self, Tile* tile, const double* weights, Size width,
                      double* out) noexcept nogil:
        """`add_product` from the intercept up."""
        cdef Size i, k, count = tile.count
        cdef double intercept
        for k in range(width):
            intercept = weights[self.columns * width + k]
            for i in range(count):
                out[k * count + i] = intercept
        self.add_product(tile, weights, width, out)

    cdef void add_gradient(self, Tile* tile, const double* factors, Size width,
                           double* out) noexcept nogil:
        """`add_transposed` with the intercept's column of ones."""
        cdef Size k
        self.add_transposed(tile, factors, width, out)
        for k in range(width):
            out[self.columns * width + k] += fc_total(factors + k * tile.count, tile.count)

    def times(self, Size start, Size stop, const double[:, ::1] weights, double[:, ::1] out):
        """out[start:stop] = X[start:stop] @ weights[:-1] + weights[-1]."""
        cdef Size i, k, width = weights.shape[1], most = self.tile_rows(width)
        cdef Scratch scratch = Scratch()
        cdef Tile tile = self.new_tile(width, scratch)
        cdef double* margins = scratch.take(min(most, stop - start) * width)
        with nogil:
            while start < stop:
                self.load(start, min(most, stop - start), &tile)
                self.margins(&tile, &weights[0, 0], width, margins)
                for i in range(tile.count):
                    for k in range(width):
                        out[start + i, k] = margins[k * tile.count + i]
                start += tile.count

    def transposed_times(self, Size start, Size stop, const double[:, :] factors,
                         double[:, ::1] out):
        """out += [X, 1][start:stop]ᵀ @ factors."""
        cdef Size i, k, first = start, width = factors.shape[1], most = self.tile_rows(width)
        cdef Scratch scratch = Scratch()
        cdef Tile tile = self.new_tile(width, scratch)
        cdef double* part = scratch.take(most * width)
        with nogil:
            while start < stop:
                self.load(start, min(most, stop - start), &tile)
                for i in range(tile.count):
                    for k in range(width):
                        part[k * tile.count + i] = factors[start - first + i, k]
                self.add_gradient(&tile, part, width, &out[0, 0])
                start += tile.count

    def gram_product(self, Size start, Size stop, const double[:, ::1] direction,
                     const double[::1] weights, double[::1] out):
        """With t = [X, 1] @ direction, add [X, 1]ᵀ @ (weights·t) and then Σ weights·t² to `out`."""
        cdef Size i, most = self.tile_rows(1)
        cdef Scratch scratch = Scratch()
        cdef Tile tile = self.new_tile(1, scratch)
        cdef double* changes = scratch.take(2 * most)
        cdef double* weighted = changes + most
        with nogil:
            while start < stop:
                self.load(start, min(most, stop - start), &tile)
                self.margins(&tile, &direction[0, 0], 1, changes)
                for i in range(tile.count):
                    weighted[i] = weights[start + i] * changes[i]
                self.add_gradient(&tile, weighted, 1, &out[0])
                out[self.columns + 1] += fc_dot(weighted, changes, tile.count)
                start += tile.count
