#include "daemon/scheduler/attempt/attempt.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/scheduler/plan.h"

// Checkpoints that come faster than this wait in the daemon's memory, where they still outlive a worker.
#define SAVE_SECONDS 1.0

Message *attempt_message(const Attempt *attempt, MessageType type) {
    Message *message = message_new(type);
    message_set_number(message, "id", (double)attempt->job_id);
    message_set_number(message, "attempt", attempt->number);
    return message;
}

void attempt_broadcast(const Attempt *attempt, MessageType type) {
    OWNED_MESSAGE Message *message = attempt_message(attempt, type);
    route_broadcast(&attempt->route, message);
}

void attempt_publish(const Attempt *attempt, const Message *event) {
    subscribers_publish(attempt->subscribers, attempt->submission, event);
}

void attempt_publish_text(const Attempt *attempt, size_t offset) {
    const Buffer *text = &attempt->output.text;
    if (offset >= text->size) return;
    Error ignored = {0}; // the whole text comes with the result
    OWNED_MESSAGE Message *event = attempt_message(attempt, MESSAGE_TEXT);
    message_set_number(event, "offset", (double)offset);
    if (message_add_bytes(event, "data", text->bytes + offset, text->size - offset, &ignored))
        attempt_publish(attempt, event);
}

void attempt_publish_sound(const Attempt *attempt) {
    size_t size = attempt->output.spools[SPOOL_SOUND].written;
    if (size == 0) return;
    OWNED_MESSAGE Message *event = attempt_message(attempt, MESSAGE_SOUND);
    message_set_number(event, "size", (double)size);
    attempt_publish(attempt, event);
}

// Returns a spool whose file lacks some of what came before the checkpoint, or NULL.
static const Spool *open_spools(Attempt *attempt) {
    const Message *checkpoint = attempt->checkpoint.message;
    for (int i = 0; i < SPOOL_COUNT; i++) {
        Spool *spool = &attempt->output.spools[i];
        size_t size = checkpoint ? (size_t)json_whole(checkpoint->header, SPOOL_KINDS[i].size_member) : 0;
        spool_close(spool);
        if (!spool_open(spool, attempt->store, attempt->job_id, i, size)) return spool;
    }
    return NULL;
}

static void begin_sound(Attempt *attempt) {
    const Spool *damaged = open_spools(attempt);
    if (damaged) {
        log_line("job %" PRId64 " starts from the beginning, as %s has lost its end", attempt->job_id, damaged->path);
        message_free(&attempt->checkpoint.message);
        attempt->preview.is_stale = false;
        open_spools(attempt);
    }
    if (!json_flag(json_get(attempt->row, "plan"), "is_fresh"))
        attempt->earlier_jobs = store_earlier_jobs(attempt->store, attempt->job_id);
    attempt_publish_sound(attempt);
}

Attempt *attempt_begin(int64_t job_id, const char *kernels, Store *store, Subscribers *subscribers, Error *error) {
    Checkpoint checkpoint = {0};
    cJSON *row = store_begin_attempt(store, job_id, kernels, &checkpoint, error);
    if (!row) {
        checkpoint_clear(&checkpoint);
        return NULL;
    }
    const cJSON *task = plan_task(row, json_text(json_get(row, "job"), "task", ""));
    Attempt *attempt = must_alloc(sizeof *attempt);
    *attempt = (Attempt){.store = store,
                         .subscribers = subscribers,
                         .job_id = job_id,
                         .submission = json_whole(row, "submission"),
                         .number = json_int(row, "attempt", 1),
                         .priority = json_int(row, "priority", 0),
                         .row = row,
                         .task = task,
                         .model = model_revision_of(row),
                         .is_text = json_text_is(task, "output", "text"),
                         .is_suspect = json_flag(row, "suspect"),
                         .progress.fraction = json_number(row, "progress", 0),
                         .checkpoint = {checkpoint.message, checkpoint.text.size, .is_saved = true},
                         .preview.is_stale = checkpoint.message != NULL};
    TAILQ_INIT(&attempt->reorder.held);
    job_output_init(&attempt->output, json_text(task, "output", ""));
    attempt->output.text = checkpoint.text;
    if (json_text_is(task, "output", "sound")) begin_sound(attempt);
    attempt_publish_text(attempt, 0);
    return attempt;
}

void attempt_free(Attempt *attempt) {
    upload_reader_clear(&attempt->inputs);
    route_release(&attempt->route);
    job_output_release(&attempt->output);
    queue_clear(&attempt->reorder.held);
    message_free(&attempt->checkpoint.message);
    message_free(&attempt->preview.latest);
    cJSON_Delete(attempt->earlier_jobs);
    cJSON_Delete(attempt->row);
    free(attempt);
}

