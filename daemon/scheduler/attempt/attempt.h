// The daemon's side of an attempt: one run of a job along a route of workers, from the queue back into the store.
//
//     preparing -> waiting for memory -> running -> closing -> finished
//
// Every worker on the route prepares before any starts, so no parcel can arrive ahead of its attempt. Every worker
// confirms that it has dropped the attempt before the attempt is finished, so no report can arrive after that.
#pragma once

#include "daemon/cluster/model_sync.h"
#include "daemon/scheduler/attempt/progress.h"
#include "daemon/scheduler/attempt/route.h"
#include "daemon/scheduler/subscribers.h"
#include "daemon/store/files/uploads.h"
#include "daemon/store/jobs/attempts.h"

// A finished attempt is a closing one with no workers left.
typedef enum { ATTEMPT_PREPARING, ATTEMPT_WAITING, ATTEMPT_RUNNING, ATTEMPT_CLOSING } AttemptState;

// The job's latest checkpoint, which may not be in the store yet.
typedef struct {
    Message *message; // NULL if there is none
    size_t text_size; // how much of the job's text came before it
    bool is_saved;
    bool is_invalid; // it and the stored one may come from changed weights
    double saved_at;
} LatestCheckpoint;

// reports.c holds back the reports that have overtaken another worker's text.
typedef struct {
    int text_count;  // the pieces of text that have come in this attempt
    int final_count; // those that its `finished` follows
    MessageQueue held;
} ReorderBuffer;

// The state of preview.c.
typedef struct {
    Message *latest;
    bool is_stale;    // there is a newer checkpoint
    bool is_awaited;  // a worker is making the next preview
    double wanted_at; // when a client last asked for one
} Preview;

// The state of stalls.c.
typedef struct {
    int count;       // the job's stalls since its last checkpoint
    int quiet_ticks; // since the last report or round of probes
    int awaited;     // the replies that the current round of probes lacks
    int idle;        // the replies that said `idle`
} Stalls;

// The state of daemon/scheduler/extras.c.
typedef struct {
    Node *node;
    Worker *workers[ROLE_COUNT]; // those that it lends, by role
    int id;                      // counts the attempt's extra workers from 1
    RoleSet unready;
} ExtraNode;

enum { MAX_EXTRA_FAILURES = 8 };

typedef struct {
    ExtraNode nodes[MAX_EXTRA_WORKERS];
    int count, last_id;
    int failed_workers[MAX_EXTRA_FAILURES]; // their ids in the cluster
    int failure_count;
} Extras;

typedef struct Attempt {
    Store *store;
    Subscribers *subscribers;

    int64_t job_id, submission;
    int number; // counts the job's attempts from 1
    int priority;
    cJSON *row;        // from store_begin_attempt
    const cJSON *task; // in the row's plan
    ModelRevision model;
    cJSON *earlier_jobs;   // the ids of those whose spools its workers may read; NULL unless it makes sound
    bool is_text;          // its output is text
    bool is_suspect;       // it must be alone on its nodes until it makes a checkpoint
    bool has_checkpointed; // in this attempt

    AttemptState state;
    double started_at;  // 0 until it runs
    int ticks, company; // of the scheduler since then, and the sum over those of the attempts running on its first node
    Outcome outcome;    // once it is closing
    Error error;        // the reason for that outcome, if it has one

    AttemptRoute route;
    UploadReader inputs;
    Progress progress;
    JobOutput output;
    LatestCheckpoint checkpoint;
    ReorderBuffer reorder;
    Preview preview;
    Stalls stalls;
    Extras extras;
    TAILQ_ENTRY(Attempt) in_list;
} Attempt;

// Marks a queued job as running, and returns its attempt, which has no route yet. NULL means that the store has failed.
Attempt *attempt_begin(int64_t job_id, const char *kernels, Store *store, Subscribers *subscribers, Error *error);
void attempt_free(Attempt *attempt);

static inline bool attempt_has_started(const Attempt *attempt) {
    return attempt->started_at > 0;
}

// Whether a job of that kind and priority may start before this attempt, which has waited longer.
bool attempt_may_be_overtaken(const Attempt *attempt, bool is_text, int priority);
// Returns the seconds that the job has run for, in all its attempts.
double attempt_job_seconds(const Attempt *attempt);

// Returns a message that names the attempt. The caller frees it.
Message *attempt_message(const Attempt *attempt, MessageType type);
// Sends such a message to the route's workers.
void attempt_broadcast(const Attempt *attempt, MessageType type);

// These send an event to the job's subscriber, if it has one: any event, the text from `offset` on, or the sound's
// size.
void attempt_publish(const Attempt *attempt, const Message *event);
void attempt_publish_text(const Attempt *attempt, size_t offset);
void attempt_publish_sound(const Attempt *attempt);

// Has the workers drop the attempt. The first outcome stands. `error` may be NULL if the outcome needs no reason.
void attempt_close(Attempt *attempt, Outcome outcome, const Error *error);
bool attempt_is_finished(const Attempt *attempt);

// Closes the attempt if that worker is on its route. `reason` is NULL unless the worker died.
void attempt_lose_worker(Attempt *attempt, const Worker *worker, const char *reason);

// These put the latest checkpoint in the store: now, or unless one was saved within the last second.
bool attempt_save_checkpoint(Attempt *attempt, Error *error);
void attempt_save_checkpoint_if_due(Attempt *attempt);

// Stores a finished attempt's outcome. As with store_end_attempt, that may take several calls.
bool attempt_store_outcome(Attempt *attempt, Error *error);
