/* Branch-free exp and log that compilers vectorise inside `omp simd` loops. */
#ifndef FC_VECMATH_H
#define FC_VECMATH_H
#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(_MSC_VER)
#define FC_INLINE static __forceinline
#define FC_SIMD
#define FC_SIMD_SUM(...)
#define FC_SIMD_MAX(...)
#define fc_prefetch(address) ((void)0)
#else
#define FC_INLINE static inline __attribute__((always_inline))
#define FC_PRAGMA(...) _Pragma(#__VA_ARGS__)
#define FC_SIMD FC_PRAGMA(omp simd)
#define FC_SIMD_SUM(...) FC_PRAGMA(omp simd reduction(+ : __VA_ARGS__))
#define FC_SIMD_MAX(...) FC_PRAGMA(omp simd reduction(max : __VA_ARGS__))
#define fc_prefetch(address) __builtin_prefetch(address)
#endif

FC_INLINE uint64_t fc_bits(double x) { uint64_t u; memcpy(&u, &x, 8); return u; }
FC_INLINE double fc_from_bits(uint64_t u) { double x; memcpy(&x, &u, 8); return x; }

/* exp(x) for x <= 709, within 2 ulp; 0 below -708, so never subnormal. NaN stays NaN. */
FC_INLINE double fc_exp(double x) {
    const double round_to_integer = 6755399441055744.0; /* 1.5 * 2^52 */
    double shifted = x * 1.4426950408889634 + round_to_integer;
    double k = shifted - round_to_integer;
    double r = (x - k * 0.6931471803691238) - k * 1.9082149292705877e-10;
    double r2 = r * r, r4 = r2 * r2;
    /* Taylor series to r^13, in Estrin's order for a short dependency chain. */
    double low = (1.0 / 2 + r * (1.0 / 6)) + r2 * (1.0 / 24 + r * (1.0 / 120));
    double mid = (1.0 / 720 + r * (1.0 / 5040)) + r2 * (1.0 / 40320 + r * (1.0 / 362880));
    double high = (1.0 / 3628800 + r * (1.0 / 39916800))
        + r2 * (1.0 / 479001600 + r * (1.0 / 6227020800));
    double series = 1.0 + (r + r2 * (low + r4 * (mid + r4 * high)));
    double power = fc_from_bits(x < -708.0 ? 0 : (fc_bits(shifted) + 1023) << 52);
    return x < -708.0 ? 0.0 : series * power;
}

/* log((1 + s) / (1 - s)) for |s| <= 0.1716. */
FC_INLINE double fc_twice_atanh(double s) {
    double z = s * s, z2 = z * z, z4 = z2 * z2;
    double low = (1.0 / 3 + z * (1.0 / 5)) + z2 * (1.0 / 7 + z * (1.0 / 9));
    double high = (1.0 / 11 + z * (1.0 / 13)) + z2 * (1.0 / 15 + z * (1.0 / 17));
    return 2.0 * s + 2.0 * s * z * (low + z4 * (high + z4 * (1.0 / 19)));
}

/* log(1 + x) for finite x >= 0, to full relative precision however small x is. */
FC_INLINE double fc_log1p(double x) {
    /* 1 + x = 2^k * m with m in [sqrt(1/2), sqrt(2)), and (m - 1)/(m + 1) is taken from x. */
    uint64_t biased = (fc_bits(1.0 + x) + 0x00095f619980c433ULL) >> 52;
    double power = fc_from_bits(biased << 52);
    double k = fc_from_bits(biased | 0x4330000000000000ULL) - (4503599627370496.0 + 1023.0);
    return k * 0.6931471805599453 + fc_twice_atanh((x + (1.0 - power)) / (x + (1.0 + power)));
}

/* x[i] = exp(x[i]). */
static inline void fc_exp_inplace(double *x, ptrdiff_t n) {
    FC_SIMD
    for (ptrdiff_t i = 0; i < n; i++) x[i] = fc_exp(x[i]);
}
#endif
