#include "daemon/http/openai/logprobs.h"

bool chat_logprobs_begin(ChatLogprobs *logprobs, JobRequest *job_request, Error *error) {
    Body *body = &job_request->exchange->body;
    if (!body_switch(body, "logprobs", error)) {
        if (body_whole(body, "top_logprobs", 0, INT32_MAX, 0, error) > 0)
            refuse(error, "top_logprobs needs logprobs to be true");
        return error->kind == ERROR_NONE;
    }
    logprobs->unsent = cJSON_CreateArray();
    return job_request_set_text(job_request, "keep_tensors", "true", error) &&
           job_request_take(job_request, "top_logprobs", "top_logprobs", error);
}

void chat_logprobs_release(ChatLogprobs *logprobs) {
    json_free(&logprobs->unsent);
}

// A new attempt reports its tokens from the first again. Those that are unsent are then replaced.
void chat_logprobs_add(ChatLogprobs *logprobs, const cJSON *token) {
    cJSON *unsent = logprobs->unsent;
    if (!unsent || !token) return;
    int index = json_int(token, "index", 0);
    while (unsent->child && json_int(unsent->child->prev, "index", 0) >= index)
        cJSON_Delete(cJSON_DetachItemViaPointer(unsent, unsent->child->prev));
    if (index >= logprobs->sent) cJSON_AddItemToArray(unsent, cJSON_Duplicate(token, true));
}

cJSON *chat_logprobs_take(ChatLogprobs *logprobs, size_t end) {
    cJSON *taken = cJSON_CreateObject(), *content = cJSON_AddArrayToObject(taken, "content");
    cJSON_AddNullToObject(taken, "refusal");
    for (cJSON *token; (token = logprobs->unsent->child) && (size_t)json_whole(token, "offset") < end;) {
        cJSON_DeleteItemFromObjectCaseSensitive(token, "index");
        cJSON_DeleteItemFromObjectCaseSensitive(token, "offset");
        cJSON_AddItemToArray(content, cJSON_DetachItemViaPointer(logprobs->unsent, token));
        logprobs->sent++;
    }
    return taken;
}
