#include "daemon/http/openai/answer.h"

#include <string.h>

void answer_release(Answer *answer) {
    json_free(&answer->stops);
    buffer_clear(&answer->text);
    chat_logprobs_release(&answer->logprobs);
}

// A job that resumes from a checkpoint repeats its text. Only a different kernel set could make the repeat differ.
static void take_text(Answer *answer, size_t offset, const Blob *piece, Error *error) {
    Buffer *text = &answer->text;
    if (!piece || answer->is_stopped || offset > text->size) return;
    size_t seen = text->size - offset < piece->size ? text->size - offset : piece->size;
    if (seen > 0 && memcmp(text->bytes + offset, piece->data, seen) != 0) {
        if (answer->sent > 0) fault(error, "the job was resumed on another machine and its answer changed; ask again");
        answer->settled = seen = 0;
        text->size = offset;
    }
    if (piece->size > seen) buffer_append(text, (const char *)piece->data + seen, piece->size - seen, error);
}

// Cuts the text at a stop sequence. It settles the bytes in which none can begin.
static void find_stops(Answer *answer, bool is_whole) {
    Buffer *text = &answer->text;
    for (; answer->settled < text->size; answer->settled++) {
        bool may_begin = false;
        const cJSON *stop;
        cJSON_ArrayForEach (stop, answer->stops) {
            size_t length = strlen(stop->valuestring), left = text->size - answer->settled;
            if (memcmp(text->bytes + answer->settled, stop->valuestring, left < length ? left : length) != 0) continue;
            if (left >= length) answer->is_stopped = true;
            may_begin = true;
        }
        if (answer->is_stopped) text->size = answer->settled;
        if (answer->is_stopped || (may_begin && !is_whole)) break;
    }
}

static void take_usage(Answer *answer, const cJSON *usage) {
    answer->has_usage = true;
    answer->prompt_tokens = json_int(usage, "prompt_tokens", 0);
    answer->cached_tokens = json_int(usage, "cached_tokens", answer->cached_tokens); // only an event has it
    answer->answer_tokens = json_int(usage, "answer_tokens", 0);
    answer->is_cut = json_flag(usage, "cut");
}

// A retry may find its job done already, and the events are then past. The store has all but the tokens.
static void take_result(Answer *answer, Exchange *exchange, const cJSON *job, Error *error) {
    if (answer->logprobs.unsent && !answer->has_usage) {
        job_request_abandon(exchange, answer->job);
        fault(error, "the answer was made before this request, and its logprobs are gone; ask again");
        return;
    }
    take_usage(answer, json_get(cJSON_GetArrayItem(json_get(job, "results"), 0), "usage"));
    OWNED_MESSAGE Message *request = message_new(MESSAGE_GET);
    json_set_copy(request->header, "id", json_get(job, "id"));
    OWNED_MESSAGE Message *result = exchange_ask(exchange, request, error);
    if (result) take_text(answer, 0, result->blobs, error);
}

// A token's progress comes before its text, so the count is exact when a stop sequence is found.
static void take_event(Answer *answer, Exchange *exchange, const Message *event, Error *error) {
    const cJSON *header = event->header;
    if (event->type == MESSAGE_ACCEPTED) answer->job = json_whole(header, "id");
    if (event->type == MESSAGE_USAGE) take_usage(answer, header);
    if (event->type == MESSAGE_PROGRESS && json_text_is(header, "unit", "token"))
        answer->answer_tokens = json_int(header, "step", 0);
    if (event->type == MESSAGE_TEXT) {
        take_text(answer, (size_t)json_whole(header, "offset"), message_blob(event, "data"), error);
        chat_logprobs_add(&answer->logprobs, json_get(header, "token"));
    }
    if (event->type == MESSAGE_DONE) take_result(answer, exchange, header, error);
}

bool answer_follow(Answer *answer, Exchange *exchange, Error *error) {
    for (Message *event; !answer->is_over && (event = job_request_next_event(exchange, error)); message_free(&event)) {
        take_event(answer, exchange, event, error);
        bool is_done = event->type == MESSAGE_DONE;
        find_stops(answer, is_done);
        answer->is_over = is_done || (answer->is_stopped && answer->has_usage);
        if (answer->is_over && !is_done) job_request_abandon(exchange, answer->job);
    }
    if (answer->is_stopped) answer->is_cut = false;
    return error->kind == ERROR_NONE;
}

bool answer_has_news(const Answer *answer, const Exchange *exchange) {
    return answer->settled > answer->sent && stream_backlog(&exchange->response) < BACKLOG_BYTES;
}

char *answer_take_text(Answer *answer) {
    char *text = must_alloc(answer->settled - answer->sent + 1), *next = text;
    for (; answer->sent < answer->settled; answer->sent++)
        if (answer->text.bytes[answer->sent]) *next++ = answer->text.bytes[answer->sent]; // cJSON would end at a NUL
    return text;
}

// Tokens at the very end may have added no text.
cJSON *answer_take_logprobs(Answer *answer) {
    size_t end = answer->is_over && !answer->is_stopped ? SIZE_MAX : answer->sent;
    return answer->logprobs.unsent ? chat_logprobs_take(&answer->logprobs, end) : NULL;
}
