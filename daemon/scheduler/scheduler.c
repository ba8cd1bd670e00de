#include "daemon/scheduler/scheduler.h"

#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/scheduler/attempt/preview.h"
#include "daemon/scheduler/attempt/reports.h"
#include "daemon/scheduler/attempt/stalls.h"
#include "daemon/scheduler/extras.h"
#include "daemon/scheduler/gpu/reservations.h"
#include "daemon/scheduler/memory.h"
#include "daemon/scheduler/prepare.h"
#include "daemon/store/jobs/listing.h"
#include "daemon/store/jobs/queue.h"
#include "proto/util/units.h"

enum { TICK_MS = 250 };

// What a job's earlier attempts have found out, and its next attempt needs.
typedef struct RequeuedJob {
    int64_t id;
    int stalls;                        // in a row, with no new checkpoint
    double memory_request[ROLE_COUNT]; // set if a node was too small for it
    TAILQ_ENTRY(RequeuedJob) in_list;
} RequeuedJob;

static RequeuedJob *find_requeued(const Scheduler *scheduler, int64_t id) {
    RequeuedJob *job;
    TAILQ_FOREACH (job, &scheduler->requeued, in_list)
        if (job->id == id) break;
    return job;
}

static RequeuedJob *find_or_add_requeued(Scheduler *scheduler, int64_t id) {
    RequeuedJob *job = find_requeued(scheduler, id);
    if (job) return job;
    job = must_alloc(sizeof *job);
    job->id = id;
    TAILQ_INSERT_TAIL(&scheduler->requeued, job, in_list);
    return job;
}

static void forget_requeued(Scheduler *scheduler, RequeuedJob *job) {
    if (job) TAILQ_REMOVE(&scheduler->requeued, job, in_list);
    free(job);
}

Attempt *scheduler_find(const Scheduler *scheduler, int64_t job_id) {
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list)
        if (attempt->job_id == job_id) break;
    return attempt;
}

static void log_outcome(const Scheduler *scheduler, const Attempt *attempt) {
    OWNED_JSON cJSON *job = listing_job(scheduler->store, attempt->job_id, false);
    const char *reason = json_text(job, "error", attempt->error.text);
    const char *state = json_text_is(job, "state", "queued") ? "queued again" : json_text(job, "state", "removed");
    if (*reason)
        log_line("job %" PRId64 " %s: %s", attempt->job_id, state, reason);
    else
        log_event("job %" PRId64 " %s", attempt->job_id, state);
}

static void remove_attempt(Scheduler *scheduler, Attempt *attempt) {
    extras_reclaim(attempt);
    TAILQ_REMOVE(&scheduler->attempts, attempt, in_list);
    scheduler->count--;
    if (attempt->outcome == OUTCOME_DONE || attempt->outcome == OUTCOME_FAILED)
        forget_requeued(scheduler, find_requeued(scheduler, attempt->job_id));
    if (attempt->outcome == OUTCOME_YIELDED && attempt->stalls.count > 0)
        find_or_add_requeued(scheduler, attempt->job_id)->stalls = attempt->stalls.count;
    attempt_free(attempt);
}

// Only a job that did all its work on one machine, and ran for long enough to time, says how fast that is.
static void learn_speed(Scheduler *scheduler, const Attempt *attempt) {
    enum { MIN_TICKS = 2 };
    const Node *node = attempt->route.allocations[0].node;
    JobKind kind = {attempt->task, json_text(attempt->row, "precision", ""), json_text(attempt->row, "kernels", "")};
    Work work;
    if (cJSON_GetArraySize(attempt->earlier_jobs) > 0 || attempt->extras.last_id > 0) return;
    if (attempt->outcome == OUTCOME_DONE && attempt->number == 1 && attempt->route.allocation_count == 1 && node &&
        attempt->ticks >= MIN_TICKS && work_of_job(&work, kind.task, json_get(attempt->row, "job"), kind.precision))
        speeds_record(&scheduler->speeds, kind, work, node, (double)attempt->company / attempt->ticks,
                      attempt_job_seconds(attempt));
}

