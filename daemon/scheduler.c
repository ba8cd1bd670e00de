#include "daemon/scheduler.h"

#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "daemon/store/listing.h"
#include "daemon/store/queue.h"
#include "proto/units.h"

enum { TICK_MS = 250 };

Flight *scheduler_find(const Scheduler *scheduler, int64_t job) {
    Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list)
        if (flight->id == job) break;
    return flight;
}

static bool holds_memory(const Flight *flight, const Flight *candidate) {
    return flight == candidate || flight->started_at > 0;
}

// Jobs on one model share its weights, so only the one that reads the most of them counts them.
static bool counts_weights(const Scheduler *scheduler, const Flight *flight, const Flight *candidate) {
    const Flight *other, *heaviest = NULL;
    TAILQ_FOREACH (other, &scheduler->flights, in_list)
        if (holds_memory(other, candidate) && json_text_is(other->row, "model", json_text(flight->row, "model", "")) &&
            (!heaviest || flight_weights(other) > flight_weights(heaviest)))
            heaviest = other;
    return heaviest == flight;
}

// With `candidate` too, if it is not NULL.
static double memory_with(const Scheduler *scheduler, const Flight *candidate) {
    double bytes = 0;
    const Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list) {
        if (!holds_memory(flight, candidate)) continue;
        bytes += flight->memory + (counts_weights(scheduler, flight, candidate) ? flight_weights(flight) : 0);
    }
    return bytes;
}

double scheduler_memory(const Scheduler *scheduler) {
    return memory_with(scheduler, NULL);
}

static void log_landing(const Scheduler *scheduler, const Flight *flight) {
    OWNED_JSON cJSON *job = listing_job(scheduler->store, flight->id, false);
    const char *reason = json_text(job, "error", flight->error.text);
    const char *state = json_text_is(job, "state", "queued") ? "queued again" : json_text(job, "state", "removed");
    log_line("job %" PRId64 " %s%s%s", flight->id, state, *reason ? ": " : "", reason);
}

static void remove_flight(Scheduler *scheduler, Flight *flight) {
    TAILQ_REMOVE(&scheduler->flights, flight, in_list);
    scheduler->count--;
    flight_free(flight);
}

// A flight whose ending cannot be stored stays here, result and all, until it can.
static void record_landings(Scheduler *scheduler, Error *trouble) {
    for (Flight *flight = TAILQ_FIRST(&scheduler->flights), *next; flight; flight = next) {
        next = TAILQ_NEXT(flight, in_list);
        if (!flight_has_landed(flight) || !flight_record(flight, trouble)) continue;
        if (scheduler->logs) log_landing(scheduler, flight);
        remove_flight(scheduler, flight);
        if (!scheduler->stopping) followers_report(scheduler->followers);
    }
}

static void make_room_for(Scheduler *scheduler, int priority) {
    Flight *lowest = NULL, *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list) {
        if (flight->state == FLIGHT_CLOSING) return; // that may be room enough
        if (flight->priority < priority && (!lowest || flight->priority <= lowest->priority)) lowest = flight;
    }
    if (lowest) flight_close(lowest, ENDING_YIELDED, NULL);
}

static void refuse_for_memory(const Scheduler *scheduler, Flight *flight) {
    OWNED_TEXT char *needed = size_text(flight->largest_memory), *allowed = size_text(scheduler->config->memory);
    Error error = {0};
    refuse(&error,
           "the job needs about %s of memory to work in, and the limit is %s; make it smaller, or raise `memory` in "
           "latentd's config file",
           needed, allowed);
    flight_close(flight, ENDING_FAILED, &error);
}

// In order, so that small jobs cannot starve a large one. A job on its own may exceed the limit by its weights, which
// are mapped and can be paged. False if one is left waiting.
static bool start_what_fits(Scheduler *scheduler) {
    Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list) {
        if (flight->state == FLIGHT_PREPARING) return true;
        if (flight->state != FLIGHT_WAITING) continue;
        if (flight->largest_memory > scheduler->config->memory) {
            refuse_for_memory(scheduler, flight);
        } else if (scheduler_memory(scheduler) == 0 || memory_with(scheduler, flight) <= scheduler->config->memory) {
            flight_start(flight);
        } else {
            make_room_for(scheduler, flight->priority);
            return false;
        }
    }
    return true;
}

static int most_at_once(const Scheduler *scheduler) {
    int most = INT_MAX;
    const Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list) most = min_int(most, flight_company(flight));
    return scheduler->config->jobs_at_once ? scheduler->config->jobs_at_once : most;
}

