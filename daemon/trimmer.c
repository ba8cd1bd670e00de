#include "daemon/trimmer.h"

#include <malloc.h>

enum { DELAY_MS = 2000 };

static void trim(uv_timer_t *timer) {
    malloc_trim(0);
    ((Trimmer *)timer->data)->has_just_trimmed = true;
}

static void before_sleep(uv_prepare_t *handle) {
    Trimmer *trimmer = handle->data;
    if (!trimmer->has_just_trimmed && !uv_is_active((uv_handle_t *)&trimmer->timer))
        uv_timer_start(&trimmer->timer, trim, DELAY_MS, 0);
    trimmer->has_just_trimmed = false;
}

void trimmer_start(Trimmer *trimmer, uv_loop_t *loop) {
    uv_timer_init(loop, &trimmer->timer);
    uv_prepare_init(loop, &trimmer->before_sleep);
    trimmer->timer.data = trimmer->before_sleep.data = trimmer;
    uv_unref((uv_handle_t *)&trimmer->timer);
    uv_unref((uv_handle_t *)&trimmer->before_sleep);
    uv_prepare_start(&trimmer->before_sleep, before_sleep);
}
