# The pairs of a row and a class that carry the Hessian.
#
# Row i's second derivative is cᵢ·Σ_{k<l} pₖpₗ·(eₖ − eₗ)(eₖ − eₗ)ᵀ, or cᵢ for one margin. A pair of
# little weight is kept by chance, with its p raised to match, which leaves that sum unbiased and
# positive semidefinite. In the margins times `scales` = √(cᵢ·pₖ·Σ_{l≠k} pₗ) the derivative has a
# unit diagonal, and −linkₖ·linkₗ beside it.

# A row keeps about this many rivals or none, as a lone one says nothing of the others.
cdef double RIVALS = 4


cdef inline double uniform(uint64_t key) noexcept nogil:
    """A number in [0, 1) that looks independent for each `key`."""
    key = (key ^ (key >> 31)) * <uint64_t>0x9E3779B97F4A7C15
    key = (key ^ (key >> 29)) * <uint64_t>0xBF58476D1CE4E5B9
    return <int64_t>((key ^ (key >> 32)) & <uint64_t>0xFFFFFFFF) / 4294967296.0


cdef inline double boost_of(double chance, uint64_t key) noexcept nogil:
    return 1.0 if chance >= 1 else 1 / chance if uniform(key) < chance else 0.0


cdef double quantum_of(const double* scores, Size rows, double wanted,
                       double negligible) noexcept nogil:
    """The score below which rows are sampled, so that about `wanted` of them are kept."""
    cdef Size i
    cdef double kept, total = fc_total(scores, rows)
    cdef double least = negligible * total / rows + 1e-300, quantum = total / wanted
    if wanted >= rows:
        return least
    for _ in range(3):
        kept = 0
        for i in range(rows):
            kept += min(scores[i], quantum)
        quantum = kept / wanted
    return max(quantum, least)


