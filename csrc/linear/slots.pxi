def add_crosstab(Mixed matrix, const int32_t[::1] slots, Matrix numbers, Frame frame, Size first,
                 const double[::1] weights, Size start, Size stop, double[:, ::1] out):
    """Add each row's weight to out[a, b] for the `slots` of its ones, where a's field is the later.

    out[a, first + p] gets the weight times the standard position p of `numbers`, if there are any.
    A field without a one in the row takes slot 0. The weights begin at `start`.
    """
    cdef Scratch scratch = Scratch()
    cdef Tile tile = matrix.new_tile(1, scratch)
    cdef Row row = Row(0, NULL, NULL) if numbers is None else numbers.new_row(frame, scratch)
    cdef Size origin = start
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
                slot, weight = own + i * fields, weights[start - origin + i]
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


cdef class SlotMap:
    """The linear map P from the weights of slots to the standard coordinates of `frame`.

    Position p has the slot places[p]. Slots from `first` up to `side` hold standard numbers, and
    the others levels as they are stored. Slot 0 maps to nothing. Levels of the slots below
    `shared`, and of slot `side`, also have a diagonal of their own.
    """

    cdef Frame frame
    cdef const int32_t[::1] places
    cdef Size shared, first, side

    def __init__(self, Frame frame, const int32_t[::1] places, Size shared, Size first, Size side):
        self.frame, self.places = frame, places
        self.shared, self.first, self.side = shared, first, side

    cdef inline bint is_level(self, Size slot) noexcept nogil:
        return slot > 0 and not self.first <= slot < self.side

    cdef inline double lift(self, Size p) noexcept nogil:
        return 1 / self.frame.unit[p] if self.is_level(self.places[p]) else self.places[p] > 0

    def diagonals(self, const double[:] totals, const double[:] ridge, const double[:] gradient,
                  double move, double scale, double[:, ::1] out, float[::1] within):
        """Add the levels' `totals` to their slots in out[0], and the ridge to out[1].

        The ridge is raised until no level's `gradient` moves its margins by more than `move`.
        `within` gets `scale` over the standard diagonal of each level that shares its slot.
        """
        cdef Size p, slot
        cdef double lift, added
        with nogil:
            for p in range(self.frame.size):
                slot, lift = self.places[p], self.lift(p)
                added, within[p] = ridge[p] * lift * lift, 0
                if self.is_level(slot):
                    added = max(added, fabs(gradient[p]) * lift / move - totals[p])
                    out[0, slot] += totals[p]
                if 0 < slot < self.shared or slot == self.side:
                    within[p] = <float>min(scale * lift * lift / (totals[p] + added), 1e30)
                out[1, slot] += added

    def gather(self, const double[:] vector, double[::1] out):
        """out += Pᵀ·vector."""
        cdef Size p, e
        with nogil:
            for p in range(self.frame.size):
                out[self.places[p]] += self.lift(p) * vector[p]
            for e in range(self.frame.centred_count):
                p = self.frame.centred[e]
                if self.is_level(self.places[p]):
                    out[self.places[p]] += self.frame.center[p] * vector[self.frame.count]

    def spread(self, const double[::1] values, const float[::1] within, double scale,
               const double[:] vector, double[::1] out):
        """out = P·values + within·vector/scale."""
        cdef Size p, e
        with nogil:
            scale = 1 / scale
            for p in range(self.frame.size):
                out[p] = self.lift(p) * values[self.places[p]] + scale * vector[p] * within[p]
            for e in range(self.frame.centred_count):
                p = self.frame.centred[e]
                if self.is_level(self.places[p]):
                    out[self.frame.count] += self.frame.center[p] * values[self.places[p]]
