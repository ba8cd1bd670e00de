// /v1/chat/completions.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/http/openai/answer.h"
#include "daemon/http/openai/conversation.h"
#include "daemon/http/routes.h"
#include "proto/util/text.h"

enum { MAX_STOPS = 16, MAX_STOP_BYTES = 256 };

static const Unsupported UNSUPPORTED[] = {
    UNSUPPORTED_IN_CONVERSATIONS,
    {"prediction", NULL, NULL},
    {"web_search_options", "", NULL},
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
    {0},
};

typedef struct {
    Answer answer;
    cJSON *common; // the members of every chunk
    bool streams, wants_usage_chunk, has_begun;
} Chat;

static void release(void *state) {
    Chat *chat = state;
    answer_release(&chat->answer);
    cJSON_Delete(chat->common);
}

// Returns a completion or a chunk, with no choices yet.
static cJSON *new_completion(const Chat *chat) {
    cJSON *completion = cJSON_Duplicate(chat->common, true);
    OWNED_TEXT char *id = must_format("chatcmpl-%" PRId64, chat->answer.job);
    json_set_text(completion, "id", id);
    cJSON_AddArrayToObject(completion, "choices");
    return completion;
}

// Returns one whose choice has the unsent text. `reason` is NULL until the last.
static cJSON *take_completion(Chat *chat, const char *reason) {
    cJSON *completion = new_completion(chat), *choice = cJSON_CreateObject();
    cJSON_AddItemToArray((cJSON *)json_get(completion, "choices"), choice);
    json_set_number(choice, "index", 0);
    cJSON *message = cJSON_AddObjectToObject(choice, chat->streams ? "delta" : "message");
    OWNED_TEXT char *content = answer_take_text(&chat->answer);
    if (!chat->has_begun) json_set_text(message, "role", "assistant");
    if (*content || !chat->has_begun) json_set_text(message, "content", content);
    cJSON *logprobs = answer_take_logprobs(&chat->answer);
    if (logprobs) json_set(choice, "logprobs", logprobs);
    json_set(choice, "finish_reason", reason ? cJSON_CreateString(reason) : cJSON_CreateNull());
    chat->has_begun = true;
    return completion;
}

static void send_chunk(Exchange *exchange, Chat *chat) {
    OWNED_JSON cJSON *chunk = take_completion(chat, NULL);
    stream_event(&exchange->response, NULL, chunk);
}

// A client that has not asked for a chunk without choices may fail on one, so its usage comes with the finish_reason.
static void finish(Exchange *exchange, Chat *chat) {
    static const char last_line[] = "data: [DONE]\n\n";
    const Answer *answer = &chat->answer;
    if (chat->streams && (answer->sent < answer->settled || !chat->has_begun)) send_chunk(exchange, chat);
    OWNED_JSON cJSON *last = take_completion(chat, answer->is_cut ? "length" : "stop");
    if (chat->streams && chat->wants_usage_chunk) {
        stream_event(&exchange->response, NULL, last);
        cJSON_Delete(last);
        last = new_completion(chat);
    }
    cJSON *usage = cJSON_AddObjectToObject(last, "usage");
    json_set_number(usage, "prompt_tokens", answer->prompt_tokens);
    json_set_number(usage, "completion_tokens", answer->answer_tokens);
    json_set_number(usage, "total_tokens", (double)answer->prompt_tokens + answer->answer_tokens);
    if (!chat->streams) {
        respond_json(&exchange->response, MHD_HTTP_OK, last);
        return;
    }
    stream_event(&exchange->response, NULL, last);
    stream_write(&exchange->response, last_line, strlen(last_line));
    stream_end(&exchange->response);
}

static void continue_chat(Exchange *exchange, Error *error) {
    Chat *chat = exchange->state;
    if (!answer_follow(&chat->answer, exchange, error)) return;
    if (chat->answer.is_over)
        finish(exchange, chat);
    else if (chat->streams && answer_has_news(&chat->answer, exchange))
        send_chunk(exchange, chat);
    else if (chat->streams && job_request_is_overdue(exchange))
        stream_begin_events(&exchange->response);
}

// Front ends send an empty text for a field that was left blank.
static cJSON *read_stops(Exchange *exchange, Error *error) {
    OWNED_JSON cJSON *given = body_member(&exchange->body, "stop", error);
    cJSON *stops = cJSON_CreateArray();
    for (const cJSON *stop = cJSON_IsArray(given) ? given->child : given; stop; stop = stop->next) {
        const char *text = cJSON_GetStringValue(stop);
        if (text && !*text) continue;
        if (!text || strlen(text) > MAX_STOP_BYTES || cJSON_GetArraySize(stops) == MAX_STOPS) {
            refuse(error, "stop must be a text of at most %d bytes, or a list of up to %d", MAX_STOP_BYTES, MAX_STOPS);
            break;
        }
        cJSON_AddItemToArray(stops, cJSON_CreateString(text));
    }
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
    chat->wants_usage_chunk = asks_for_usage(exchange, error);
    chat->streams = body_switch(&exchange->body, "stream", error);
    chat->answer.stops = read_stops(exchange, error);
    job_request_take_store(&job_request, false, error);
    if (!body_skip_unsupported(&exchange->body, UNSUPPORTED, error) ||
        !chat_logprobs_begin(&chat->answer.logprobs, &job_request, error) ||
        !job_request_take(&job_request, "max_completion_tokens", "max_tokens", error))
        return;
    chat->common = cJSON_CreateObject();
    json_set_text(chat->common, "object", chat->streams ? "chat.completion.chunk" : "chat.completion");
    json_set_number(chat->common, "created", floor(wall_seconds()));
    json_set_text(chat->common, "model", job_request.model);
    OWNED_JSON cJSON *messages = body_member(&exchange->body, "messages", error);
    if (conversation_read(&job_request, messages, error)) job_request_send(&job_request, MESSAGE_RUN, 1, error);
}
