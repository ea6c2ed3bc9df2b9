/* The element-wise steps of the CRF, on rows whose width is a multiple of 4. */
#ifndef FC_SUM_PRODUCT_H
#define FC_SUM_PRODUCT_H
#include "lanes.h"

/* out = row - max(row). Returns the maximum. */
FC_INLINE double fc_subtract_max(double *out, const double *row, ptrdiff_t width) {
    fc_lanes best = fc_load(row);
    for (ptrdiff_t k = FC_LANES; k < width; k += FC_LANES) best = fc_larger(best, fc_load(row + k));
    double lanes[FC_LANES];
    fc_store(lanes, best);
    double top = lanes[0];
    for (int k = 1; k < FC_LANES; k++) top = lanes[k] > top ? lanes[k] : top;
    for (ptrdiff_t k = 0; k < width; k += FC_LANES) fc_store(out + k, fc_load(row + k) - top);
    return top;
}

/* e *= scale, then a = a * e + lift. Returns the sum of a. */
FC_INLINE double fc_forward_row(double *a, double *e, double scale, double lift, ptrdiff_t width) {
    fc_lanes sum = {0};
    for (ptrdiff_t k = 0; k < width; k += FC_LANES) {
        fc_lanes scaled = fc_load(e + k) * scale, next = fc_load(a + k) * scaled + lift;
        fc_store(e + k, scaled);
        fc_store(a + k, next);
        sum += next;
    }
    return fc_lane_sum(sum);
}

/* e *= b, then b *= a. Returns the sum that b had. */
FC_INLINE double fc_backward_row(double *b, double *e, const double *a, ptrdiff_t width) {
    fc_lanes sum = {0};
    for (ptrdiff_t k = 0; k < width; k += FC_LANES) {
        fc_lanes back = fc_load(b + k);
        fc_store(e + k, fc_load(e + k) * back);
        fc_store(b + k, fc_load(a + k) * back);
        sum += back;
    }
    return fc_lane_sum(sum);
}

/* x *= scale, with entries below `least` set to 0 first. */
static inline void fc_flush_and_scale(double *x, double least, double scale, ptrdiff_t n) {
    FC_SIMD
    for (ptrdiff_t i = 0; i < n; i++) x[i] = x[i] < least ? 0.0 : x[i] * scale;
}

/* The sum of a row. */
FC_INLINE double fc_row_sum(const double *row, ptrdiff_t width) {
    fc_lanes sum = {0};
    for (ptrdiff_t k = 0; k < width; k += FC_LANES) sum += fc_load(row + k);
    return fc_lane_sum(sum);
}

/* v += move and theta = soft(v, l1) / l2; with l1 = 0 they are one array. Returns theta^2's gain. */
FC_INLINE double fc_move_one(double *v, double *theta, double move, double l1, double inverse_l2) {
    double old = *theta, next = *v + move;
    *v = next;
    if (l1 != 0) {
        double held = next < -l1 ? -l1 : next;
        *theta = next = (next - (held > l1 ? l1 : held)) * inverse_l2;
    }
    return (next - old) * (next + old);
}

/* 0 for each negative label, and 1 for the others. */
FC_INLINE fc_lanes fc_is_open(const int32_t *labels) {
#if FC_LANES == 4
    int32_t four __attribute__((vector_size(16)));
    memcpy(&four, labels, sizeof four);
    return __builtin_convertvector((four >= 0) & 1, fc_lanes);
#elif FC_LANES == 2
    return (fc_lanes){labels[0] >= 0, labels[1] >= 0};
#else
    return labels[0] >= 0;
#endif
}

/* fc_move_one for the moves scale * row, in the open slots; NULL slot_labels opens all. */
FC_INLINE void fc_move_row(double *v, double *theta, const double *row, double scale,
                           const int32_t *slot_labels, double l1, double inverse_l2,
                           double *growth, ptrdiff_t width) {
    const fc_lanes zero = {0};
    for (ptrdiff_t k = 0; k < width; k += FC_LANES) {
        fc_lanes move = fc_load(row + k) * scale, old = fc_load(theta + k);
        if (slot_labels) move *= fc_is_open(slot_labels + k);
        fc_lanes next = fc_load(v + k) + move;
        fc_store(v + k, next);
        if (l1 != 0) {
            next = (fc_larger(next - l1, zero) - fc_larger(-l1 - next, zero)) * inverse_l2;
            fc_store(theta + k, next);
        }
        fc_store(growth + k, fc_load(growth + k) + (next - old) * (next + old));
    }
}
#endif
