// Which kernel sets this CPU can run.
#include <sys/auxv.h>

#include "workers/kernels/cpu/kernel_set.h"

const KernelSet *kernel_set_available(int index) {
    const KernelSet *sets[5];
    int count = 0;
#ifdef __x86_64__
    // Every CPU with AVX2 and FMA also has F16C, which not every compiler can ask about.
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = avx2 && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                  __builtin_cpu_supports("avx512vl");
    bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    if (vnni && __builtin_cpu_supports("avx512bf16")) sets[count++] = &KERNELS_AVX512BF16;
    if (vnni) sets[count++] = &KERNELS_AVX512VNNI;
    if (avx512) sets[count++] = &KERNELS_AVX512;
    if (avx2) sets[count++] = &KERNELS_AVX2;
#elif defined(__aarch64__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) sets[count++] = &KERNELS_NEONDOT;
    sets[count++] = &KERNELS_NEON;
#endif
    sets[count++] = &KERNELS_PORTABLE;
    return index < count ? sets[index] : NULL;
}
