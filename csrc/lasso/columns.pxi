# The rows of a dense column seldom all lack curvature, so it takes this share of the damping.
cdef double DENSE_DAMPING = 1 / 8.0
# Reading a sparse entry costs as much as so many dense ones, and so does a visit to a coordinate.
cdef double SPARSE_COST = 4, VISIT_COST = 60


cdef struct Column:
    float* values
    int32_t* places  # Among the pairs of its class. NULL says that it has them all.
    Size length
    double unit
    # The gradient is linear + ridge·x + the column's product with the coupled trace.
    double linear, ridge, diagonal
    # Its product with the column of its class's intercept.
    double overlap


cdef inline double read(const Column* column, const double* vector) noexcept nogil:
    if column.places:
        return column.unit * sparse_inner(column.values, column.places, column.length, vector)
    cdef double total = 0
    fc_dots(column.values, True, 1, 0, vector, column.length, &total, column.length)
    return column.unit * total


cdef inline void write(const Column* column, double step, double* vector) noexcept nogil:
    step *= column.unit
    if column.places:
        sparse_add(step, column.values, column.places, column.length, vector)
    else:
        fc_combine(column.values, True, 1, 0, &step, column.length, vector, 0)


cdef inline void spell_out(const Column* column, Size first, Size count, Size* entry,
                           double* out) noexcept nogil:
    """Write its values at so many places from `first`. A sparse one goes on from `entry`."""
    cdef Size e
    if not column.places:
        for e in range(count):
            out[e] = column.unit * column.values[first + e]
        return
    memset(out, 0, count * sizeof(double))
    while entry[0] < column.length and column.places[entry[0]] < first + count:
        out[column.places[entry[0]] - first] = column.unit * column.values[entry[0]]
        entry[0] += 1


cdef inline double cost_of(const Column* column) noexcept nogil:
    return VISIT_COST + column.length * (SPARSE_COST if column.places else 1.0)


