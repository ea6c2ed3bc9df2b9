cdef enum:
    GRAM_ROWS = 256
    GRAM_SCAN = 1024
    UNPACKED_SIDE = 16  # Up to this side, BLAS would spend longer packing than multiplying.


cdef struct Thinning:
    # Stratified sampling: one draw from each `quantum` of the running total of small weights.
    double quantum, total, next_draw
    uint64_t draws, seed


cdef inline void plan_draw(Thinning* thinning) noexcept nogil:
    # A fixed place in each stratum would keep step with periodic data. The hash is SplitMix64.
    cdef uint64_t bits = (thinning.seed + thinning.draws) * 0x9E3779B97F4A7C15ULL
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL
    thinning.next_draw = (thinning.draws + (bits >> 11) / 9007199254740992.0) * thinning.quantum
    thinning.draws += 1


cdef inline Thinning new_thinning(double quantum, uint64_t seed) noexcept nogil:
    cdef Thinning thinning = Thinning(quantum, 0, 0, 0, seed * 0x100000001B3ULL + 1)
    plan_draw(&thinning)
    return thinning


cdef Size thin(Thinning* thinning, double* weights, Size count, Size start,
               Size* rows) noexcept nogil:
    """Keep weights of a quantum or more, and an unbiased sample of the rest, raised to a quantum.

    The survivors move to the front, with start + their place in `rows`. Returns their number.
    """
    cdef Size i, first = 0, kept = 0
    cdef double weight, group
    if thinning.quantum == 0:
        for i in range(count):
            rows[i] = start + i
        return count
    while first < count:
        if first + 8 <= count:
            group = (((weights[first] + weights[first + 4])
                      + (weights[first + 1] + weights[first + 5]))
                     + ((weights[first + 2] + weights[first + 6])
                        + (weights[first + 3] + weights[first + 7])))
            if group < thinning.quantum and thinning.total + group < thinning.next_draw:
                thinning.total += group
                first += 8
                continue
        for i in range(first, min(first + 8, count)):
            weight = weights[i]
            if weight < thinning.quantum:
                thinning.total += weight
                weight = 0
                while thinning.total > thinning.next_draw:
                    weight += thinning.quantum
                    plan_draw(thinning)
            if weight > 0:
                weights[kept], rows[kept] = weight, start + i
                kept += 1
        first += 8
    return kept


def sample_rows(const double[::1] scores, double least, double quantum, uint64_t seed, Size start,
                Size stop, Size[::1] rows, double[::1] boosts):
    """`thin` these rows by scores + least. Writes the survivors and the factors by which their
    weights grew, and returns their number: at most 1 + (the total)/quantum."""
    cdef Thinning thinning = new_thinning(quantum, seed + start)
    cdef Size i, count, kept, total = 0
    cdef double[GRAM_SCAN] weights
    cdef Size[GRAM_SCAN] survivors
    with nogil:
        while start < stop:
            count = min(<Size>GRAM_SCAN, stop - start)
            for i in range(count):
                weights[i] = scores[start + i] + least
            kept = min(thin(&thinning, weights, count, start, survivors), rows.shape[0] - total)
            for i in range(kept):
                rows[total + i] = survivors[i]
                boosts[total + i] = weights[i] / (scores[survivors[i]] + least)
            start, total = start + count, total + kept
    return total


cdef inline void add_sparse_outer(Row* row, double weight, Size size, Real* out) noexcept nogil:
    """Add half of weight·x·xᵀ, each pair of positions on one side of the diagonal or the other."""
    cdef Size a, b
    cdef double scaled
    cdef Real* line
    for a in range(row.length):
        scaled, line = weight * row.values[a], out + row.positions[a] * size
        line[row.positions[a]] += <Real>(0.5 * scaled * row.values[a])
        for b in range(a):
            line[row.positions[b]] += <Real>(scaled * row.values[b])


cdef inline void write_row(Row* row, double factor, Size size, Real* out) noexcept nogil:
    cdef Size e
    if row.positions:
        memset(out, 0, size * sizeof(Real))
        for e in range(row.length):
            out[row.positions[e]] = <Real>(factor * row.values[e])
    else:
        for e in range(size):
            out[e] = <Real>(factor * row.values[e])


cdef inline void add_outer_products(Real* rows, int count, int size, bint by_column,
                                    Real* out) noexcept nogil:
    """Add rowsᵀ·rows to the lower triangle of `out`."""
    cdef Real one = 1
    cdef int stride = count if by_column else size
    cdef char* layout = "T" if by_column else "N"
    if Real is float:
        ssyrk("U", layout, &size, &count, &one, rows, &stride, &one, out, &size)
    else:
        dsyrk("U", layout, &size, &count, &one, rows, &stride, &one, out, &size)


