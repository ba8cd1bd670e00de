// Streams tokens' bytes as the job's text, holding back a character until it is whole.
#pragma once

#include "workers/formats/tokenizer/tokenizer.h"
#include "workers/job/report.h"

// A zeroed one is empty.
typedef struct {
    char held[4];
    size_t held_size;
    size_t size; // of the text that has gone out
} TextStream;

// Takes bytes whose text an earlier attempt has streamed, and holds back what it would have.
void text_stream_skip(TextStream *stream, const char *bytes, size_t size);

// With `last`, a character that is still unfinished comes out as U+FFFD.
void text_stream_write(TextStream *stream, Attempt *attempt, const char *bytes, size_t size, bool last);

// Before a token's bytes are written or skipped: reports the token and the likeliest in its place, which are in row
// `index` of the logprobs, if those are wanted. `drops_space` leaves out a space that a token starts with.
void text_stream_report_token(const TextStream *stream, Attempt *attempt, const Tokenizer *tokenizer,
                              const Logprobs *logprobs, int index, bool drops_space);
