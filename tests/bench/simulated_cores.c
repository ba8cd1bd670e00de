#include "tests/bench/simulated_cores.h"

#include <math.h>
#include <uv.h>

#include "workers/kernels/cpu/pool.h"

static int simulated;
static double overlapped_seconds;

void simulate_cores(int count) {
    simulated = min_int(count, MAX_THREADS);
}

int cores_in_use(void) {
    return simulated ? simulated : (int)uv_available_parallelism();
}

double simulated_seconds(void) {
    return now_seconds() - overlapped_seconds;
}

bool real_pool_run(Pool *pool, int threads, Tasks tasks) __asm__("__real_pool_run");
bool wrapped_pool_run(Pool *pool, int threads, Tasks tasks) __asm__("__wrap_pool_run");

bool wrapped_pool_run(Pool *pool, int threads, Tasks tasks) {
    if (!simulated) return real_pool_run(pool, threads, tasks);
    double busy[MAX_THREADS] = {0}, longest = 0, start = now_seconds();
    for (int task = 0; task < tasks.count; task++) {
        double *first_free = busy;
        for (int core = 1; core < threads; core++) first_free = busy[core] < *first_free ? busy + core : first_free;
        double begun = now_seconds();
        tasks.run(tasks.context, task, 0);
        longest = fmax(longest, *first_free += now_seconds() - begun);
    }
    overlapped_seconds += now_seconds() - start - longest;
    return true;
}
