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


def sample_rows(double[::1] scores, double quantum, uint64_t seed, Size[::1] rows):
    """`thin` on all of `scores`."""
    cdef Thinning thinning = new_thinning(quantum, seed)
    cdef Size kept
    with nogil:
        kept = thin(&thinning, &scores[0], scores.shape[0], 0, &rows[0])
    return kept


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


cdef inline void add_outer_products(Real* rows, int count, int size, Real* out) noexcept nogil:
    cdef Real one = 1
    if Real is float:
        ssyrk("U", "N", &size, &count, &one, rows, &size, &one, out, &size)
    else:
        dsyrk("U", "N", &size, &count, &one, rows, &size, &one, out, &size)


cdef enum:
    GRAM_ROWS = 256
    GRAM_SCAN = 1024


def add_grams(Loss loss, Frame frame, Size start, Size stop, const double[:, ::1] state,
              const Size[:, ::1] pairs, const double[::1] quanta, double divisor, bint by_entry,
              Real[:, :, ::1] out):
    """For each pair of classes, add to out[pair] an A with A + Aᵀ = Σ ωᵢ·xᵢxᵢᵀ / divisor.

    ωᵢ is cᵢ times the pair's curvature, thinned with the pair's quantum, and xᵢ is a standard
    row. `by_entry` multiplies out the stored entries of sparse rows instead of calling BLAS.
    """
    cdef Matrix matrix = loss.matrix
    cdef Scratch scratch = Scratch()
    cdef Row row = matrix.new_row(frame, scratch)
    cdef Size pair, first, count, kept, i, filled, size = frame.size
    cdef double* weights = scratch.take(GRAM_SCAN)
    cdef Size* rows = <Size*>scratch.take(GRAM_SCAN)
    cdef Real* buffer = <Real*>scratch.take(0 if by_entry else min(GRAM_ROWS, stop - start) * size)
    cdef Real* gram
    cdef Thinning thinning
    with nogil:
        for pair in range(pairs.shape[0]):
            thinning = new_thinning(quanta[pair], pair + start * pairs.shape[0])
            gram, filled, first = &out[pair, 0, 0], 0, start
            while first < stop:
                count = min(<Size>GRAM_SCAN, stop - first)
                loss.load_costs(first, count, weights)
                loss.pair_curvature(count, &state[0, first], state.shape[1], pairs[pair, 0],
                                    pairs[pair, 1], weights)
                kept = thin(&thinning, weights, count, first, rows)
                for i in range(kept):
                    matrix.prefetch(rows[min(i + 6, kept - 1)])
                    matrix.standard_row(rows[i], frame, &row)
                    if by_entry:
                        add_sparse_outer(&row, weights[i] / divisor, size, gram)
                        continue
                    write_row(&row, sqrt(weights[i] / divisor), size, buffer + filled * size)
                    filled += 1
                    if filled == GRAM_ROWS:
                        add_outer_products(buffer, <int>filled, <int>size, gram)
                        filled = 0
                first += count
            if filled:
                add_outer_products(buffer, <int>filled, <int>size, gram)
            if not by_entry:
                for i in range(size):
                    gram[i * size + i] /= 2
