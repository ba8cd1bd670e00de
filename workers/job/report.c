#include "workers/job/report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void attempt_enter_quietly(Attempt *attempt, const char *stage) {
    // What a GPU still has queued would otherwise count towards the next stage's time.
    if (attempt->ops && attempt->stage && !(stage && strcmp(stage, attempt->stage) == 0)) ops_wait(attempt->ops);
    attempt->host->end_stage(attempt);
    attempt->stage = stage;
}

void attempt_enter(Attempt *attempt, const char *stage) {
    attempt_enter_quietly(attempt, stage);
    Message *message = message_new(MESSAGE_PROGRESS);
    message_set_text(message, "stage", stage);
    attempt_emit(attempt, NULL, message);
}

static void send_progress(Attempt *attempt, const char *unit, int step, int steps, double fraction, bool is_milestone) {
    Message *message = message_new(MESSAGE_PROGRESS);
    message_set_text(message, "unit", unit);
    message_set_number(message, "step", step);
    message_set_number(message, "steps", steps);
    if (fraction >= 0) message_set_number(message, "fraction", fraction);
    if (is_milestone) cJSON_AddTrueToObject(message->header, "milestone");
    attempt_emit(attempt, NULL, message);
}

void attempt_progress(Attempt *attempt, const char *unit, int step, int steps, double fraction) {
    send_progress(attempt, unit, step, steps, fraction, fraction >= 0);
}

void attempt_progress_in_grid(Attempt *attempt, int count, int side, double fraction) {
    send_progress(attempt, "code", count, side * side, fraction, count % side == 0 || count == 1);
}

void attempt_notice(Attempt *attempt, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    Message *message = message_new(MESSAGE_NOTICE);
    message_set_text(message, "text", text);
    attempt_emit(attempt, NULL, message);
}

void attempt_usage(Attempt *attempt, const Sequence *sequence, int prompt_tokens, int answer_tokens, bool is_cut) {
    Message *message = message_new(MESSAGE_USAGE);
    message_set_number(message, "prompt_tokens", prompt_tokens);
    // A resumed answer may find its own earlier tokens in the cache too.
    message_set_number(message, "cached_tokens", min_int(sequence->cached_tokens, prompt_tokens));
    message_set_number(message, "answer_tokens", answer_tokens);
    cJSON_AddBoolToObject(message->header, "cut", is_cut);
    attempt_emit(attempt, NULL, message);
}

static Message *output_message(Attempt *attempt, const char *kind, const void *bytes, size_t size) {
    Message *message = message_new(MESSAGE_OUTPUT);
    message_set_text(message, "kind", kind);
    message_add_bytes(message, "data", bytes, size, &attempt->error);
    return message;
}

void attempt_output(Attempt *attempt, const char *kind, const void *bytes, size_t size) {
    attempt_emit(attempt, NULL, output_message(attempt, kind, bytes, size));
    if (strcmp(kind, "text") == 0) attempt->texts++;
}

void attempt_output_tensors(Attempt *attempt, const void *bytes, size_t size, const cJSON *summary) {
    Message *message = output_message(attempt, "tensors", bytes, size);
    if (summary) json_merge(message->header, summary);
    attempt_emit(attempt, NULL, message);
}

void attempt_output_token(Attempt *attempt, const cJSON *token) {
    Message *message = message_new(MESSAGE_OUTPUT);
    json_set_copy(message->header, "token", token);
    attempt_emit(attempt, NULL, message);
}

// Keeping tensors changes no result, so it changes no byte of a result's record either.
char *attempt_record(const Attempt *attempt) {
    OWNED_JSON cJSON *record = cJSON_Duplicate(json_get(attempt->request->header, "record"), true);
    cJSON *job = (cJSON *)json_get(record, "job");
    cJSON_DeleteItemFromObjectCaseSensitive(job, "keep_tensors");
    cJSON_DeleteItemFromObjectCaseSensitive(job, "top_logprobs");
    return cJSON_PrintUnformatted(record);
}

void attempt_finish(Attempt *attempt) {
    attempt_emit(attempt, NULL, message_new(MESSAGE_FINISHED));
}

bool attempt_is_traced(const Attempt *attempt) {
    return json_flag(attempt->request->header, "trace");
}

void trace_tensor(Attempt *attempt, const char *name, int number, Tensor tensor, Shape shape) {
    if (!attempt_is_traced(attempt)) return;
    OWNED_TEXT char *full_name = numbered_name(name, number);
    Message *message = message_new(MESSAGE_TRACE);
    attempt_add_blob(attempt, message, full_name, tensor, shape);
    attempt_emit(attempt, NULL, message);
}

void trace_matrix(Attempt *attempt, const char *name, int number, Tensor tensor) {
    trace_tensor(attempt, name, number, tensor, SHAPE(tensor.rows, tensor.cols));
}

void trace_values(Attempt *attempt, const char *name, const void *values, DType type, Shape shape) {
    if (!attempt_is_traced(attempt) || attempt_failed(attempt)) return;
    Message *message = message_new(MESSAGE_TRACE);
    void *data = message_add_blob(message, name, type, shape, &attempt->error);
    if (data && shape_count(shape) > 0) memcpy(data, values, shape_count(shape) * dtype_size(type));
    attempt_emit(attempt, NULL, message);
}

void trace_ids(Attempt *attempt, const char *name, const int32_t *ids, int count) {
    trace_values(attempt, name, ids, DTYPE_I32, SHAPE(count));
}
