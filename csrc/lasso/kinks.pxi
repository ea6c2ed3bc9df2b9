# Single coordinates and lines, under Σ lasso·|x| within bounds.

cdef struct Coordinate:
    double x, lasso, lower, upper


cdef struct Kink:
    double length, jump


cdef Coordinate* gather(Scratch scratch, const Size* chosen, Size size, const double[::1] x,
                        const double[::1] lasso, const double[:, :] bounds) except NULL:
    """These coordinates, or the first `size` if `chosen` is NULL."""
    cdef Coordinate* all = <Coordinate*>scratch.take(4 * size)
    cdef Size c, j
    for c in range(size):
        j = chosen[c] if chosen else c
        all[c] = Coordinate(x[j], lasso[j], -INFINITY, INFINITY)
        if bounds is not None:
            all[c].lower, all[c].upper = bounds[0, j], bounds[1, j]
    return all


cdef inline bint is_free(const Coordinate* at) noexcept nogil:
    return (at.x != 0 or at.lasso == 0) and at.lower < at.x < at.upper


cdef inline double pull(const Coordinate* at) noexcept nogil:
    """The slope of lasso·|x|, where it has one."""
    return copysign(at.lasso, at.x)


cdef inline double clipped(const Coordinate* at, double x) noexcept nogil:
    return max(at.lower, min(x, at.upper))


cdef inline double violation(const Coordinate* at, double slope) noexcept nogil:
    """The steepest fall along the coordinate. It is negative where a kink holds it."""
    if at.x != 0:
        slope += pull(at)
    if at.x == (at.lower if slope > 0 else at.upper):
        return -INFINITY
    return fabs(slope) - (at.lasso if at.x == 0 else 0.0)


cdef inline double descend(Coordinate* at, double slope, double curvature) noexcept nogil:
    """Move by the t that minimises slope·t + curvature·t²/2 and the kinks, and return it."""
    cdef double start = at.x, force = curvature * start - slope
    if fabs(force) <= at.lasso and at.lasso > 0:
        at.x = clipped(at, 0)
    elif curvature > 0:
        at.x = clipped(at, start - (slope + copysign(at.lasso, force)) / curvature)
    return at.x - start


cdef inline double wall(const Coordinate* at, double direction) noexcept nogil:
    """The first kink along `direction`, or an infinity."""
    cdef bint returns = at.lasso > 0 and (direction < 0 < at.x or at.x < 0 < direction)
    return clipped(at, 0.0 if returns else copysign(INFINITY, direction))


cdef int by_length(const void* first, const void* second) noexcept nogil:
    cdef double a = (<const Kink*>first).length, b = (<const Kink*>second).length
    return (a > b) - (a < b)


cdef double search_line(Coordinate* all, const double* direction, Size size, double slope,
                        double bend, Kink* kinks, double* fall) noexcept nogil:
    """Move by the t ≥ 0 times `direction` that minimises slope·t + bend·t²/2 and the kinks.

    It passes through zeros, because a step that stopped at each would leave a flat valley. Returns
    t, and adds to `fall`.
    """
    cdef Size j, count = 0
    cdef double end = INFINITY, length = 0, following, step
    for j in range(size):
        if direction[j] != 0:
            slope += direction[j] * copysign(all[j].lasso, all[j].x or direction[j])
            following = all[j].upper if direction[j] > 0 else all[j].lower
            if fabs(following) < INFINITY:
                end = min(end, (following - all[j].x) / direction[j])
    if not slope < 0:
        return 0
    if bend > 0:
        end = min(end, -slope / bend)
    for j in range(size):
        step = -all[j].x * direction[j]
        if 0 < step and all[j].x * all[j].x < end * step and all[j].lasso > 0:
            kinks[count] = Kink(-all[j].x / direction[j], 2 * all[j].lasso * fabs(direction[j]))
            count += 1
    qsort(kinks, count, sizeof(Kink), by_length)
    for j in range(count + 1):
        following = kinks[j].length if j < count else end
        if bend > 0:
            following = min(following, -slope / bend)
        if not length <= following < INFINITY:
            break
        fall[0] -= (slope + bend * (length + following) / 2) * (following - length)
        length = following
        if j == count or length < kinks[j].length:
            break
        slope += kinks[j].jump
        if slope >= 0:
            break
    for j in range(size if length else 0):
        step = length * direction[j]
        if fabs(all[j].x + step) <= 4e-16 * fabs(step):  # It ends on its zero, but for rounding.
            step = -all[j].x
        all[j].x = clipped(&all[j], all[j].x + step)
    return length


def list_eager(const double[::1] x, const double[::1] gradient, const double[::1] lasso,
               const double[:, :] bounds, Size[::1] chosen, double[::1] urges):
    """List the free coordinates, and those that want to leave their kinks with their violations.

    The free ones get an urge of inf. Returns the length of the list, and how many are free.
    """
    cdef Size j, count = 0, used = 0
    cdef Coordinate at = Coordinate(0, 0, -INFINITY, INFINITY)
    cdef bint bounded = bounds is not None
    with nogil:
        for j in range(x.shape[0]):
            if x[j] == 0 and fabs(gradient[j]) < lasso[j] and not bounded:
                continue
            at.x, at.lasso = x[j], lasso[j]
            if bounded:
                at.lower, at.upper = bounds[0, j], bounds[1, j]
            chosen[count] = j
            urges[count] = INFINITY if is_free(&at) else violation(&at, gradient[j])
            used += is_free(&at)
            count += urges[count] > 0
    return count, used


def slope_along(const double[::1] gradient, const Size[::1] chosen, const double[::1] start,
                const double[::1] end):
    """The `gradient` times the way from `start` to `end`, which differ only where `chosen`."""
    cdef Size c
    cdef double total = 0
    for c in range(chosen.shape[0]):
        total += gradient[chosen[c]] * (end[chosen[c]] - start[chosen[c]])
    return total


def step_towards(const Size[::1] chosen, const double[::1] target, double length,
                 const double[::1] lasso, const double[:, :] bounds, double[::1] x):
    """Move x[chosen] that share of the way. Returns the change of Σ lasso·|x|, or None for no move.
    """
    cdef Size c, j
    cdef double end, change = 0
    cdef bint moved = False
    for c in range(chosen.shape[0]):
        j = chosen[c]
        end = target[c] if length == 1 else x[j] + length * (target[c] - x[j])
        if bounds is not None:
            end = max(bounds[0, j], min(end, bounds[1, j]))
        change += lasso[j] * (fabs(end) - fabs(x[j]))
        moved, x[j] = moved or end != x[j], end
    return change if moved else None
