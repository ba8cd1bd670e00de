// Turns an HTTP request's body into a `submit` or `run` for the daemon, and follows the jobs' events.
#pragma once

#include "daemon/http/server/exchange.h"

typedef struct {
    Exchange *exchange;
    const char *model; // the model's installed name
    const cJSON *task; // from the model's description
    cJSON *job, *files;
    cJSON *settings; // the other members of the `submit` or `run`
} JobRequest;

#define OWNED_JOB_REQUEST __attribute__((cleanup(job_request_release)))

// Whether the body has a mask or a strength, which only some of the models that edit can take.
bool job_request_inpaints(const Exchange *exchange);

// Takes `model` from the body. If the need names no task, the request is for the model's first task.
bool job_request_begin(JobRequest *request, Exchange *exchange, ModelNeed need, Error *error);
void job_request_release(JobRequest *request);

// Returns the task's field of that name, or NULL.
const cJSON *job_request_field(const JobRequest *request, const char *name);
// Validates the value and sets the field. It does nothing for a NULL value.
bool job_request_set(JobRequest *request, const char *field, const cJSON *value, Error *error);
bool job_request_set_text(JobRequest *request, const char *field, const char *text, Error *error);
// Moves a member of the body to a field.
bool job_request_take(JobRequest *request, const char *member, const char *field, Error *error);

// Takes OpenAI's `store`, which says whether the job is kept once its result has been delivered.
void job_request_take_store(JobRequest *request, bool by_default, Error *error);
// Takes `record`, which says whether result files carry the job's settings and prompt.
void job_request_take_record(JobRequest *request, bool by_default, Error *error);

bool job_request_add_file(JobRequest *request, const char *field, const char *name, const void *bytes, size_t size,
                          Error *error);
bool job_request_add_data_url(JobRequest *request, const char *field, const char *url, Error *error);

// Takes the rest of the body, which must be the task's fields or the daemon's settings for a job, and sends it all as a
// `submit` or a `run`. The body is then gone.
bool job_request_send(JobRequest *request, MessageType type, int count, Error *error);

// Returns the daemon's next message about the jobs, which the caller frees, or NULL. A refusal, a failed job and a
// cancelled job become errors. Jobs that are done are also added to the exchange's `jobs.done`.
Message *job_request_next_event(Exchange *exchange, Error *error);

// Whether an event stream should begin though there is nothing to send yet. Until it begins, an error can still set the
// HTTP status.
bool job_request_is_overdue(const Exchange *exchange);

// Cancels and collects an unfinished job of which the client has all that it wants.
void job_request_abandon(Exchange *exchange, int64_t job);
