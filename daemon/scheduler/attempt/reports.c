#include "daemon/scheduler/attempt/reports.h"

#include <math.h>

#include "daemon/scheduler/attempt/preview.h"
#include "daemon/scheduler/attempt/stalls.h"

// `sender` is NULL for the reports that go through the reorder buffer. A handler may take the report.
typedef void ReportHandler(Attempt *attempt, Assignment *sender, Message **report);

static void fail_for_breach(Attempt *attempt, const Assignment *sender, MessageType type, const char *when) {
    Error error = {0};
    fault(&error, "the %s worker on %s broke the protocol: it sent `%s` %s", ROLES[sender->role],
          sender->worker->node->name, message_type_name(type), when);
    attempt_close(attempt, OUTCOME_FAILED, &error);
}

static void handle_ready(Attempt *attempt, Assignment *sender, Message **report) {
    if (sender->is_ready) {
        fail_for_breach(attempt, sender, MESSAGE_READY, "twice");
        return;
    }
    sender->is_ready = true;
    sender->makes_previews = json_flag((*report)->header, "previews");
    sender->extras_wanted = min_int(json_int((*report)->header, "extra_workers", 0), MAX_EXTRA_WORKERS);
    sender->wants_whole_routes = json_flag((*report)->header, "whole_routes");
    sender->memory = json_number((*report)->header, "memory", 0);
    if (!sender->is_on_gpu) sender->allocation->memory += sender->memory;
    if (route_is_ready(&attempt->route)) attempt->state = ATTEMPT_WAITING;
}

static void handle_checkpoint(Attempt *attempt, Assignment *sender, Message **report) {
    (void)sender;
    LatestCheckpoint *checkpoint = &attempt->checkpoint;
    const Spool *spools = attempt->output.spools;
    message_free(&checkpoint->message);
    checkpoint->message = message_move(report);
    checkpoint->text_size = attempt->output.text.size;
    for (int i = 0; i < SPOOL_COUNT && spools[i].path; i++)
        message_set_number(checkpoint->message, SPOOL_KINDS[i].size_member, (double)spool_size(&spools[i]));
    // A trace must be whole, so a traced job always starts from the beginning, and its checkpoints only feed previews.
    if (!json_flag(attempt->row, "trace")) {
        checkpoint->is_saved = false;
        attempt->is_suspect = false;
        attempt->has_checkpointed = true;
        if (attempt->state != ATTEMPT_CLOSING) attempt->stalls.count = 0;
    }
    attempt->preview.is_stale = true;
    attempt->progress.fraction = json_number(checkpoint->message->header, "fraction", 0);
    attempt_save_checkpoint_if_due(attempt);
}

static void publish_token(const Attempt *attempt, const cJSON *token) {
    OWNED_MESSAGE Message *event = attempt_message(attempt, MESSAGE_TEXT);
    json_set_copy(event->header, "offset", json_get(token, "offset"));
    json_set_copy(event->header, "token", token);
    attempt_publish(attempt, event);
}

static void handle_output(Attempt *attempt, Assignment *sender, Message **report) {
    (void)sender;
    JobOutput *output = &attempt->output;
    const Blob *data = message_blob(*report, "data");
    const cJSON *token = json_get((*report)->header, "token");
    if (token) publish_token(attempt, token);
    if (!data) return;
    Error error = {0};
    if (json_text_is((*report)->header, "kind", "text")) {
        size_t offset = output->text.size;
        attempt->reorder.text_count++;
        if (buffer_append(&output->text, data->data, data->size, &error)) attempt_publish_text(attempt, offset);
    } else if (json_text_is((*report)->header, "kind", "tensors")) {
        message_free(&output->tensors);
        output->tensors = message_move(report);
    } else if (!output->spools[SPOOL_SOUND].path) {
        queue_push(&output->files, report);
    } else if (json_text_is((*report)->header, "kind", "segments")) {
        spool_append(&output->spools[SPOOL_SEGMENTS], data->data, data->size, &error);
    } else if (spool_append(&output->spools[SPOOL_SOUND], data->data, data->size, &error)) {
        attempt_publish_sound(attempt);
    }
    if (error.kind != ERROR_NONE) attempt_close(attempt, OUTCOME_FAILED, &error);
}

static bool may_read(const Attempt *attempt, int64_t job) {
    const cJSON *earlier;
    cJSON_ArrayForEach (earlier, attempt->earlier_jobs)
        if (earlier->valuedouble == (double)job) return true;
    return job == attempt->job_id;
}

// A file that has gone is answered without data, since the worker can make again what it held.
static void handle_read(Attempt *attempt, Assignment *sender, Message **report) {
    const cJSON *header = (*report)->header;
    SpoolRange range = {json_whole(header, "job"),
                        json_text_is(header, "kind", "segments") ? SPOOL_SEGMENTS : SPOOL_SOUND,
                        (size_t)json_whole(header, "offset"), (size_t)json_whole(header, "size")};
    OWNED_MESSAGE Message *reply = attempt_message(attempt, MESSAGE_RESULT);
    if (!may_read(attempt, range.job) || !spool_read(attempt->store, range, reply, &(Error){0})) {
        message_free(&reply);
        reply = attempt_message(attempt, MESSAGE_RESULT);
    }
    worker_send(sender->worker, reply);
}