cdef inline void add_by_column(Matrix matrix, Frame frame, const Size* rows, const double* roots,
                               Size count, double* column, Real* buffer, Real* out) noexcept nogil:
    """`add_outer_products` of these rows times `roots`, read one column at a time."""
    cdef Size p, i
    for p in range(frame.count):
        matrix.standard_column(rows, count, frame, p, column)
        for i in range(count):
            buffer[p * count + i] = <Real>(roots[i] * column[i])
    for i in range(count * frame.intercept):
        buffer[frame.count * count + i] = <Real>roots[i]
    if Real is double:
        if frame.size <= UNPACKED_SIDE:
            for p in range(frame.size):
                add_inner_products(buffer, min(p + 4 & ~3, frame.size), count, count,
                                   buffer + p * count, out + p * frame.size, 0)
                for i in range(p + 1, frame.size):
                    out[p * frame.size + i] = 0
            return
    add_outer_products(buffer, <int>count, <int>frame.size, True, out)


cdef inline void add_chosen(Matrix matrix, Frame frame, const Size* rows, double* weights,
                            Size count, bint by_entry, Row* row, double* column, Real* buffer,
                            Real* out) noexcept nogil:
    cdef Size i
    if not by_entry:
        for i in range(count):
            weights[i] = sqrt(weights[i])
    if matrix.by_column or (matrix.dense and frame.size <= UNPACKED_SIDE):
        add_by_column(matrix, frame, rows, weights, count, column, buffer, out)
        return
    for i in range(count):
        matrix.prefetch(rows[min(i + 6, count - 1)])
        matrix.standard_row(rows[i], frame, row)
        if by_entry:
            add_sparse_outer(row, weights[i], frame.size, out)
        else:
            write_row(row, weights[i], frame.size, buffer + i * frame.size)
    if not by_entry:
        add_outer_products(buffer, <int>count, <int>frame.size, False, out)


def add_grams(Matrix matrix, Frame frame, Size start, Size stop, const double[:, ::1] left,
              const double[:, ::1] right, const Size[:, ::1] pairs, const double[::1] quanta,
              const double[::1] emphasis, double divisor, bint by_entry, Real[:, :, ::1] out):
    """For each pair (k, l), add to out[pair] an A with A + Aᵀ = Σ ωᵢ·xᵢxᵢᵀ / divisor.

    ωᵢ is left[k, i], times right[l, i] if there is one. It is thinned with the pair's quantum
    divided by the row's `emphasis`, and xᵢ is a standard row.
    `by_entry` multiplies out the stored entries of sparse rows instead of calling BLAS.
    """
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size pair, first, count, waiting, done, i, size = frame.size
    cdef double[GRAM_SCAN + GRAM_ROWS] weights
    cdef Size[GRAM_SCAN + GRAM_ROWS] rows
    cdef double[GRAM_ROWS] column
    cdef Real* buffer = <Real*>scratch.take(0 if by_entry else min(GRAM_ROWS, stop - start) * size)
    cdef Real* gram
    cdef Thinning thinning
    cdef const double* factors
    cdef bint emphasised = emphasis is not None, paired = right is not None
    with nogil:
        for pair in range(pairs.shape[0]):
            thinning = new_thinning(quanta[pair], pair + start * pairs.shape[0])
            gram, waiting, first = &out[pair, 0, 0], 0, start
            for i in range(0 if by_entry else size):
                gram[i * size + i] *= 2
            while first < stop:
                count = min(<Size>GRAM_SCAN, stop - first)
                memcpy(weights + waiting, &left[pairs[pair, 0], first], count * sizeof(double))
                if paired:
                    factors = &right[pairs[pair, 1], first]
                    for i in range(count):
                        weights[waiting + i] *= factors[i]
                for i in range(count if emphasised else 0):
                    weights[waiting + i] *= emphasis[first + i]
                waiting += thin(&thinning, weights + waiting, count, first, rows + waiting)
                first, done = first + count, 0
                while waiting - done >= (GRAM_ROWS if first < stop else 1):
                    count = min(<Size>GRAM_ROWS, waiting - done)
                    for i in range(done, done + count):
                        weights[i] *= 1 / divisor
                    for i in range(done, done + count if emphasised else 0):
                        weights[i] /= emphasis[rows[i]]
                    add_chosen(matrix, frame, rows + done, weights + done, count, by_entry,
                               &row, column, buffer, gram)
                    done += count
                waiting -= done
                for i in range(waiting):
                    weights[i], rows[i] = weights[done + i], rows[done + i]
            for i in range(0 if by_entry else size):
                gram[i * size + i] /= 2