// An attempt whose outcome cannot be stored stays in the list, with its result, until it can be.
static void store_outcomes(Scheduler *scheduler, Error *error) {
    for (Attempt *attempt = TAILQ_FIRST(&scheduler->attempts), *next; attempt; attempt = next) {
        next = TAILQ_NEXT(attempt, in_list);
        if (!attempt_is_finished(attempt) || !attempt_store_outcome(attempt, error)) continue;
        stats_count_outcome(&scheduler->stats, attempt);
        learn_speed(scheduler, attempt);
        if (scheduler->logs) log_outcome(scheduler, attempt);
        remove_attempt(scheduler, attempt);
        if (!scheduler->stopping) subscribers_report_outcomes(scheduler->subscribers);
    }
}

// Who wants an attempt preempted: either a waiting attempt that lacks memory on a node, or a queued job that lacks
// room.
typedef struct {
    int priority;
    const Attempt *attempt;
    const Node *node;
    const PendingJob *job; // NULL in the first case
} Preemptor;

static bool is_in_the_way(const Attempt *attempt, Preemptor preemptor) {
    for (int i = 0; i < attempt->route.allocation_count; i++) {
        const Allocation *allocation = &attempt->route.allocations[i];
        if (!allocation->node) continue;
        if (preemptor.job ? allocation_blocks(allocation, preemptor.job) : allocation->node == preemptor.node)
            return true;
    }
    return false;
}

static bool may_preempt(const Attempt *victim, Preemptor preemptor) {
    // A resumed job must reach a checkpoint first, or a stream of urgent jobs would have it repeat one step for ever.
    if (victim->number > 1 && !victim->has_checkpointed && victim->state != ATTEMPT_WAITING) return false;
    if (victim->priority < preemptor.priority) return true;
    // A text job that lacks memory also preempts other kinds of job of its own priority.
    return preemptor.attempt && attempt_has_started(victim) &&
           attempt_may_be_overtaken(victim, preemptor.attempt->is_text, preemptor.priority);
}

// Preempts the youngest attempt of the lowest priority that is in the way.
static void make_room(Scheduler *scheduler, Preemptor preemptor) {
    Attempt *victim = NULL, *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list)
        if (may_preempt(attempt, preemptor) && (!victim || attempt->priority <= victim->priority) &&
            is_in_the_way(attempt, preemptor))
            victim = attempt;
    if (!victim) return;
    // An attempt that is already closing may free enough.
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list)
        if (attempt->state == ATTEMPT_CLOSING && is_in_the_way(attempt, preemptor)) return;
    attempt_close(victim, OUTCOME_YIELDED, NULL);
}

// Returns the largest role whose working memory alone exceeds its node's limit, or NULL.
static const Assignment *find_oversized_role(const AttemptRoute *route) {
    const Assignment *largest = NULL;
    for (int i = 0; i < route->assignment_count; i++) {
        const Assignment *role = &route->assignments[i];
        if (!role->is_on_gpu && role->memory > role->allocation->node->memory &&
            (!largest || role->memory > largest->memory))
            largest = role;
    }
    return largest;
}

static void requeue_for_larger_node(Scheduler *scheduler, Attempt *attempt) {
    RequeuedJob *job = find_or_add_requeued(scheduler, attempt->job_id);
    for (int i = 0; i < attempt->route.assignment_count; i++)
        job->memory_request[attempt->route.assignments[i].role] = attempt->route.assignments[i].memory;
    attempt_close(attempt, OUTCOME_YIELDED, NULL);
}

// The job goes back to the queue if a large enough node has that role, and fails otherwise.
static void reject_oversized(Scheduler *scheduler, Attempt *attempt, const Assignment *oversized) {
    const Node *largest = oversized->allocation->node, *node;
    TAILQ_FOREACH (node, &scheduler->cluster->nodes, in_list)
        if (node_worker(node, oversized->role) && node->memory > largest->memory) largest = node;
    if (largest->memory >= oversized->memory) {
        requeue_for_larger_node(scheduler, attempt);
        return;
    }
    OWNED_TEXT char *needed = size_text(oversized->memory), *allowed = size_text(largest->memory);
    Error error = {0};
    refuse(&error,
           "the job needs about %s of memory to work in, and the limit is %s; make it smaller, or raise `memory` in "
           "latentd's config file",
           needed, allowed);
    attempt_close(attempt, OUTCOME_FAILED, &error);
}

