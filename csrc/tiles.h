/* Products of a tile of X with a few vectors, in registers and without BLAS's packing. */
#ifndef FC_TILES_H
#define FC_TILES_H
#include "lanes.h"

#if defined(__GNUC__)
typedef float fc_single_lanes __attribute__((vector_size(8 * FC_LANES)));
#else
typedef float fc_single_lanes;
#endif

/* So many steps of a sum keep their part of the vectors in the first cache. */
#define FC_DEPTH 128

#define FC_PANEL(name, m, n)                                                                 \
    name##_panel(x + j * down, across, down, count, steps, vectors + j * stride + k, stride, \
                 width - k, out + k, width, ahead, end, m, n)

/* out[i·width + k] += the sum over j < depth of x[i·across + j·down]·vectors[j·stride + k], for
   i < count and k < width. It reads i up to a multiple of 8, and k up to a whole vector.
   Meanwhile it prefetches memory from `ahead` towards `end`, and returns how far it came.
   A panel keeps m values of i by n vectors of k in registers. */
#define FC_MULTIPLY(name, Real, Lanes)                                                             \
    FC_INLINE Lanes name##_load(const Real *from) {                                                \
        Lanes v;                                                                                   \
        memcpy(&v, from, sizeof v);                                                                \
        return v;                                                                                  \
    }                                                                                              \
    FC_INLINE const char *name##_panel(                                                            \
        const Real *x, ptrdiff_t across, ptrdiff_t down, ptrdiff_t count, ptrdiff_t depth,         \
        const Real *vectors, ptrdiff_t stride, ptrdiff_t width, double *out, ptrdiff_t out_step,   \
        const char *ahead, const char *end, int m, int n) {                                        \
        enum { lanes = sizeof(Lanes) / sizeof(Real) };                                             \
        for (ptrdiff_t first = 0; first < count; first += m) {                                     \
            Lanes sum[12], term[3];                                                                \
            Real done[12 * lanes];                                                                 \
            const Real *at = x + first * across;                                                   \
            const ptrdiff_t pace = ahead < end ? 32 : 0;                                           \
            FC_EACH(m * n) sum[v] = (Lanes){0};                                                    \
            for (ptrdiff_t j = 0; j < depth; j++, at += down, ahead += pace) {                     \
                fc_prefetch(ahead);                                                                \
                FC_EACH(n) term[v] = name##_load(vectors + j * stride + v * lanes);                \
                for (int i = 0; i < m; i++) FC_EACH(n) sum[i * n + v] += at[i * across] * term[v]; \
            }                                                                                      \
            FC_EACH(m * n) {                                                                       \
                Lanes each = sum[v];                                                               \
                memcpy(done + v * lanes, &each, sizeof each);                                      \
            }                                                                                      \
            for (ptrdiff_t i = 0; i < m && first + i < count; i++)                                 \
                fc_add_run(done + i * n * lanes, sizeof(Real) == 4,                                \
                           width < n * lanes ? width : n * lanes, out + (first + i) * out_step);   \
        }                                                                                          \
        return ahead;                                                                              \
    }                                                                                              \
    static const char *name(const Real *x, ptrdiff_t across, ptrdiff_t down, ptrdiff_t count,      \
                            ptrdiff_t depth, const Real *vectors, ptrdiff_t stride,                \
                            ptrdiff_t width, double *out, const char *ahead, const char *end) {    \
        enum { lanes = sizeof(Lanes) / sizeof(Real) };                                             \
        for (ptrdiff_t j = 0; j < depth; j += FC_DEPTH)                                            \
            for (ptrdiff_t k = 0; k < width;) {                                                    \
                const ptrdiff_t steps = depth - j < FC_DEPTH ? depth - j : FC_DEPTH;               \
                const ptrdiff_t left = (width - k + lanes - 1) / lanes;                            \
                if (left == 1) ahead = FC_PANEL(name, 8, 1), k += lanes;                           \
                else if (left == 2 || left == 4) ahead = FC_PANEL(name, 4, 2), k += 2 * lanes;     \
                else ahead = FC_PANEL(name, 4, 3), k += 3 * lanes;                                 \
            }                                                                                      \
        return ahead;                                                                              \
    }

FC_INLINE void fc_add_run(const void *from, int single, ptrdiff_t n, double *to) {
    ptrdiff_t i = 0;
    for (; i + FC_LANES <= n; i += FC_LANES)
        fc_store(to + i, fc_load(to + i) + fc_load_real(from, i, single));
    FC_TAIL(i, n) to[i] += fc_real(from, i, single);
}

FC_MULTIPLY(fc_multiply, double, fc_lanes)
FC_MULTIPLY(fc_multiply_singles, float, fc_single_lanes)

/* Add the sums of w·x, w·x² and w·|x| over `count` rows to three rows of `out`, for the n standard
   columns x = (a − center)·unit. NULL weights are all 1. */
static void fc_add_moments(const void *a, int single, ptrdiff_t count, ptrdiff_t stride,
                           ptrdiff_t n, const double *center, const double *unit,
                           const double *weights, double *out, ptrdiff_t step, ptrdiff_t ahead) {
    ptrdiff_t i = 0;
    for (; i + FC_LANES <= n; i += FC_LANES) {
        fc_lanes sum[3] = {0}, shift = fc_load(center + i), scale = fc_load(unit + i);
        FC_EACH(count) {
            fc_lanes x = (FC_OF(v) - shift) * scale, weighted = weights ? weights[v] * x : x;
            FC_AHEAD(v);
            sum[0] += weighted, sum[1] += weighted * x, sum[2] += fc_larger(weighted, -weighted);
        }
        FC_EACH(3) fc_store(out + v * step + i, fc_load(out + v * step + i) + sum[v]);
    }
    FC_TAIL(i, n) {
        double sum[3] = {0};
        FC_EACH(count) {
            double x = (fc_real(a, v * stride + i, single) - center[i]) * unit[i];
            double weighted = weights ? weights[v] * x : x;
            sum[0] += weighted, sum[1] += weighted * x, sum[2] += fabs(weighted);
        }
        FC_EACH(3) out[v * step + i] += sum[v];
    }
}

/* row += the sum over j < count of values[j]·table[rows[j]], or `back`, table[rows[j]] +=
   values[j]·row. Rows of any `width` are taken up to a multiple of 4, where `row` holds zeros. */
static inline void fc_move_rows(double *row, double *table, ptrdiff_t width, const int32_t *rows,
                                const double *values, ptrdiff_t count, int back) {
#define FC_TILE(at, n)                                                        \
    (back ? fc_scatter_tile(table + at, row + at, width, rows, values, count, n) \
          : fc_gather_tile(row + at, row + at, table + at, width, rows, values, count, n))
    FC_TILES((width + 3) & ~3, FC_TILE)
#undef FC_TILE
}
#endif
