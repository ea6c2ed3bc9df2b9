# The dual of the chain SVM: for each sequence, a few labellings with masses that sum to one.
#
# With d = a labelling's features − the truth's, moving mass m onto it changes θ by −m·cost·reach·d.
# Its gain, loss + θ·d, is the dual's slope. A visit maximises the dual over one sequence's masses
# on their cached Gram matrix, and then changes θ once for each cell that is involved.

from libc.string cimport memcmp, memmove

cdef enum:
    PATIENCE = 5  # Visits for which a labelling without mass is kept.
    CACHED_CELLS = 1 << 14

cdef struct Labelling:
    double mass
    int32_t loss
    int32_t n_cells
    int32_t n_links
    int32_t idle  # Visits since it last had mass.

cdef struct Block:
    Labelling *labellings
    Pair *pairs  # Those of each labelling in turn.
    double *gram  # dᵀ·reach·d′, the lower triangle by rows.
    Py_ssize_t count, room, n_pairs, pair_room


cdef inline double gram_at(const double *gram, Py_ssize_t p, Py_ssize_t q) noexcept nogil:
    cdef Py_ssize_t row = max(p, q)
    return gram[row * (row + 1) // 2 + min(p, q)]


@cython.final
cdef class Dual:
    """The masses of all sequences. They start on the truth."""

    cdef object owners
    cdef Design design
    cdef const int32_t *truth
    cdef const double *costs
    cdef const double *reach
    cdef Block *blocks
    cdef Py_ssize_t n_blocks, room, n_listed
    cdef Oracle oracle
    cdef double *scratch  # Like θ, and zero between uses.
    cdef double[:, ::1] tables
    cdef double *table  # A number for each cell.
    cdef double *prefix  # The copy that the oracle overwrites.
    cdef int32_t *listed  # The distinct cells of the block in hand.
    cdef uint8_t *marks  # For cells, or for labels; zero between uses.
    cdef Pair *fresh
    cdef double *gains
    cdef double *moves

    def __cinit__(self, problem, costs, reach, bint edit):
        cdef Py_ssize_t s, longest = problem.batch.lengths.max()
        self.owners = problem, costs, reach
        self.design = training_design(problem)
        self.truth, self.costs, self.reach = ints(problem.labels), doubles(costs), doubles(reach)
        self.oracle = Oracle(longest, self.design.width, edit, True)
        self.scratch = <double *>zeros(problem.layout.size, sizeof(double))
        self.tables = np.empty((2, longest * self.design.width))
        self.table, self.prefix = &self.tables[0, 0], &self.tables[1, 0]
        self.listed = <int32_t *>zeros(longest * self.design.width, sizeof(int32_t))
        self.marks = <uint8_t *>zeros(longest * self.design.width, sizeof(uint8_t))
        self.fresh = <Pair *>zeros(2 * longest + 2, sizeof(Pair))
        self.blocks = <Block *>zeros(len(costs), sizeof(Block))
        self.n_blocks = len(costs)
        for s in range(self.n_blocks):
            self.append(self.blocks + s, Labelling(1.0, 0, 0, 0, 0))
            self.blocks[s].gram[0] = 0.0

    def __dealloc__(self):
        cdef Py_ssize_t s
        for s in range(self.n_blocks):
            free(self.blocks[s].labellings)
            free(self.blocks[s].pairs)
            free(self.blocks[s].gram)
        free(self.blocks)
        free(self.scratch)
        free(self.listed)
        free(self.marks)
        free(self.fresh)
        free(self.gains)
        free(self.moves)

    def sweep(self, double[::1] theta, const int64_t[::1] order, double[::1] expected,
              bint ask, const int64_t[::1] nodes):
        """Visit the sequences in `order`. With `ask`, each first takes in the oracle's labelling.

        expected[s] gets the mean loss of sequence s.
        """
        cdef Py_ssize_t j, p, s, first, length, work = 0
        cdef Block *block
        cdef bint is_new
        self.oracle.links = links_in(&self.design, &theta[0])
        with nogil:
            for j in range(order.shape[0]):
                if j + 2 < order.shape[0]:
                    self.prefetch(order[j + 1], order[j + 2])
                s, is_new = order[j], False
                block, first = self.blocks + s, self.design.starts[s]
                length = self.design.starts[s + 1] - first
                if ask:
                    unary_scores(&self.design, &theta[0], first, first + length, self.table)
                    memcpy(self.prefix, self.table, length * self.design.width * sizeof(double))
                    self.oracle.solve(self.prefix, self.truth + first, length, nodes[s])
                    is_new = self.offer(s, self.oracle.path, self.oracle.loss)
                if block.count > 1:
                    self.visit(s, &theta[0], ask, is_new)
                    expected[s] = 0.0
                    for p in range(block.count):
                        expected[s] += block.labellings[p].mass * block.labellings[p].loss
                heed_signals(&work, effort(&self.design, length, block.n_pairs))

    def refresh(self):
        """Recompute the Gram matrices after a change in `reach`."""
        cdef Py_ssize_t s, p, work = 0
        cdef Block part
        with nogil:
            for s in range(self.n_blocks):
                part = self.blocks[s]
                part.count = part.n_pairs = 0
                for p in range(self.blocks[s].count):
                    part.count += 1
                    part.n_pairs += part.labellings[p].n_cells + part.labellings[p].n_links
                    self.list_cells(&part)
                    self.extend_gram(&part, self.design.starts[s])
                    heed_signals(&work, effort(&self.design, 0, part.n_pairs))

    def support(self, const int64_t[::1] slots, const double[::1] reach):
        """The sequence, mass, loss and reach·d at `slots` of each labelling that has mass."""
        cdef Py_ssize_t j, s, p, count = 0, work = 0
        cdef const Pair *pairs
        cdef Labelling one
        for s in range(self.n_blocks):
            for p in range(self.blocks[s].count):
                count += self.blocks[s].labellings[p].mass > 0
        table = np.empty((count, 3 + slots.shape[0]))
        cdef double[:, ::1] out = table
        with nogil:
            count = 0
            for s in range(self.n_blocks):
                pairs = self.blocks[s].pairs
                for p in range(self.blocks[s].count):
                    one = self.blocks[s].labellings[p]
                    if one.mass > 0:
                        out[count, 0], out[count, 1], out[count, 2] = s, one.mass, one.loss
                        add_labelling(
                            &self.design, self.scratch, self.design.starts[s], pairs, one.n_cells,
                            one.n_links, 1.0, &reach[0])
                        for j in range(slots.shape[0]):
                            out[count, 3 + j] = self.scratch[slots[j]]
                        self.clear_scratch(self.design.starts[s], pairs, one.n_cells, one.n_links)
                        count += 1
                    pairs += one.n_cells + one.n_links
                heed_signals(&work, effort(&self.design, 0, self.blocks[s].n_pairs))
        return table[:, 0].astype(np.intp), table[:, 1].copy(), table[:, 2], table[:, 3:]

    def add_image(self, double[::1] out, const double[::1] reach, const double[::1] masses=None):
        """out −= Σ cost·mass·reach·d, over all labellings. `masses` replace those of `support`."""
        cdef Py_ssize_t s, p, count = 0, work = 0
        cdef const Pair *pairs
        cdef Labelling one
        with nogil:
            for s in range(self.n_blocks):
                pairs = self.blocks[s].pairs
                for p in range(self.blocks[s].count):
                    one = self.blocks[s].labellings[p]
                    if one.mass > 0:
                        if masses is not None:
                            one.mass = masses[count]
                            count += 1
                        add_labelling(
                            &self.design, &out[0], self.design.starts[s], pairs, one.n_cells,
                            one.n_links, -self.costs[s] * one.mass, &reach[0])
                    pairs += one.n_cells + one.n_links
                heed_signals(&work, effort(&self.design, 0, self.blocks[s].n_pairs))

    cdef inline void prefetch(self, Py_ssize_t next, Py_ssize_t after) noexcept nogil:
        cdef Block *block = self.blocks + next
        cdef Py_ssize_t j, first, last
        fc_prefetch(self.blocks + after)
        fc_prefetch(block.labellings)
        fc_prefetch(block.pairs)
        fc_prefetch(block.gram)
        if self.design.indptr:
            fc_prefetch(self.design.indptr + self.design.starts[after])
            first = self.design.indptr[self.design.starts[next]]
            last = self.design.indptr[self.design.starts[next + 1]]
            for j in range(first, min(last, first + 1024), 16):
                fc_prefetch(self.design.indices + j)

    cdef int append(self, Block *block, Labelling labelling) except -1 nogil:
        """Add a labelling whose pairs are in `fresh`. Its row of the Gram matrix is not set."""
        cdef Py_ssize_t room, n_pairs = labelling.n_cells + labelling.n_links
        if block.count == block.room:
            room = 2 * block.room + 2
            block.labellings = <Labelling *>resized(block.labellings, room, sizeof(Labelling))
            block.gram = <double *>resized(block.gram, room * (room + 1) // 2, sizeof(double))
            block.room = room
            if room > self.room:
                self.gains = <double *>resized(self.gains, room, sizeof(double))
                self.moves = <double *>resized(self.moves, room, sizeof(double))
                self.room = room
        if block.n_pairs + n_pairs >= block.pair_room:
            room = 3 * (block.n_pairs + n_pairs) // 2 + 16
            block.pairs, block.pair_room = <Pair *>resized(block.pairs, room, sizeof(Pair)), room
        memcpy(block.pairs + block.n_pairs, self.fresh, n_pairs * sizeof(Pair))
        block.labellings[block.count] = labelling
        block.count += 1
        block.n_pairs += n_pairs
        return 0

    cdef bint offer(self, Py_ssize_t s, const int32_t *path, Py_ssize_t loss) except -1 nogil:
        """Append `path` to sequence s, unless it is there."""
        cdef Block *block = self.blocks + s
        cdef const int32_t *truth = self.truth + self.design.starts[s]
        cdef Py_ssize_t p, length = self.design.starts[s + 1] - self.design.starts[s]
        cdef Py_ssize_t n_cells = cell_pairs(&self.design, truth, path, length, self.fresh)
        cdef const Pair *pairs = block.pairs
        for p in range(block.count):
            if (block.labellings[p].n_cells == n_cells
                    and memcmp(pairs, self.fresh, n_cells * sizeof(Pair)) == 0):
                block.labellings[p].loss = loss  # It grows if the sequence has fallen back.
                return False
            pairs += block.labellings[p].n_cells + block.labellings[p].n_links
        cdef Py_ssize_t n_links = link_pairs(
            &self.design, truth, path, length, self.fresh + n_cells)
        self.append(block, Labelling(0.0, loss, n_cells, n_links, 0))
        return True

    cdef int visit(self, Py_ssize_t s, double *theta, bint is_scored, bint is_new) except -1 nogil:
        """Step on sequence s. `is_scored` says that `table` holds its scores."""
        cdef Block *block = self.blocks + s
        cdef Labelling *labellings = block.labellings
        cdef Py_ssize_t j, p, first = self.design.starts[s]
        cdef int32_t cell
        cdef double best = -INFINITY, worst = INFINITY
        cdef Py_ssize_t stage = effort(&self.design, 0, block.n_pairs), work = 0
        heed_signals(&work, stage)  # Only a very long sequence gets as far as a check.
        self.list_cells(block)
        if not is_scored:
            for j in range(self.n_listed):
                cell = self.listed[j]
                self.table[cell] = cell_score(&self.design, theta, first, cell)
        self.products(block, theta, self.gains)
        for p in range(block.count):
            self.gains[p] += labellings[p].loss
            best = max(best, self.gains[p])
            worst = min(worst, self.gains[p] if labellings[p].mass > 0 else INFINITY)
        heed_signals(&work, stage)
        if is_new and self.gains[block.count - 1] > worst:
            self.extend_gram(block, first)
        elif is_new:
            self.remove(block, block.count - 1)
        heed_signals(&work, stage)
        if best > worst:
            self.balance(block, self.costs[s], (best - worst) / 10)
            self.apply(block, first, theta, self.costs[s])
        for p in range(block.count - 1, -1, -1):
            labellings[p].idle = 0 if labellings[p].mass > 0 else labellings[p].idle + 1
            if labellings[p].idle > PATIENCE:
                self.remove(block, p)
        return 0

    cdef inline void list_cells(self, const Block *block) noexcept nogil:
        cdef Py_ssize_t j, p, count = 0
        cdef const Pair *pairs = block.pairs
        cdef int32_t *listed = self.listed
        cdef uint8_t *marks = self.marks
        cdef Pair pair
        for p in range(block.count):
            for j in range(block.labellings[p].n_cells):
                pair = pairs[j]
                listed[count] = pair.added
                count += 1 - marks[pair.added]
                listed[count] = pair.removed
                count += 1 - marks[pair.removed]
                marks[pair.added] = marks[pair.removed] = 1
            pairs += block.labellings[p].n_cells + block.labellings[p].n_links
        if count > CACHED_CELLS:
            # In order of position, each row is fetched from memory once, not once a labelling.
            j = p = 0
            while j < count:
                listed[j] = p
                j += marks[p]
                p += 1
        for j in range(count):
            marks[listed[j]] = 0
        self.n_listed = count

    cdef inline void products(
        self, const Block *block, const double *theta, double *out
    ) noexcept nogil:
        """out[p] = θ·d for each labelling, with the cells' scores taken from `table`."""
        cdef Py_ssize_t p
        cdef const Pair *pairs = block.pairs
        for p in range(block.count):
            out[p] = pair_sum(self.table, pairs, block.labellings[p].n_cells)
            pairs += block.labellings[p].n_cells
            out[p] += pair_sum(theta, pairs, block.labellings[p].n_links)
            pairs += block.labellings[p].n_links

    cdef void extend_gram(self, Block *block, Py_ssize_t first) noexcept nogil:
        """Fill the last row, by scoring every labelling with the last one's reach·d as θ."""
        cdef const Design *design = &self.design
        cdef Py_ssize_t j, last = block.count - 1, n_cells = block.labellings[last].n_cells
        cdef Py_ssize_t n_links = block.labellings[last].n_links
        cdef const Pair *pairs = block.pairs + block.n_pairs - n_cells - n_links
        cdef int32_t cell, width = <int32_t>design.width
        add_labelling(design, self.scratch, first, pairs, n_cells, n_links, 1.0, self.reach)
        for j in range(n_cells):
            self.marks[pairs[j].added % width] = self.marks[pairs[j].removed % width] = 1
        for j in range(self.n_listed):
            cell = self.listed[j]
            self.table[cell] = 0.0
            if self.marks[cell % width]:
                self.table[cell] = cell_score(design, self.scratch, first, cell)
        memset(self.marks, 0, width)
        self.products(block, self.scratch, block.gram + last * (last + 1) // 2)
        self.clear_scratch(first, pairs, n_cells, n_links)

    cdef inline void clear_scratch(
        self, Py_ssize_t first, const Pair *pairs, Py_ssize_t n_cells, Py_ssize_t n_links
    ) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(n_cells):
            cell_clear(&self.design, self.scratch, first, pairs[j].added)
            cell_clear(&self.design, self.scratch, first, pairs[j].removed)
        for j in range(n_cells, n_cells + n_links):
            self.scratch[pairs[j].added] = self.scratch[pairs[j].removed] = 0.0

    cdef void balance(self, Block *block, double cost, double enough) noexcept nogil:
        """Move mass from one labelling to the best, again and again, and record it in `moves`."""
        cdef Labelling *labellings = block.labellings
        cdef const double *gram = block.gram
        cdef double *gains = self.gains
        cdef Py_ssize_t p, _, up, down, count = block.count
        cdef double slope, curvature, amount, rise, top_rise, step = 0.0
        memset(self.moves, 0, count * sizeof(double))
        # As many steps as cost about what the rest of the visit does.
        for _ in range(count + block.n_pairs // count):
            up, down, top_rise = 0, -1, 0.0
            for p in range(1, count):
                up = p if gains[p] > gains[up] else up
            for p in range(count):
                slope = gains[up] - gains[p]
                if labellings[p].mass > 0 and slope >= enough:
                    curvature = cost * (
                        gram_at(gram, up, up) + gram_at(gram, p, p) - 2 * gram_at(gram, up, p))
                    amount = labellings[p].mass
                    amount = slope / curvature if slope < curvature * amount else amount
                    rise = amount * (slope - amount * curvature / 2)
                    if rise > top_rise:
                        down, top_rise, step = p, rise, amount
            if down < 0:
                return
            labellings[up].mass += step
            labellings[down].mass -= step
            self.moves[up] += step
            self.moves[down] -= step
            for p in range(count):
                gains[p] -= cost * step * (gram_at(gram, up, p) - gram_at(gram, down, p))

    cdef void apply(
        self, const Block *block, Py_ssize_t first, double *theta, double cost
    ) noexcept nogil:
        """Change θ to follow `moves`."""
        cdef Py_ssize_t j, p, n_cells
        cdef const Pair *pairs = block.pairs
        cdef int32_t cell
        cdef double *table = self.table
        cdef double step
        for j in range(self.n_listed):
            table[self.listed[j]] = 0.0
        for p in range(block.count):
            step, n_cells = -cost * self.moves[p], block.labellings[p].n_cells
            if step != 0:
                for j in range(n_cells):
                    table[pairs[j].added] += step
                    table[pairs[j].removed] -= step
                add_links(
                    &self.design, theta, pairs + n_cells, block.labellings[p].n_links, step,
                    self.reach)
            pairs += n_cells + block.labellings[p].n_links
        for j in range(self.n_listed):
            cell = self.listed[j]
            if table[cell] != 0:
                cell_add(&self.design, theta, first, cell, table[cell], self.reach)

    cdef void remove(self, Block *block, Py_ssize_t gone) noexcept nogil:
        cdef Labelling *labellings = block.labellings
        cdef Py_ssize_t p, q, at = 0, size = labellings[gone].n_cells + labellings[gone].n_links
        for p in range(gone):
            at += labellings[p].n_cells + labellings[p].n_links
        block.n_pairs -= size
        block.count -= 1
        memmove(block.pairs + at, block.pairs + at + size, (block.n_pairs - at) * sizeof(Pair))
        memmove(labellings + gone, labellings + gone + 1, (block.count - gone) * sizeof(Labelling))
        at = gone * (gone + 1) // 2
        for p in range(gone + 1, block.count + 1):
            for q in range(p + 1):
                if q != gone:
                    block.gram[at] = block.gram[p * (p + 1) // 2 + q]
                    at += 1
