# A Gram matrix is summed from tiles of so many pairs.
cdef enum:
    TILE_PAIRS = 256

# A column keeps this share of its curvature when the intercept takes its mean, as float32 could
# hide less. A direction gets the second share of its columns' own, which outweighs rounding.
cdef double LEAST_OWN = 1e-6, LEAST_BEND = 1e-13
# A coordinate is swept again for as long as it gains this multiple of the usual gain for its cost.
cdef double REVISITED = 2
# A gap within this factor of the wanted one is near it.
cdef double NEAR = 100


cdef class Descent:
    """Minimises the quadratic of some `Columns`, one class after another.

    A class is swept coordinate by coordinate, or solved exactly once it has a Gram matrix. Each
    round ends at the best point in the plane of its step and the last round's. Between the kinks
    that is like the method of conjugate gradients, with the sweeps as its preconditioner.

    The `trace` is B times the way from the start.
    """

    cdef Scratch scratch
    cdef Columns source
    cdef Pairs pairs
    cdef Coordinate* all
    cdef Column* columns
    cdef Gram* grams
    cdef Size* starts
    cdef Size* order
    cdef Size* again
    cdef Size* ranks
    cdef Kink* kinks
    cdef double* gains
    cdef double* trace
    cdef double* image
    cdef double* coupled
    cdef double* steps[2]
    cdef double* traces[2]
    cdef Size size, count, intercepts, last_round
    cdef double slack, worst, squares, fall, last_fall
    cdef readonly double gap
    cdef readonly Size rounds

    def __init__(self, Columns source, bint intercept):
        cdef Size c, size = source.size, count = source.pairs.count
        self.scratch, self.source, self.pairs = Scratch(), source, source.pairs
        self.all, self.columns, self.starts = source.all, source.columns, source.starts
        self.size, self.count, self.intercepts = size, count, intercept
        self.gains = self.scratch.take(8 * size + 3 * count + 2 * self.pairs.rows)
        self.steps[0], self.steps[1] = self.gains + size, self.gains + 2 * size
        self.order, self.again = <Size*>self.gains + 3 * size, <Size*>self.gains + 4 * size
        self.ranks, self.kinks = <Size*>self.gains + 5 * size, <Kink*>(self.gains + 6 * size)
        self.trace = self.gains + 8 * size
        self.traces[0], self.traces[1] = self.trace + count, self.trace + 2 * count
        self.image = self.trace + 3 * count
        self.coupled = self.image + self.pairs.rows
        for c in range(size):
            self.ranks[source.origins[c]], self.order[c] = c, c

    def make_room_for_grams(self):
        """`form_gram` must follow for each class."""
        cdef Size k, side
        self.grams = <Gram*>self.scratch.take(self.pairs.width * sizeof(Gram) // 8)
        for k in range(self.pairs.width):
            side = self.starts[k + 1] - self.starts[k]
            new_gram(&self.grams[k], self.scratch, self.all + self.starts[k], side,
                     self.scratch.take(side * side), NULL, 0)
        memset(self.steps[1], 0, self.size * sizeof(double))
        memset(self.traces[1], 0, self.count * sizeof(double))

    def form_gram(self, Size k):
        cdef int side = <int>self.grams[k].size, length
        cdef Scratch scratch = Scratch()
        cdef double* tile = scratch.take(side * TILE_PAIRS)
        cdef double* hessian = <double*>self.grams[k].hessian
        cdef const Column* columns = self.columns + self.starts[k]
        cdef Size* read_so_far = <Size*>scratch.take(side)
        cdef Size e, j, first = 0, rows = self.pairs.starts[k + 1] - self.pairs.starts[k]
        cdef double one = 1
        with nogil:
            while side and first < rows:
                length = <int>min(<Size>TILE_PAIRS, rows - first)
                for j in range(side):
                    spell_out(columns + j, first, length, read_so_far + j, tile + j * length)
                dsyrk("U", "T", &side, &length, &one, tile, &length, &one, hessian, &side)
                first += length
            for j in range(side):
                hessian[j * side + j] += columns[j].ridge
                for e in range(j):
                    hessian[e * side + j] = hessian[j * side + e]

    cdef inline void note(self, Size j, double slope) noexcept nogil:
        """Add what this `slope` would cost a proof, without a ridge and with one."""
        cdef double excess = violation(&self.all[j], slope)
        if excess > 0 and self.all[j].lasso > 0:
            self.slack += excess * fabs(self.all[j].x)
            self.worst = max(self.worst, excess / self.all[j].lasso)
            self.squares += excess * excess / (2 * self.columns[j].ridge)

    cdef void solve_class(self, Size k, double* vector) noexcept nogil:
        """Dense columns lie side by side, so four at a time share the reading of `vector`."""
        cdef Gram* gram = &self.grams[k]
        cdef Column* own = self.columns + self.starts[k]
        cdef Size j, size = gram.size, whole = 0, length = own.length
        cdef double* steps = self.gains
        cdef double slope
        while whole < size and not own[whole].places:
            whole += 1
        whole -= whole % 4
        memset(gram.gradient, 0, size * sizeof(double))
        for j in range(0, whole, 4):
            fc_dots(own[j].values, True, 4, length, vector, length, gram.gradient + j, 4 * length)
        for j in range(size):
            steps[j] = gram.all[j].x
            slope = gram.gradient[j] * own[j].unit if j < whole else read(own + j, vector)
            gram.gradient[j] = slope + own[j].linear + own[j].ridge * gram.all[j].x
            self.note(self.starts[k] + j, gram.gradient[j])
        self.last_fall += minimise_gram(gram)
        for j in range(size):
            steps[j] = (gram.all[j].x - steps[j]) * (own[j].unit if j < whole else 1.0)
            if j >= whole:
                write(own + j, steps[j], vector)
        for j in range(0, whole, 4):
            if steps[j] or steps[j + 1] or steps[j + 2] or steps[j + 3]:
                fc_combine(own[j].values, True, 4, length, steps + j, length, vector, 0)

    cdef double sweep(self, const Size* order, Size count, Size intercept, double* vector,
                      bint noted) noexcept nogil:
        """Descend along these coordinates, each with the move of any `intercept` that suits it."""
        cdef Size c, j
        cdef Column* column
        cdef Coordinate* at
        cdef double slope, step, curvature, inverse = 0, shift = 0, fall = 0
        if intercept >= 0 and self.columns[intercept].diagonal > 0:
            column, inverse = &self.columns[intercept], 1 / self.columns[intercept].diagonal
            slope = column.linear + column.ridge * self.all[intercept].x + read(column, vector)
            shift = -slope * inverse
            fall = -slope * shift / 2
        for c in range(count):
            j = order[c]
            column, at = &self.columns[j], &self.all[j]
            slope = column.linear + column.ridge * at.x + shift * column.overlap
            slope += read(column, vector)
            if noted:
                self.note(j, slope)
            curvature = column.diagonal - column.overlap * inverse * column.overlap
            curvature = max(curvature, LEAST_OWN * column.diagonal)
            step = descend(at, slope, curvature)
            self.gains[j] = curvature * step * step / 2
            if step != 0:
                write(column, step, vector)
                shift -= step * column.overlap * inverse
                fall += self.gains[j]
        if shift != 0:
            self.all[intercept].x += shift
            write(&self.columns[intercept], shift, vector)
        return fall

    cdef void sweep_class(self, Size k, double* vector) noexcept nogil:
        """Rare columns that share their few rows are nearly collinear, and cheap to revisit."""
        cdef Size c, j, kept, count = self.starts[k + 1] - self.starts[k] - self.intercepts
        cdef Size intercept = self.starts[k + 1] - 1 if self.intercepts else -1
        cdef const Size* order = self.order + self.starts[k]
        cdef double budget = 0, usual, fall = self.sweep(order, count, intercept, vector, True)
        self.last_fall += fall
        for c in range(count):
            budget += cost_of(&self.columns[order[c]])
        usual = REVISITED * fall / budget
        while budget > 0 and count:
            kept = 0
            for c in range(count):
                j = self.again[kept] = order[c]
                if self.gains[j] > usual * cost_of(&self.columns[j]):
                    kept += 1
                    budget -= cost_of(&self.columns[j])
            order, count = self.again, kept
            if intercept >= 0:
                budget -= cost_of(&self.columns[intercept])
            self.last_fall += self.sweep(order, count, intercept, vector, False)

    cdef void visit(self, Size k) noexcept nogil:
        cdef Size first = self.pairs.starts[k], last = self.pairs.starts[k + 1]
        cdef double* vector = self.coupled if self.pairs.coupled else self.trace
        if self.starts[k] == self.starts[k + 1]:
            return
        if self.pairs.coupled:
            self.pairs.couple(first, last, self.trace, self.image, vector)
        if self.grams:
            self.solve_class(k, vector)
        else:
            self.sweep_class(k, vector)
        if self.pairs.coupled:
            self.pairs.add(first, last, vector, self.image, self.trace)

    cdef void shift_groups(self, Coordinate* group, double* ones) noexcept nogil:
        """Where a column has all its classes here, only the penalty feels a shift of them all."""
        cdef Size c, k, j, width = self.pairs.width
        cdef const Size* chosen = &self.source.chosen[0]
        cdef double slope, bend, sign
        for c in range(self.size - width + 1):
            if chosen[c + width - 1] - chosen[c] != width - 1 or chosen[c] % width:
                continue
            slope = bend = sign = 0
            for k in range(width):
                j = self.ranks[c + k]
                group[k], bend = self.all[j], bend + self.columns[j].ridge
                slope += self.columns[j].linear + self.columns[j].ridge * group[k].x
                sign += pull(&group[k]) if group[k].x else 0.0
            if group[0].lasso == 0 and group[0].upper == INFINITY:
                continue
            sign = copysign(1, -slope - sign)
            for k in range(width):
                ones[k] = sign
            if search_line(group, ones, width, sign * slope, bend, self.kinks, &self.last_fall):
                for k in range(width):
                    self.all[self.ranks[c + k]].x = group[k].x

    cdef void extrapolate(self) noexcept nogil:
        """Search the plane of the two steps, less their coordinates that are now on kinks."""
        cdef Size a, e, j, k, count = self.count
        cdef double[2] slopes = [0, 0]
        cdef double[2] pulls = [0, 0]
        cdef double[3] bends = [0, 0, 0]
        cdef double first, second, slope, ridge
        cdef Column* column
        for k in range(self.pairs.width):
            for j in range(self.starts[k], self.starts[k + 1]):
                column = &self.columns[j]
                if not is_free(&self.all[j]):
                    for a in range(2):
                        if self.steps[a][j] != 0:
                            write(column, -self.steps[a][j], self.traces[a] + self.pairs.starts[k])
                            self.steps[a][j] = 0
                    continue
                first, second = self.steps[0][j], self.steps[1][j]
                slope = column.linear + column.ridge * self.all[j].x
                ridge = column.ridge + LEAST_BEND * column.diagonal
                slopes[0] += slope * first
                slopes[1] += slope * second
                pulls[0] += pull(&self.all[j]) * first
                pulls[1] += pull(&self.all[j]) * second
                bends[0] += ridge * first * first
                bends[1] += ridge * first * second
                bends[2] += ridge * second * second
        self.pairs.add_products(self.trace, self.traces[0], self.traces[1], slopes, bends)
        # The second step is made conjugate to the first.
        ridge = bends[1] / bends[0]
        second = bends[2] - ridge * bends[1]
        first = -(slopes[0] + pulls[0]) / bends[0]
        slope = slopes[1] + pulls[1] - ridge * (slopes[0] + pulls[0])
        second = -slope / second if second > LEAST_OWN * bends[2] else 0.0
        first -= ridge * second
        cdef double length = 0
        if fabs(first) + fabs(second) < INFINITY:
            for j in range(self.size):
                self.gains[j] = first * self.steps[0][j] + second * self.steps[1][j]
            ridge = first * (first * bends[0] + 2 * second * bends[1]) + second * second * bends[2]
            length = search_line(self.all, self.gains, self.size, first * slopes[0] +
                                 second * slopes[1], ridge, self.kinks, &self.last_fall)
        first, second = length * first if length else 0.0, length * second if length else 0.0
        for j in range(self.size):
            self.steps[1][j] = (1 + first) * self.steps[0][j] + second * self.steps[1][j]
        for e in range(count):
            slope = first * self.traces[0][e] + second * self.traces[1][e]
            self.trace[e] += slope
            self.traces[1][e] = self.traces[0][e] + slope
            self.traces[0][e] = self.trace[e]
        self.pairs.follow(first, second)

    def run(self, Size rounds, double accuracy, double enough, double odds):
        """Make up to so many `rounds`. True once one adds at most the share `accuracy` to the fall,
        or the gap of the model looks to be under `enough`. `odds` is the a of `Penalty.gap`."""
        cdef Size e, j, k, width = self.pairs.width
        cdef Scratch scratch = Scratch()
        cdef double* room = scratch.take(5 * width)
        cdef double penalty
        cdef bint done = False
        with nogil:
            while rounds and not done:
                if self.rounds:
                    for j in range(self.size):
                        self.steps[0][j] = self.all[j].x - self.steps[0][j]
                    for e in range(self.count):
                        self.traces[0][e] = self.trace[e] - self.traces[0][e]
                self.fall += self.last_fall
                self.last_fall = penalty = 0
                if self.rounds:
                    self.extrapolate()
                for j in range(self.size):
                    self.steps[0][j] = self.all[j].x
                    penalty += self.all[j].lasso * fabs(self.all[j].x)
                self.slack = self.worst = self.squares = 0
                for k in range(width):
                    self.visit(k)
                if self.pairs.coupled:
                    self.shift_groups(<Coordinate*>room, room + 4 * width)
                rounds, self.rounds = rounds - 1, self.rounds + 1
                self.gap = self.slack + self.worst * (penalty + self.worst * odds)
                self.gap = min(self.gap, self.squares) if self.squares else INFINITY
                done = not self.last_fall > accuracy * (self.fall + self.last_fall)
                # Near the goal, a few more rounds cost less than another model.
                if done and self.gap < NEAR * enough:
                    self.last_round = self.last_round or 2 * self.rounds + 2
                    done = self.rounds >= self.last_round
                done = done or self.gap < enough
        return done

    def result(self, double[::1] x):
        cdef Size j
        for j in range(self.size):
            x[self.source.origins[j]] = self.all[j].x
