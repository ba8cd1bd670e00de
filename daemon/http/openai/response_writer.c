#include "daemon/http/openai/response_writer.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/http/openai/usage.h"

struct ResponseWriter {
    Response *http;
    ItemKind kind;
    cJSON *response, *item;
    cJSON *logprobs; // of the text so far
    bool streams;
    int sent_events;
};

static const char NEW_RESPONSE[] =
    "{\"object\": \"response\", \"status\": \"in_progress\", \"error\": null, \"incomplete_details\": null,"
    " \"instructions\": null, \"metadata\": {}, \"temperature\": null, \"top_p\": null, \"max_output_tokens\": null,"
    " \"parallel_tool_calls\": false, \"tool_choice\": \"auto\", \"tools\": [], \"output\": []}";
static const char *const NEW_ITEMS[] = {
    [ITEM_MESSAGE] = "{\"type\": \"message\", \"status\": \"in_progress\", \"role\": \"assistant\", \"content\": []}",
    [ITEM_PICTURE] = "{\"type\": \"image_generation_call\", \"status\": \"in_progress\"}",
};

static void set_new_id(cJSON *object, const char *prefix) {
    OWNED_TEXT char *id = must_format("%s_%.32s", prefix, digest_random().hex);
    json_set_text(object, "id", id);
}

ResponseWriter *response_writer_new(Exchange *exchange, const cJSON *request, ItemKind kind) {
    static const char *const repeated[] = {"instructions",      "metadata",    "temperature", "top_p",
                                           "max_output_tokens", "tool_choice", "tools"};
    ResponseWriter *writer = must_alloc(sizeof *writer);
    *writer = (ResponseWriter){&exchange->response, kind, cJSON_Parse(NEW_RESPONSE), cJSON_Parse(NEW_ITEMS[kind]),
                               .logprobs = cJSON_CreateArray()};
    set_new_id(writer->response, "resp");
    set_new_id(writer->item, kind == ITEM_MESSAGE ? "msg" : "ig");
    json_set_number(writer->response, "created_at", floor(wall_seconds()));
    for (int i = 0; i < COUNT_OF(repeated); i++)
        if (!cJSON_IsNull(json_get(request, repeated[i])))
            json_set_copy(writer->response, repeated[i], json_get(request, repeated[i]));
    return writer;
}

void response_writer_free(ResponseWriter **writer) {
    if (!*writer) return;
    cJSON_Delete((*writer)->response);
    cJSON_Delete((*writer)->item);
    cJSON_Delete((*writer)->logprobs);
    free(*writer);
    *writer = NULL;
}

void response_writer_describe(ResponseWriter *writer, const char *model, bool streams) {
    json_set_text(writer->response, "model", model);
    writer->streams = streams;
}

// Returns an event with that one member, which is not copied.
static cJSON *event_with(const char *name, cJSON *value) {
    cJSON *event = cJSON_CreateObject();
    cJSON_AddItemReferenceToObject(event, name, value);
    return event;
}

// These three take the event. The second and third add what says which item, and which of its parts, it is about.
static void send_event(ResponseWriter *writer, const char *name, cJSON *event) {
    OWNED_TEXT char *type = must_format("response.%s", name);
    json_set_text(event, "type", type);
    json_set_number(event, "sequence_number", writer->sent_events++);
    if (writer->streams) stream_event(writer->http, type, event);
    cJSON_Delete(event);
}

static void send_item_event(ResponseWriter *writer, const char *name, cJSON *event) {
    json_set_number(event, "output_index", 0);
    if (!json_get(event, "item")) json_set_copy(event, "item_id", json_get(writer->item, "id"));
    send_event(writer, name, event);
}

static void send_part_event(ResponseWriter *writer, const char *name, cJSON *event) {
    json_set_number(event, "content_index", 0);
    send_item_event(writer, name, event);
}

static cJSON *text_part(const ResponseWriter *writer, const char *text) {
    cJSON *part = cJSON_CreateObject();
    json_set_text(part, "type", "output_text");
    json_set_text(part, "text", text);
    cJSON_AddArrayToObject(part, "annotations");
    json_set_copy(part, "logprobs", writer->logprobs);
    return part;
}

