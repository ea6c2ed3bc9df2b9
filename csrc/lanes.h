/* Sums and maxima over rows of a table whose width is a multiple of 4, held in registers. */
#ifndef FC_LANES_H
#define FC_LANES_H
#include "vecmath.h"

#if defined(__GNUC__)
#if defined(__AVX__)
#define FC_LANES 4
#else
#define FC_LANES 2
#endif
typedef double fc_lanes __attribute__((vector_size(8 * FC_LANES)));
#else
#define FC_LANES 1
typedef double fc_lanes;
#endif

FC_INLINE fc_lanes fc_load(const double *from) { fc_lanes v; memcpy(&v, from, sizeof v); return v; }
FC_INLINE void fc_store(double *to, fc_lanes v) { memcpy(to, &v, sizeof v); }

FC_INLINE fc_lanes fc_larger(fc_lanes a, fc_lanes b) {
#if FC_LANES == 4
    return __builtin_ia32_maxpd256(a, b);
#elif FC_LANES == 2 && defined(__SSE2__)
    return __builtin_ia32_maxpd(a, b);
#elif FC_LANES == 2
    return (fc_lanes){a[0] > b[0] ? a[0] : b[0], a[1] > b[1] ? a[1] : b[1]};
#else
    return a > b ? a : b;
#endif
}

/* Run TILE(at, n) over the columns, with n a constant count of vectors that fits the registers. */
#define FC_TILES(width, TILE)                                  \
    for (ptrdiff_t at = 0; at < (width); at += 8 * FC_LANES) { \
        switch (((width) - at) / FC_LANES) {                   \
        case 1: TILE(at, 1); break;                            \
        case 2: TILE(at, 2); break;                            \
        case 3: TILE(at, 3); break;                            \
        case 4: TILE(at, 4); break;                            \
        case 5: TILE(at, 5); break;                            \
        case 6: TILE(at, 6); break;                            \
        case 7: TILE(at, 7); break;                            \
        default: TILE(at, 8);                                  \
        }                                                      \
    }
#define FC_EACH(n) for (int v = 0; v < (n); v++)

FC_INLINE void fc_gather_tile(double *out, const double *base, const double *table,
                              ptrdiff_t stride, const int32_t *rows, const double *values,
                              ptrdiff_t count, int n) {
    fc_lanes sum[8];
    FC_EACH(n) sum[v] = fc_load(base + v * FC_LANES);
    if (values)
        for (ptrdiff_t j = 0; j < count; j++)
            FC_EACH(n) sum[v] += values[j] * fc_load(table + rows[j] * stride + v * FC_LANES);
    else
        for (ptrdiff_t j = 0; j < count; j++)
            FC_EACH(n) sum[v] += fc_load(table + rows[j] * stride + v * FC_LANES);
    FC_EACH(n) fc_store(out + v * FC_LANES, sum[v]);
}

/* out = base + sum_j values[j] * table[rows[j]]. NULL values are all 1. */
static inline void fc_gather_rows(double *out, const double *base, const double *table,
                                  ptrdiff_t width, const int32_t *rows, const double *values,
                                  ptrdiff_t count) {
#define FC_TILE(at, n) fc_gather_tile(out + at, base + at, table + at, width, rows, values, count, n)
    FC_TILES(width, FC_TILE)
#undef FC_TILE
}

FC_INLINE void fc_scatter_tile(double *table, const double *row, ptrdiff_t stride,
                               const int32_t *rows, const double *values, ptrdiff_t count, int n) {
    fc_lanes term[8];
    FC_EACH(n) term[v] = fc_load(row + v * FC_LANES);
    for (ptrdiff_t j = 0; j < count; j++) {
        double *to = table + rows[j] * stride, value = values ? values[j] : 1.0;
        FC_EACH(n) fc_store(to + v * FC_LANES, fc_load(to + v * FC_LANES) + value * term[v]);
    }
}

/* table[rows[j]] += values[j] * row. NULL values are all 1. */
static inline void fc_scatter_rows(double *table, const double *row, ptrdiff_t width,
                                   const int32_t *rows, const double *values, ptrdiff_t count) {
#define FC_TILE(at, n) fc_scatter_tile(table + at, row + at, width, rows, values, count, n)
    FC_TILES(width, FC_TILE)
#undef FC_TILE
}

/* The same two, for rows that start at table + slots[j]. */
static inline void fc_gather_slots(double *out, const double *table, ptrdiff_t width,
                                   const int32_t *slots, const double *values, ptrdiff_t count) {
#define FC_TILE(at, n) fc_gather_tile(out + at, out + at, table + at, 1, slots, values, count, n)
    FC_TILES(width, FC_TILE)
#undef FC_TILE
}

static inline void fc_scatter_slots(double *table, const double *row, ptrdiff_t width,
                                    const int32_t *slots, const double *values, ptrdiff_t count) {
#define FC_TILE(at, n) fc_scatter_tile(table + at, row + at, 1, slots, values, count, n)
    FC_TILES(width, FC_TILE)
#undef FC_TILE
}

FC_INLINE void fc_max_plus_tile(double *out, const double *base, const double *from,
                                const double *table, ptrdiff_t stride, ptrdiff_t count, int n) {
    fc_lanes best[8];
    FC_EACH(n) best[v] = from[0] + fc_load(table + v * FC_LANES);
    for (ptrdiff_t j = 1; j < count; j++)
        FC_EACH(n) best[v] = fc_larger(best[v], from[j] + fc_load(table + j * stride + v * FC_LANES));
    FC_EACH(n) fc_store(out + v * FC_LANES, best[v] + fc_load(base + v * FC_LANES));
}

/* out[k] = base[k] + max over j < count of (from[j] + table[j][k]), for count >= 1. */
static inline void fc_max_plus(double *out, const double *base, const double *from,
                               const double *table, ptrdiff_t width, ptrdiff_t count) {
#define FC_TILE(at, n) fc_max_plus_tile(out + at, base + at, from, table + at, width, count, n)
    FC_TILES(width, FC_TILE)
#undef FC_TILE
}

/* Four running sums, as one would wait on the latency of each addition. */
static inline double fc_dot(const double *x, const double *y, ptrdiff_t count) {
    fc_lanes sum[4] = {0};
    double lanes[FC_LANES], total = 0.0;
    ptrdiff_t j = 0;
    for (; j + 4 * FC_LANES <= count; j += 4 * FC_LANES)
        FC_EACH(4) sum[v] += fc_load(x + j + v * FC_LANES) * fc_load(y + j + v * FC_LANES);
    for (; j < count; j++) total += x[j] * y[j];
    fc_store(lanes, (sum[0] + sum[1]) + (sum[2] + sum[3]));
    FC_EACH(FC_LANES) total += lanes[v];
    return total;
}

/* Compilers turn this into one instruction where there is one. */
FC_INLINE uint32_t fc_count_bits(uint32_t bits) {
    bits -= (bits >> 1) & 0x55555555u;
    bits = (bits & 0x33333333u) + ((bits >> 2) & 0x33333333u);
    return (((bits + (bits >> 4)) & 0x0F0F0F0Fu) * 0x01010101u) >> 24;
}

/* y += a * x. */
FC_INLINE void fc_add_row(double *y, double a, const double *x, ptrdiff_t width) {
    for (ptrdiff_t k = 0; k < width; k += FC_LANES)
        fc_store(y + k, fc_load(y + k) + a * fc_load(x + k));
}
#endif
