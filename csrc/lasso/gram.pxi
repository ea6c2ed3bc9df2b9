# The exact minimum when the Hessian is a matrix. Sweeps find most signs, and Newton steps between
# the kinks do the rest, on a Cholesky factor that is updated as coordinates join and leave.

# The share of its diagonal that makes a singular matrix definite, and the factor by which it grows.
cdef double DAMPING = 1e-14, MORE_DAMPING = 100, MOST_DAMPING = 1e30
# Below this a diagonal entry has underflowed, and its coordinate takes a plain gradient step.
cdef double NO_CURVATURE = 1e-290
# A coordinate leaves its kink once its slope passes its threshold by this share, unlike a copy's.
cdef double EAGER = 1e-9
# A round that adds less than this share to the fall is the last.
cdef double LEAST_FALL = 1e-12

cdef enum:
    MAX_ROUNDS = 40
    # A factorisation costs as much as 2 updates, and one more for each so many coordinates.
    SIDE_PER_UPDATE = 24


cdef struct Gram:
    Size size
    Coordinate* all
    double* gradient
    const double* hessian
    # R with RᵀR = hessian, or NULL. It keeps twice the digits.
    const double* root
    Size root_rows
    # U with UᵀU = the Hessian of the members, in `slots` of `room` rows. A slot that is given up
    # keeps a row of the identity, and the member −1.
    double* factor
    Size slots, room
    Size* members
    Size* places
    # Rounding may leave the matrix less than definite. So this share of its diagonal is added.
    double damping
    # Vectors over the coordinates or the slots.
    double* spare
    double* start
    double* slopes
    double* direction
    double* work


