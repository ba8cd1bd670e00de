// What the emulation's files share.
#pragma once

#include <cuda_runtime_api.h>
#include <stdbool.h>

void run_grid(void (*kernel)(const void *arguments), dim3 grid, dim3 block, const void *arguments);

// defects.c
extern bool mma_is_defective;
float cublas_error_factor(void);
bool kernel_runs(const void *kernel);

// Has the stream call `run` in its turn, with a copy of the context.
void enqueue(cudaStream_t stream, void (*run)(const void *context), const void *context, size_t size);
bool is_capturing(cudaStream_t stream);

// Counts a kernel or a cuBLAS call as it runs. Each wait for the device is logged with the count since the last.
// Returns false under $EMULATED_GPU_DRY_RUN, where nothing is computed, so that a large model's launches can be
// counted.
bool count_launch(void);

// Each allocation may have a gigabyte, or $EMULATED_GPU_BYTES. NaNs stand for what fresh memory may hold.
bool fits_device(size_t size);
enum { FRESH_BYTE = 0xFF };

// $EMULATED_GPU_REFUSES lists the functions that fail. NAME:N lets a process call that one N times first.
bool is_refused(const char *function, int calls_so_far);
#define RETURN_IF_REFUSED(status)                         \
    do {                                                  \
        static int calls;                                 \
        if (is_refused(__func__, calls++)) return status; \
    } while (0)

// A process has one from cudaSetDevice until cudaDeviceReset.
bool has_context(void);

// Adds a line to the file in $EMULATED_GPU_LOG.
void note_call(const char *what, size_t size);
