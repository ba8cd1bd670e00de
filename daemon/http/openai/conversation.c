#include "daemon/http/openai/conversation.h"

#include <string.h>

#include "proto/job/content_parts.h"

static bool is_picture(const cJSON *part) {
    return json_text_is(part, "type", "image_url") || json_text_is(part, "type", "input_image");
}

bool conversation_has_pictures(const cJSON *messages) {
    const cJSON *message, *part;
    cJSON_ArrayForEach (message, messages) {
        const cJSON *content = json_get(message, "content");
        cJSON_ArrayForEach (part, content)
            if (is_picture(part)) return true;
    }
    return false;
}

static void read_part(JobRequest *job_request, const cJSON *part, cJSON *parts, Error *error) {
    const char *words = json_text(part, "text", NULL);
    const cJSON *picture = json_get(part, "image_url");
    if (text_lists(" text input_text output_text ", json_text(part, "type", "none")) && words) {
        parts_add_text(parts, words, "\n");
    } else if (is_picture(part)) {
        if (!job_request_field(job_request, "images"))
            refuse(error, "%s reads no pictures; choose another model", job_request->model);
        job_request_add_data_url(job_request, "images", json_text(picture, "url", cJSON_GetStringValue(picture)),
                                 error);
        parts_add_picture(parts);
        if (strcmp(json_text(picture, "detail", json_text(part, "detail", "auto")), "auto") != 0)
            response_notice(&job_request->exchange->response, "detail has no effect here");
    } else {
        refuse(error, "a part of a message must be a text or a picture, not \"%.60s\"", json_text(part, "type", ""));
    }
}

// A client sends back whatever it was given, so empty members get no notice.
static void note_others(JobRequest *job_request, const cJSON *message) {
    const cJSON *member;
    cJSON_ArrayForEach (member, message)
        if (!text_lists(" role content type id status phase ", member->string) &&
            (member->child || cJSON_IsString(member)))
            response_notice(&job_request->exchange->response, "a message's %.60s has no effect here", member->string);
}

static cJSON *read_turn(JobRequest *job_request, const cJSON *message, Error *error) {
    const char *role = json_text(message, "role", "");
    if (strcmp(role, "developer") == 0) role = "system";
    if (strcmp(role, "system") != 0 && strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0)
        refuse(error, "a message's role must be system, developer, user or assistant, not \"%.60s\"", role);
    const cJSON *content = json_get(message, "content"), *given = cJSON_IsArray(content) ? content : NULL, *part;
    if (content && !given && !cJSON_IsString(content) && !cJSON_IsNull(content))
        refuse(error, "a message's content must be a text, or a list of parts");
    if (cJSON_GetArraySize(given) > MAX_CONTENT_PARTS)
        refuse(error, "a message has more than the limit of %d parts; join its texts", MAX_CONTENT_PARTS);
    cJSON *parts = cJSON_CreateArray();
    parts_add_text(parts, json_text(message, "content", ""), "");
    cJSON_ArrayForEach (part, given)
        if (error->kind == ERROR_NONE) read_part(job_request, part, parts, error);
    note_others(job_request, message);
    cJSON *turn = cJSON_CreateObject();
    json_set_text(turn, "role", role);
    json_set(turn, "content", parts_to_content(&parts));
    return turn;
}

bool conversation_read(JobRequest *job_request, const cJSON *messages, Error *error) {
    if (!cJSON_IsArray(messages) || !messages->child)
        return body_refuse_missing(&job_request->exchange->body, "messages, a list of {role, content}", error);
    OWNED_JSON cJSON *turns = cJSON_CreateArray();
    const cJSON *message;
    cJSON_ArrayForEach (message, messages) {
        if (!cJSON_IsObject(message)) return refuse(error, "each of messages must be {role, content}");
        cJSON_AddItemToArray(turns, read_turn(job_request, message, error));
        if (error->kind != ERROR_NONE) return false;
    }
    // The question goes as the prompt, unless it has a picture to keep in place.
    const cJSON *last = turns->child->prev;
    if (json_text_is(last, "role", "user") && *json_text(last, "content", "")) {
        job_request_set(job_request, "prompt", json_get(last, "content"), error);
        cJSON_Delete(cJSON_DetachItemViaPointer(turns, (cJSON *)last));
    }
    // Even with no turn left, this field makes the job a conversation, which samples by default.
    return job_request_set(job_request, "messages", turns, error);
}
