#include "tests/bench/ceiling.h"

#include <string.h>
#include <uv.h>

#include "workers/kernels/cpu/kernel_set.h"

enum { CHAINS = 12, ROUNDS = 50000, TASKS_PER_SECOND = 10000, READ_TASK_BYTES = 1 << 20 };

static double seconds_for(Pool *pool, Tasks tasks) {
    double start = now_seconds();
    pool_run(pool, (int)uv_available_parallelism(), tasks);
    return now_seconds() - start;
}

#ifdef __x86_64__
// Registers 0 to 11 accumulate the product of 14 and 15.
#define SPIN(instruction, prefix)                                                                                    \
    __asm__ volatile("vzeroall\n mov %0, %%eax\n .p2align 6\n1:\n.irp chain,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction \
                     " %%" prefix "14, %%" prefix "15, %%" prefix "\\chain\n.endr\n dec %%eax\n jnz 1b\n vzeroupper" \
                     :                                                                                               \
                     : "i"(ROUNDS)                                                                                   \
                     : "rax", "cc")

static void spin(const void *products, int task, int thread) {
    (void)task, (void)thread;
    switch (*(const int *)products) {
    case 32: SPIN("vdpbf16ps", "zmm"); break;
    case 16: SPIN("vfmadd231ps", "zmm"); break;
    default: SPIN("vfmadd231ps", "ymm");
    }
}

double arithmetic_ceiling(Pool *pool, const char *kernel_set, double seconds) {
    if (!kernel_set_named("avx2")) return 0;
    int products = strcmp(kernel_set, "avx512bf16") == 0 ? 32 : strcmp(kernel_set, "avx512") == 0 ? 16 : 8;
    int count = (int)(seconds * TASKS_PER_SECOND * uv_available_parallelism());
    return 2e-9 * ROUNDS * CHAINS * products * count /
           seconds_for(pool, (Tasks){.run = spin, .context = &products, .count = count});
}

#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
double arithmetic_ceiling(Pool *pool, const char *kernel_set, double seconds) {
    (void)pool, (void)kernel_set, (void)seconds;
    return 0;
}

#define WIDEST_VECTORS
#endif

// Four streams at once, which is faster than one.
WIDEST_VECTORS static void read_some(const void *bytes, int task, int thread) {
    (void)thread;
    typedef int Line __attribute__((vector_size(64), aligned(1), may_alias));
    enum { QUARTER = READ_TASK_BYTES / sizeof(Line) / 4 };
    const Line *lines = (const Line *)bytes + (size_t)task * 4 * QUARTER;
    Line sum = {0};
    for (int i = 0; i < QUARTER; i++)
        sum ^= lines[i] ^ lines[QUARTER + i] ^ lines[2 * QUARTER + i] ^ lines[3 * QUARTER + i];
    __asm__ volatile("" : : "m"(sum));
}

double memory_ceiling(Pool *pool, const void *bytes, size_t size) {
    return 1e-9 * (double)size /
           seconds_for(pool, (Tasks){.run = read_some, .context = bytes, .count = (int)(size / READ_TASK_BYTES)});
}
