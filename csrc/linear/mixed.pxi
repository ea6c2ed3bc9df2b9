ctypedef fused Code:
    uint8_t
    uint16_t
    uint32_t


cdef struct Field:
    # Codes are read without their sign, so the negative ones lie past `levels` too.
    const void* codes
    Size item_size
    uint32_t start, levels


cdef struct Part:
    # A `Matrix` of numbers. Without `places` its columns are numbered as those of the whole.
    void* matrix
    const Size* places


cdef inline void decode(const Code* codes, const Size* chosen, Size first, Size count,
                        uint32_t start, uint32_t levels, int32_t* out) noexcept nogil:
    cdef Size i
    cdef uint32_t code
    if chosen:
        for i in range(count):
            code = codes[chosen[first + i]]
            out[i] = <int32_t>(start + code) if code < levels else -1
    else:
        for i in range(count):
            code = codes[first + i]
            out[i] = <int32_t>(start + code) if code < levels else -1


cdef enum:
    # Fields that share one loop over a tile, so that their loads and stores overlap.
    FIELD_GROUP = 4
    # A field's weights are fetched ahead once they are too many for the second-level cache.
    CACHED_WEIGHTS = 65536


cdef inline void move_lanes(const int32_t* ones, Size fields, Size count, double* by_level,
                            Size width, double* by_row, Size lanes, bint back) noexcept nogil:
    """For the first `lanes` classes, add each one's level to its row, or `back` the other way."""
    cdef Size i, f, k, column
    cdef double[8] row
    for i in range(count):
        for k in range(lanes):
            row[k] = by_row[k * count + i]
        for f in range(fields):
            column = ones[f * count + i]
            if column >= 0 and back:
                for k in range(lanes):
                    by_level[column * width + k] += row[k]
            elif column >= 0:
                for k in range(lanes):
                    row[k] += by_level[column * width + k]
        for k in range(0 if back else lanes):
            by_row[k * count + i] = row[k]


cdef inline void move_ones(const int32_t* ones, Size fields, Size count, double* by_level,
                           Size width, double* by_row, bint back) noexcept nogil:
    """`move_lanes` for all classes, with constant loop lengths that the compiler unrolls."""
    cdef Size k = 0
    while width == 1 and fields >= 2 * FIELD_GROUP - 1:
        move_lanes(ones, FIELD_GROUP, count, by_level, 1, by_row, 1, back)
        ones, fields = ones + FIELD_GROUP * count, fields - FIELD_GROUP
    if width == 1:
        move_lanes(ones, fields, count, by_level, 1, by_row, 1, back)
        return
    while k + 8 <= width:
        move_lanes(ones, fields, count, by_level + k, width, by_row + k * count, 8, back)
        k += 8
    if width & 4:
        move_lanes(ones, fields, count, by_level + k, width, by_row + k * count, 4, back)
        k += 4
    if width & 3 == 3:
        move_lanes(ones, fields, count, by_level + k, width, by_row + k * count, 3, back)
    elif width & 2:
        move_lanes(ones, fields, count, by_level + k, width, by_row + k * count, 2, back)
    elif width & 1:
        move_lanes(ones, fields, count, by_level + k, width, by_row + k * count, 1, back)


