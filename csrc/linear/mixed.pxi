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
    # Weights that are too many for the second-level cache are fetched so many rows ahead.
    ROWS_AHEAD = 32


cdef struct Ones:
    # The columns of `count` rows' ones, field after field; and the fields to fetch ahead for.
    const int32_t* columns
    Size count, fields
    const int32_t* far
    Size far_fields


cdef inline void move_lanes(Ones ones, Size fields, double* by_level, Size width, double* by_row,
                            Size lanes, bint back) noexcept nogil:
    """For the first `lanes` classes, add each one's level to its row, or `back` the other way."""
    cdef Size i, f, k, column, count = ones.count
    cdef double[8] row
    for i in range(count):
        for f in range(ones.far_fields if i + ROWS_AHEAD < count else 0):
            fc_prefetch(by_level + ones.far[f * count + i + ROWS_AHEAD] * width)
        for k in range(lanes):
            row[k] = by_row[k * count + i]
        for f in range(fields):
            column = ones.columns[f * count + i]
            if column >= 0 and back:
                for k in range(lanes):
                    by_level[column * width + k] += row[k]
            elif column >= 0:
                for k in range(lanes):
                    row[k] += by_level[column * width + k]
        for k in range(0 if back else lanes):
            by_row[k * count + i] = row[k]


cdef inline void move_ones(Ones ones, double* by_level, Size width, double* by_row,
                           bint back) noexcept nogil:
    """`move_lanes` for all classes, with constant loop lengths that the compiler unrolls."""
    cdef Size k = 0, count = ones.count, fields = ones.fields
    while width == 1 and fields >= 2 * FIELD_GROUP - 1 and not ones.far_fields:
        move_lanes(ones, FIELD_GROUP, by_level, 1, by_row, 1, back)
        ones.columns, fields = ones.columns + FIELD_GROUP * count, fields - FIELD_GROUP
    if width == 1:
        move_lanes(ones, fields, by_level, 1, by_row, 1, back)
        return
    while k + 8 <= width:
        move_lanes(ones, fields, by_level + k, width, by_row + k * count, 8, back)
        k += 8
    if width & 4:
        move_lanes(ones, fields, by_level + k, width, by_row + k * count, 4, back)
        k += 4
    if width & 3 == 3:
        move_lanes(ones, fields, by_level + k, width, by_row + k * count, 3, back)
    elif width & 2:
        move_lanes(ones, fields, by_level + k, width, by_row + k * count, 2, back)
    elif width & 1:
        move_lanes(ones, fields, by_level + k, width, by_row + k * count, 1, back)


cdef class Mixed(Matrix):
    """Categorical fields, as (codes, start, levels), beside (matrix, places) of numbers.

    The fields come from the smallest up. The matrices view the same `rows`. A tile holds the
    column of each row's one in each field, or −1 where it has none.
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

    cdef Tile new_tile(self, Size width, Scratch scratch, bint rough=False) except *:
        cdef Tile tile
        cdef Size p
        tile.first_ahead = 0
        tile.buffer = scratch.take((self.widest + 1) * width)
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

    cdef inline Ones ones_of(self, Tile* tile, Size width) noexcept nogil:
        cdef Size near = self.field_count
        while near and self.fields[near - 1].levels * width > CACHED_WEIGHTS:
            near -= 1
        return Ones(tile.ones, tile.count, self.field_count, tile.ones + near * tile.count,
                    self.field_count - near)

    cdef void add_product(self, Tile* tile, const double* weights, Size width,
                          double* out) noexcept nogil:
        cdef Size f, i, k
        cdef const Size* places
        for f in range(self.part_count):
            places = self.parts[f].places
            for i in range((<Matrix>self.parts[f].matrix).columns if places else 0):
                for k in range(width):
                    tile.buffer[i * width + k] = weights[places[i] * width + k]
            (<Matrix>self.parts[f].matrix).add_product(
                &tile.parts[f], <const double*>tile.buffer if places else weights, width, out)
        move_ones(self.ones_of(tile, width), <double*>weights, width, out, False)

    cdef void add_transposed(self, Tile* tile, const double* factors, Size width,
                             double* out) noexcept nogil:
        cdef Size f, i, k, columns
        cdef const Size* places
        for f in range(self.part_count):
            places = self.parts[f].places
            columns = (<Matrix>self.parts[f].matrix).columns if places else 0
            memset(tile.buffer, 0, columns * width * sizeof(double))
            (<Matrix>self.parts[f].matrix).add_transposed(
                &tile.parts[f], factors, width, tile.buffer if places else out)
            for i in range(columns):
                for k in range(width):
                    out[places[i] * width + k] += tile.buffer[i * width + k]
        move_ones(self.ones_of(tile, width), out, width, <double*>factors, True)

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
