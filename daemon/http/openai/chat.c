// /v1/chat/completions.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/http/openai/conversation.h"
#include "daemon/http/openai/logprobs.h"
#include "daemon/http/routes.h"
#include "proto/util/text.h"

enum { MAX_STOPS = 16, MAX_STOP_BYTES = 256 };

static const Unsupported UNSUPPORTED[] = {
    {"user", NULL, NULL},
    {"metadata", NULL, NULL},
    {"service_tier", NULL, NULL},
    {"safety_identifier", NULL, NULL},
    {"prompt_cache_key", NULL, NULL},
    {"prompt_cache_retention", NULL, NULL},
    {"prediction", NULL, NULL},
    {"parallel_tool_calls", NULL, NULL},
    {"frequency_penalty", " 0 ", NULL},
    {"presence_penalty", " 0 ", NULL},
    {"reasoning_effort", " none ", NULL},
    {"verbosity", " medium ", NULL},
    {"tools", " [] ", NULL},
    {"functions", " [] ", NULL},
    {"tool_choice", " none auto ", "no model here calls tools"},
    {"function_call", " none auto ", "no model here calls tools"},
    {"response_format", " {\"type\":\"text\"} ", "an answer cannot be held to a format here"},
    {"logit_bias", " {} ", "tokens cannot be biased here"},
    {"modalities", " [\"text\"] ", "this route answers in text, and /v1/images and /v1/audio make the rest"},
    {"n", " 1 ", "a request gets one answer"},
    {"keep_tensors", " false ", "this route returns no tensors, and /v1/jobs does"},
    {0},
};

typedef struct {
    int64_t job;
    cJSON *common; // the members of every chunk
    cJSON *stops, *usage;
    bool streams, wants_usage, has_begun, is_cut, is_stopped;
    Buffer text;
    size_t searched, sent; // bytes of the text that have been searched for stop sequences, and sent
    ChatLogprobs logprobs;
} Chat;

static void release(void *state) {
    Chat *chat = state;
    cJSON_Delete(chat->common);
    cJSON_Delete(chat->stops);
    cJSON_Delete(chat->usage);
    buffer_clear(&chat->text);
    chat_logprobs_release(&chat->logprobs);
}

// A job that resumes from a checkpoint repeats its text. Only a different kernel set could make the repeat differ.
static void take_text(Chat *chat, size_t offset, const Blob *piece, Error *error) {
    Buffer *text = &chat->text;
    if (!piece || offset > text->size) return;
    size_t seen = text->size - offset < piece->size ? text->size - offset : piece->size;
    if (seen > 0 && memcmp(text->bytes + offset, piece->data, seen) != 0) {
        if (chat->sent > 0) fault(error, "the job was resumed on another machine and its answer changed; ask again");
        chat->searched = seen = 0;
        text->size = offset;
    }
    if (piece->size > seen) buffer_append(text, (const char *)piece->data + seen, piece->size - seen, error);
}

// Cuts the text at a stop sequence. Returns how much of the text is safe to send, as no stop sequence can begin in it.
static size_t find_stops(Chat *chat, bool is_whole) {
    Buffer *text = &chat->text;
    for (; chat->searched < text->size; chat->searched++) {
        bool may_begin = false;
        const cJSON *stop;
        cJSON_ArrayForEach (stop, chat->stops) {
            size_t length = strlen(stop->valuestring), left = text->size - chat->searched;
            if (memcmp(text->bytes + chat->searched, stop->valuestring, left < length ? left : length) != 0) continue;
            if (left >= length) chat->is_stopped = true;
            may_begin = true;
        }
        if (chat->is_stopped) text->size = chat->searched;
        if (chat->is_stopped || (may_begin && !is_whole)) break;
    }
    return chat->searched;
}