static bool has_slot_for(const Scheduler *scheduler, const cJSON *job) {
    const Flight *oldest = TAILQ_FIRST(&scheduler->flights);
    return !oldest || (scheduler->count < most_at_once(scheduler) && !oldest->suspect && !json_flag(job, "suspect") &&
                       !scheduler_find(scheduler, json_whole(job, "id")));
}

static void take_from_queue(Scheduler *scheduler, bool memory_is_free, Error *trouble) {
    while (!scheduler->paused && !scheduler->draining && supervisor_has_every_role(scheduler->supervisor)) {
        OWNED_JSON cJSON *job = queue_head(scheduler->store);
        if (!job) return;
        if (!memory_is_free || !has_slot_for(scheduler, job)) {
            make_room_for(scheduler, json_int(job, "priority", 0));
            return;
        }
        Flight *flight =
            flight_begin(json_whole(job, "id"), scheduler->store, scheduler->supervisor, scheduler->followers, trouble);
        if (!flight) return;
        TAILQ_INSERT_TAIL(&scheduler->flights, flight, in_list);
        scheduler->count++;
    }
}

static void on_tick(uv_timer_t *timer);

// Moves every job on as far as it can go. Each event ends here.
static void advance(Scheduler *scheduler) {
    Error trouble = {0};
    record_landings(scheduler, &trouble);
    bool memory_is_free = start_what_fits(scheduler);
    if (trouble.kind == ERROR_NONE && !scheduler->stopping) take_from_queue(scheduler, memory_is_free, &trouble);
    db_finish(scheduler->store->db, &trouble);
    if (trouble.kind != ERROR_NONE && scheduler->trouble.kind == ERROR_NONE)
        log_line("jobs are held up: %s", trouble.text);
    scheduler->trouble = trouble;
    if (scheduler->count == 0 && trouble.kind == ERROR_NONE)
        uv_timer_stop(&scheduler->ticker);
    else if (!uv_is_active((uv_handle_t *)&scheduler->ticker))
        uv_timer_start(&scheduler->ticker, on_tick, TICK_MS, TICK_MS);
}

static void on_tick(uv_timer_t *timer) {
    Scheduler *scheduler = timer->data;
    Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list) flight_tick(flight);
    advance(scheduler);
}

void scheduler_init(Scheduler *scheduler, uv_loop_t *loop) {
    TAILQ_INIT(&scheduler->flights);
    uv_timer_init(loop, &scheduler->ticker);
    scheduler->ticker.data = scheduler;
    scheduler->paused = queue_is_paused(scheduler->store);
}

void scheduler_reconsider(Scheduler *scheduler) {
    Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list) {
        OWNED_JSON cJSON *standing = attempts_standing(scheduler->store, flight->id, flight->attempt);
        if (!standing) flight_close(flight, ENDING_YIELDED, NULL);
        flight->priority = json_int(standing, "priority", INT_MIN);
    }
    followers_report(scheduler->followers);
    advance(scheduler);
}

void scheduler_stop(Scheduler *scheduler) {
    scheduler->stopping = true;
    Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list) {
        Error error = {0};
        if (!flight_save_checkpoint(flight, &error)) log_line("%s", error.text);
        flight_close(flight, ENDING_YIELDED, NULL);
    }
}

void scheduler_release(Scheduler *scheduler) {
    for (Flight *flight = TAILQ_FIRST(&scheduler->flights), *next; flight; flight = next) {
        next = TAILQ_NEXT(flight, in_list);
        remove_flight(scheduler, flight);
    }
}

void scheduler_worker_down(Scheduler *scheduler, const Worker *worker, const char *reason) {
    Error error = {0};
    if (reason) fault(&error, "%s", reason);
    EndingKind death = scheduler->count == 1 ? ENDING_LONE_DEATH : ENDING_SHARED_DEATH;
    Flight *flight;
    TAILQ_FOREACH (flight, &scheduler->flights, in_list)
        if (flight_lose_worker(flight, worker))
            flight_close(flight, reason && flight->state != FLIGHT_WAITING ? death : ENDING_YIELDED, &error);
    advance(scheduler);
}

void scheduler_worker_message(Scheduler *scheduler, const Worker *worker, Message **message) {
    Flight *flight = scheduler_find(scheduler, json_whole((*message)->header, "id"));
    if (flight && flight->attempt == json_int((*message)->header, "attempt", 0) &&
        flight_handle(flight, worker, message))
        advance(scheduler);
}
