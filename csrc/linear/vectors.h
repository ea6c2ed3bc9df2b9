/* Dot products and scaled sums on four vectors at a time, which share their loads. */
#include "vecmath.h"

static inline double fc_inner(const double *a, const double *b, ptrdiff_t n) {
    double sum = 0;
    FC_SIMD_SUM(sum)
    for (ptrdiff_t i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

static inline double fc_total(const double *a, ptrdiff_t n) {
    double sum = 0;
    FC_SIMD_SUM(sum)
    for (ptrdiff_t i = 0; i < n; i++) sum += a[i];
    return sum;
}

static inline double fc_mixed_inner(const float *a, const double *b, ptrdiff_t n) {
    double sum = 0;
    FC_SIMD_SUM(sum)
    for (ptrdiff_t i = 0; i < n; i++) sum += a[i] * b[i];
    return sum;
}

/* The largest magnitude. */
static inline double fc_largest(const double *a, ptrdiff_t n) {
    double top = 0;
    FC_SIMD_MAX(top)
    for (ptrdiff_t i = 0; i < n; i++) top = fabs(a[i]) > top ? fabs(a[i]) : top;
    return top;
}

#if defined(__GNUC__)
#if defined(__AVX__)
#define FC_WIDTH 4
#else
#define FC_WIDTH 2
#endif
typedef double fc_pack __attribute__((vector_size(8 * FC_WIDTH), aligned(8), may_alias));
#define FC_PACK_SUM(p) (FC_WIDTH == 4 ? (p[0] + p[FC_WIDTH / 2]) + (p[1] + p[FC_WIDTH - 1]) : p[0] + p[1])
#else
#define FC_WIDTH 1
typedef double fc_pack;
#define FC_PACK_SUM(p) (p)
#endif
#define FC_AT(pointer) (*(fc_pack *)(pointer))

/* out[k] += a[k*stride ...] . v for k < 4, prefetching the values `ahead` places on. */
FC_INLINE void fc_inner4(const double *a, ptrdiff_t stride, const double *v, ptrdiff_t n,
                         double *out, ptrdiff_t ahead) {
    const double *b = a + stride, *c = b + stride, *d = c + stride;
    fc_pack sa = {0}, sb = {0}, sc = {0}, sd = {0};
    ptrdiff_t i = 0;
    for (; i + FC_WIDTH <= n; i += FC_WIDTH) {
        fc_pack shared = FC_AT(v + i);
        fc_prefetch(a + ahead + i), fc_prefetch(b + ahead + i);
        fc_prefetch(c + ahead + i), fc_prefetch(d + ahead + i);
        sa += FC_AT(a + i) * shared, sb += FC_AT(b + i) * shared;
        sc += FC_AT(c + i) * shared, sd += FC_AT(d + i) * shared;
    }
    double ta = FC_PACK_SUM(sa), tb = FC_PACK_SUM(sb), tc = FC_PACK_SUM(sc), td = FC_PACK_SUM(sd);
    for (int tail = 1; tail < FC_WIDTH && i < n; tail++, i++)
        ta += a[i] * v[i], tb += b[i] * v[i], tc += c[i] * v[i], td += d[i] * v[i];
    out[0] += ta, out[1] += tb, out[2] += tc, out[3] += td;
}

/* out += sum of factors[k] * a[k*stride ...] for k < 4, prefetching likewise. */
FC_INLINE void fc_combine4(const double *a, ptrdiff_t stride, const double *factors, ptrdiff_t n,
                           double *out, ptrdiff_t ahead) {
    const double *b = a + stride, *c = b + stride, *d = c + stride;
    const double fa = factors[0], fb = factors[1], fc = factors[2], fd = factors[3];
    ptrdiff_t i = 0;
    for (; i + FC_WIDTH <= n; i += FC_WIDTH) {
        fc_prefetch(a + ahead + i), fc_prefetch(b + ahead + i);
        fc_prefetch(c + ahead + i), fc_prefetch(d + ahead + i);
        FC_AT(out + i) += (FC_AT(a + i) * fa + FC_AT(b + i) * fb) + (FC_AT(c + i) * fc + FC_AT(d + i) * fd);
    }
    for (int tail = 1; tail < FC_WIDTH && i < n; tail++, i++)
        out[i] += (a[i] * fa + b[i] * fb) + (c[i] * fc + d[i] * fd);
}

/* out += factor * a, for short vectors: no alias check and no peeling. */
FC_INLINE void fc_add_scaled(double factor, const double *a, ptrdiff_t n, double *out) {
    ptrdiff_t i = 0;
    for (; i + FC_WIDTH <= n; i += FC_WIDTH) FC_AT(out + i) += FC_AT(a + i) * factor;
    for (int tail = 1; tail < FC_WIDTH && i < n; tail++, i++) out[i] += a[i] * factor;
}
