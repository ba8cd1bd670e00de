// Events, which take the time when their stream reaches them.
#include <assert.h>
#include <stdlib.h>

#include "proto/util/base.h"
#include "tests/gpu/emulation/emulation.h"

struct Event {
    double seconds; // 0 until it is reached
};

cudaError_t cudaEventCreate(cudaEvent_t *event) {
    *event = must_alloc(sizeof **event);
    return cudaSuccess;
}

static void reach(const void *context) {
    (*(const cudaEvent_t *)context)->seconds = now_seconds();
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
    event->seconds = 0;
    enqueue(stream, reach, &event, sizeof(cudaEvent_t));
    return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
    assert(start->seconds > 0 && end->seconds > 0);
    *milliseconds = (float)(1000 * (end->seconds - start->seconds));
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    free(event);
    return cudaSuccess;
}
