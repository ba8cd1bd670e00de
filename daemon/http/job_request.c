#include "daemon/http/job_request.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/store/jobs/queue.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

enum { OVERDUE_SECONDS = 3 };

// vLLM-Omni's and llama.cpp's names for our fields, which clients have learnt.
static const char *const SYNONYMS[][2] = {{"num_inference_steps", "steps"}, {"guidance_scale", "cfg"},
                                          {"true_cfg_scale", "cfg"},        {"cfg_text_scale", "cfg"},
                                          {"cfg_img_scale", "cfg_image"},   {"flow_shift", "timestep_shift"},
                                          {"max_new_tokens", "max_tokens"}, {"ref_audio", "reference_audio"},
                                          {"ref_text", "reference_text"},   {"repeat_penalty", "repetition_penalty"}};

bool job_request_inpaints(const Exchange *exchange) {
    const cJSON *mask = json_get(exchange->body.members, "mask"),
                *strength = json_get(exchange->body.members, "strength");
    const Part *part;
    TAILQ_FOREACH (part, &exchange->body.parts, in_list)
        if (strcmp(part->field, "mask") == 0) return true;
    return (mask && !cJSON_IsNull(mask)) || (strength && !cJSON_IsNull(strength));
}

bool job_request_begin(JobRequest *request, Exchange *exchange, ModelNeed need, Error *error) {
    *request = (JobRequest){exchange, .job = cJSON_CreateObject(), .files = cJSON_CreateObject(),
                            .settings = cJSON_CreateObject()};
    OWNED_TEXT char *name = body_text(&exchange->body, "model", error);
    if (error->kind != ERROR_NONE) return false;
    if (need.task && strcmp(need.task, "edit") == 0 && job_request_inpaints(exchange)) need.field = "mask";
    const cJSON *model = catalogue_find(&exchange->http->catalogue, name, need, error);
    if (!model) {
        exchange->response.status = MHD_HTTP_NOT_FOUND;
        exchange->response.code = "model_not_found";
        return false;
    }
    const cJSON *description = json_get(model, "description");
    request->model = model->string;
    request->task = error_from_json(description, error) ? NULL : job_find_task(description, need.task, error);
    if (request->task)
        json_set_text(request->job, "task", request->task->string);
    else
        error_prefix(error, request->model);
    return request->task;
}

void job_request_release(JobRequest *request) {
    json_free(&request->job);
    json_free(&request->files);
    json_free(&request->settings);
}

const cJSON *job_request_field(const JobRequest *request, const char *name) {
    return json_get(json_get(request->task, "fields"), name);
}

static const cJSON *find_field(const JobRequest *request, const char *name, Error *error) {
    if (error->kind != ERROR_NONE) return NULL;
    const cJSON *field = job_find_field(request->task, name, error);
    if (field) return field;
    error_prefix(error, request->model);
    request->exchange->response.code = "unknown_parameter";
    return NULL;
}

bool job_request_add_file(JobRequest *request, const char *field, const char *name, const void *bytes, size_t size,
                          Error *error) {
    const cJSON *entry = find_field(request, field, error);
    if (!entry) return false;
    cJSON *names = (cJSON *)json_get(request->job, entry->string);
    int index = cJSON_GetArraySize(names), most = json_int(entry, "max_count", 0);
    if (!json_get(entry, "role")) return refuse(error, "%s takes no file", entry->string);
    if (index >= most) return refuse(error, "%s takes %d file%s at most", entry->string, most, plural(most));
    OWNED_MESSAGE Message *message = message_new(MESSAGE_UPLOAD);
    OWNED_MESSAGE Message *answer = message_add_bytes(message, "data", size ? bytes : "", size, error)
                                        ? exchange_ask(request->exchange, message, error)
                                        : NULL;
    if (!answer) return false;
    OWNED_TEXT char *blob = input_blob_name(entry->string, index);
    json_set_copy(request->files, blob, json_get(answer->header, "file"));
    cJSON_AddItemToArray(names ? names : cJSON_AddArrayToObject(request->job, entry->string),
                         cJSON_CreateString(*name ? name : blob));
    return true;
}