cdef class Mixed(Matrix):
    """Categorical fields, as (codes, start, levels), beside (matrix, places) of numbers.

    The matrices view the same `rows`. A tile holds the column of each row's one in each field,
    or −1 where it has none.
    """

    cdef object arrays
    cdef Scratch scratch
    cdef Field* fields
    cdef Part* parts
    cdef Size field_count, part_count, widest

    def __init__(self, fields, parts, shape, const Size[::1] rows):
        self.arrays, self.scratch, self.columns = (fields, parts), Scratch(), shape[1]
        self.choose(rows, shape[0])
        self.field_count, self.part_count = len(fields), len(parts)
        self.fields = <Field*>self.scratch.take(len(fields) * sizeof(Field) // 8)
        self.parts = <Part*>self.scratch.take(len(parts) * sizeof(Part) // 8)
        for f, (codes, start, levels) in enumerate(fields):
            levels = min(levels, 1 << 8 * codes.itemsize - (codes.dtype.kind == "i"))
            self.fields[f] = Field(address(codes), codes.itemsize, start, levels)
        for f, (matrix, places) in enumerate(parts):
            self.parts[f] = Part(<void*><Matrix?>matrix, NULL)
            if places is not None:
                self.parts[f].places = <const Size*>address(places)
                self.widest = max(self.widest, len(places))

    cdef Size tile_rows(self, Size width) noexcept nogil:
        cdef Size p, rows = Matrix.tile_rows(self, width)
        for p in range(self.part_count):
            rows = min(rows, (<Matrix>self.parts[p].matrix).tile_rows(width))
        return rows

    cdef Tile new_tile(self, Size width, Scratch scratch) except *:
        cdef Tile tile
        cdef Size p
        tile.buffer = scratch.take(max(self.widest, 1) * width)
        tile.ones = <int32_t*>scratch.take(self.field_count * self.tile_rows(width) // 2 + 1)
        tile.parts = <Tile*>scratch.take(self.part_count * sizeof(Tile) // 8)
        for p in range(self.part_count):
            tile.parts[p] = (<Matrix>self.parts[p].matrix).new_tile(width, scratch)
        return tile

    cdef inline void find_ones(self, Size f, Size first, Size count, int32_t* out) noexcept nogil:
        cdef Field* field = &self.fields[f]
        if field.item_size == 1:
            decode(<uint8_t*>field.codes, self.chosen, first, count, field.start, field.levels, out)
        elif field.item_size == 2:
            decode(<uint16_t*>field.codes, self.chosen, first, count, field.start, field.levels,
                   out)
        else:
            decode(<uint32_t*>field.codes, self.chosen, first, count, field.start, field.levels,
                   out)

    cdef void load(self, Size start, Size count, Tile* tile) noexcept nogil:
        cdef Size f
        tile.start, tile.count = start, count
        for f in range(self.field_count):
            self.find_ones(f, start, count, tile.ones + f * count)
        for f in range(self.part_count):
            (<Matrix>self.parts[f].matrix).load(start, count, &tile.parts[f])

    cdef void prefetch(self, Size row) noexcept nogil:
        cdef Size f
        if row >= self.rows:
            return
        for f in range(self.part_count):
            (<Matrix>self.parts[f].matrix).prefetch(row)
        row = self.chosen[row] if self.chosen else row
        for f in range(self.field_count):
            fc_prefetch(<char*>self.fields[f].codes + row * self.fields[f].item_size)

    cdef inline void prefetch_levels(self, Tile* tile, const double* by_level,
                                     Size width) noexcept nogil:
        cdef Size f, i
        for f in range(self.field_count):
            if self.fields[f].levels * width > CACHED_WEIGHTS:
                for i in range(f * tile.count, (f + 1) * tile.count):
                    fc_prefetch(by_level + tile.ones[i] * width)

    cdef void add_product(self, Tile* tile, const double* weights, Size width,
                          double* out) noexcept nogil:
        cdef Size f, i, k
        cdef const Size* places
        self.prefetch_levels(tile, weights, width)
        for f in range(self.part_count):
            places = self.parts[f].places
            for i in range((<Matrix>self.parts[f].matrix).columns if places else 0):
                for k in range(width):
                    tile.buffer[i * width + k] = weights[places[i] * width + k]
            (<Matrix>self.parts[f].matrix).add_product(
                &tile.parts[f], <const double*>tile.buffer if places else weights, width, out)
        move_ones(tile.ones, self.field_count, tile.count, <double*>weights, width, out, False)

    cdef void add_transposed(self, Tile* tile, const double* factors, Size width,
                             double* out) noexcept nogil:
        cdef Size f, i, k, columns
        cdef const Size* places
        self.prefetch_levels(tile, out, width)
        for f in range(self.part_count):
            places = self.parts[f].places
            columns = (<Matrix>self.parts[f].matrix).columns if places else 0
            memset(tile.buffer, 0, columns * width * sizeof(double))
            (<Matrix>self.parts[f].matrix).add_transposed(
                &tile.parts[f], factors, width, tile.buffer if places else out)
            for i in range(columns):
                for k in range(width):
                    out[places[i] * width + k] += tile.buffer[i * width + k]
        move_ones(tile.ones, self.field_count, tile.count, out, width, <double*>factors, True)

    cdef void add_entries(self, Size row, const Size* places, Frame frame,
                          Row* out) noexcept nogil:
        cdef Size f
        cdef int32_t column
        for f in range(self.part_count):
            (<Matrix>self.parts[f].matrix).add_entries(row, self.parts[f].places, frame, out)
        for f in range(self.field_count):
            self.find_ones(f, row, 1, &column)
            if column >= 0:
                out.length = add_entry(column, 1, frame, out, out.length)


def add_crosstab(Mixed matrix, const int32_t[::1] slots, Matrix numbers, Frame frame, Size first,
                 const double[::1] weights, Size start, Size stop, double[:, ::1] out):
    """Add each row's weight to out[a, b] for the `slots` of its ones, where a's field is the later.

    out[a, first + p] gets the weight times the standard position p of `numbers`, if there are any.
    A field without a one in the row takes slot 0.
    """
    cdef Scratch scratch = Scratch()
    cdef Tile tile = matrix.new_tile(1, scratch)
    cdef Row row = Row(0, NULL, NULL) if numbers is None else numbers.new_row(frame, scratch)
    cdef Size i, a, b, count, fields = matrix.field_count, most = matrix.tile_rows(1)
    cdef int32_t* own = <int32_t*>scratch.take(most * fields // 2 + 1)
    cdef const int32_t* slot
    cdef double* line
    cdef double weight
    with nogil:
        while start < stop:
            count = min(most, stop - start)
            matrix.load(start, count, &tile)
            for a in range(fields):
                for i in range(count):
                    b = tile.ones[a * count + i]
                    own[i * fields + a] = slots[b] if b >= 0 else 0
            for i in range(count):
                slot, weight = own + i * fields, weights[start + i]
                if row.values:
                    numbers.standard_row(start + i, frame, &row)
                for a in range(fields):
                    line = &out[slot[a], 0]
                    for b in range(a):
                        line[slot[b]] += weight
                    if row.positions:
                        for b in range(row.length):
                            line[first + row.positions[b]] += weight * row.values[b]
                    elif row.length == 1:
                        line[first] += weight * row.values[0]
                    elif row.length:
                        fc_add_scaled(weight, row.values, row.length, line + first)
            start += count
