# Loss-augmented inference: max over y of score(y) + unit·distance(truth, y).
#
# Viterbi solves it for the Hamming distance, which bounds Levenshtein's from above. Measured from
# that optimum, a path has a regret: what its labels give up, plus its saving, Hamming minus
# Levenshtein. Both only grow as a path is extended, here from the last position to the first.
#
# A search keeps, for each position, the least regret of each (label, banded column). When there
# are too many, the worst are merged into one state for each label with the highest column. Band
# and merging can only lower a regret, so every search proves a bound, and if its winner's saving
# is the true one, that is the answer. Otherwise a wider search follows, until the nodes run out.

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

cdef enum:
    WIDEST_BAND = 31  # 2·band + 1 rows fit a word.
    MAX_CHILDREN = 1 << 20  # States at one position, which bounds the memory of a search.

cdef struct State:
    Column column
    double regret
    int32_t label
    int32_t saving
    int64_t parent  # In the trail.

cdef struct Step:
    int64_t parent
    int32_t label


cdef double select(double *values, Py_ssize_t count, Py_ssize_t rank) noexcept nogil:
    """The value that would stand at `rank` if `values` were sorted. Reorders them."""
    cdef Py_ssize_t low = 0, high = count - 1, i, j
    cdef double pivot
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low = i if j < rank else low
        high = j if rank < i else high
    return values[rank]