bool job_request_add_data_url(JobRequest *request, const char *field, const char *url, Error *error) {
    static const char marker[] = ";base64,";
    const char *digits = url && strncasecmp(url, "data:", 5) == 0 ? strcasestr(url, marker) : NULL;
    if (!digits)
        return refuse(error, "give %s as a URL like data:TYPE;base64,..., or upload it; the daemon fetches no URL",
                      field);
    digits += strlen(marker);
    size_t length = strlen(digits), size = 0;
    unsigned char *bytes = malloc(length + 1);
    if (!bytes) return fault(error, "out of memory for %s", field);
    int variant =
        strpbrk(digits, "-_") ? sodium_base64_VARIANT_URLSAFE_NO_PADDING : sodium_base64_VARIANT_ORIGINAL_NO_PADDING;
    bool is_added = sodium_base642bin(bytes, length, digits, length, " \r\n=", &size, NULL, variant) == 0
                        ? job_request_add_file(request, field, "", bytes, size, error)
                        : refuse(error, "the data URL for %s is not valid base64", field);
    free(bytes);
    return is_added;
}

static bool set_files(JobRequest *request, const cJSON *field, const cJSON *value, Error *error) {
    const cJSON *first = cJSON_IsArray(value) ? value->child : value;
    for (const cJSON *url = first; url; url = url == value ? NULL : url->next)
        if (!job_request_add_data_url(request, field->string, cJSON_GetStringValue(url), error)) return false;
    return true;
}

bool job_request_set(JobRequest *request, const char *name, const cJSON *value, Error *error) {
    const cJSON *field = value ? find_field(request, name, error) : NULL;
    if (!field) return error->kind == ERROR_NONE;
    if (json_get(request->job, field->string))
        return refuse(error, "%s is given twice, under two names; keep one", field->string);
    OWNED_TEXT char *first_file = input_blob_name(field->string, 0);
    if (json_get(field, "role") && !json_get(request->files, first_file))
        return set_files(request, field, value, error);
    cJSON *checked = field_check(field, value, error);
    if (checked) json_set(request->job, field->string, checked);
    return checked;
}

bool job_request_set_text(JobRequest *request, const char *field, const char *text, Error *error) {
    OWNED_JSON cJSON *value = text ? cJSON_CreateString(text) : NULL;
    return job_request_set(request, field, value, error);
}

bool job_request_take(JobRequest *request, const char *member, const char *field, Error *error) {
    OWNED_JSON cJSON *value = body_member(&request->exchange->body, member, error);
    return job_request_set(request, field, value, error);
}

static bool take_remaining_members(JobRequest *request, Error *error) {
    Exchange *exchange = request->exchange;
    static const char *const settings[] = {"precision", "kernels"};
    for (int i = 0; i < COUNT_OF(settings); i++) {
        OWNED_TEXT char *text = body_text(&exchange->body, settings[i], error);
        json_set_text(request->settings, settings[i], text);
    }
    if (json_get(exchange->body.members, "priority"))
        json_set_number(request->settings, "priority",
                        body_whole(&exchange->body, "priority", -MAX_PRIORITY, MAX_PRIORITY, 0, error));
    for (int i = 0; i < COUNT_OF(SYNONYMS); i++) job_request_take(request, SYNONYMS[i][0], SYNONYMS[i][1], error);
    while (error->kind == ERROR_NONE && exchange->body.members->child) {
        OWNED_TEXT char *name = must_copy(exchange->body.members->child->string);
        job_request_take(request, name, name, error);
    }
    const Part *part;
    TAILQ_FOREACH (part, &exchange->body.parts, in_list) {
        OWNED_TEXT char *field = text_replace(part->field, "[]", "");
        job_request_add_file(request, field, part->file_name, part->bytes.bytes, part->bytes.size, error);
    }
    return error->kind == ERROR_NONE;
}

static bool take_switch(Exchange *exchange, const char *name, bool by_default, Error *error) {
    bool is_given = json_get(exchange->body.members, name) && !cJSON_IsNull(json_get(exchange->body.members, name));
    bool value = body_switch(&exchange->body, name, error);
    return is_given ? value : by_default;
}

void job_request_take_store(JobRequest *request, bool by_default, Error *error) {
    if (!take_switch(request->exchange, "store", by_default, error)) cJSON_AddFalseToObject(request->settings, "keep");
}

void job_request_take_record(JobRequest *request, bool by_default, Error *error) {
    if (!take_switch(request->exchange, "record", by_default, error))
        cJSON_AddFalseToObject(request->settings, "record");
}