static void handle_progress(Attempt *attempt, Assignment *sender, Message **report) {
    (void)sender;
    progress_update(&attempt->progress, (*report)->header);
    OWNED_MESSAGE Message *event = attempt_message(attempt, MESSAGE_PROGRESS);
    progress_describe(&attempt->progress, event->header);
    if (json_flag((*report)->header, "milestone")) cJSON_AddTrueToObject(event->header, "milestone");
    attempt_publish(attempt, event);
}

static void handle_preview(Attempt *attempt, Assignment *sender, Message **report) {
    (void)sender;
    preview_handle_reply(attempt, report);
}

static void forward_to_subscriber(Attempt *attempt, Assignment *sender, Message **report) {
    (void)sender;
    attempt_publish(attempt, *report);
}

static void handle_notice(Attempt *attempt, Assignment *sender, Message **report) {
    cJSON_AddItemToArray(attempt->output.notices, cJSON_CreateString(json_text((*report)->header, "text", "")));
    forward_to_subscriber(attempt, sender, report);
}

// `cached_tokens` is not stored, since a job's results are the same whatever ran before it.
static void handle_usage(Attempt *attempt, Assignment *sender, Message **report) {
    const cJSON *header = (*report)->header;
    json_free(&attempt->output.usage);
    cJSON *usage = attempt->output.usage = cJSON_CreateObject();
    json_set_number(usage, "prompt_tokens", json_int(header, "prompt_tokens", 0));
    json_set_number(usage, "answer_tokens", json_int(header, "answer_tokens", 0));
    cJSON_AddBoolToObject(usage, "cut", json_flag(header, "cut"));
    forward_to_subscriber(attempt, sender, report);
}

static void handle_finished(Attempt *attempt, Assignment *sender, Message **report) {
    (void)sender;
    attempt->reorder.final_count = json_int((*report)->header, "after_texts", 0);
    attempt_close(attempt, OUTCOME_DONE, NULL);
}

// A model that is missing on this machine, or that a remote node cannot load, is not the job's fault.
static void handle_failed(Attempt *attempt, Assignment *sender, Message **report) {
    const cJSON *header = (*report)->header;
    Error error = {0};
    if (!error_from_json(header, &error)) fault(&error, "the %s worker failed and gave no reason", ROLES[sender->role]);
    Node *node = sender->allocation->node;
    const char *missing = json_text(header, "absent", NULL);
    Outcome outcome = OUTCOME_FAILED;
    if (json_flag(header, "may_pass") && !attempt->is_suspect) {
        outcome = OUTCOME_SHARED_DEATH;
    } else if (missing && node_is_local(node)) {
        node_set_missing_file(node, attempt->model.path, missing);
        outcome = OUTCOME_YIELDED;
    } else if (json_flag(header, "unloadable") && !node_is_local(node)) {
        if (json_flag(header, "has_model"))
            model_sync_refuse_adapters(node, &attempt->model, error.text);
        else
            model_sync_refuse(node, attempt->model.offer, error.text);
        error_prefix(&error, node->name);
        outcome = OUTCOME_YIELDED;
    }
    attempt_close(attempt, outcome, &error);
}

static void handle_unreachable(Attempt *attempt, Assignment *sender, Message **report) {
    AttemptRoute *route = &attempt->route;
    for (int i = 0; i < route->assignment_count; i++) {
        const Assignment *peer = &route->assignments[i];
        if (!json_text_is((*report)->header, "role", ROLES[peer->role])) continue;
        route->unreachable[0] = sender->allocation;
        route->unreachable[1] = peer->allocation;
        Error error = {0};
        fault(&error, "%s cannot reach %s: %s", sender->allocation->node->name, peer->allocation->node->name,
              json_text((*report)->header, "reason", ""));
        attempt_close(attempt, OUTCOME_YIELDED, &error);
        return;
    }
}

// The job fails if it has finished, or has streamed output that another attempt could not take back. Otherwise the
// attempt's outcome stands.
static void handle_changed_weights(Attempt *attempt, const Node *node, const char *reason) {
    // A worker verifies only its own node's weights before it sends a checkpoint.
    attempt->checkpoint.is_invalid = attempt->route.allocation_count > 1;
    const JobOutput *output = &attempt->output;
    bool has_streamed = output->text.size > 0 || spool_size(&output->spools[SPOOL_SOUND]) > 0;
    if (attempt->outcome != OUTCOME_DONE && !has_streamed) return;
    attempt->outcome = OUTCOME_FAILED;
    attempt->error = (Error){0};
    fault(&attempt->error, "%s", reason);
    if (!node_is_local(node)) error_prefix(&attempt->error, node->name);
    attempt->route.unreachable[0] = attempt->route.unreachable[1] = NULL; // or the network would be blamed for this
}

