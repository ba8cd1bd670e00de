#include "daemon/http/conversation.h"

#include <string.h>

#include "daemon/http/response.h"

bool conversation_has_pictures(const cJSON *messages) {
    const cJSON *message, *part;
    cJSON_ArrayForEach (message, messages) {
        const cJSON *content = json_get(message, "content");
        cJSON_ArrayForEach (part, content)
            if (json_text_is(part, "type", "image_url")) return true;
    }
    return false;
}

static void read_part(Order *order, const cJSON *part, bool is_late, Buffer *text, Error *error) {
    const char *words = json_text(part, "text", NULL);
    const cJSON *picture = json_get(part, "image_url");
    if (json_text_is(part, "type", "text") && words) {
        if (buffer_append(text, "\n", text->size > 0, error)) buffer_append(text, words, strlen(words), error);
    } else if (json_text_is(part, "type", "image_url") && picture) {
        if (!order_field(order, "images")) refuse(error, "%s reads no pictures; choose another model", order->model);
        order_add_data_url(order, "images", json_text(picture, "url", cJSON_GetStringValue(picture)), error);
        if (is_late) response_notice(order->exchange, "the model sees every picture with the user's first turn");
        if (strcmp(json_text(picture, "detail", "auto"), "auto") != 0)
            response_notice(order->exchange, "detail has no effect here");
    } else {
        refuse(error, "a part of a message must be a text or an image_url, not \"%.60s\"", json_text(part, "type", ""));
    }
}

// A client sends back whatever it was given, so empty members are no news.
static void note_others(Order *order, const cJSON *message) {
    const cJSON *member;
    cJSON_ArrayForEach (member, message)
        if (strcmp(member->string, "role") != 0 && strcmp(member->string, "content") != 0 &&
            (member->child || cJSON_IsString(member)))
            response_notice(order->exchange, "a message's %.60s has no effect here", member->string);
}

static cJSON *read_turn(Order *order, const cJSON *message, bool is_late, Error *error) {
    const char *role = json_text(message, "role", "");
    if (strcmp(role, "developer") == 0) role = "system";
    if (strcmp(role, "system") != 0 && strcmp(role, "user") != 0 && strcmp(role, "assistant") != 0)
        refuse(error, "a message's role must be system, developer, user or assistant, not \"%.60s\"", role);
    const cJSON *content = json_get(message, "content"), *parts = cJSON_IsArray(content) ? content : NULL, *part;
    if (!parts && !cJSON_IsString(content)) refuse(error, "a message's content must be a text, or a list of parts");
    Buffer text = {0};
    cJSON_ArrayForEach (part, parts)
        if (error->kind == ERROR_NONE) read_part(order, part, is_late, &text, error);
    note_others(order, message);
    cJSON *turn = cJSON_CreateObject();
    json_set_text(turn, "role", role);
    json_set_text(turn, "content",
                  parts && buffer_append(&text, "", 1, error) ? text.bytes : json_text(message, "content", ""));
    buffer_clear(&text);
    return turn;
}

bool conversation_read(Order *order, const cJSON *messages, Error *error) {
    if (!cJSON_IsArray(messages) || !messages->child)
        return refuse(error, "the request needs messages, a list of {role, content}");
    OWNED_JSON cJSON *turns = cJSON_CreateArray();
    bool user_has_spoken = false;
    const cJSON *message;
    cJSON_ArrayForEach (message, messages) {
        if (!cJSON_IsObject(message)) return refuse(error, "each of messages must be {role, content}");
        cJSON_AddItemToArray(turns, read_turn(order, message, user_has_spoken, error));
        if (error->kind != ERROR_NONE) return false;
        user_has_spoken |= json_text_is(message, "role", "user");
    }
    // The question goes as the prompt, which is what listings show.
    const cJSON *last = turns->child->prev;
    if (json_text_is(last, "role", "user") && *json_text(last, "content", "")) {
        order_set(order, "prompt", json_get(last, "content"), error);
        cJSON_Delete(cJSON_DetachItemViaPointer(turns, (cJSON *)last));
    }
    return order_set(order, "messages", turns->child ? turns : NULL, error);
}
