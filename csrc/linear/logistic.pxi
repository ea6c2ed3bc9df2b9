cdef class Logistic(Loss):
    """A loss whose state holds probabilities."""

    cdef void diagonal(self, Size count, const double* state, double* values) noexcept nogil:
        cdef Size i
        for i in range(count):
            values[i] *= state[i] * (1 - state[i])


cdef class BinaryLogistic(Logistic):
    """log(1 + exp(∓margin)). The state is the probability of the wrong label, which unlike its
    complement keeps all its digits on rows that are fitted well."""

    cdef void link(self, Size start, Size count, double* margins, double* state, Size stride,
                   double* work) noexcept nogil:
        cdef Size i
        cdef double margin, odds
        cdef const int8_t* labels = &self.sides[start]
        for i in range(count):
            margins[i] *= 2 * labels[i] - 1
        for i in range(count):
            work[i] = fc_exp(-fabs(margins[i]))
        for i in range(count):
            margin, odds = margins[i], work[i]
            state[i] = (odds if margin > 0 else 1.0) / (1 + odds)
            work[i] = fc_log1p(odds) + (0.0 if margin > 0 else -margin)

    cdef void residuals(self, Size start, Size count, const double* state, Size stride,
                        const double* costs, double* out) noexcept nogil:
        cdef Size i
        cdef const int8_t* labels = &self.sides[start]
        for i in range(count):
            out[i] = costs[i] * state[i] * (1 - 2 * labels[i])

    cdef void bend(self, Size count, const double* state, Size stride, const double* costs,
                   double* changes, double* work) noexcept nogil:
        cdef Size i
        cdef double change, curvature
        for i in range(count):
            change, curvature = changes[i], costs[i] * state[i] * (1 - state[i])
            changes[i] = curvature * change
            work[i] = curvature * change * change
            work[count + i] = fabs(change) if curvature > 0 else 0.0


cdef inline void subtract_largest(double* margins, Size width, Size count,
                                  double* top) noexcept nogil:
    cdef Size i, k
    memcpy(top, margins, count * sizeof(double))
    for k in range(1, width):
        for i in range(count):
            top[i] = max(top[i], margins[k * count + i])
    for k in range(width):
        for i in range(count):
            margins[k * count + i] -= top[i]


cdef class MultinomialLogistic(Logistic):
    """log Σₖ exp(marginₖ) − margin_y. The state is the probabilities."""

    cdef void link(self, Size start, Size count, double* margins, double* state, Size stride,
                   double* work) noexcept nogil:
        cdef Size i, k
        cdef const int32_t* labels = &self.labels[start]
        cdef double* own = work + count
        cdef double* others = own + count
        subtract_largest(margins, self.width, count, work)
        for i in range(count):
            work[i] = margins[labels[i] * count + i]
        for i in range(self.width * count):
            margins[i] = fc_exp(margins[i])
        # The label's own term is left out of the sum, so that a tiny loss keeps its digits.
        for i in range(count):
            own[i], others[i] = margins[labels[i] * count + i], 0
            margins[labels[i] * count + i] = 0
        for k in range(self.width):
            fc_add_scaled(1, margins + k * count, count, others)
        for i in range(count):
            margins[labels[i] * count + i] = own[i]
        for i in range(count):
            work[i] = fc_log1p(others[i] + (own[i] - 1)) - work[i]
            others[i] = 1 / (others[i] + own[i])
        for k in range(self.width):
            for i in range(count):
                state[k * stride + i] = margins[k * count + i] * others[i]

    cdef void residuals(self, Size start, Size count, const double* state, Size stride,
                        const double* costs, double* out) noexcept nogil:
        cdef Size i, k, label
        cdef double miss
        for k in range(self.width):
            for i in range(count):
                out[k * count + i] = costs[i] * state[k * stride + i]
        for i in range(count):
            label = self.labels[start + i]
            miss = 1 - state[label * stride + i]
            if miss < 1e-2:  # The subtraction lost digits.
                miss = 0
                for k in range(self.width):
                    miss += state[k * stride + i] if k != label else 0.0
            out[label * count + i] = -costs[i] * miss

    cdef void bend(self, Size count, const double* state, Size stride, const double* costs,
                   double* changes, double* work) noexcept nogil:
        cdef Size i, k
        cdef double change, probability
        cdef double* share = work + count
        cdef double* mean = share + count
        # Twice, so that a class with nearly all the probability keeps its tiny difference.
        for again in range(2):
            for k in range(self.width if again else 0):
                fc_add_scaled(-1, mean, count, changes + k * count)
            memset(work, 0, 3 * count * sizeof(double))
            for k in range(self.width):
                for i in range(count):
                    mean[i] += state[k * stride + i] * changes[k * count + i]
        for k in range(self.width):
            for i in range(count):
                change, probability = changes[k * count + i] - mean[i], state[k * stride + i]
                changes[k * count + i] = change
                share[i] = max(share[i], fabs(change) if probability > 0 else 0.0)
            for i in range(count):
                change = changes[k * count + i]
                changes[k * count + i] = costs[i] * state[k * stride + i] * change
                work[i] += changes[k * count + i] * change


def probabilities(const double[:, ::1] margins, double[:, ::1] out):
    """Class probabilities from margins, of which two classes have one column."""
    cdef Size i, k, rows = margins.shape[0], width = margins.shape[1]
    cdef const double* source = &margins[0, 0]
    cdef double* target = &out[0, 0]
    cdef double odds, total, top
    with nogil:
        if width == 1:
            for i in range(rows):
                odds = fc_exp(-fabs(source[i]))
                total = 1 / (1 + odds)
                target[2 * i] = (odds if source[i] > 0 else 1.0) * total
                target[2 * i + 1] = (1.0 if source[i] > 0 else odds) * total
        else:
            for i in range(rows):
                top = source[i * width]
                for k in range(1, width):
                    top = max(top, source[i * width + k])
                for k in range(width):
                    target[i * width + k] = source[i * width + k] - top
            for i in range(rows * width):
                target[i] = fc_exp(target[i])
            for i in range(rows):
                total = 0
                for k in range(width):
                    total += target[i * width + k]
                for k in range(width):
                    target[i * width + k] /= total