@cython.final
cdef class Oracle:
    """The workspace of one thread, and its last answer."""

    cdef Links links
    cdef bint edit
    cdef double unit
    cdef bint relative  # Whether scores count from each row's true label, which keeps their digits.
    cdef const double *allowances  # NULL, or what each row adds to its wrong labels.

    cdef int32_t *path
    cdef double score  # Of `path`, with unit·loss.
    cdef double bound  # No path scores more. It equals `score` if the answer is exact.
    cdef double truth_score
    cdef Py_ssize_t loss  # The distance of `path`.

    cdef const int32_t *truth
    cdef Py_ssize_t length, nodes, work, trial_loss
    cdef double regret
    cdef const double *prefix
    cdef double *costs
    cdef int32_t *trial
    cdef int8_t *across
    cdef uint64_t *matches
    cdef State *merged
    cdef State *states
    cdef State *children
    cdef double *ranked
    cdef int64_t *tickets  # A hash table of children: entries below `issued` are stale.
    cdef int64_t issued
    cdef Step *trail
    cdef double *layers  # For `best_banded_path`.
    cdef Py_ssize_t room, trail_room, layer_room

    def __cinit__(self, Py_ssize_t longest, Py_ssize_t width, bint edit, bint relative):
        self.edit, self.relative, self.unit, self.issued = edit, relative, 1.0, 1
        self.path = <int32_t *>zeros(longest, sizeof(int32_t))
        self.trial = <int32_t *>zeros(longest, sizeof(int32_t))
        self.across = <int8_t *>zeros(longest, sizeof(int8_t))
        self.costs = <double *>zeros(width, sizeof(double))
        self.matches = <uint64_t *>zeros(width, sizeof(uint64_t))
        self.merged = <State *>zeros(width, sizeof(State))

    def __dealloc__(self):
        free(self.path)
        free(self.trial)
        free(self.across)
        free(self.costs)
        free(self.matches)
        free(self.merged)
        free(self.states)
        free(self.children)
        free(self.ranked)
        free(self.tickets)
        free(self.trail)
        free(self.layers)

    cdef int solve(
        self, double *table, const int32_t *truth, Py_ssize_t length, Py_ssize_t nodes
    ) except -1 nogil:
        """Answer for a sequence of length ≥ 1, making at most about `nodes` search states.

        `table` holds its unary scores, and is overwritten. Negative `nodes` ask for the distance
        of `best_banded_path`.
        """
        cdef Py_ssize_t i, k, width = self.links.width
        cdef double total = self.links.start[truth[0]], own, shift
        for i in range(length):
            if i:
                total += table_at(&self.links, i - 1)[truth[i - 1] * width + truth[i]]
            own = table[i * width + truth[i]]
            shift = self.unit + (self.allowances[i] if self.allowances else 0.0)
            if self.relative:
                own, shift = 0.0, shift - own
            for k in range(i * width, (i + 1) * width):
                table[k] += shift
            table[i * width + truth[i]] = own
            total += own
        self.truth_score = total + self.links.end[truth[length - 1]]
        if nodes < 0:
            if length > self.layer_room:
                self.layers = <double *>resized(
                    self.layers, (length + 1) * COLUMNS * width, sizeof(double))
                self.layer_room = length
            self.score = self.bound = best_banded_path(
                &self.links, table, truth, length, self.unit, self.layers, self.path, &self.loss)
            return 0
        self.prefix, self.truth, self.length, self.nodes = table, truth, length, nodes
        self.score = self.bound = best_path(&self.links, table, length, table, self.path)
        cdef Py_ssize_t saving = self.measure(self.path)
        self.loss = self.trial_loss
        if saving and -INFINITY < self.score < INFINITY:
            self.regret = self.unit * saving
            self.bound -= self.least_regret()
            self.score -= self.regret
        return 0

    cdef Py_ssize_t measure(self, const int32_t *path) except -1 nogil:
        """Set trial_loss for `path`, and return its saving. Distance d takes length·d/64 steps."""
        cdef Py_ssize_t i, first = 0, last = self.length, errors = 0, distance, radius = 32
        cdef const int32_t *truth = self.truth
        for i in range(last):
            errors += path[i] != truth[i]
        self.trial_loss = errors
        if not self.edit or errors <= 2:  # A shift costs an insertion and a deletion.
            return 0
        while path[first] == truth[first]:
            first += 1
        while path[last - 1] == truth[last - 1]:
            last -= 1
        truth, path, last = truth + first, path + first, last - first
        distance = banded_distance(truth, path, last, radius, self.matches, self.across)
        if radius < (distance - 1) // 2:
            radius = (distance - 1) // 2
            distance = banded_distance(truth, path, last, radius, self.matches, self.across)
        self.trial_loss = distance
        return errors - distance

    cdef double least_regret(self) except -1 nogil:
        """Improve `path` and `regret`, and return a lower bound on the regret of any path."""
        cdef int band = 2
        cdef Py_ssize_t keep = 16
        cdef double least = 0.0
        if self.score - self.truth_score < self.regret:
            memcpy(self.path, self.truth, self.length * sizeof(int32_t))
            self.regret, self.loss = max(self.score - self.truth_score, 0), 0
        self.dive()
        while least < self.regret and self.nodes > 0:
            least = max(least, self.search(band, keep, True))
            if least < self.regret and self.nodes > 0:
                self.search(WIDEST_BAND, keep, False)
            band, keep = min(2 * band, <int>WIDEST_BAND), 4 * keep
            if keep * self.links.n_labels > MAX_CHILDREN:
                break
        return min(least, self.regret)

    cdef int consider_trial(self, double regret, Py_ssize_t saving) except -1 nogil:
        """Adopt `trial` if it is better. Its `regret` counted a saving of only `saving`."""
        regret += self.unit * max(self.measure(self.trial) - saving, 0)
        if regret < self.regret:
            self.path, self.trial, self.regret = self.trial, self.path, regret
            self.loss = self.trial_loss
        return 0

    cdef inline void price(self, Py_ssize_t i, int32_t following) noexcept nogil:
        """costs[k] = what label k at position i gives up, before the label `following`."""
        cdef Py_ssize_t k, stride = self.links.width
        cdef const double *row = self.prefix + i * stride
        cdef const double *column = table_at(&self.links, i) + following
        cdef double *costs = self.costs
        cdef double top = -INFINITY
        if i == self.length - 1:
            column, stride = self.links.end, 1
        for k in range(self.links.n_labels):
            costs[k] = row[k] + column[k * stride]
            top = max(top, costs[k])
        for k in range(self.links.n_labels):
            costs[k] = top - costs[k]

    cdef inline void toggle_matches(self, Py_ssize_t i, int band) noexcept nogil:
        """Mark, or unmark, where each label stands in the truth around position i."""
        cdef Py_ssize_t j
        for j in range(max(i - band, 0), min(i + band + 1, self.length)):
            self.matches[self.truth[j]] ^= <uint64_t>1 << (i + band - j)

    cdef int dive(self) except -1 nogil:
        """Try the greedy path. It is often the answer, and it prunes the searches."""
        cdef Column column = fresh_column(WIDEST_BAND), child, chosen = column
        cdef Py_ssize_t i, k, saving = 0
        cdef int32_t label = 0
        cdef double regret = 0.0, cheapest
        cdef bint saves, chosen_saves = False
        for i in range(self.length - 1, -1, -1):
            self.price(i, label)
            self.toggle_matches(i, WIDEST_BAND)
            cheapest = INFINITY
            for k in range(self.links.n_labels):
                if self.costs[k] < min(cheapest, self.unit):
                    child = column
                    saves = advance(&child, self.matches[k], WIDEST_BAND)
                    if self.costs[k] + self.unit * saves < cheapest:
                        cheapest = self.costs[k] + self.unit * saves
                        label, chosen_saves = <int32_t>k, saves
                        chosen = child
            self.toggle_matches(i, WIDEST_BAND)
            column = chosen
            regret, saving = regret + cheapest, saving + chosen_saves
            self.trial[i] = label
            if not regret < self.regret:
                return 0
        return self.consider_trial(regret, saving)

    cdef double search(self, int band, Py_ssize_t keep, bint merging) except -1 nogil:
        """A lower bound on the regret, keeping `keep` states a position besides the merged.

        Without `merging` the others are dropped: that proves nothing, but finds better paths.
        """
        cdef Py_ssize_t i, j, count = 1, used = 0, best = 0
        self.reserve(1)
        memset(self.states, 0, sizeof(State))
        self.states[0].column = fresh_column(band)
        for i in range(self.length - 1, -1, -1):
            self.reserve(count * self.links.n_labels)
            heed_signals(&self.work, count * self.links.n_labels)
            count = self.expand(i, count, band)
            if count == 0:
                return self.regret
            if count > keep:
                count = self.merge(count, keep, band)
                count = count if merging else keep
            self.states, self.children = self.children, self.states
            if used + count > self.trail_room:
                self.trail = <Step *>resized(self.trail, 2 * (used + count), sizeof(Step))
                self.trail_room = 2 * (used + count)
            best = 0
            for j in range(count):
                self.trail[used] = Step(self.states[j].parent, self.states[j].label)
                self.states[j].parent = used
                used += 1
                best = j if self.states[j].regret < self.states[best].regret else best
            if self.nodes <= 0 and i > 0:
                return self.states[best].regret
        j = self.states[best].parent
        for i in range(self.length):
            self.trial[i], j = self.trail[j].label, self.trail[j].parent
        self.consider_trial(self.states[best].regret, self.states[best].saving)
        return self.states[best].regret

    cdef int reserve(self, Py_ssize_t count) except -1 nogil:
        cdef Py_ssize_t room = max(self.room, 64)
        if count > self.room:
            while room < count:
                room *= 2
            self.states = <State *>resized(self.states, room, sizeof(State))
            self.children = <State *>resized(self.children, room, sizeof(State))
            self.ranked = <double *>resized(self.ranked, room, sizeof(double))
            self.tickets = <int64_t *>resized(self.tickets, 2 * room, sizeof(int64_t))
            memset(self.tickets, 0, 2 * room * sizeof(int64_t))
            self.room = room
        return 0

    cdef Py_ssize_t expand(self, Py_ssize_t i, Py_ssize_t count, int band) noexcept nogil:
        """Fill `children` with the distinct states at position i that may still win."""
        cdef Py_ssize_t j, k, made = 0, n_labels = self.links.n_labels
        cdef uint64_t at, mask = 63
        cdef State child
        cdef State *twin
        cdef bint saves
        while mask < <uint64_t>(count * n_labels):
            mask = 2 * mask + 1
        self.toggle_matches(i, band)
        for j in range(count):
            self.price(i, self.states[j].label)
            self.nodes -= 1 + n_labels // 8
            for k in range(n_labels):
                if not self.states[j].regret + self.costs[k] < self.regret:
                    continue
                child = self.states[j]
                saves = advance(&child.column, self.matches[k], band)
                child.label, child.saving = <int32_t>k, child.saving + saves
                child.regret += self.costs[k] + self.unit * saves
                if not child.regret < self.regret:
                    continue
                self.nodes -= 1
                at = (child.column.up * 0x9E3779B97F4A7C15ULL + child.column.down) * 4099 + k
                at = (at ^ at >> 32) * 0x9E3779B97F4A7C15ULL >> 32 & mask
                while self.tickets[at] >= self.issued:
                    twin = self.children + (self.tickets[at] - self.issued)
                    if (twin.label == k and twin.column.up == child.column.up
                            and twin.column.down == child.column.down):
                        if child.regret < twin.regret:
                            twin[0] = child
                        break
                    at = (at + 1) & mask
                else:
                    self.tickets[at], self.children[made] = self.issued + made, child
                    made += 1
        self.toggle_matches(i, band)
        self.issued += made
        return made

    cdef Py_ssize_t merge(self, Py_ssize_t count, Py_ssize_t keep, int band) noexcept nogil:
        """Keep the best `keep` children, and merge the rest by label. Returns the new count."""
        cdef Py_ssize_t j, k, kept = 0, ties = keep
        cdef State *children = self.children
        for j in range(count):
            self.ranked[j] = children[j].regret
        cdef double cutoff = select(self.ranked, count, keep)
        for j in range(count):
            ties -= children[j].regret < cutoff
        for k in range(self.links.n_labels):
            self.merged[k].regret = INFINITY
        for j in range(count):
            if children[j].regret < cutoff or children[j].regret == cutoff and ties > 0:
                ties -= children[j].regret == cutoff
                children[kept] = children[j]
                kept += 1
            elif children[j].regret < self.merged[children[j].label].regret:
                self.merged[children[j].label] = children[j]
        for k in range(self.links.n_labels):
            if self.merged[k].regret < INFINITY:
                children[kept] = self.merged[k]
                children[kept].column = fresh_column(band)
                kept += 1
        return kept