cdef class Columns:
    """A quadratic on chosen coordinates, as compact columns of B: standard columns times the scales
    of their class's pairs. Rounding B to float32 leaves the Hessian positive semidefinite, and the
    gradients stay exact.

    The coordinates are sorted by class, and class k has those from starts[k] on.
    """

    cdef Scratch scratch
    cdef Pairs pairs
    cdef Size size
    cdef Size* starts
    cdef Size* origins  # Each coordinate's place among the chosen ones.
    cdef Coordinate* all
    cdef Column* columns
    cdef const float[:, ::1] dense
    cdef const double[::1] values, units, peaks
    cdef const int32_t[::1] rows
    cdef const Size[::1] firsts, sources, chosen
    cdef object room
    cdef double damping
    cdef readonly double work
    cdef readonly Size entries

    def __init__(self, Pairs pairs, const Size[::1] chosen, const double[::1] x,
                 const double[::1] gradient, const double[::1] ridge, const double[::1] lasso,
                 const double[:, :] bounds, double damping, copy):
        """The vectors are over all coordinates, and `copy` is the arrays of a `ColumnCopy`.

        Each coordinate gets curvature of its own, so that it moves no margin by over 1/`damping`.
        """
        self.dense, self.peaks, self.values, self.rows, self.firsts = copy[:5]
        self.sources, self.units = copy[5:]
        self.scratch, self.pairs, self.chosen, self.damping = Scratch(), pairs, chosen, damping
        cdef Size c, j, k, source, width = pairs.width, size = chosen.shape[0]
        self.size, self.starts = size, <Size*>self.scratch.take(width + 2)
        self.origins = <Size*>self.scratch.take(2 * size)
        self.columns = <Column*>self.scratch.take(size * sizeof(Column) // 8)
        cdef Size* sorted = self.origins + size
        for c in range(size):
            self.starts[chosen[c] % width + 2] += 1
        for k in range(width):
            self.starts[k + 2] += self.starts[k + 1]
        for c in range(size):
            k = chosen[c] % width
            j = self.starts[k + 1]
            self.starts[k + 1] += 1
            self.origins[j], sorted[j] = c, chosen[c]
            self.columns[j].linear, self.columns[j].ridge = gradient[chosen[c]], ridge[chosen[c]]
            self.columns[j].length = pairs.starts[k + 1] - pairs.starts[k]
            source = self.sources[chosen[c] // width] - self.dense.shape[0]
            if source >= 0:
                source = self.firsts[source + 1] - self.firsts[source]
                self.columns[j].length = min(self.columns[j].length, source) + 1
                self.entries += self.columns[j].length
                self.work += SPARSE_COST * source
            self.entries += self.columns[j].length
            self.work += VISIT_COST + self.columns[j].length
        self.all = gather(self.scratch, sorted, size, x, lasso, bounds)

    def lay_out(self, float[::1] room):
        """Give each column its part of `room`, which has more than `entries` values."""
        cdef Size j, used = 0
        self.room = room
        for j in range(self.size):
            self.columns[j].values = &room[used]
            used += self.columns[j].length
            if self.source_of(j) >= self.dense.shape[0]:
                self.columns[j].places = <int32_t*>&room[used]
                used += self.columns[j].length

    cdef inline Size source_of(self, Size j) noexcept nogil:
        return self.sources[self.chosen[self.origins[j]] // self.pairs.width]

    def fill(self, Size part, Size parts):
        """Build one of so many `parts` of the columns."""
        cdef Scratch scratch = Scratch()
        cdef Pairs pairs = self.pairs
        cdef double* work = scratch.take(pairs.rows + 1)
        cdef int32_t* places = <int32_t*>scratch.take(pairs.rows // 2 + 1)
        cdef Size e, j, k, first, last
        with nogil:
            for k in range(pairs.width):
                first, last = pairs.starts[k], pairs.starts[k + 1]
                for e in range(first, last if self.values.shape[0] else first):
                    places[pairs.slots[e] >> 1] = <int32_t>(e - first + 1)
                j = self.starts[k] + (part + k) % parts
                while j < self.starts[k + 1]:
                    self.fill_column(j, k, places, work)
                    j += parts
                for e in range(first, last if self.values.shape[0] else first):
                    places[pairs.slots[e] >> 1] = 0

    cdef void fill_column(self, Size j, Size k, const int32_t* places,
                          double* work) noexcept nogil:
        """`places` holds 1 more than each row's place among the pairs of class `k`, or 0."""
        cdef Column* column = &self.columns[j]
        cdef const double* scales = self.pairs.scales + self.pairs.starts[k]
        cdef const int32_t* slots = self.pairs.slots + self.pairs.starts[k]
        cdef const float* values
        cdef Size e, row, source = self.source_of(j), length = 0
        cdef Size position = self.chosen[self.origins[j]] // self.pairs.width
        cdef double unit = self.units[position] if position < self.units.shape[0] else 1.0
        cdef double value, share, peak, overlap = 0, missing = 0
        if not column.places:
            values, length, peak = &self.dense[source, 0], column.length, unit * self.peaks[source]
            if length == self.pairs.rows:
                for e in range(length):
                    work[e] = peak * values[e] * scales[e]
            else:
                for e in range(length):
                    work[e] = peak * values[slots[e] >> 1] * scales[e]
            overlap = fc_dot(work, scales, length)
        else:
            source, peak = source - self.dense.shape[0], 0
            for e in range(self.firsts[source], self.firsts[source + 1]):
                row, value = self.rows[e], unit * self.values[e]
                peak = max(peak, fabs(value))
                column.places[length], work[length] = places[row] - 1, value
                length += places[row] > 0
                if not places[row]:
                    share = self.pairs.shares[k, row] if self.pairs.coupled else 0.0
                    share = share * (1 - share) if self.pairs.coupled else 1.0
                    missing += self.pairs.costs[row] * share * value * value
            for e in range(length):
                work[e] *= scales[column.places[e]]
                overlap += work[e] * scales[column.places[e]]
        column.length, column.unit = length, fc_largest(work, length) + 1e-300
        value = 1 / column.unit
        for e in range(length):
            column.values[e] = <float>(value * work[e])
        column.diagonal, column.overlap = fc_dot(work, work, length), overlap
        # A sparse column may have lost all its rows, so it gets their curvature in another way.
        column.ridge += max(missing - column.diagonal, 0)
        peak *= self.damping if column.places else DENSE_DAMPING * self.damping
        column.ridge += max(violation(&self.all[j], column.linear), 0) * peak
        column.linear -= column.ridge * self.all[j].x
        column.diagonal += column.ridge
