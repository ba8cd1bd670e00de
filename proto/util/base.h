// Small macros, a clock, and allocation that cannot fail.
//
// Memory whose size a job decides (tensors, pictures, files, frames) comes from malloc, and running out fails that
// job. Bookkeeping (names, lists, JSON nodes) comes from the must_ functions, which end the process instead.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LATENT_VERSION "0.2.0"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

// A `char *` that is freed when it leaves its scope.
#define OWNED_TEXT __attribute__((cleanup(free_text)))
void free_text(char **text);

void *must_alloc(size_t size) __attribute__((returns_nonnull)); // zeroed
void *must_resize(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
char *must_copy(const char *text) __attribute__((returns_nonnull));
char *must_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));

// Seconds on a monotonic clock.
double now_seconds(void);

static inline int min_int(int a, int b) {
    return a < b ? a : b;
}

static inline int max_int(int a, int b) {
    return a > b ? a : b;
}

static inline int ceil_div(int value, int divisor) {
    return (value + divisor - 1) / divisor;
}

static inline int round_up(int value, int multiple) {
    return ceil_div(value, multiple) * multiple;
}