bool attempt_may_be_overtaken(const Attempt *attempt, bool is_text, int priority) {
    return is_text && !attempt->is_text && priority >= attempt->priority;
}

double attempt_job_seconds(const Attempt *attempt) {
    double earlier = json_number(attempt->row, "seconds", 0);
    return attempt_has_started(attempt) ? earlier + (now_seconds() - attempt->started_at) : earlier;
}

void attempt_close(Attempt *attempt, Outcome outcome, const Error *error) {
    if (attempt->state == ATTEMPT_CLOSING) return;
    attempt->state = ATTEMPT_CLOSING;
    attempt->outcome = outcome;
    if (error) attempt->error = *error;
    upload_reader_clear(&attempt->inputs);
    route_cancel_prepare(&attempt->route);
    attempt_broadcast(attempt, MESSAGE_DROP);
}

bool attempt_is_finished(const Attempt *attempt) {
    return attempt->state == ATTEMPT_CLOSING && !route_has_workers(&attempt->route);
}

// A death counts against a job only if the worker may have been at work on it.
static Outcome outcome_of_loss(const Attempt *attempt, const Assignment *assignment, bool has_died) {
    if (!has_died || assignment->prepare || attempt->state == ATTEMPT_WAITING) return OUTCOME_YIELDED;
    return assignment->worker->node->allocation_count == 1 ? OUTCOME_LONE_DEATH : OUTCOME_SHARED_DEATH;
}

void attempt_lose_worker(Attempt *attempt, const Worker *worker, const char *reason) {
    AttemptRoute *route = &attempt->route;
    Assignment *assignment = route_find(route, worker);
    if (!assignment) return;
    Outcome outcome = outcome_of_loss(attempt, assignment, reason != NULL);
    assignment_end(assignment);
    Error error = {0};
    if (reason) fault(&error, "%s", reason);
    if (route->unreachable[0]) { // a peer noticed the loss first and blamed the network, wrongly
        route->unreachable[0] = route->unreachable[1] = NULL;
        attempt->outcome = outcome;
        attempt->error = error;
    }
    attempt_close(attempt, outcome, &error);
}

bool attempt_save_checkpoint(Attempt *attempt, Error *error) {
    LatestCheckpoint *checkpoint = &attempt->checkpoint;
    if (checkpoint->is_saved || checkpoint->is_invalid) return true;
    checkpoint->saved_at = now_seconds();
    for (int i = 0; i < SPOOL_COUNT; i++)
        if (!spool_sync(&attempt->output.spools[i], error)) return false;
    checkpoint->is_saved =
        store_save_checkpoint(attempt->store, attempt->job_id, checkpoint->message, attempt->output.text.bytes,
                              checkpoint->text_size, attempt_job_seconds(attempt), error);
    return checkpoint->is_saved;
}

// On a full disk the job goes on, and the next try may find room.
void attempt_save_checkpoint_if_due(Attempt *attempt) {
    if (now_seconds() - attempt->checkpoint.saved_at >= SAVE_SECONDS) attempt_save_checkpoint(attempt, &(Error){0});
}

// An answer may be empty.
static bool has_main_result(const JobOutput *output) {
    if (strcmp(output->kind, "picture") == 0) return !TAILQ_EMPTY(&output->files);
    if (strcmp(output->kind, "sound") == 0) return spool_size(&output->spools[SPOOL_SOUND]) > 0;
    return strcmp(output->kind, "tensors") != 0 || output->tensors;
}

// One worker's `finished` may overtake another's output, which is then lost if that worker is.
static void check_output(Attempt *attempt) {
    if (attempt->reorder.text_count < attempt->reorder.final_count) {
        attempt->outcome = OUTCOME_LONE_DEATH;
        fault(&attempt->error, "a worker was lost with the end of the job's text");
    } else if (!has_main_result(&attempt->output)) {
        attempt->outcome = OUTCOME_FAILED;
        fault(&attempt->error, "its workers finished without sending its %s; retry it", attempt->output.kind);
    }
}

bool attempt_store_outcome(Attempt *attempt, Error *error) {
    if (attempt->checkpoint.is_invalid && !store_discard_checkpoint(attempt->store, attempt->job_id, error))
        return false;
    if (attempt->outcome == OUTCOME_DONE) check_output(attempt);
    if (attempt->outcome != OUTCOME_DONE) attempt_save_checkpoint(attempt, &(Error){0});
    AttemptResult result = {.job = attempt->job_id,
                            .attempt = attempt->number,
                            .outcome = attempt->outcome,
                            .error = &attempt->error,
                            .output = &attempt->output,
                            .seconds = attempt_job_seconds(attempt)};
    return store_end_attempt(attempt->store, &result, error);
}