// A link also breaks when a worker dies. So the network is blamed only once every worker has answered the `drop`.
static void handle_dropped(Attempt *attempt, Assignment *sender, Message **report) {
    const char *weights_error = json_text((*report)->header, "weights_error", NULL);
    if (weights_error) handle_changed_weights(attempt, sender->worker->node, weights_error);
    json_set_copy(attempt->output.stages, ROLES[sender->role], json_get((*report)->header, "stages"));
    sender->parcel_bytes = fmax(0, json_number((*report)->header, "parcel_bytes", 0));
    assignment_end(sender);
    const AttemptRoute *route = &attempt->route;
    if (!route->unreachable[0] || route_has_workers(route)) return;
    const Node *from = route->unreachable[0]->node, *to = route->unreachable[1]->node;
    if (from && to) partitions_add(&from->cluster->partitions, from->name, to->name, attempt->error.text);
}

enum {
    PREPARING = 1 << ATTEMPT_PREPARING,
    WAITING = 1 << ATTEMPT_WAITING,
    RUNNING = 1 << ATTEMPT_RUNNING,
    CLOSING = 1 << ATTEMPT_CLOSING,
    ANY_STATE = PREPARING | WAITING | RUNNING | CLOSING,
};

typedef struct {
    ReportHandler *handle;
    unsigned states;   // those that permit the report
    bool is_reordered; // it waits for the pieces of text that it follows
} ReportRule;

// A closing attempt still takes output, since one role may report `finished` before another's last piece is read.
static const ReportRule RULES[MESSAGE_TYPE_COUNT] = {
    [MESSAGE_READY] = {handle_ready, PREPARING, false},
    [MESSAGE_PROGRESS] = {handle_progress, ANY_STATE, true},
    [MESSAGE_NOTICE] = {handle_notice, ANY_STATE, true},
    [MESSAGE_TRACE] = {forward_to_subscriber, ANY_STATE, true},
    [MESSAGE_FAILED] = {handle_failed, ANY_STATE, false},
    [MESSAGE_UNREACHABLE] = {handle_unreachable, PREPARING | WAITING | RUNNING, false},
    [MESSAGE_OUTPUT] = {handle_output, RUNNING | CLOSING, true},
    [MESSAGE_CHECKPOINT] = {handle_checkpoint, RUNNING | CLOSING, true},
    [MESSAGE_USAGE] = {handle_usage, RUNNING | CLOSING, true},
    [MESSAGE_PREVIEW] = {handle_preview, RUNNING | CLOSING, true},
    [MESSAGE_READ] = {handle_read, RUNNING, false},
    [MESSAGE_PROBED] = {stalls_handle_probed, RUNNING, false},
    [MESSAGE_LOST] = {stalls_handle_lost, RUNNING, false},
    [MESSAGE_FINISHED] = {handle_finished, RUNNING, false},
    [MESSAGE_DROPPED] = {handle_dropped, CLOSING, false},
};

// The workers' sockets are read in turns, so a report may arrive before another worker's text that it follows. A
// checkpoint would then be stored without the end of its text. `after_texts` says how many pieces must come first.
static void handle_in_order(Attempt *attempt, Message **message) {
    ReorderBuffer *buffer = &attempt->reorder;
    queue_push(&buffer->held, message);
    for (Message *report = TAILQ_FIRST(&buffer->held), *next; report; report = next) {
        next = TAILQ_NEXT(report, in_queue);
        if (json_int(report->header, "after_texts", 0) > buffer->text_count) continue;
        TAILQ_REMOVE(&buffer->held, report, in_queue);
        RULES[report->type].handle(attempt, NULL, &report);
        message_free(&report);
        next = TAILQ_FIRST(&buffer->held);
    }
}

bool reports_handle(Attempt *attempt, const Worker *worker, Message **report) {
    Assignment *sender = route_find(&attempt->route, worker);
    if (!sender || sender->prepare) return false;
    MessageType type = (*report)->type;
    const ReportRule *rule = &RULES[type];
    if (!(rule->states & (1U << attempt->state))) {
        if (attempt->state == ATTEMPT_CLOSING) return false;
        fail_for_breach(attempt, sender, type, attempt_has_started(attempt) ? "while the job ran" : "before `start`");
        return true;
    }
    AttemptState state = attempt->state;
    bool had_checkpointed = attempt->has_checkpointed;
    attempt->stalls.quiet_ticks = 0;
    if (type == MESSAGE_PROGRESS) attempt->progress.role = ROLES[sender->role];
    if (rule->is_reordered)
        handle_in_order(attempt, report);
    else
        rule->handle(attempt, sender, report);
    return type == MESSAGE_DROPPED || attempt->state != state || attempt->has_checkpointed != had_checkpointed;
}