// Returns false if the attempt alone fits each GPU of its route. Otherwise its job goes back to the queue if another
// node's GPUs could take those roles, and fails if not.
static bool reject_if_too_large_for_gpu(Scheduler *scheduler, Attempt *attempt) {
    GpuDemand demand = gpu_greatest_demand(attempt);
    if (demand.share <= 1) return false;
    Footprint footprint = attempt_footprint(attempt);
    const Node *node;
    TAILQ_FOREACH (node, &scheduler->cluster->nodes, in_list)
        if (!(demand.roles & ~gpu_roles(node)) && gpu_demand(node, &footprint, demand.roles).share <= 1) break;
    if (node) {
        requeue_for_larger_node(scheduler, attempt);
        return true;
    }
    Error error = {0};
    gpu_refuse(demand, attempt->task, json_text(attempt->row, "precision", ""), &footprint, &error);
    attempt_close(attempt, OUTCOME_FAILED, &error);
    return true;
}

static bool runs_only_text_jobs(const Node *node) {
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &node->allocations, in_list)
        if (!allocation->attempt->is_text && allocation->attempt->state == ATTEMPT_RUNNING) return false;
    return true;
}

// Attempts start in order on each node, so that small jobs cannot starve a large one. A text job may overtake another
// kind, except when only text jobs hold the memory that the other waits for.
static bool must_wait_for_earlier(const Allocation *allocation) {
    const Attempt *attempt = allocation->attempt;
    for (const Allocation *earlier = TAILQ_FIRST(&allocation->node->allocations); earlier != allocation;
         earlier = TAILQ_NEXT(earlier, in_list)) {
        const Attempt *ahead = earlier->attempt;
        if (ahead->state >= ATTEMPT_RUNNING) continue;
        if (!attempt_may_be_overtaken(ahead, attempt->is_text, attempt->priority)) return true;
        if (ahead->state == ATTEMPT_WAITING && runs_only_text_jobs(allocation->node)) return true;
    }
    return false;
}

static void start(Attempt *attempt) {
    attempt->state = ATTEMPT_RUNNING;
    attempt->started_at = now_seconds();
    memory_make_room(attempt);
    attempt_broadcast(attempt, MESSAGE_START);
}

static void start_if_it_fits(Scheduler *scheduler, Attempt *attempt) {
    AttemptRoute *route = &attempt->route;
    for (int i = 0; i < route->allocation_count; i++)
        if (must_wait_for_earlier(&route->allocations[i])) return;
    if (reject_if_too_large_for_gpu(scheduler, attempt)) return;
    const Assignment *oversized = find_oversized_role(route);
    const Node *full = memory_find_full_node(attempt);
    if (oversized) {
        reject_oversized(scheduler, attempt, oversized);
    } else if (full) {
        for (int i = 0; i < route->allocation_count; i++)
            route->allocations[i].lacks_memory = route->allocations[i].node == full;
        make_room(scheduler, (Preemptor){attempt->priority, attempt, .node = full});
    } else {
        start(attempt);
    }
}

static void start_what_fits(Scheduler *scheduler) {
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list) {
        for (int i = 0; i < attempt->route.allocation_count; i++) attempt->route.allocations[i].lacks_memory = false;
        if (attempt->state == ATTEMPT_WAITING) start_if_it_fits(scheduler, attempt);
    }
}

// Gives one time slice to the oldest attempt that has input files to read.
static void on_input_slice(uv_idle_t *handle) {
    Scheduler *scheduler = handle->data;
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list)
        if (prepare_is_pending(attempt)) break;
    if (!attempt) {
        uv_idle_stop(handle);
        return;
    }
    prepare_continue(attempt);
    if (attempt->state == ATTEMPT_CLOSING) scheduler_advance(scheduler);
}

