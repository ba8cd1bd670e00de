// /v1/responses. It keeps no conversations, so each request brings all of its turns. No model here decides to call a
// tool, so a request that offers `image_generation` is drawn, and any other is answered.
#include <string.h>

#include "daemon/http/openai/conversation.h"
#include "daemon/http/openai/images.h"
#include "daemon/http/routes.h"
#include "proto/job/content_parts.h"

#define DRAWING_TOOL "image_generation"
#define NO_CONVERSATIONS "no conversation is kept here, so send the earlier turns in input"

static const Unsupported UNSUPPORTED[] = {
    UNSUPPORTED_IN_CONVERSATIONS,
    {"previous_response_id", "", NO_CONVERSATIONS},
    {"conversation", "", NO_CONVERSATIONS},
    {"prompt", "", "no prompt templates are kept here"},
    {"background", " false ", "this route answers while you wait, and /v1/jobs does not"},
    {"max_tool_calls", NULL, NULL},
    {"stream_options", NULL, NULL},
    {"truncation", " disabled ", NULL},
    {"reasoning", " {} {\"effort\":\"none\"} ", NULL},
    {"context_management", " [] ", NULL},
    {"image", "", NULL},
    {0},
};

// These are about the text, and a drawing has none.
static const Unsupported UNSUPPORTED_IN_DRAWING[] = {
    {"instructions", "", NULL},
    {"max_output_tokens", "", NULL},
    {"temperature", "", NULL},
    {"top_p", "", NULL},
    {"top_logprobs", " 0 ", NULL},
    {"include", NULL, NULL},
    {0},
};

static cJSON *new_message(const char *role, const cJSON *content) {
    cJSON *message = cJSON_CreateObject();
    json_set_text(message, "role", role);
    json_set_copy(message, "content", content);
    return message;
}

static cJSON *message_of_drawing(const cJSON *call) {
    OWNED_TEXT char *url = must_format("data:;base64,%s", json_text(call, "result", ""));
    cJSON *message = new_message("assistant", NULL), *part = cJSON_CreateObject();
    json_set_text(part, "type", "input_image");
    json_set_text(part, "image_url", url);
    cJSON_AddItemToArray(cJSON_AddArrayToObject(message, "content"), part);
    return message;
}

// Takes `input`, and returns it as a chat's messages.
static cJSON *take_input(Body *body, Error *error) {
    OWNED_JSON cJSON *input = body_member(body, "input", error);
    cJSON *messages = cJSON_CreateArray();
    if (cJSON_IsString(input)) cJSON_AddItemToArray(messages, new_message("user", input));
    while (error->kind == ERROR_NONE && cJSON_IsArray(input) && input->child) {
        OWNED_JSON cJSON *item = cJSON_DetachItemViaPointer(input, input->child);
        const char *type = json_text(item, "type", "message");
        if (strcmp(type, "message") == 0)
            cJSON_AddItemToArray(messages, json_move(&item));
        else if (strcmp(type, DRAWING_TOOL "_call") == 0 && json_text(item, "result", NULL))
            cJSON_AddItemToArray(messages, message_of_drawing(item));
        else
            refuse(error,
                   "an item of input must be a message, or an " DRAWING_TOOL "_call with its result, not \"%.60s\"",
                   type);
    }
    if (!messages->child) body_refuse_missing(body, "input, a text or a list of messages", error);
    return messages;
}

static const cJSON *find_drawing_tool(const cJSON *members) {
    const cJSON *tools = json_get(members, "tools"), *tool;
    cJSON_ArrayForEach (tool, tools)
        if (json_text_is(tool, "type", DRAWING_TOOL)) break;
    return json_text_is(members, "tool_choice", "none") ? NULL : tool;
}

