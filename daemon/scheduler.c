#include "daemon/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/admission.h"

// One job for each role can keep them all busy; more would only hold memory.
enum { JOBS_AT_ONCE = ROLE_COUNT, TICK_MS = 250 };

typedef enum { QUEUED, PREPARING, RUNNING, CLOSING } JobState;

typedef struct {
    Worker *worker;
    bool awaited; // for `ready` or `dropped`
    bool gone;
} Hop;

struct Job {
    double id;
    JobState state;
    Peer client;
    bool client_left;
    Message *request; // holds the input files until the workers have them
    cJSON *plan, *task, *stages;
    Hop route[ROLE_COUNT];
    int hop_count;
    double started_at;
    Error error;
    TAILQ_ENTRY(Job) in_list;
};

static Message *about(const Job *job, const char *type) {
    Message *message = message_new(type);
    message_set_number(message, "id", job->id);
    message_set_number(message, "attempt", 1);
    return message;
}

// A job lives only as long as someone waits for it: its result has nowhere else to go.
static void tell_client(const Scheduler *scheduler, Job *job, const Message *message) {
    Error error = {0};
    if (!job->client_left && !link_send(scheduler->clients, &job->client, message, &error)) job->client_left = true;
}

static void release_inputs(Scheduler *scheduler, Job *job) {
    if (job->request) scheduler->input_bytes -= message_blob_bytes(job->request);
    message_free(&job->request);
}

static void finish(Scheduler *scheduler, Job *job) {
    ErrorKind kind = job->error.kind;
    OWNED_MESSAGE Message *ending = about(job, kind == ERROR_NONE          ? "done"
                                               : kind == ERROR_INTERRUPTED ? "cancelled"
                                                                           : "failed");
    if (message_is(ending, "failed")) error_to_json(&job->error, ending->header);
    if (kind == ERROR_NONE) {
        message_set_number(ending, "seconds", now_seconds() - job->started_at);
        json_set_copy(ending->header, "stages", job->stages);
    }
    tell_client(scheduler, job, ending);
    if (scheduler->logs) log_line("job %.0f %s%s%s", job->id, message_type(ending), kind ? ": " : "", job->error.text);
    TAILQ_REMOVE(&scheduler->jobs, job, in_list);
    if (--scheduler->count == 0) uv_timer_stop(&scheduler->ticker);
    release_inputs(scheduler, job);
    cJSON_Delete(job->plan);
    cJSON_Delete(job->task);
    cJSON_Delete(job->stages);
    free(job);
}

static void tell_route(Job *job, const char *type, bool awaits_reply) {
    OWNED_MESSAGE Message *message = about(job, type);
    for (Hop *hop = job->route; hop < job->route + job->hop_count; hop++) {
        Error unreachable = {0}; // the worker has died, and that news is on its way
        hop->awaited = !hop->gone && supervisor_send(hop->worker, message, &unreachable) && awaits_reply;
    }
}

static bool awaits_any(const Job *job) {
    for (int i = 0; i < job->hop_count; i++)
        if (job->route[i].awaited) return true;
    return false;
}

static void close_job(Job *job) {
    if (job->state == PREPARING || job->state == RUNNING) tell_route(job, "drop", true);
    job->state = CLOSING;
}

static void fail_job(Job *job, ErrorKind kind, const char *reason) {
    if (job->state != CLOSING) error_set(&job->error, kind, "%s", reason);
    close_job(job);
}

static Message *preparation(Job *job, const char *role) {
    Message *message = about(job, "prepare");
    const cJSON *member;
    cJSON_ArrayForEach (member, job->plan) json_set_copy(message->header, member->string, member);
    cJSON *route = cJSON_AddObjectToObject(message->header, "route");
    for (int i = 0; i < job->hop_count; i++)
        cJSON_AddStringToObject(route, job->route[i].worker->role, job->route[i].worker->address);
    for (const Blob *blob = job->request->blobs; blob < job->request->blobs + job->request->blob_count; blob++)
        if (strcmp(blob_reader(job->task, json_get(job->plan, "job"), blob->name), role) == 0)
            message_add_bytes(message, blob->name, blob->data, blob->size, &job->error);
    return message;
}

static void prepare(Scheduler *scheduler, Job *job) {
    job->state = PREPARING;
    job->started_at = now_seconds();
    for (Hop *hop = job->route; hop < job->route + job->hop_count && job->error.kind == ERROR_NONE; hop++) {
        OWNED_MESSAGE Message *message = preparation(job, hop->worker->role);
        hop->awaited = supervisor_send(hop->worker, message, &job->error);
    }
    release_inputs(scheduler, job);
    if (job->error.kind != ERROR_NONE) close_job(job);
}

static bool route_is_up(const Job *job) {
    for (int i = 0; i < job->hop_count; i++)
        if (job->route[i].worker->state != WORKER_UP) return false;
    return true;
}