// Returns false if the store has failed.
static bool begin_attempt(Scheduler *scheduler, int64_t job_id, const Placement *placement, Error *error) {
    Attempt *attempt = attempt_begin(job_id, placement->kernels, scheduler->store, scheduler->subscribers, error);
    if (!attempt) return false;
    RequeuedJob *requeued = find_requeued(scheduler, job_id);
    if (requeued) {
        attempt->stalls.count = requeued->stalls;
        requeued->stalls = 0;
    }
    TAILQ_INSERT_TAIL(&scheduler->attempts, attempt, in_list);
    scheduler->count++;
    stats_count_start(&scheduler->stats, attempt);
    prepare_begin(attempt, placement);
    if (prepare_is_pending(attempt)) uv_idle_start(&scheduler->input_reader, on_input_slice);
    return true;
}

// With `may_begin` false, this only records what the job waits for.
static PlaceResult try_job(Scheduler *scheduler, const cJSON *row, bool may_begin, Error *error) {
    PendingJob job = pending_job_of(row);
    if (scheduler_find(scheduler, job.id)) return PLACE_BUSY; // its last attempt has not finished yet
    const RequeuedJob *requeued = find_requeued(scheduler, job.id);
    if (requeued) memcpy(job.footprint.working, requeued->memory_request, sizeof job.footprint.working);
    Placement placement;
    PlaceResult result = place_job(scheduler->model_sync, &job, &placement);
    if (result == PLACE_BLOCKED) wait_reasons_set(&scheduler->wait_reasons, row, placement.wait_reason.text);
    if (!may_begin) return result;
    if (result == PLACE_BUSY) make_room(scheduler, (Preemptor){job.priority, .job = &job});
    if (result == PLACED && !begin_attempt(scheduler, job.id, &placement, error)) return PLACE_BUSY;
    return result;
}

// A suspect waits for an empty node, and text jobs that overtook it could put that off for ever.
static bool lets_text_jobs_overtake(const PendingJob *job) {
    return !job->is_text && !job->is_suspect;
}

static PlaceResult try_first_text_job(Scheduler *scheduler, int priority, Error *error) {
    OWNED_JSON cJSON *row = queue_first_text_job(scheduler->store, priority);
    return row ? try_job(scheduler, row, true, error) : PLACE_BUSY;
}

// Any job overtakes blocked ones. A job that only waits for room keeps its place, except against text jobs.
static PlaceResult try_past_blocked_jobs(Scheduler *scheduler, Error *error) {
    OWNED_JSON cJSON *rows = queue_first_of_each_kind(scheduler->store);
    PendingJob ahead = {0}; // the last job that waits for room; its id is 0 while there is none
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) {
        PendingJob job = pending_job_of(row);
        bool may_begin =
            ahead.id == 0 || (lets_text_jobs_overtake(&ahead) && job.is_text && job.priority == ahead.priority);
        PlaceResult result = try_job(scheduler, row, may_begin, error);
        if (may_begin && result == PLACED) return PLACED;
        if (may_begin && result != PLACE_BLOCKED) ahead = job;
    }
    return PLACE_BLOCKED;
}

// Begins attempts until none can be placed. Returns true if jobs are left in the queue.
static bool take_from_queue(Scheduler *scheduler, Error *error) {
    for (PlaceResult result = PLACED; result == PLACED;) {
        OWNED_JSON cJSON *row = queue_head(scheduler->store);
        if (!row) return false;
        result = try_job(scheduler, row, true, error);
        if ((result == PLACE_BUSY || result == PLACE_SOON) && error->kind == ERROR_NONE) {
            PendingJob head = pending_job_of(row);
            if (lets_text_jobs_overtake(&head)) result = try_first_text_job(scheduler, head.priority, error);
        }
        if (result == PLACE_BLOCKED) result = try_past_blocked_jobs(scheduler, error);
    }
    return true;
}

// Queued jobs have been placed by now, so extra workers take only what those have left, and fetch no model ahead of
// them.
static void share_idle_workers(Scheduler *scheduler, bool any_queued) {
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list) extras_reclaim(attempt);
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list) extras_recruit(attempt, scheduler->model_sync, !any_queued);
}

static void count_company(Attempt *attempt) {
    const Node *node = attempt->route.allocations[0].node;
    if (attempt->state != ATTEMPT_RUNNING || !node) return;
    attempt->ticks++;
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &node->allocations, in_list)
        attempt->company += allocation->attempt->state == ATTEMPT_RUNNING;
}

