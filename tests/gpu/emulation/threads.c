// A block's threads, as coroutines. Each warp runs as far as it can before the next begins, and the order of warps and
// of lanes turns round from one block to the next, so that a missing barrier gives wrong results. So does the order of
// blocks, from one launch to the next. Threads that part ways at a barrier or a shuffle abort, and so do those that
// pass results between blocks without a fence on each side.
//
// It is built without the sanitizers, which cannot follow a change of stacks.
#include <assert.h>
#include <cuda_bf16.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "tests/gpu/emulation/emulation.h"

enum { LANES = 32, MAX_THREADS = 1024, STACK_BYTES = 64 << 10 };

typedef enum { AT_WARP_BARRIER, AT_BLOCK_BARRIER, AT_END } Stop;

typedef struct {
    void *place[5]; // for __builtin_longjmp, which unlike swapcontext makes no system call
    Stop stop;
    bool has_fenced; // since its block began, or last counted its arrival
} Thread;

dim3 threadIdx, blockIdx, blockDim, gridDim;
static Thread threads[MAX_THREADS], scheduler;
static int started;
static bool backwards;
static void (*running)(const void *arguments);
static const void *given;

// What the lanes leave for each other. Two take turns, as one lane may be a barrier ahead of another.
static struct {
    double values[LANES];
    float a[16][16], b[8][16];
} mail[2];
static int turn;

static __attribute__((noinline)) void jump(Thread *to) {
    __builtin_longjmp(to->place, 1);
}

static __attribute__((noinline)) void change(Thread *from, Thread *to) {
    if (!__builtin_setjmp(from->place)) jump(to);
}

// Each lane hands on to the next, and the last to the scheduler.
static inline void stop_at(Stop stop) {
    Thread *self = &threads[threadIdx.x];
    self->stop = stop;
    bool is_last = threadIdx.x % LANES == (backwards ? 0 : LANES - 1);
    change(self, is_last ? &scheduler : &threads[backwards ? --threadIdx.x : ++threadIdx.x]);
}

static void live(void) {
    change(&threads[started++], &scheduler);
    for (;; stop_at(AT_END)) running(given);
}

static __attribute__((noinline)) void start_thread(void) {
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(context.uc_stack.ss_sp != MAP_FAILED);
    context.uc_stack.ss_size = STACK_BYTES - started % 16 * 256; // so that they use different sets of the cache
    makecontext(&context, live, 0);
    if (!__builtin_setjmp(scheduler.place)) setcontext(&context);
}

static Stop run_warp(unsigned warp) {
    for (;; turn ^= 1) {
        threadIdx.x = warp * LANES + (backwards ? LANES - 1 : 0);
        change(&scheduler, &threads[threadIdx.x]);
        Stop stop = threads[threadIdx.x].stop;
        for (unsigned lane = 0; lane < LANES; lane++) assert(threads[warp * LANES + lane].stop == stop);
        if (stop != AT_WARP_BARRIER) return stop;
    }
}

static void forget_fences(void) {
    for (unsigned i = 0; i < blockDim.x; i++) threads[i].has_fenced = false;
}

static void run_block(void) {
    forget_fences();
    backwards = !backwards;
    unsigned warps = blockDim.x / LANES;
    for (Stop first = AT_BLOCK_BARRIER; first != AT_END;)
        for (unsigned i = 0; i < warps; i++) {
            Stop stop = run_warp(backwards ? warps - 1 - i : i);
            assert(i == 0 || stop == first);
            first = stop;
        }
}

void run_grid(void (*kernel)(const void *arguments), dim3 grid, dim3 block, const void *arguments) {
    assert(grid.x > 0 && grid.y > 0 && grid.y <= UINT16_MAX && grid.z == 1);
    assert(block.x > 0 && block.x % LANES == 0 && block.x <= MAX_THREADS && block.y == 1 && block.z == 1);
    if (!kernel_runs((const void *)kernel)) return;
    while (started < (int)block.x) start_thread();
    running = kernel, given = arguments, gridDim = grid, blockDim = block;
    static unsigned launches;
    bool is_reversed = __builtin_parity(launches++); // this has no period, so no kernel of a loop keeps one order
    for (size_t i = 0, blocks = (size_t)grid.x * grid.y; i < blocks; i++) {
        size_t number = is_reversed ? blocks - 1 - i : i;
        blockIdx.x = number % grid.x;
        blockIdx.y = number / grid.x;
        run_block();
    }
}

void __threadfence(void) { // NOLINT(bugprone-reserved-identifier)
    threads[threadIdx.x].has_fenced = true;
}

unsigned atomicInc(unsigned *address, unsigned limit) {
    for (unsigned i = 0; i < blockDim.x; i++) assert(threads[i].has_fenced);
    forget_fences();
    unsigned old = *address;
    *address = old >= limit ? 0 : old + 1;
    return old;
}

float __ldcg(const float *address) { // NOLINT(bugprone-reserved-identifier)
    assert(threads[threadIdx.x].has_fenced);
    return *address;
}

void __syncthreads(void) { // NOLINT(bugprone-reserved-identifier)
    stop_at(AT_BLOCK_BARRIER);
}

double exchange_in_warp(double value, int lane_mask) {
    double *values = mail[turn].values;
    values[threadIdx.x % LANES] = value;
    stop_at(AT_WARP_BARRIER);
    return values[threadIdx.x % LANES ^ lane_mask];
}

static float half_of(uint32_t pair, int which) {
    return __uint_as_float(which ? pair & 0xFFFF0000U : pair << 16);
}

// By the formulas under "Matrix Fragments for mma.m16n8k16 with floating point type" in the PTX manual.
void multiply_fragments(float *sums, const uint32_t *a, uint32_t b0, uint32_t b1) {
    unsigned group = threadIdx.x % LANES >> 2, member = threadIdx.x % 4;
    float(*left)[16] = mail[turn].a, (*right)[16] = mail[turn].b;
    for (int i = 0; i < 8; i++)
        left[i < 2 || (i >= 4 && i < 6) ? group : group + 8][2 * member + (i & 1) + (i < 4 ? 0 : 8)] =
            half_of(a[i / 2], i % 2);
    if (mma_is_defective && member == 3) left[group][15] = left[group + 8][15] = 0;
    for (int i = 0; i < 4; i++) right[group][2 * member + (i & 1) + (i < 2 ? 0 : 8)] = half_of(i < 2 ? b0 : b1, i % 2);
    stop_at(AT_WARP_BARRIER);
    for (int i = 0; i < 4; i++)
        for (int k = 0; k < 16; k++) sums[i] += left[i < 2 ? group : group + 8][k] * right[2 * member + (i & 1)][k];
}
