// The order of the queue, and what users do to jobs in it.
//
// Jobs go by priority, then by turn. A submitter's next turn is one after their last in the queue, or after the turn
// that is being served if that is later. So submitters alternate, however much each has queued, and the next job is
// always the first entry of one index.
#pragma once

#include "daemon/store/store.h"

typedef enum {
    QUEUE_CANCEL,
    QUEUE_INTERRUPT, // cancels, but the same `run` may go on with them
    QUEUE_RETRY,
    QUEUE_RETRY_FRESH, // without their checkpoints
    QUEUE_PAUSE,
    QUEUE_RESUME,
    QUEUE_PRIORITISE,
    QUEUE_COLLECT,
} QueueAction;

typedef struct {
    QueueAction action;
    const Selection *selections;
    int selection_count;
    int priority;
    int64_t changed; // afterwards, how many jobs were in a state that the action applies to
} QueueChange;

bool queue_change(Store *store, QueueChange *change, Error *error);

// Whether the whole queue is paused, which outlasts the daemon.
bool queue_is_paused(Store *store);
bool queue_set_paused(Store *store, bool paused, Error *error);

// The same for the nodes that are to get no jobs: an object with a member for each. The caller frees it.
cJSON *queue_drained_nodes(Store *store);
bool queue_set_drained_nodes(Store *store, const cJSON *nodes, Error *error);

// After a start: what was running is queued again at no cost to it, and what was attached has lost its client.
bool queue_recover(Store *store, Error *error);

// The next job, with what it takes to place it, or NULL. The caller frees it.
cJSON *queue_head(Store *store);
// The same for the first job of each model, task and kernel set among the oldest submissions, in the queue's order.
cJSON *queue_kinds(Store *store);

// How many of the submitter's jobs are queued, counting no further than `limit`.
int64_t queue_count_of(Store *store, const char *submitter, int limit);

// How many queued jobs come before the first queued one of the selection, or -1 if it has none.
int64_t queue_position(Store *store, Selection jobs);

// Within a transaction: the turn after which the submitter's next job goes; and putting the selection's jobs in
// `state` at the back of the queue, which returns their number.
int64_t queue_last_turn(Database *db, const char *submitter, int priority);
int64_t queue_again(Database *db, Selection jobs, const char *state);