static bool check_queue(Exchange *exchange, int count, Error *error) {
    const Http *http = exchange->http;
    int limit = http->settings->queued_jobs;
    int64_t queued = queue_count_of(http->requests->store, exchange->submitter, limit);
    const Exchange *other;
    TAILQ_FOREACH (other, &http->exchanges, in_list)
        if (other->jobs.reserved && strcmp(other->submitter, exchange->submitter) == 0) queued += other->jobs.reserved;
    return queued + count <= limit ||
           deny(&exchange->response, count > limit ? MHD_HTTP_CONTENT_TOO_LARGE : MHD_HTTP_TOO_MANY_REQUESTS, error,
                "that would pass the limit of %d queued jobs for one key; wait for some, or raise `queued_jobs` under "
                "[http]",
                limit);
}

bool job_request_send(JobRequest *request, MessageType type, int count, Error *error) {
    Exchange *exchange = request->exchange;
    if (!take_remaining_members(request, error)) return false;
    body_clear_param(&exchange->body);
    if (!check_queue(exchange, count, error)) return false;
    OWNED_MESSAGE Message *message = message_new(type);
    if (message->type == MESSAGE_RUN) {
        // An SDK that has timed out sends the request again, and its job should then resume from its checkpoint.
        const char *retries = exchange_header(exchange, "X-Stainless-Retry-Count");
        cJSON_AddBoolToObject(message->header, "fresh", !retries || strcmp(retries, "0") == 0);
        message_set_number(message, "priority", RUN_PRIORITY);
    }
    json_merge(message->header, request->settings);
    message_set_text(message, "model", request->model);
    message_set_text(message, "submitter", exchange->submitter);
    if (count > 1) message_set_number(message, "count", count);
    if (request->files->child) json_set(message->header, "files", json_move(&request->files));
    json_set(message->header, "job", json_move(&request->job));
    body_discard(&exchange->body);
    exchange->jobs.reserved = count;
    exchange_send(exchange, &message);
    return true;
}

// Keeps the list in order of id. The later jobs are moved behind the new one, because cJSON_InsertItemInArray fails in
// the middle of a list on Debian 12.
static void note_done(Exchange *exchange, const cJSON *job) {
    cJSON *done = exchange->jobs.done, *added = cJSON_Duplicate(job, true);
    cJSON_AddItemToArray(done, added);
    for (cJSON *other = done->child, *next; other != added; other = next) {
        next = other->next;
        if (json_whole(other, "id") > json_whole(job, "id"))
            cJSON_AddItemToArray(done, cJSON_DetachItemViaPointer(done, other));
    }
    const cJSON *notices = json_get(job, "notices"), *notice;
    cJSON_ArrayForEach (notice, notices) response_notice(&exchange->response, "%s", notice->valuestring);
}

Message *job_request_next_event(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *event = error->kind ? NULL : queue_pop(&exchange->inbox);
    if (!event) return NULL;
    if (event->type == MESSAGE_ACCEPTED) exchange->jobs.accepted_at = now_seconds();
    if (event->type == MESSAGE_DONE) note_done(exchange, event->header);
    exchange->jobs.reserved = 0;
    if (event->type == MESSAGE_REFUSED && !json_text_is(event->header, "cause", "input"))
        exchange->response.status = MHD_HTTP_SERVICE_UNAVAILABLE;
    if (event->type == MESSAGE_CANCELLED) deny(&exchange->response, MHD_HTTP_CONFLICT, error, "the job was cancelled");
    if (event->type == MESSAGE_OVER && !exchange->jobs.done->child)
        deny(&exchange->response, MHD_HTTP_CONFLICT, error, "the job was removed");
    error_from_json(event->header, error);
    // Clients shorten a conversation when they get this code. A job's error is stored as its text, which every family
    // words alike.
    if (error->kind == ERROR_INPUT && strstr(error->text, "the model's context of"))
        exchange->response.code = "context_length_exceeded";
    return error->kind ? NULL : message_move(&event);
}

bool job_request_is_overdue(const Exchange *exchange) {
    return exchange->jobs.accepted_at > 0 && now_seconds() - exchange->jobs.accepted_at > OVERDUE_SECONDS;
}

void job_request_abandon(Exchange *exchange, int64_t job) {
    OWNED_MESSAGE Message *cancel = message_new(MESSAGE_CANCEL), *collect = message_new(MESSAGE_COLLECT);
    cJSON_AddItemToArray(cJSON_AddArrayToObject(cancel->header, "ids"), cJSON_CreateNumber((double)job));
    json_set_copy(collect->header, "ids", json_get(cancel->header, "ids"));
    exchange_send(exchange, &cancel);
    exchange_send(exchange, &collect); // it may have ended meanwhile
}