// Moves every job on as far as it can go. Each event ends here, and only here are jobs freed.
static void advance(Scheduler *scheduler) {
    int ahead = 0;
    for (Job *job = TAILQ_FIRST(&scheduler->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, in_list);
        if (job->client_left) fail_job(job, ERROR_INTERRUPTED, "its client left");
        if (job->state == QUEUED && ahead < JOBS_AT_ONCE && route_is_up(job)) prepare(scheduler, job);
        if (job->state == PREPARING && !awaits_any(job)) {
            job->state = RUNNING;
            tell_route(job, "start", false);
        }
        if (job->state == CLOSING && !awaits_any(job))
            finish(scheduler, job);
        else
            ahead++;
    }
}

// Only a failed send shows that a client has left, so each is sent something now and then.
static void on_tick(uv_timer_t *timer) {
    Scheduler *scheduler = timer->data;
    int ahead = 0;
    Job *job;
    TAILQ_FOREACH (job, &scheduler->jobs, in_list) {
        OWNED_MESSAGE Message *message = about(job, "alive");
        if (job->state == QUEUED) message_set_number(message, "ahead", ahead);
        tell_client(scheduler, job, message);
        ahead++;
    }
    advance(scheduler);
}

void scheduler_init(Scheduler *scheduler, uv_loop_t *loop, Supervisor *supervisor, Link *clients, bool logs) {
    *scheduler = (Scheduler){.supervisor = supervisor, .clients = clients, .logs = logs};
    TAILQ_INIT(&scheduler->jobs);
    uv_timer_init(loop, &scheduler->ticker);
    scheduler->ticker.data = scheduler;
}

void scheduler_add(Scheduler *scheduler, const Peer *client, Message **request, cJSON **plan, const cJSON *task) {
    Job *job = must_alloc(sizeof *job);
    *job = (Job){.id = ++scheduler->last_id,
                 .client = *client,
                 .request = message_move(request),
                 .plan = json_move(plan),
                 .task = cJSON_Duplicate(task, true),
                 .stages = cJSON_CreateObject()};
    for (Worker *worker = scheduler->supervisor->workers; worker < scheduler->supervisor->workers + ROLE_COUNT;
         worker++)
        if (json_lists(json_get(task, "roles"), worker->role)) job->route[job->hop_count++].worker = worker;
    TAILQ_INSERT_TAIL(&scheduler->jobs, job, in_list);
    scheduler->input_bytes += message_blob_bytes(job->request);
    if (scheduler->count++ == 0) uv_timer_start(&scheduler->ticker, on_tick, TICK_MS, TICK_MS);

    OWNED_MESSAGE Message *accepted = about(job, "accepted");
    json_set_copy(accepted->header, "tag", json_get(job->request->header, "tag"));
    json_set_copy(accepted->header, "record", json_get(job->plan, "record"));
    tell_client(scheduler, job, accepted);
    if (scheduler->logs)
        log_line("job %.0f accepted: %s with %s", job->id, task->string, json_text(job->plan, "model", ""));
    advance(scheduler);
}

static Job *find_job(const Scheduler *scheduler, double id) {
    Job *job;
    TAILQ_FOREACH (job, &scheduler->jobs, in_list)
        if (job->id == id) break;
    return job;
}

static Hop *find_hop(Job *job, const Worker *worker) {
    for (int i = 0; job && job->state != QUEUED && i < job->hop_count; i++)
        if (job->route[i].worker == worker && !job->route[i].gone) return &job->route[i];
    return NULL;
}

bool scheduler_cancel(Scheduler *scheduler, double id) {
    Job *job = find_job(scheduler, id);
    if (!job) return false;
    fail_job(job, ERROR_INTERRUPTED, "on request");
    advance(scheduler);
    return true;
}

void scheduler_stop(Scheduler *scheduler, const Error *reason) {
    for (Job *job = TAILQ_FIRST(&scheduler->jobs), *next; job; job = next) {
        next = TAILQ_NEXT(job, in_list);
        fail_job(job, ERROR_FAILED, reason->text);
        finish(scheduler, job);
    }
}

void scheduler_worker_up(Scheduler *scheduler) {
    advance(scheduler);
}

void scheduler_worker_down(Scheduler *scheduler, const Worker *worker, const char *reason) {
    Job *job;
    TAILQ_FOREACH (job, &scheduler->jobs, in_list) {
        Hop *hop = find_hop(job, worker);
        if (!hop) continue;
        *hop = (Hop){hop->worker, .gone = true};
        fail_job(job, ERROR_FAILED, reason);
    }
    advance(scheduler);
}

void scheduler_worker_message(Scheduler *scheduler, const Worker *worker, Message *message) {
    Job *job = find_job(scheduler, json_number(message->header, "id", 0));
    Hop *hop = find_hop(job, worker);
    if (!hop) return;
    Error error = {0};
    if (message_is(message, "ready")) {
        if (job->state == PREPARING) hop->awaited = false;
    } else if (message_is(message, "dropped")) {
        hop->awaited = false;
        json_set_copy(job->stages, worker->role, json_get(message->header, "stages"));
    } else if (message_is(message, "finished")) {
        close_job(job);
    } else if (error_from_json(message->header, &error)) {
        fail_job(job, error.kind, error.text);
    } else if (job->error.kind == ERROR_NONE) {
        message_set_text(message, "role", worker->role);
        tell_client(scheduler, job, message);
    }
    advance(scheduler);
}
