#include "workers/models/common/text/text_stream.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"

// Of the held bytes and the new ones, the text that is ready to go out, whose size replaces `*size`. The caller frees
// it.
static char *advance(TextStream *stream, const char *bytes, size_t *size, bool last) {
    size_t total = stream->held_size + *size;
    OWNED_TEXT char *joined = must_alloc(total);
    memcpy(mempcpy(joined, stream->held, stream->held_size), bytes, *size);
    size_t ready = last ? total : utf8_complete_length(joined, total);
    stream->held_size = total - ready;
    memcpy(stream->held, joined + ready, stream->held_size);
    char *text = utf8_repair(joined, ready, size);
    stream->size += *size;
    return text;
}

void text_stream_skip(TextStream *stream, const char *bytes, size_t size) {
    free(advance(stream, bytes, &size, false));
}

void text_stream_write(TextStream *stream, Attempt *attempt, const char *bytes, size_t size, bool last) {
    OWNED_TEXT char *text = advance(stream, bytes, &size, last);
    if (size > 0) attempt_output(attempt, "text", text, size);
}

static cJSON *describe_token(const Tokenizer *tokenizer, int32_t id, float logprob, bool drops_space) {
    size_t size;
    const char *bytes = tokenizer_piece(tokenizer, id, &size);
    size_t first = drops_space && size > 0 && *bytes == ' ' ? 1 : 0;
    OWNED_TEXT char *text = utf8_repair(bytes + first, size - first, NULL);
    cJSON *token = cJSON_CreateObject();
    json_set_text(token, "token", text);
    json_set_number(token, "logprob", logprob);
    cJSON *numbers = cJSON_AddArrayToObject(token, "bytes");
    for (size_t i = first; i < size; i++) cJSON_AddItemToArray(numbers, cJSON_CreateNumber((unsigned char)bytes[i]));
    return token;
}

void text_stream_report_token(const TextStream *stream, Attempt *attempt, const Tokenizer *tokenizer,
                              const Logprobs *logprobs, int index, bool drops_space) {
    if (!logprobs->is_wanted) return;
    const int32_t *ids = logprobs->tokens + (size_t)index * logprobs_width(logprobs);
    const float *values = logprobs->values + (size_t)index * logprobs_width(logprobs);
    OWNED_JSON cJSON *token = describe_token(tokenizer, ids[0], values[0], drops_space);
    cJSON *top = cJSON_AddArrayToObject(token, "top_logprobs");
    for (int i = 1; i <= logprobs->top; i++)
        cJSON_AddItemToArray(top, describe_token(tokenizer, ids[i], values[i], drops_space));
    json_set_number(token, "index", index);
    json_set_number(token, "offset", (double)stream->size);
    attempt_output_token(attempt, token);
}
