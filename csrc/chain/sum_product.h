/* The element-wise steps of forward-backward, on rows whose width is a multiple of 4. */
#ifndef FC_SUM_PRODUCT_H
#define FC_SUM_PRODUCT_H
#include "lanes.h"

FC_INLINE double fc_lane_sum(fc_lanes v) {
    double lanes[FC_LANES], sum = 0;
    fc_store(lanes, v);
    for (int k = 0; k < FC_LANES; k++) sum += lanes[k];
    return sum;
}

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
#endif