// Returns a completion or a chunk with the text up to `end` under the member `part`. With a NULL `part`, its choices
// are empty.
static cJSON *completion(Chat *chat, const char *part, size_t end, const char *reason) {
    cJSON *answer = cJSON_Duplicate(chat->common, true), *choices = cJSON_AddArrayToObject(answer, "choices");
    if (!part) return answer;
    cJSON *choice = cJSON_CreateObject();
    cJSON_AddItemToArray(choices, choice);
    json_set_number(choice, "index", 0);
    cJSON *message = cJSON_AddObjectToObject(choice, part);
    OWNED_TEXT char *content = must_alloc(end - chat->sent + 1);
    char *next = content;
    for (size_t at = chat->sent; at < end; at++)
        if (chat->text.bytes[at]) *next++ = chat->text.bytes[at]; // cJSON would end the text at a NUL
    if (!chat->has_begun) json_set_text(message, "role", "assistant");
    if (*content || !chat->has_begun) json_set_text(message, "content", content);
    // Tokens at the very end may have added no text.
    size_t tokens_end = reason && !chat->is_stopped ? SIZE_MAX : end;
    if (chat->logprobs.unsent) json_set(choice, "logprobs", chat_logprobs_take(&chat->logprobs, tokens_end));
    json_set(choice, "finish_reason", reason ? cJSON_CreateString(reason) : cJSON_CreateNull());
    return answer;
}

static void send_chunk(Exchange *exchange, Chat *chat, size_t end, const char *reason) {
    OWNED_JSON cJSON *chunk = completion(chat, "delta", end, reason);
    stream_event(&exchange->response, NULL, chunk);
    chat->has_begun = true;
    chat->sent = end;
}

static void finish(Exchange *exchange, Chat *chat) {
    static const char last_line[] = "data: [DONE]\n\n";
    const char *reason = chat->is_cut && !chat->is_stopped ? "length" : "stop";
    if (chat->streams && (chat->sent < chat->text.size || !chat->has_begun))
        send_chunk(exchange, chat, chat->text.size, NULL);
    if (chat->streams) send_chunk(exchange, chat, chat->text.size, reason);
    OWNED_JSON cJSON *answer = completion(chat, chat->streams ? NULL : "message", chat->text.size, reason);
    json_set_copy(answer, "usage", chat->usage);
    if (!chat->streams) {
        respond_json(&exchange->response, MHD_HTTP_OK, answer);
        return;
    }
    if (chat->wants_usage && chat->usage) stream_event(&exchange->response, NULL, answer);
    stream_write(&exchange->response, last_line, strlen(last_line));
    stream_end(&exchange->response);
}

static void take_usage(Chat *chat, const cJSON *report) {
    int prompt = json_int(report, "prompt_tokens", 0), answer = json_int(report, "answer_tokens", 0);
    chat->is_cut = json_flag(report, "cut");
    json_free(&chat->usage);
    chat->usage = cJSON_CreateObject();
    json_set_number(chat->usage, "prompt_tokens", prompt);
    json_set_number(chat->usage, "completion_tokens", answer);
    json_set_number(chat->usage, "total_tokens", (double)prompt + answer);
}

// The stored result has the whole text, even if events were missed.
static void take_result(Exchange *exchange, Chat *chat, const cJSON *job, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_GET);
    json_set_copy(request->header, "id", json_get(job, "id"));
    OWNED_MESSAGE Message *result = exchange_ask(exchange, request, error);
    if (result) take_text(chat, 0, result->blobs, error);
}

