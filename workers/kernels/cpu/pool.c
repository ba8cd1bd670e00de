// One atomic word holds how many tasks are unclaimed and how many threads may claim them. A thread reads the tasks
// only after claiming one, so a late waker never sees stale ones, and the caller never waits for a sleeper.
#include "workers/kernels/cpu/pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>

// A sampler step is a chain of sub-millisecond operations, and waking a thread costs a good part of one.
#define SPIN_SECONDS 500e-6
enum { WAKES_EACH = 4 };

typedef struct {
    Pool *pool;
    int index;
    pthread_t thread;
    atomic_bool asleep;
    sem_t wake;
} Helper;

struct Pool {
    _Atomic uint64_t offer; // allowed threads << 32 | unclaimed tasks
    char apart[64];         // threads that spin on the one do not slow those that count down the other
    atomic_int unfinished;
    atomic_bool closing;
    Tasks tasks;
    int thread_count; // with the caller, which is number 0
    Helper *helpers[MAX_THREADS];
};

static bool is_open_to(uint64_t offer, int thread) {
    return (uint32_t)offer > 0 && thread < (int)(offer >> 32);
}

static bool run_one(Pool *pool, int thread) {
    uint64_t offer = atomic_load(&pool->offer);
    do {
        if (!is_open_to(offer, thread)) return false;
    } while (!atomic_compare_exchange_weak(&pool->offer, &offer, offer - 1));
    pool->tasks.run(pool->tasks.context, pool->tasks.count - (int)(uint32_t)offer, thread);
    atomic_fetch_sub(&pool->unfinished, 1);
    return true;
}

static void relax(int spins) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    if (spins % 256 == 255) sched_yield(); // lets a thread that shares this core finish
}

static bool is_needed(const Helper *helper) {
    return is_open_to(atomic_load(&helper->pool->offer), helper->index) || atomic_load(&helper->pool->closing);
}

static void wait_until_needed(Helper *helper) {
    double deadline = now_seconds() + SPIN_SECONDS;
    for (int spins = 0; spins % 64 || now_seconds() < deadline; spins++) {
        if (is_needed(helper)) return;
        relax(spins);
    }
    atomic_store(&helper->asleep, true);
    // Whoever clears the flag owns the wake-up: if it was the caller, its post must be consumed.
    if (is_needed(helper) && atomic_exchange(&helper->asleep, false)) return;
    while (sem_wait(&helper->wake) != 0 && errno == EINTR) {
    }
}

static void wake(Helper *helper) {
    if (atomic_load(&helper->asleep) && atomic_exchange(&helper->asleep, false) && sem_post(&helper->wake) != 0)
        abort();
}

// A wake-up costs its sender microseconds, so each thread sends only a few, and those that it wakes send the rest.
static void wake_next(Pool *pool, int thread) {
    uint64_t offer = atomic_load(&pool->offer);
    for (int next = WAKES_EACH * thread + 1; next <= WAKES_EACH * (thread + 1) && is_open_to(offer, next); next++)
        wake(pool->helpers[next]);
}

static void *help(void *argument) {
    Helper *helper = argument;
    while (!atomic_load(&helper->pool->closing)) {
        wait_until_needed(helper);
        wake_next(helper->pool, helper->index);
        while (run_one(helper->pool, helper->index)) {
        }
    }
    return NULL;
}

static bool add_helper(Pool *pool) {
    Helper *helper = must_alloc(sizeof *helper);
    helper->pool = pool;
    helper->index = pool->thread_count;
    if (sem_init(&helper->wake, 0, 0) != 0 || pthread_create(&helper->thread, NULL, help, helper) != 0) {
        free(helper);
        return false;
    }
    pool->helpers[pool->thread_count++] = helper;
    return true;
}

Pool *pool_new(void) {
    Pool *pool = must_alloc(sizeof *pool);
    pool->thread_count = 1;
    return pool;
}

void pool_free(Pool *pool) {
    atomic_store(&pool->closing, true);
    for (int i = 1; i < pool->thread_count; i++) {
        wake(pool->helpers[i]);
        if (pthread_join(pool->helpers[i]->thread, NULL) != 0) abort();
        sem_destroy(&pool->helpers[i]->wake);
        free(pool->helpers[i]);
    }
    free(pool);
}

bool pool_run(Pool *pool, int threads, Tasks tasks) {
    threads = min_int(min_int(threads, tasks.count), MAX_THREADS);
    while (pool->thread_count < threads && add_helper(pool)) {
    }
    threads = min_int(threads, pool->thread_count);

    pool->tasks = tasks;
    atomic_store(&pool->unfinished, tasks.count);
    atomic_store(&pool->offer, (uint64_t)threads * (UINT64_C(1) << 32) + (uint32_t)tasks.count);
    wake_next(pool, 0);

    bool stopped = false;
    while (!stopped && run_one(pool, 0)) stopped = tasks.should_stop && tasks.should_stop(tasks.stop_context);
    if (stopped) atomic_fetch_sub(&pool->unfinished, (int)(uint32_t)atomic_exchange(&pool->offer, 0));
    for (int spins = 0; atomic_load(&pool->unfinished) > 0; spins = (spins + 1) % 256) relax(spins);
    return !stopped;
}