void response_writer_begin(ResponseWriter *writer) {
    if (writer->streams) stream_begin_events(writer->http);
    if (writer->sent_events > 0) return;
    send_event(writer, "created", event_with("response", writer->response));
    send_event(writer, "in_progress", event_with("response", writer->response));
    send_item_event(writer, "output_item.added", event_with("item", writer->item));
    if (writer->kind == ITEM_MESSAGE) {
        OWNED_JSON cJSON *part = text_part(writer, "");
        send_part_event(writer, "content_part.added", event_with("part", part));
    } else {
        send_item_event(writer, "image_generation_call.in_progress", cJSON_CreateObject());
        send_item_event(writer, "image_generation_call.generating", cJSON_CreateObject());
    }
}

// OpenAI's type also demands counts of cache writes and of reasoning. Those are for its bills, and are not kept here.
static void add_usage(cJSON *response, const Answer *answer) {
    cJSON *usage = usage_add(response, answer->prompt_tokens, answer->answer_tokens);
    cJSON *details = cJSON_AddObjectToObject(usage, "input_tokens_details");
    json_set_number(details, "cached_tokens", answer->cached_tokens);
    json_set_number(details, "cache_write_tokens", 0);
    json_set(usage, "output_tokens_details", cJSON_Parse("{\"reasoning_tokens\": 0}"));
}

static void finish(ResponseWriter *writer, const char *status) {
    cJSON *response = writer->response;
    json_set_text(writer->item, "status", status);
    send_item_event(writer, "output_item.done", event_with("item", writer->item));
    json_set_text(response, "status", status);
    cJSON_AddItemToArray((cJSON *)json_get(response, "output"), json_move(&writer->item));
    send_event(writer, status, event_with("response", response));
    if (writer->streams)
        stream_end(writer->http);
    else
        respond_json(writer->http, MHD_HTTP_OK, response);
}

static void finish_message(ResponseWriter *writer, Answer *answer) {
    answer->sent = 0; // the last events repeat the whole text
    OWNED_TEXT char *text = answer_take_text(answer);
    cJSON *event = event_with("logprobs", writer->logprobs), *part = text_part(writer, text);
    json_set_text(event, "text", text);
    send_part_event(writer, "output_text.done", event);
    send_part_event(writer, "content_part.done", event_with("part", part));
    cJSON_AddItemToArray((cJSON *)json_get(writer->item, "content"), part);
    if (answer->is_cut)
        json_set(writer->response, "incomplete_details", cJSON_Parse("{\"reason\": \"max_output_tokens\"}"));
    json_set_number(writer->response, "job", (double)answer->job);
    add_usage(writer->response, answer);
    finish(writer, answer->is_cut ? "incomplete" : "completed");
}

void response_writer_add_text(ResponseWriter *writer, Answer *answer) {
    response_writer_begin(writer);
    OWNED_TEXT char *text = answer_take_text(answer);
    OWNED_JSON cJSON *taken = answer_take_logprobs(answer), *event = cJSON_CreateObject();
    json_set_text(event, "delta", text);
    cJSON *logprobs = cJSON_AddArrayToObject(event, "logprobs");
    const cJSON *tokens = json_get(taken, "content"), *token;
    cJSON_ArrayForEach (token, tokens) {
        cJSON_AddItemToArray(logprobs, cJSON_Duplicate(token, true));
        cJSON_AddItemToArray(writer->logprobs, cJSON_Duplicate(token, true));
    }
    if (*text || logprobs->child) send_part_event(writer, "output_text.delta", json_move(&event));
    if (answer->is_over) finish_message(writer, answer);
}

void response_writer_add_picture(ResponseWriter *writer, const cJSON *entry) {
    static const char *const shared[] = {"size", "output_format", "partial_image_index", "seed"};
    response_writer_begin(writer);
    bool is_partial = json_get(entry, "partial_image_index");
    cJSON *picture = is_partial ? cJSON_CreateObject() : writer->item;
    json_set_copy(picture, is_partial ? "partial_image_b64" : "result", json_get(entry, "b64_json"));
    for (int i = 0; i < COUNT_OF(shared); i++) json_set_copy(picture, shared[i], json_get(entry, shared[i]));
    if (is_partial) {
        send_item_event(writer, "image_generation_call.partial_image", picture);
        return;
    }
    send_item_event(writer, "image_generation_call.completed", cJSON_CreateObject());
    json_set_copy(writer->response, "job", json_get(entry, "job"));
    add_usage(writer->response, &(Answer){0});
    finish(writer, "completed");
}
