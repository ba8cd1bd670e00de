// The durable jobs: /v1/uploads, /v1/jobs and /v1/batches. These outlast their clients, and the daemon.
#include "daemon/http/jobs.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/http/job_request.h"
#include "daemon/http/routes.h"
#include "daemon/http/voices.h"
#include "daemon/store/jobs/listing.h"
#include "proto/job/job.h"
#include "proto/util/text.h"

enum { USUAL_PAGE = 100 };

Message *request_about_path(Exchange *exchange, MessageType type, Error *error) {
    OWNED_MESSAGE Message *request = message_new(type);
    message_set_text(request, "id", exchange->captures[0]);
    const Requests *requests = exchange->http->requests;
    if (selection_find(requests->store->db, json_get(request->header, "id"),
                       requests_owner_of(requests, &exchange->peer), &(Selection){0}, error))
        return message_move(&request);
    if (error->kind == ERROR_INPUT) exchange->response.status = MHD_HTTP_NOT_FOUND;
    return NULL;
}

static void present(const Exchange *exchange, cJSON *job, bool in_full) {
    OWNED_TEXT char *model = must_copy(catalogue_name_of(&exchange->http->catalogue, json_text(job, "model", "")));
    json_set_text(job, "model", model);
    cJSON *adapters = (cJSON *)json_get(job, "adapters"), *adapter;
    cJSON_ArrayForEach (adapter, adapters) cJSON_DeleteItemFromObjectCaseSensitive(adapter, "path");
    if (!in_full) listing_cut_prompt(job);
    int number = 0;
    cJSON *results = (cJSON *)json_get(job, "results"), *result;
    cJSON_ArrayForEach (result, results) {
        OWNED_TEXT char *url = must_format("/v1/jobs/%" PRId64 "/results/%d?sha256=%s", json_whole(job, "id"), number++,
                                           json_text(result, "sha256", ""));
        json_set_text(result, "url", url);
    }
}

cJSON *jobs_of_answer(const Exchange *exchange, const Message *answer, bool in_full) {
    cJSON *jobs = message_json(answer, "jobs"), *job;
    cJSON_ArrayForEach (job, jobs) present(exchange, job, in_full);
    return jobs ? jobs : cJSON_CreateArray();
}

bool take_count_parameter(const char *name, const char *text, Message *request, Error *error) {
    enum { MAX_DIGITS = 15 };
    if (!text) return true;
    if (!*text || text[strspn(text, "0123456789")] || strlen(text) > MAX_DIGITS)
        return refuse(error, "%s must be a whole number, not \"%.60s\"", name, text);
    json_set_number(request->header, name, strtod(text, NULL));
    return true;
}

void upload_file(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_UPLOAD);
    if (exchange->body.raw.size == 0) refuse(error, "the request needs a file as its body");
    if (error->kind != ERROR_NONE ||
        !message_add_bytes(request, "data", exchange->body.raw.bytes, exchange->body.raw.size, error))
        return;
    body_discard(&exchange->body);
    OWNED_MESSAGE Message *answer = exchange_ask(exchange, request, error);
    if (answer) respond_json(&exchange->response, MHD_HTTP_CREATED, answer->header);
}

static void respond_with_members(Exchange *exchange, int status, Message *answer) {
    cJSON_DeleteItemFromObjectCaseSensitive(answer->header, "v");
    cJSON_DeleteItemFromObjectCaseSensitive(answer->header, "type");
    respond_json(&exchange->response, status, answer->header);
}

static void await_acceptance(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *answer = job_request_next_event(exchange, error);
    if (answer) respond_with_members(exchange, answer->type == MESSAGE_OK ? MHD_HTTP_OK : MHD_HTTP_ACCEPTED, answer);
}

void submit_job(Exchange *exchange, Error *error) {
    exchange->step = await_acceptance;
    OWNED_TEXT char *task = body_text(&exchange->body, "task", error);
    OWNED_JOB_REQUEST JobRequest job_request;
    if (!job_request_begin(&job_request, exchange,
                           (ModelNeed){task, json_get(exchange->body.members, "prompt") && task ? "prompt" : NULL},
                           error))
        return;
    OWNED_JSON cJSON *files = body_member(&exchange->body, "files", error);
    if (files && (!cJSON_IsObject(files) || cJSON_GetArraySize(files) > MAX_BLOBS))
        refuse(error, "files must map FIELD.0, FIELD.1 and so on to what /v1/uploads answered");
    else
        json_merge(job_request.files, files);
    OWNED_TEXT char *key = body_text(&exchange->body, "key", error);
    json_set_text(job_request.settings, "key", key);
    OWNED_TEXT char *label = body_text(&exchange->body, "label", error);
    json_set_text(job_request.settings, "label", label);
    job_request_take_record(&job_request, true, error);
    if (body_switch(&exchange->body, "dry_run", error)) cJSON_AddTrueToObject(job_request.settings, "dry_run");
    if (job_request_field(&job_request, "reference_audio")) voice_choose(&job_request, error);
    int count = body_whole(&exchange->body, "count", 1, MAX_BATCH_JOBS, 0, error);
    if (count) json_set_number(job_request.settings, "count", count);
    if (error->kind == ERROR_NONE) job_request_send(&job_request, MESSAGE_SUBMIT, max_int(count, 1), error);
}