static bool take_tools(Body *body, bool draws, Error *error) {
    OWNED_JSON cJSON *tools = body_member(body, "tools", error);
    if (tools && !cJSON_IsArray(tools)) return refuse(error, "tools must be a list");
    const cJSON *tool;
    cJSON_ArrayForEach (tool, tools)
        if (!json_text_is(tool, "type", DRAWING_TOOL))
            response_notice(body->response, "tools other than " DRAWING_TOOL " have no effect here");
    OWNED_JSON cJSON *choice = body_member(body, "tool_choice", error);
    const char *name = choice ? json_text(choice, "type", cJSON_GetStringValue(choice)) : "auto";
    if (name && text_lists(draws ? " auto required " DRAWING_TOOL " " : " auto none ", name))
        return error->kind == ERROR_NONE;
    return body_refuse_value(body, "the only tool here is " DRAWING_TOOL ", and tools must list it", error);
}

static bool take_text_options(Body *body, Error *error) {
    OWNED_JSON cJSON *text = body_member(body, "text", error);
    if (text && !cJSON_IsObject(text)) return refuse(error, "text must be an object");
    if (strcmp(json_text(text, "verbosity", "medium"), "medium") != 0)
        response_notice(body->response, "verbosity has no effect here");
    return strcmp(json_text(json_get(text, "format"), "type", "text"), "text") == 0 ||
           body_refuse_value(body, "an answer cannot be held to a format here", error);
}

// Answering

typedef struct {
    Answer answer;
    ResponseWriter *writer;
    bool streams;
} TextResponse;

static void release(void *state) {
    TextResponse *response = state;
    answer_release(&response->answer);
    response_writer_free(&response->writer);
}

static void continue_text(Exchange *exchange, Error *error) {
    TextResponse *response = exchange->state;
    if (!answer_follow(&response->answer, exchange, error)) return;
    if (response->answer.is_over || (response->streams && answer_has_news(&response->answer, exchange)))
        response_writer_add_text(response->writer, &response->answer);
    else if (response->streams && job_request_is_overdue(exchange))
        response_writer_begin(response->writer);
}

static void begin_text(Exchange *exchange, cJSON *messages, ResponseWriter *writer, Error *error) {
    Body *body = &exchange->body;
    TextResponse *response = exchange_continue(exchange, continue_text, sizeof *response, release);
    response->writer = writer;
    OWNED_JOB_REQUEST JobRequest job_request;
    if (!job_request_begin(&job_request, exchange,
                           (ModelNeed){"ask", conversation_has_pictures(messages) ? "images" : NULL}, error))
        return;
    response->streams = body_switch(body, "stream", error);
    response_writer_describe(writer, job_request.model, response->streams);
    job_request_take_store(&job_request, false, error);
    OWNED_JSON cJSON *include = body_member(body, "include", error);
    if (json_lists(include, "message.output_text.logprobs") || json_int(body->members, "top_logprobs", 0) > 0)
        json_set(body->members, "logprobs", cJSON_CreateTrue());
    if (!chat_logprobs_begin(&response->answer.logprobs, &job_request, error) ||
        !job_request_take(&job_request, "max_output_tokens", "max_tokens", error))
        return;
    OWNED_TEXT char *instructions = body_text(body, "instructions", error);
    if (error->kind != ERROR_NONE) return;
    if (instructions && *instructions) {
        cJSON *system = new_message("system", NULL);
        json_set_text(system, "content", instructions);
        cJSON_InsertItemInArray(messages, 0, system);
    }
    body_set_param(body, "input");
    if (conversation_read(&job_request, messages, error)) job_request_send(&job_request, MESSAGE_RUN, 1, error);
}

// Drawing

// Sets the members that /v1/images takes: the last turn's text as the prompt, and the latest turn's pictures.
static bool describe_drawing(Body *body, const cJSON *messages, Error *error) {
    body_set_param(body, "input");
    OWNED_JSON cJSON *texts = cJSON_CreateArray();
    const cJSON *message, *part;
    cJSON_ArrayForEach (message, messages) {
        OWNED_JSON cJSON *pictures = cJSON_CreateArray();
        const cJSON *content = json_get(message, "content");
        if (!message->next) parts_add_text(texts, json_text(message, "content", ""), "");
        cJSON_ArrayForEach (part, content) {
            if (json_text_is(part, "type", "input_image"))
                cJSON_AddItemToArray(pictures, cJSON_Duplicate(part, true));
            else if (!json_text(part, "text", NULL))
                return refuse(error, "a part of a message must be a text or a picture, not \"%.60s\"",
                              json_text(part, "type", ""));
            else if (!message->next)
                parts_add_text(texts, json_text(part, "text", ""), "\n");
        }
        if (pictures->child) json_set(body->members, "images", json_move(&pictures));
    }
    if (!json_text_is(messages->child->prev, "role", "user") || !texts->child)
        return refuse(error, "the last of input must be the user's text, which says what to draw");
    if (messages->child->next) response_notice(body->response, "only the last turn's text describes the picture");
    json_set_text(body->members, "prompt", parts_last_text(texts));
    return true;
}