cdef class Pairs:
    """Class k has the pairs from starts[k] on. A pair's slot is twice its row, plus 1 if its class
    is the row's likeliest. That one's link may be huge, so sums keep it apart from the others.

    `sums` has each slot's sum of links times the trace, and then those of two steps.
    """

    cdef Scratch scratch
    cdef const double[::1] costs
    cdef const double[:, ::1] shares
    cdef Size rows, width
    cdef readonly Size count
    cdef bint coupled
    cdef double negligible
    cdef Size* starts
    cdef int32_t* slots
    cdef double* scales
    cdef double* links
    cdef double* sums

    def __init__(self, const double[::1] costs, const double[:, ::1] shares,
                 const double[::1] lengths, const double[::1] wanted, double negligible,
                 uint64_t seed):
        """Class k keeps about wanted[k] rows, by their curvature times any `lengths`. Those
        below the share `negligible` of the mean are sampled in any case."""
        self.negligible = negligible
        self.scratch, self.costs, self.shares = Scratch(), costs, shares
        self.rows, self.width, self.coupled = costs.shape[0], wanted.shape[0], shares is not None
        self.starts = <Size*>self.scratch.take(self.width + 1)
        cdef Scratch scratch = Scratch()
        cdef double* kept = scratch.take(self.rows * (self.width + 3) + self.width)
        cdef double* sizes = kept + self.rows * self.width
        cdef double* others = sizes + self.rows
        cdef Size* tops = <Size*>others + self.rows
        cdef Size i, count = 0
        cdef bint weighed = lengths is not None
        with nogil:
            for i in range(self.rows):
                sizes[i] = costs[i] * lengths[i] if weighed else costs[i]
            if self.coupled:
                self.draw_rivals(sizes, &wanted[0], seed << 40, kept, others, tops)
            else:
                self.draw_rows(sizes, wanted[0], seed << 40, kept)
            for i in range(self.rows * self.width):
                count += kept[i] > 0
        self.count = count
        self.slots = <int32_t*>self.scratch.take(count // 2 + 1)
        self.scales = self.scratch.take(count + 1)
        self.links = self.scratch.take(self.coupled * (count + 6 * self.rows))
        self.sums = self.links + self.coupled * count
        with nogil:
            self.list_pairs(kept, sizes, others, tops)

    cdef void draw_rows(self, const double* sizes, double wanted, uint64_t seed,
                        double* kept) noexcept nogil:
        cdef Size i
        cdef double inverse = 1 / quantum_of(sizes, self.rows, wanted, self.negligible)
        for i in range(self.rows):
            kept[i] = self.costs[i] * boost_of(sizes[i] * inverse, seed + i)

    cdef void draw_rivals(self, double* sizes, const double* wanted, uint64_t seed, double* kept,
                          double* others, Size* tops) noexcept nogil:
        """Write each pair's p into `kept`, each row's cost into `sizes`, and the sum of its rivals'
        p into `others`. The likeliest class is kept whenever one of its rivals is."""
        cdef Size i, k, rows = self.rows, width = self.width
        cdef double* inverses = <double*>tops + rows
        cdef const double* shares = &self.shares[0, 0]
        cdef double share, chance
        for k in range(width):
            for i in range(rows):
                share = shares[k * rows + i]
                kept[i] = sizes[i] * share * (1 - share)
                tops[i] = k if share > others[i] else tops[i]
                others[i] = max(others[i], share)
            inverses[k] = 1 / quantum_of(kept, rows, wanted[k], self.negligible)
        memset(others, 0, rows * sizeof(double))
        for k in range(width):
            for i in range(rows):
                chance = sizes[i] * shares[k * rows + i] * max(inverses[k], inverses[tops[i]])
                kept[k * rows + i] = chance = 0 if tops[i] == k else min(chance, 1.0)
                others[i] = max(others[i] + chance / RIVALS, chance)
        for i in range(rows):
            sizes[i], others[i] = boost_of(others[i], seed + i), 0
        for k in range(width):
            for i in range(rows):
                share = boost_of(kept[k * rows + i] * sizes[i], seed + (k + 1) * rows + i)
                kept[k * rows + i] = share * shares[k * rows + i]
                others[i] += kept[k * rows + i]
        for i in range(rows):
            sizes[i] *= self.costs[i]
            kept[tops[i] * rows + i] = shares[tops[i] * rows + i] if others[i] > 0 else 0.0

    cdef void list_pairs(self, const double* kept, const double* costs, const double* others,
                         const Size* tops) noexcept nogil:
        cdef Size i, k, e = 0, rows = self.rows
        cdef double share, rest
        for k in range(self.width):
            for i in range(rows):
                share = kept[k * rows + i]
                if not share > 0:
                    continue
                self.slots[e] = <int32_t>(2 * i)
                if self.coupled:
                    rest = others[i]
                    if tops[i] != k:
                        rest += kept[tops[i] * rows + i] - share
                    self.slots[e] += tops[i] == k
                    self.links[e] = sqrt(share / max(rest, 1e-300))
                    share *= costs[i] * rest
                self.scales[e] = sqrt(share)
                e += 1
            self.starts[k + 1] = e

    cdef void couple(self, Size first, Size last, const double* trace, double* image,
                     double* copy) noexcept nogil:
        """Write the second derivative times the `trace` on these pairs, twice."""
        cdef Size e
        cdef int32_t slot
        cdef double rest
        for e in range(first, last):
            slot = self.slots[e]
            rest = (1 - (slot & 1)) * (self.sums[slot] - self.links[e] * trace[e])
            rest = trace[e] - self.links[e] * (self.sums[slot ^ 1] + rest)
            image[e - first] = copy[e - first] = rest

    cdef void add(self, Size first, Size last, const double* after, const double* before,
                  double* trace) noexcept nogil:
        """Add a change on these pairs to the `trace` and to its sums."""
        cdef Size e
        cdef double change
        for e in range(first, last):
            change = after[e - first] - before[e - first]
            trace[e] += change
            self.sums[self.slots[e]] += self.links[e] * change

    cdef void add_products(self, const double* trace, const double* a, const double* b,
                           double* slopes, double* bends) noexcept nogil:
        """Add the products of two steps with the `trace` to `slopes`, and a·a, a·b and b·b to
        `bends`, all through the second derivative."""
        cdef Size e, count = self.starts[self.width], slots = 2 * self.rows
        if not self.coupled:
            slopes[0] += fc_dot(a, trace, count)
            slopes[1] += fc_dot(b, trace, count)
            bends[0] += fc_dot(a, a, count)
            bends[1] += fc_dot(a, b, count)
            bends[2] += fc_dot(b, b, count)
            return
        cdef double* of_a = self.sums + slots
        cdef double* of_b = of_a + slots
        cdef double link, own, at = 0, bt = 0, aa = 0, ab = 0, bb = 0
        memset(of_a, 0, 2 * slots * sizeof(double))
        for e in range(count):
            link = self.links[e]
            of_a[self.slots[e]] += link * a[e]
            of_b[self.slots[e]] += link * b[e]
            own = 1 + (1 - (self.slots[e] & 1)) * link * link
            at, bt = at + own * a[e] * trace[e], bt + own * b[e] * trace[e]
            aa, ab, bb = aa + own * a[e] * a[e], ab + own * a[e] * b[e], bb + own * b[e] * b[e]
        slopes[0] += at - self.across(of_a, self.sums)
        slopes[1] += bt - self.across(of_b, self.sums)
        bends[0] += aa - self.across(of_a, of_a)
        bends[1] += ab - self.across(of_a, of_b)
        bends[2] += bb - self.across(of_b, of_b)

    cdef double across(self, const double* a, const double* b) noexcept nogil:
        """The products of two sums, but for that of each likeliest class with itself."""
        cdef Size i
        cdef double total = 0
        for i in range(self.rows):
            total += a[2 * i] * (b[2 * i] + b[2 * i + 1]) + a[2 * i + 1] * b[2 * i]
        return total

    cdef void follow(self, double a, double b) noexcept nogil:
        """The trace has moved by these multiples of the two steps of `add_products`."""
        cdef Size slots = 2 * self.rows
        if self.coupled:
            fc_add_scaled(a, self.sums + slots, slots, self.sums)
            fc_add_scaled(b, self.sums + 2 * slots, slots, self.sums)
