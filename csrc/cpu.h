/* Whether this CPU and its operating system can run the x86-64-v3 build. */
#if defined(_M_X64)
#include <intrin.h>
static int fc_cpu_has_v3(void) {
    const int fma_movbe_osxsave_avx_f16c = 1 << 12 | 1 << 22 | 1 << 27 | 1 << 28 | 1 << 29;
    const int bmi1_avx2_bmi2 = 1 << 3 | 1 << 5 | 1 << 8;
    int basic[4], extended[4];
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    return (basic[2] & fma_movbe_osxsave_avx_f16c) == fma_movbe_osxsave_avx_f16c
        && (extended[1] & bmi1_avx2_bmi2) == bmi1_avx2_bmi2 && (_xgetbv(0) & 6) == 6;
}
#elif defined(__x86_64__)
static int fc_cpu_has_v3(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")
        && __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}
#else
static int fc_cpu_has_v3(void) { return 0; }
#endif