static void continue_chat(Exchange *exchange, Error *error) {
    Chat *chat = exchange->state;
    for (Message *event; (event = job_request_next_event(exchange, error)); message_free(&event)) {
        const cJSON *header = event->header;
        if (event->type == MESSAGE_ACCEPTED) {
            chat->job = json_whole(header, "id");
            OWNED_TEXT char *id = must_format("chatcmpl-%" PRId64, chat->job);
            json_set_text(chat->common, "id", id);
        }
        if (event->type == MESSAGE_TEXT)
            take_text(chat, (size_t)json_whole(header, "offset"), message_blob(event, "data"), error);
        if (event->type == MESSAGE_TEXT) chat_logprobs_add(&chat->logprobs, json_get(header, "token"));
        if (event->type == MESSAGE_USAGE) take_usage(chat, header);
        if (event->type == MESSAGE_DONE) take_result(exchange, chat, header, error);
    }
    // A retry may find its job done already, and the tokens' events are then past.
    if (exchange->jobs.done->child && chat->logprobs.unsent && !chat->usage) {
        job_request_abandon(exchange, chat->job);
        fault(error, "the answer was made before this request, and its logprobs are gone; ask again");
    }
    if (error->kind != ERROR_NONE) return;
    size_t settled = find_stops(chat, exchange->jobs.done->child);
    if (chat->is_stopped && !exchange->jobs.done->child) job_request_abandon(exchange, chat->job);
    if (chat->is_stopped || exchange->jobs.done->child)
        finish(exchange, chat);
    else if (chat->streams && settled > chat->sent && stream_backlog(&exchange->response) < BACKLOG_BYTES)
        send_chunk(exchange, chat, settled, NULL);
    else if (chat->streams && job_request_is_overdue(exchange))
        stream_begin_events(&exchange->response);
}

static cJSON *read_stops(Exchange *exchange, Error *error) {
    OWNED_JSON cJSON *given = body_member(&exchange->body, "stop", error);
    cJSON *stops = cJSON_IsArray(given) ? json_move(&given) : cJSON_CreateArray();
    cJSON_AddItemToArray(stops, json_move(&given));
    bool is_valid = cJSON_GetArraySize(stops) <= MAX_STOPS;
    const cJSON *stop;
    cJSON_ArrayForEach (stop, stops)
        is_valid =
            is_valid && cJSON_IsString(stop) && *stop->valuestring && strlen(stop->valuestring) <= MAX_STOP_BYTES;
    if (!is_valid)
        refuse(error, "stop must be a text of 1 to %d bytes, or a list of up to %d", MAX_STOP_BYTES, MAX_STOPS);
    return stops;
}

static bool asks_for_usage(Exchange *exchange, Error *error) {
    OWNED_JSON cJSON *stream_options = body_member(&exchange->body, "stream_options", error);
    if (stream_options && !cJSON_IsObject(stream_options)) refuse(error, "stream_options must be an object");
    if (error->kind != ERROR_NONE) return false;
    const cJSON *option;
    cJSON_ArrayForEach (option, stream_options) {
        if (!cJSON_IsBool(option) && !cJSON_IsNull(option))
            refuse(error, "stream_options.%.60s must be true or false", option->string);
        else if (cJSON_IsTrue(option) && strcmp(option->string, "include_usage") != 0)
            response_notice(&exchange->response, "stream_options.%.60s has no effect here", option->string);
    }
    return json_flag(stream_options, "include_usage");
}

void complete_chat(Exchange *exchange, Error *error) {
    Chat *chat = exchange_continue(exchange, continue_chat, sizeof *chat, release);
    OWNED_JOB_REQUEST JobRequest job_request;
    ModelNeed need = {"ask", conversation_has_pictures(json_get(exchange->body.members, "messages")) ? "images" : NULL};
    if (!job_request_begin(&job_request, exchange, need, error)) return;
    chat->wants_usage = asks_for_usage(exchange, error);
    chat->streams = body_switch(&exchange->body, "stream", error);
    chat->stops = read_stops(exchange, error);
    job_request_take_store(&job_request, false, error);
    if (!body_skip_unsupported(&exchange->body, UNSUPPORTED, error) ||
        !chat_logprobs_begin(&chat->logprobs, &job_request, error) ||
        !job_request_take(&job_request, "max_completion_tokens", "max_tokens", error))
        return;
    chat->common = cJSON_CreateObject();
    json_set_text(chat->common, "object", chat->streams ? "chat.completion.chunk" : "chat.completion");
    json_set_number(chat->common, "created", floor(wall_seconds()));
    json_set_text(chat->common, "model", job_request.model);
    OWNED_JSON cJSON *messages = body_member(&exchange->body, "messages", error);
    if (conversation_read(&job_request, messages, error)) job_request_send(&job_request, MESSAGE_RUN, 1, error);
}