// A response names a model for its text, which may not draw. The task's default then does.
static void forget_model_unless_able(Exchange *exchange, const char *task) {
    const cJSON *model = catalogue_find(&exchange->http->catalogue, json_text(exchange->body.members, "model", NULL),
                                        (ModelNeed){task, "prompt"}, &(Error){0});
    if (model && catalogue_can_run(model) && !json_get(json_get(json_get(model, "description"), "tasks"), task))
        cJSON_DeleteItemFromObjectCaseSensitive(exchange->body.members, "model");
}

// Rewrites the body as one for /v1/images, whose members are the tool's. Returns the task, or NULL.
static const char *prepare_drawing(Exchange *exchange, const cJSON *messages, const cJSON *tool, Error *error) {
    enum { AUTO, GENERATE, EDIT };
    Body *body = &exchange->body;
    if (!body_skip_unsupported(body, UNSUPPORTED_IN_DRAWING, error) || !describe_drawing(body, messages, error))
        return NULL;
    const cJSON *member;
    cJSON_ArrayForEach (member, tool)
        if (strcmp(member->string, "type") != 0 && !cJSON_IsNull(member))
            json_set_copy(body->members, strcmp(member->string, "input_image_mask") == 0 ? "mask" : member->string,
                          member);
    if (!json_flag(body->members, "stream")) cJSON_DeleteItemFromObjectCaseSensitive(body->members, "partial_images");
    if (!body_skip_unsupported(
            body,
            (Unsupported[]){{"n", " 1 ", "a response has one picture"},
                            {"response_format", " b64_json ", "a response carries its picture itself"},
                            {0}},
            error))
        return NULL;
    int action = body_choice(body, "action", (const char *[]){"auto", "generate", "edit", NULL}, error);
    if (action == GENERATE) cJSON_DeleteItemFromObjectCaseSensitive(body->members, "images");
    const char *task = action == EDIT || json_get(body->members, "images") ? "edit" : "imagine";
    if (!json_text(tool, "model", NULL)) forget_model_unless_able(exchange, task);
    return error->kind == ERROR_NONE ? task : NULL;
}

// Which model draws, or reads an earlier drawing, is known only once the input has been read.
void refresh_response_models(Exchange *exchange) {
    const cJSON *members = exchange->body.members;
    const cJSON *input = json_get(members, "input"), *item;
    cJSON_ArrayForEach (item, input)
        if (json_get(item, "result")) break;
    if (find_drawing_tool(members) || item)
        catalogue_refresh(&exchange->http->catalogue);
    else
        catalogue_refresh_for(&exchange->http->catalogue, json_text(members, "model", NULL),
                              (ModelNeed){"ask", conversation_has_pictures(input) ? "images" : NULL});
}

void create_response(Exchange *exchange, Error *error) {
    Body *body = &exchange->body;
    OWNED_JSON cJSON *tool = cJSON_Duplicate(find_drawing_tool(body->members), true);
    __attribute__((cleanup(response_writer_free))) ResponseWriter *writer =
        response_writer_new(exchange, body->members, tool ? ITEM_PICTURE : ITEM_MESSAGE);
    if (!body_skip_unsupported(body, UNSUPPORTED, error) || !take_tools(body, tool, error) ||
        !take_text_options(body, error))
        return;
    OWNED_JSON cJSON *messages = take_input(body, error);
    const char *task = tool && error->kind == ERROR_NONE ? prepare_drawing(exchange, messages, tool, error) : NULL;
    if (error->kind != ERROR_NONE) return;
    if (task)
        draw_for_response(exchange, task, writer, error);
    else
        begin_text(exchange, messages, writer, error);
    writer = NULL;
}
