// Gives freed memory back to the system soon after the loop has worked. A batch or a long list leaves megabytes of it.
#pragma once

#include <stdbool.h>
#include <uv.h>

typedef struct {
    uv_prepare_t before_sleep;
    uv_timer_t timer;
    bool has_just_trimmed;
} Trimmer;

// It does not keep the loop running, and an idle loop stays asleep.
void trimmer_start(Trimmer *trimmer, uv_loop_t *loop);
