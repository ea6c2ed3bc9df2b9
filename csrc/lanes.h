/* The vector primitives of all kernels. A `width` is a multiple of 4; other lengths are free. */
#ifndef FC_LANES_H
#define FC_LANES_H
#include "vecmath.h"

#if defined(__GNUC__)
#if defined(__AVX__)
#include <immintrin.h>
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

/* The same from an array of float64, or of float32 if `single`. */
FC_INLINE double fc_real(const void *from, ptrdiff_t i, int single) {
    return single ? ((const float *)from)[i] : ((const double *)from)[i];
}

FC_INLINE fc_lanes fc_load_real(const void *from, ptrdiff_t i, int single) {
    if (!single) return fc_load((const double *)from + i);
    const float *at = (const float *)from + i;
#if FC_LANES == 4
    return _mm256_cvtps_pd(_mm_loadu_ps(at));
#elif FC_LANES == 2
    return (fc_lanes){at[0], at[1]};
#else
    return *at;
#endif
}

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

FC_INLINE double fc_lane_sum(fc_lanes v) {
#if FC_LANES == 4
    return (v[0] + v[2]) + (v[1] + v[3]);
#elif FC_LANES == 2
    return v[0] + v[1];
#else
    return v;
#endif
}

#define FC_EACH(n) for (int v = 0; v < (n); v++)
/* The rest of range(n) after the whole vectors. The bound keeps it from being vectorised again. */
#define FC_TAIL(i, n) for (int tail = 1; tail < FC_LANES && i < (n); tail++, i++)

/* Long vectors get four running sums, as one would wait on the latency of each addition. */
FC_INLINE double fc_dot(const double *x, const double *y, ptrdiff_t n) {
    fc_lanes all = {0};
    ptrdiff_t i = 0;
    if (n >= 4 * FC_LANES) {
        fc_lanes sum[4] = {0};
        for (; i + 4 * FC_LANES <= n; i += 4 * FC_LANES)
            FC_EACH(4) sum[v] += fc_load(x + i + v * FC_LANES) * fc_load(y + i + v * FC_LANES);
        all = (sum[0] + sum[1]) + (sum[2] + sum[3]);
    }
    for (; i + FC_LANES <= n; i += FC_LANES) all += fc_load(x + i) * fc_load(y + i);
    double total = fc_lane_sum(all);
    FC_TAIL(i, n) total += x[i] * y[i];
    return total;
}

static inline double fc_total(const double *a, ptrdiff_t n) {
    double sum = 0;
    FC_SIMD_SUM(sum)
    for (ptrdiff_t i = 0; i < n; i++) sum += a[i];
    return sum;
}

static inline double fc_top(const double *a, ptrdiff_t n) {
    fc_lanes tops = (fc_lanes){0} + a[0];
    double each[FC_LANES], top = a[0];
    ptrdiff_t i = 0;
    for (; i + FC_LANES <= n; i += FC_LANES) tops = fc_larger(tops, fc_load(a + i));
    fc_store(each, tops);
    FC_EACH(FC_LANES) top = each[v] > top ? each[v] : top;
    FC_TAIL(i, n) top = a[i] > top ? a[i] : top;
    return top;
}

/* The largest magnitude. */
static inline double fc_largest(const double *a, ptrdiff_t n) {
    double top = 0;
    FC_SIMD_MAX(top)
    for (ptrdiff_t i = 0; i < n; i++) top = fabs(a[i]) > top ? fabs(a[i]) : top;
    return top;
}

/* y += a * x over the whole vectors in range(n), whose end is returned. */
FC_INLINE ptrdiff_t fc_add_row(double *y, double a, const double *x, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + FC_LANES <= n; i += FC_LANES) fc_store(y + i, fc_load(y + i) + a * fc_load(x + i));
    return i;
}

/* The same over all of range(n). It suits short vectors: no alias check and no peeling. */
FC_INLINE void fc_add_scaled(double a, const double *x, ptrdiff_t n, double *y) {
    ptrdiff_t i = fc_add_row(y, a, x, n);
    FC_TAIL(i, n) y[i] += a * x[i];
}

/* Vector v of `a`, of float32 if `single`, from place i. The values `ahead` places on are fetched. */
#define FC_OF(v) fc_load_real(a, (v) * stride + i, single)
#define FC_AHEAD(v) fc_prefetch((const char *)a + ((v) * stride + i + ahead) * (single ? 4 : 8))

/* out[v] += a[v*stride ...] . x for v < count, which is at most 4. */
FC_INLINE void fc_dots(const void *a, int single, int count, ptrdiff_t stride, const double *x,
                       ptrdiff_t n, double *out, ptrdiff_t ahead) {
    fc_lanes even[4] = {0}, odd[4] = {0};
    ptrdiff_t i = 0;
    while (i + 2 * FC_LANES <= n) {
        FC_EACH(count) FC_AHEAD(v), even[v] += FC_OF(v) * fc_load(x + i);
        i += FC_LANES;
        FC_EACH(count) odd[v] += FC_OF(v) * fc_load(x + i);
        i += FC_LANES;
    }
    if (i + FC_LANES <= n) {
        FC_EACH(count) FC_AHEAD(v), even[v] += FC_OF(v) * fc_load(x + i);
        i += FC_LANES;
    }
    double total[4];
    FC_EACH(count) total[v] = fc_lane_sum(even[v] + odd[v]);
    FC_TAIL(i, n) FC_EACH(count) total[v] += fc_real(a, v * stride + i, single) * x[i];
    FC_EACH(count) out[v] += total[v];
}

/* out += the sum of factors[v] * a[v*stride ...] over the same v. */
FC_INLINE void fc_combine(const void *a, int single, int count, ptrdiff_t stride,
                          const double *factors, ptrdiff_t n, double *out, ptrdiff_t ahead) {
    double factor[4];
    ptrdiff_t i = 0;
    FC_EACH(count) factor[v] = factors[v];
    for (; i + FC_LANES <= n; i += FC_LANES) {
        fc_lanes sum = fc_load(out + i);
        FC_EACH(count) FC_AHEAD(v), sum += FC_OF(v) * factor[v];
        fc_store(out + i, sum);
    }
    FC_TAIL(i, n) FC_EACH(count) out[i] += fc_real(a, v * stride + i, single) * factor[v];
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

/* Compilers turn this into one instruction where there is one. */
FC_INLINE uint32_t fc_count_bits(uint32_t bits) {
    bits -= (bits >> 1) & 0x55555555u;
    bits = (bits & 0x33333333u) + ((bits >> 2) & 0x33333333u);
    return (((bits + (bits >> 4)) & 0x0F0F0F0Fu) * 0x01010101u) >> 24;
}
#endif
