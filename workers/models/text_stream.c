#include "workers/models/text_stream.h"

#include <string.h>

#include "proto/text.h"

void text_stream_write(TextStream *stream, Attempt *attempt, const char *bytes, size_t size, bool last) {
    size_t total = stream->held_size + size;
    OWNED_TEXT char *joined = must_alloc(total);
    memcpy(mempcpy(joined, stream->held, stream->held_size), bytes, size);
    size_t complete = last ? total : utf8_complete_length(joined, total);
    stream->held_size = total - complete;
    memcpy(stream->held, joined + complete, stream->held_size);
    OWNED_TEXT char *text = utf8_repair(joined, complete, &size);
    if (size > 0) attempt_output(attempt, "text", text, size);
}