cdef int new_gram(Gram* gram, Scratch scratch, Coordinate* all, Size size, const double* hessian,
                  const double* root, Size root_rows) except -1:
    cdef Size j, room = max(size + size // 8 + 4, root_rows)
    gram.size, gram.all, gram.hessian, gram.room, gram.slots = size, all, hessian, room, 0
    gram.root, gram.root_rows, gram.damping = root, root_rows, DAMPING
    gram.gradient = scratch.take(room * (room + 8))
    gram.start, gram.slopes = gram.gradient + room, gram.gradient + 2 * room
    gram.direction, gram.work = gram.gradient + 3 * room, gram.gradient + 4 * room
    gram.members, gram.places = <Size*>gram.gradient + 5 * room, <Size*>gram.gradient + 6 * room
    gram.spare, gram.factor = gram.gradient + 7 * room, gram.gradient + 8 * room
    for j in range(size):
        gram.places[j] = -1
    return 0


cdef inline double own_curvature(const Gram* gram, Size j) noexcept nogil:
    cdef double curvature = gram.hessian[j * gram.size + j]
    return curvature if curvature > NO_CURVATURE else 1.0


cdef inline void add_column(Gram* gram, Size j, double step) noexcept nogil:
    fc_add_scaled(step, gram.hessian + j * gram.size, gram.size, gram.gradient)
    gram.gradient[j] += gram.damping * gram.hessian[j * gram.size + j] * step


cdef void refactor(Gram* gram) noexcept nogil:
    """Make the free coordinates the members."""
    cdef Size j, p, q, count = 0
    for j in range(gram.size):
        gram.members[count], gram.places[j] = j, count if is_free(&gram.all[j]) else -1
        count += is_free(&gram.all[j])
    gram.slots = count
    cdef int side = <int>count, stride = <int>gram.room, rows = <int>gram.root_rows, failed = 1
    cdef double* factor = gram.factor
    if gram.root:
        for p in range(count):
            for q in range(rows):
                factor[p * stride + q] = gram.root[q * gram.size + gram.members[p]]
        dgeqr2(&rows, &side, factor, &stride, gram.direction, gram.work, &failed)
        for p in range(count):
            for q in range(p):
                factor[q * stride + p] = factor[p * stride + q]
    while failed and gram.damping < MOST_DAMPING:
        for p in range(count):
            j = gram.members[p]
            for q in range(p + 1, count):
                factor[p * stride + q] = gram.hessian[j * gram.size + gram.members[q]]
            factor[p * stride + p] = (1 + gram.damping) * own_curvature(gram, j)
        dpotrf("L", &side, factor, &stride, &failed)
        if failed:
            gram.damping *= MORE_DAMPING


cdef inline void solve_triangle(Gram* gram, char* transposed, double* vector) noexcept nogil:
    """vector ← U⁻ᵀ·vector for "N", and U⁻¹·vector for "T"."""
    cdef int side = <int>gram.slots, stride = <int>gram.room, step = 1
    dtrsv("L", transposed, "N", &side, gram.factor, &stride, vector, &step)


cdef bint join(Gram* gram, Size j) noexcept nogil:
    """False says that the matrix needs more damping."""
    cdef Size p, last = gram.slots
    cdef double* column = gram.work
    cdef double curvature = own_curvature(gram, j)
    for p in range(last):
        column[p] = 0 if gram.members[p] < 0 else gram.hessian[j * gram.size + gram.members[p]]
    solve_triangle(gram, "N", column)
    cdef double pivot = (1 + gram.damping) * curvature - fc_dot(column, column, last)
    if not pivot > gram.damping * curvature / 4:
        return False
    column[last] = sqrt(pivot)
    for p in range(last + 1):
        gram.factor[p * gram.room + last] = column[p]
    gram.members[last], gram.places[j], gram.slots = j, last, last + 1
    return True


cdef void leave(Gram* gram, Size slot) noexcept nogil:
    """Rotate the slot's row into the rows below it."""
    cdef Size p, q, slots = gram.slots
    cdef double* spare = gram.factor + slot * gram.room
    cdef double* row
    cdef double length, cosine, sine
    for p in range(slot + 1, slots):
        row = gram.factor + p * gram.room
        if spare[p] != 0:
            length = hypot(row[p], spare[p])
            cosine, sine = row[p] / length, spare[p] / length
            for q in range(p, slots):
                row[q], spare[q] = (
                    cosine * row[q] + sine * spare[q], cosine * spare[q] - sine * row[q]
                )
        spare[p] = 0
    for p in range(slot):
        gram.factor[p * gram.room + slot] = 0
    spare[slot], gram.places[gram.members[slot]], gram.members[slot] = 1, -1, -1


cdef inline Size affordable_updates(const Gram* gram) noexcept nogil:
    return 2 + gram.size // SIDE_PER_UPDATE


cdef Size outdated(const Gram* gram) noexcept nogil:
    """The updates that would make the free coordinates the members."""
    cdef Size j, count = 0
    for j in range(gram.size):
        count += is_free(&gram.all[j]) != (gram.places[j] >= 0)
    return count


cdef void update_factor(Gram* gram) noexcept nogil:
    cdef Size j, count = outdated(gram)
    if gram.root or count > min(affordable_updates(gram), gram.room - gram.slots):
        refactor(gram)
        return
    for j in range(gram.size if count else 0):
        if gram.places[j] >= 0 and not is_free(&gram.all[j]):
            leave(gram, gram.places[j])
    for j in range(gram.size if count else 0):
        if gram.places[j] < 0 and is_free(&gram.all[j]) and not join(gram, j):
            refactor(gram)


cdef double follow(Gram* gram) noexcept nogil:
    """Bring the gradient from `start` to the present point, and return the fall on the way."""
    cdef Size j, size = gram.size
    cdef double fall = 0
    cdef double* step = gram.work
    for j in range(size):
        step[j] = gram.all[j].x - gram.start[j]
        fall -= gram.all[j].lasso * (fabs(gram.all[j].x) - fabs(gram.start[j]))
        gram.start[j] = gram.all[j].x
    fall -= fc_dot(step, gram.gradient, size) / 2
    for j in range(gram.root_rows):
        fc_add_scaled(fc_dot(gram.root + j * size, step, size), gram.root + j * size, size,
                      gram.gradient)
    for j in range(0 if gram.root else size):
        if step[j] != 0:
            add_column(gram, j, step[j])
    return fall - fc_dot(step, gram.gradient, size) / 2


cdef inline double way_to_wall(const Gram* gram, Size slot) noexcept nogil:
    if gram.members[slot] < 0 or gram.direction[slot] == 0:
        return INFINITY
    cdef const Coordinate* at = &gram.all[gram.members[slot]]
    return (wall(at, gram.direction[slot]) - at.x) / gram.direction[slot]


cdef void advance(Gram* gram, double length) noexcept nogil:
    """Go so far along the direction, but stop each coordinate at its wall."""
    cdef Size p
    cdef Coordinate* at
    for p in range(gram.slots):
        if gram.members[p] >= 0:
            at = &gram.all[gram.members[p]]
            if way_to_wall(gram, p) <= length:
                at.x = wall(at, gram.direction[p])
            else:
                at.x = clipped(at, at.x + length * gram.direction[p])


cdef bint leap(Gram* gram, double length, double* fall) noexcept nogil:
    """`advance` past many walls at once, if that lowers the model."""
    cdef Size j
    fall[0] += follow(gram)
    memcpy(gram.slopes, gram.start, gram.size * sizeof(double))
    memcpy(gram.spare, gram.gradient, gram.size * sizeof(double))
    advance(gram, length)
    cdef double gain = follow(gram)
    if gain > 0:
        fall[0] += gain
        return True
    for j in range(gram.size):
        gram.all[j].x = gram.start[j] = gram.slopes[j]
        gram.gradient[j] = gram.spare[j]
    return False


cdef void load_slopes(Gram* gram) noexcept nogil:
    cdef Size p, j
    for p in range(gram.slots):
        j = gram.members[p]
        gram.slopes[p] = 0 if j < 0 else gram.gradient[j] + pull(&gram.all[j])
        if j >= 0 and gram.all[j].x == 0:
            gram.slopes[p] = gram.gradient[j]


cdef double settle(Gram* gram) noexcept nogil:
    """Go to the minimum in which no coordinate has passed or left a kink. Returns the fall."""
    cdef Size j, p, walls, waited = affordable_updates(gram)
    cdef double first, way, fall = 0
    for j in range(gram.size):
        gram.start[j] = gram.all[j].x
    update_factor(gram)
    load_slopes(gram)
    for _ in range(gram.size):
        for p in range(gram.slots):
            gram.direction[p] = -gram.slopes[p]
        solve_triangle(gram, "N", gram.direction)
        solve_triangle(gram, "T", gram.direction)
        first, walls = 1, 0
        for p in range(gram.slots):
            way = way_to_wall(gram, p)
            first, walls = min(first, way), walls + (way < 1)
        if min(walls, waited + 1) > affordable_updates(gram) and not gram.root:
            waited = 0
            if leap(gram, 1, &fall) or leap(gram, 0.3, &fall) or leap(gram, 0.1, &fall):
                update_factor(gram)
                load_slopes(gram)
                waited = affordable_updates(gram)
                continue
            load_slopes(gram)
        advance(gram, first)
        if not walls:
            break
        waited += 1
        for p in range(gram.slots):
            gram.slopes[p] *= 1 - first
            if gram.members[p] >= 0 and not is_free(&gram.all[gram.members[p]]):
                leave(gram, p)
                gram.slopes[p] = 0
    return fall + follow(gram)


cdef Size sweep_matrix(Gram* gram, bint all, double* fall) noexcept nogil:
    """Descend along `all` coordinates, or those on kinks. Returns how many changed their state."""
    cdef Size j, size = gram.size, changes = 0
    cdef double step, start, curvature
    cdef Coordinate* at
    cdef bint free
    for j in range(size):
        at, curvature = &gram.all[j], gram.hessian[j * size + j]
        free, start = is_free(at), at.x
        if all if free else violation(at, gram.gradient[j]) > EAGER * at.lasso:
            step = descend(at, gram.gradient[j], curvature)
            add_column(gram, j, step)
            fall[0] += curvature * step * step / 2
            changes += free != is_free(at) or start * at.x < 0
    return changes


cdef bint release_one(Gram* gram) noexcept nogil:
    """Nudge the most eager coordinate off its kink. With a root, sweeps would chase rounding."""
    cdef Size j, best = -1
    cdef double urge, most = 0
    for j in range(gram.size):
        urge = violation(&gram.all[j], gram.gradient[j]) - EAGER * gram.all[j].lasso
        if not is_free(&gram.all[j]) and urge > most * sqrt(own_curvature(gram, j)):
            best, most = j, urge / sqrt(own_curvature(gram, j))
    if best < 0:
        return False
    cdef Coordinate* at = &gram.all[best]
    urge = -gram.gradient[best] - (pull(at) if at.x else 0.0)
    at.x = nextafter(at.x, copysign(INFINITY, urge)) if at.x else copysign(1e-150, urge)
    return True


cdef double minimise_gram(Gram* gram) noexcept nogil:
    """Returns the fall."""
    cdef Size turn
    cdef double fall = 0, before
    for turn in range(MAX_ROUNDS):
        before = fall
        if not gram.root and outdated(gram) > affordable_updates(gram):
            for _ in range(2 * affordable_updates(gram)):
                if not sweep_matrix(gram, True, &fall):
                    break
        fall += settle(gram)
        if turn == MAX_ROUNDS - 1 or (turn and not gram.root and fall <= (1 + LEAST_FALL) * before):
            break
        if not (<Size>release_one(gram) if gram.root else sweep_matrix(gram, False, &fall)):
            break
    return fall


def minimise_matrix(const double[:, ::1] hessian, const double[:, ::1] root,
                    const double[::1] gradient, const double[::1] lasso, const double[:, :] bounds,
                    double[::1] x):
    """Move `x`, where the quadratic has this `gradient`, to the minimum."""
    cdef Scratch scratch = Scratch()
    cdef Size j, size = x.shape[0]
    cdef Gram gram
    cdef Coordinate* all = gather(scratch, NULL, size, x, lasso, bounds)
    if root is None:
        new_gram(&gram, scratch, all, size, &hessian[0, 0], NULL, 0)
    else:
        new_gram(&gram, scratch, all, size, &hessian[0, 0], &root[0, 0], root.shape[0])
    with nogil:
        memcpy(gram.gradient, &gradient[0], size * sizeof(double))
        minimise_gram(&gram)
        for j in range(size):
            x[j] = all[j].x


def mend_matrix(double[:, ::1] hessian, const Size[::1] inside, const double[::1] start,
                const double[::1] end, const double[::1] before, const double[::1] after,
                double surprise):
    """The BFGS correction of a Hessian on the coordinates `inside`, by a step and its gradients.
    False says that there is none, as the curvature is off by over the factor `surprise`."""
    cdef Size j, size = inside.shape[0]
    cdef Scratch scratch = Scratch()
    cdef double* step = scratch.take(3 * size)
    cdef double* change = step + size
    cdef double* image = change + size
    cdef double measured, modelled
    cdef bint usable
    with nogil:
        for j in range(size):
            step[j] = end[inside[j]] - start[inside[j]]
            change[j] = after[inside[j]] - before[inside[j]]
        for j in range(size):
            image[j] = fc_dot(&hessian[j, 0], step, size)
        measured, modelled = fc_dot(step, change, size), fc_dot(step, image, size)
        usable = 0 < modelled / surprise < measured < surprise * modelled
        for j in range(size if usable else 0):
            fc_add_scaled(change[j] / measured, change, size, &hessian[j, 0])
            fc_add_scaled(-image[j] / modelled, image, size, &hessian[j, 0])
    return usable