static void on_tick(uv_timer_t *timer) {
    Scheduler *scheduler = timer->data;
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list) {
        for (int i = 0; i < SPOOL_COUNT; i++) spool_hash_some(&attempt->output.spools[i]);
        count_company(attempt);
        stalls_probe_if_quiet(attempt);
        attempt_save_checkpoint_if_due(attempt);
        preview_request_if_watched(attempt);
    }
    scheduler_advance(scheduler);
}

void scheduler_advance(Scheduler *scheduler) {
    Error error = {0};
    store_outcomes(scheduler, &error);
    start_what_fits(scheduler);
    const Node *node;
    TAILQ_FOREACH (node, &scheduler->cluster->nodes, in_list)
        if (!scheduler->stopping) memory_update_cache_limits(node);
    wait_reasons_clear(&scheduler->wait_reasons);
    bool is_open = error.kind == ERROR_NONE && !scheduler->stopping && !scheduler->paused && !scheduler->draining;
    bool any_queued = is_open && take_from_queue(scheduler, &error);
    share_idle_workers(scheduler, any_queued);
    db_finish(scheduler->store->db, &error);
    if (error.kind != ERROR_NONE && scheduler->store_error.kind == ERROR_NONE)
        log_line("jobs are held up: %s", error.text);
    scheduler->store_error = error;
    if (scheduler->count == 0 && !any_queued && error.kind == ERROR_NONE)
        uv_timer_stop(&scheduler->ticker);
    else if (!uv_is_active((uv_handle_t *)&scheduler->ticker))
        uv_timer_start(&scheduler->ticker, on_tick, TICK_MS, TICK_MS);
}

void scheduler_init(Scheduler *scheduler, uv_loop_t *loop) {
    TAILQ_INIT(&scheduler->attempts);
    TAILQ_INIT(&scheduler->requeued);
    uv_timer_init(loop, &scheduler->ticker);
    uv_idle_init(loop, &scheduler->input_reader);
    scheduler->ticker.data = scheduler->input_reader.data = scheduler;
    scheduler->paused = queue_is_paused(scheduler->store);
}

void scheduler_reconcile(Scheduler *scheduler) {
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list) {
        if (store_attempt_is_current(scheduler->store, attempt->job_id, attempt->number, &attempt->priority)) continue;
        attempt->priority = INT_MIN;
        attempt_close(attempt, OUTCOME_YIELDED, NULL);
    }
    subscribers_report_outcomes(scheduler->subscribers);
    scheduler_advance(scheduler);
}

void scheduler_stop(Scheduler *scheduler) {
    scheduler->stopping = true;
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list) {
        Error error = {0};
        if (!attempt_save_checkpoint(attempt, &error)) log_line("%s", error.text);
        attempt_close(attempt, OUTCOME_YIELDED, NULL);
        extras_reclaim(attempt);
    }
}

void scheduler_release(Scheduler *scheduler) {
    for (Attempt *attempt = TAILQ_FIRST(&scheduler->attempts), *next; attempt; attempt = next) {
        next = TAILQ_NEXT(attempt, in_list);
        attempt_free(attempt);
    }
    for (RequeuedJob *job = TAILQ_FIRST(&scheduler->requeued), *next; job; job = next) {
        next = TAILQ_NEXT(job, in_list);
        free(job);
    }
    TAILQ_INIT(&scheduler->attempts);
    TAILQ_INIT(&scheduler->requeued);
    speeds_release(&scheduler->speeds);
    wait_reasons_clear(&scheduler->wait_reasons);
}

void scheduler_worker_down(Scheduler *scheduler, const Worker *worker, const char *reason) {
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &scheduler->attempts, in_list) {
        extras_lose_worker(attempt, worker);
        attempt_lose_worker(attempt, worker, reason);
    }
}

// Reports about an earlier attempt of the job, or about a job that has ended, are normal and are ignored.
void scheduler_worker_report(Scheduler *scheduler, const Worker *worker, Message **message) {
    const cJSON *header = (*message)->header;
    Attempt *attempt = scheduler_find(scheduler, json_whole(header, "id"));
    if (!attempt || attempt->number != json_int(header, "attempt", 0)) return;
    extras_handle_report(attempt, worker, *message);
    if (reports_handle(attempt, worker, message)) scheduler_advance(scheduler);
}