static void take_search(const Exchange *exchange, Message *request, Error *error) {
    message_set_user_text(request, "search", exchange_query(exchange, "search"));
    message_set_user_text(request, "task", exchange_query(exchange, "task"));
    const char *name = exchange_query(exchange, "model"), *grouping = exchange_query(exchange, "one_per_batch");
    const cJSON *model = name ? json_get(exchange->http->catalogue.models, name) : NULL;
    if (name && !model) refuse(error, "no model called \"%.60s\" is installed; /v1/models lists them", name);
    json_set_copy(request->header, "model", json_get(model, "path"));
    if (grouping && strcmp(grouping, "true") != 0 && strcmp(grouping, "false") != 0)
        refuse(error, "one_per_batch must be true or false");
    if (grouping) cJSON_AddBoolToObject(request->header, "one_per_batch", strcmp(grouping, "true") == 0);
}

void list_jobs(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_LIST);
    const char *order = exchange_query(exchange, "order");
    if (order && strcmp(order, "newest") != 0 && strcmp(order, "oldest") != 0)
        refuse(error, "order must be newest or oldest");
    cJSON_AddBoolToObject(request->header, "newest_first", !order || strcmp(order, "newest") == 0);
    message_set_number(request, "limit", USUAL_PAGE);
    message_set_user_text(request, "state", exchange_query(exchange, "state"));
    message_set_user_text(request, "id", exchange_query(exchange, "batch"));
    take_search(exchange, request, error);
    take_count_parameter("after", exchange_query(exchange, "after"), request, error);
    take_count_parameter("limit", exchange_query(exchange, "limit"), request, error);
    OWNED_MESSAGE Message *answer = error->kind ? NULL : exchange_ask(exchange, request, error);
    if (!answer) return;
    json_set(answer->header, "jobs", jobs_of_answer(exchange, answer, false));
    respond_json(&exchange->response, MHD_HTTP_OK, answer->header);
}

static void name_models(const Exchange *exchange, cJSON *batch) {
    cJSON *names = cJSON_CreateArray();
    const cJSON *folders = json_get(batch, "models"), *folder;
    cJSON_ArrayForEach (folder, folders)
        cJSON_AddItemToArray(names,
                             cJSON_CreateString(catalogue_name_of(&exchange->http->catalogue, folder->valuestring)));
    json_set(batch, "models", names);
}

void list_batches(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_BATCHES);
    message_set_number(request, "limit", USUAL_PAGE);
    message_set_user_text(request, "before", exchange_query(exchange, "before"));
    take_count_parameter("limit", exchange_query(exchange, "limit"), request, error);
    OWNED_MESSAGE Message *answer = error->kind ? NULL : exchange_ask(exchange, request, error);
    if (!answer) return;
    cJSON *batches = message_json(answer, "batches"), *batch;
    cJSON_ArrayForEach (batch, batches) name_models(exchange, batch);
    json_set(answer->header, "batches", batches);
    respond_json(&exchange->response, MHD_HTTP_OK, answer->header);
}

Message *ask_for_job_in_path(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *request = request_about_path(exchange, MESSAGE_LIST, error);
    if (!request) return NULL;
    cJSON_AddTrueToObject(request->header, "full");
    message_set_number(request, "limit", 1);
    return exchange_ask(exchange, request, error);
}

void show_job(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *answer = ask_for_job_in_path(exchange, error);
    if (!answer) return;
    OWNED_JSON cJSON *jobs = jobs_of_answer(exchange, answer, true);
    bool is_batch = json_get(answer->header, "row_count");
    message_set_text(answer, "id", exchange->captures[0]);
    respond_json(&exchange->response, MHD_HTTP_OK, is_batch || !jobs->child ? answer->header : jobs->child);
}

static void await_change(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *answer = queue_pop(&exchange->inbox);
    if (!answer) return;
    OWNED_JSON cJSON *change = cJSON_CreateObject();
    json_set_copy(change, "changed", json_get(answer->header, "changed"));
    if (!error_from_json(answer->header, error)) respond_json(&exchange->response, MHD_HTTP_OK, change);
    if (error->kind == ERROR_INPUT) exchange->response.status = MHD_HTTP_CONFLICT;
}

void change_job(Exchange *exchange, Error *error) {
    const char *action = exchange->captures[1];
    if (action && strcmp(action, "cancel") != 0 && strcmp(action, "retry") != 0 && strcmp(action, "collect") != 0)
        deny(&exchange->response, MHD_HTTP_NOT_FOUND, error, "a job takes cancel, retry or collect, not \"%.60s\"",
             action);
    OWNED_MESSAGE Message *request =
        error->kind ? NULL : request_about_path(exchange, action ? message_type_named(action) : MESSAGE_REMOVE, error);
    if (!request) return;
    cJSON *id = cJSON_DetachItemFromObjectCaseSensitive(request->header, "id");
    cJSON_AddItemToArray(cJSON_AddArrayToObject(request->header, "ids"), id);
    exchange->step = await_change;
    exchange_send(exchange, &request);
}
