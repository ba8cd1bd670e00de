#include "daemon/scheduler/subscribers.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/store/jobs/changes.h"
#include "daemon/store/jobs/listing.h"
#include "daemon/store/jobs/queue.h"

enum { TICK_MS = 250, TICKS_PER_POSITION = 4 };

typedef struct Subscriber {
    Peer client;
    Selection jobs; // its `batch` is the submission
    int64_t cursor;
    int ticks;
    bool wants_previews, has_left;
    TAILQ_ENTRY(Subscriber) in_list;
} Subscriber;

static void send_event(Subscriber *subscriber, const Message *message) {
    if (!subscriber->has_left && !link_reply(&subscriber->client, message)) subscriber->has_left = true;
}

static void remove_subscriber(Subscribers *subscribers, Subscriber *subscriber) {
    TAILQ_REMOVE(&subscribers->list, subscriber, in_list);
    free(subscriber);
    if (--subscribers->count == 0) uv_timer_stop(&subscribers->ticker);
}

static Subscriber *find(const Subscribers *subscribers, int64_t submission) {
    Subscriber *subscriber;
    TAILQ_FOREACH (subscriber, &subscribers->list, in_list)
        if (subscriber->jobs.batch == submission) break;
    return subscriber;
}

static void on_interrupted(void *context, ChangeTotals totals, Error *error) {
    (void)totals;
    if (error->kind != ERROR_NONE && !((Store *)context)->operations.is_stopped)
        log_line("cannot cancel the jobs of a client that left: %s", error->text);
}

static void cancel_and_remove(Subscribers *subscribers, Subscriber *subscriber) {
    change_start(subscribers->store, (Change){CHANGE_INTERRUPT, .jobs = subscriber->jobs, .done = on_interrupted,
                                              .context = subscribers->store});
    remove_subscriber(subscribers, subscriber);
}

// Only a failed send shows that a client has left, so each subscriber is sent `alive` on every tick.
static void send_alive(const Subscribers *subscribers, Subscriber *subscriber) {
    OWNED_MESSAGE Message *message = message_new(MESSAGE_ALIVE);
    if (subscriber->ticks++ % TICKS_PER_POSITION == 0) {
        OWNED_JSON cJSON *counts = listing_counts(subscribers->store, subscriber->jobs);
        int64_t ahead = json_whole(counts, "running") ? -1 : queue_position(subscribers->store, subscriber->jobs);
        if (ahead >= 0) message_set_number(message, "position", (double)ahead + 1);
        if (json_whole(counts, "paused") || queue_is_paused(subscribers->store))
            cJSON_AddTrueToObject(message->header, "paused");
        if (subscribers->store_error->kind != ERROR_NONE)
            message_set_text(message, "trouble", subscribers->store_error->text);
        message_set_text(message, "waiting_for",
                         wait_reasons_of_first(subscribers->wait_reasons, subscribers->store, subscriber->jobs));
    }
    send_event(subscriber, message);
}

static void on_tick(uv_timer_t *timer) {
    Subscribers *subscribers = timer->data;
    int before = subscribers->count;
    for (Subscriber *subscriber = TAILQ_FIRST(&subscribers->list), *next; subscriber; subscriber = next) {
        next = TAILQ_NEXT(subscriber, in_list);
        send_alive(subscribers, subscriber);
        if (subscriber->has_left) cancel_and_remove(subscribers, subscriber);
    }
    if (subscribers->count < before) subscribers->on_cancelled(subscribers->context);
}

void subscribers_init(Subscribers *subscribers, uv_loop_t *loop) {
    TAILQ_INIT(&subscribers->list);
    uv_timer_init(loop, &subscribers->ticker);
    subscribers->ticker.data = subscribers;
}

void subscribers_clear(Subscribers *subscribers) {
    for (Subscriber *subscriber = TAILQ_FIRST(&subscribers->list), *next; subscriber; subscriber = next) {
        next = TAILQ_NEXT(subscriber, in_list);
        remove_subscriber(subscribers, subscriber);
    }
}

void subscribers_add(Subscribers *subscribers, const Peer *client, Selection jobs, int64_t cursor,
                     bool wants_previews) {
    Subscriber *subscriber = must_alloc(sizeof *subscriber);
    *subscriber = (Subscriber){*client, jobs, cursor, .wants_previews = wants_previews};
    TAILQ_INSERT_TAIL(&subscribers->list, subscriber, in_list);
    if (subscribers->count++ == 0) uv_timer_start(&subscribers->ticker, on_tick, TICK_MS, TICK_MS);
}

bool subscribers_check(Subscribers *subscribers, int64_t submission, bool evict) {
    Subscriber *subscriber = find(subscribers, submission);
    if (!subscriber) return false;
    send_alive(subscribers, subscriber);
    if (!subscriber->has_left && !evict) return true;
    cancel_and_remove(subscribers, subscriber);
    subscribers->on_cancelled(subscribers->context);
    return false;
}

void subscribers_revoke(Subscribers *subscribers, const char *key, const Error *reason) {
    OWNED_MESSAGE Message *refusal = message_refusal(reason);
    Subscriber *subscriber;
    TAILQ_FOREACH (subscriber, &subscribers->list, in_list) {
        if (strcmp(subscriber->client.key.hex, key) != 0) continue;
        send_event(subscriber, refusal);
        subscriber->has_left = true;
    }
}

void subscribers_publish(Subscribers *subscribers, int64_t submission, const Message *message) {
    Subscriber *subscriber = find(subscribers, submission);
    if (subscriber) send_event(subscriber, message);
}

bool subscribers_want_previews(const Subscribers *subscribers, int64_t submission) {
    const Subscriber *subscriber = find(subscribers, submission);
    return subscriber && subscriber->wants_previews;
}

static void report_outcomes(const Subscribers *subscribers, Subscriber *subscriber) {
    for (bool more = true; more;) {
        OWNED_JSON cJSON *ended =
            listing_ended(subscribers->store, subscriber->jobs, MAX_PAGE, &subscriber->cursor, &more);
        const cJSON *job;
        cJSON_ArrayForEach (job, ended) {
            OWNED_MESSAGE Message *message = message_new(message_type_named(json_text(job, "state", "")));
            json_merge(message->header, job);
            if (!json_flag(job, "collected")) send_event(subscriber, message);
        }
    }
}

void subscribers_report_outcomes(Subscribers *subscribers) {
    for (Subscriber *subscriber = TAILQ_FIRST(&subscribers->list), *next; subscriber; subscriber = next) {
        next = TAILQ_NEXT(subscriber, in_list);
        report_outcomes(subscribers, subscriber);
        OWNED_JSON cJSON *counts = listing_counts(subscribers->store, subscriber->jobs);
        if (json_whole(counts, "queued") + json_whole(counts, "running") > 0 || db_failed(subscribers->store->db))
            continue;
        OWNED_MESSAGE Message *over = message_new(MESSAGE_OVER);
        send_event(subscriber, over);
        remove_subscriber(subscribers, subscriber);
    }
}
