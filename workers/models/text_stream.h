// Streams tokens' bytes as the job's text, holding back a character until it is whole.
#pragma once

#include "workers/models/attempt.h"

// A zeroed one is empty.
typedef struct {
    char held[4];
    size_t held_size;
} TextStream;

// With `last`, a character that is still unfinished comes out as U+FFFD.
void text_stream_write(TextStream *stream, Attempt *attempt, const char *bytes, size_t size, bool last);
