#include "daemon/store/jobs/changes.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/store/files/results.h"
#include "daemon/store/jobs/queue.h"
#include "daemon/store/jobs/submissions.h"

enum { JOBS_PER_STATEMENT = 100 };

// How far a change has got.
typedef struct {
    int selection;
    Selection left; // the jobs of that selection that are still to be changed
    int64_t changed;
} Cursor;

typedef struct {
    Operation operation;
    Store *store;
    Change change;
    const cJSON *next_id; // the next id to look up
    Selection *selections;
    int selection_count;
    Cursor cursor, committed;
    Removal removal;
    ChangeTotals removed;
    int64_t unvisited_below; // a removal without ids has yet to look at the submissions below this one
    Selection unchecked;     // the jobs that a retry has yet to check for lost results
    ResultsCheck check;
} ChangeOperation;

static void forget_checkpoints(Database *db, Selection jobs) {
    const Arg *range = ARGS(INT(jobs.first), INT(jobs.last));
    db_run(db,
           "DELETE FROM checkpoints WHERE job BETWEEN ? AND ? AND"
           " (SELECT state FROM jobs WHERE id = job) IN ('failed', 'cancelled')",
           range);
    db_run(db,
           "UPDATE jobs SET progress = 0, seconds = 0 WHERE state IN ('failed', 'cancelled') AND id BETWEEN ? AND ?",
           range);
}

// Queued jobs leave the queue and come back, so that they get turns among the jobs of their new priority.
static int64_t prioritise(Database *db, Selection jobs, int priority) {
    int64_t count = db_run(
        db,
        "UPDATE jobs SET priority = ?, turn = 0, state = iif(state = 'queued', 'moving', state) WHERE " UNFINISHED
        " AND id BETWEEN ? AND ?",
        ARGS(INT(priority), INT(jobs.first), INT(jobs.last)));
    queue_requeue(db, jobs, "moving");
    return count;
}

static bool is_retry(ChangeKind kind) {
    return kind == CHANGE_RETRY || kind == CHANGE_RETRY_FRESH;
}

static int64_t apply(Database *db, const Change *change, Selection jobs) {
    const Arg *range = ARGS(INT(jobs.first), INT(jobs.last));
    if (change->kind == CHANGE_RETRY_FRESH) forget_checkpoints(db, jobs);
    if (is_retry(change->kind)) return queue_requeue(db, jobs, "failed") + queue_requeue(db, jobs, "cancelled");
    switch (change->kind) {
    case CHANGE_CANCEL:
    case CHANGE_INTERRUPT: return queue_cancel(db, jobs);
    case CHANGE_PAUSE:
        return db_run(
            db, "UPDATE jobs SET state = 'paused' WHERE state IN ('queued', 'running') AND id BETWEEN ? AND ?", range);
    case CHANGE_RESUME: return queue_requeue(db, jobs, "paused");
    case CHANGE_PRIORITISE: return prioritise(db, jobs, change->priority);
    default:
        return db_run(db, "UPDATE jobs SET state = 'collected' WHERE state = 'done' AND id BETWEEN ? AND ?", range);
    }
}

// A submission stays attached while a repeated `run` should resume it: until all its results are collected, or until
// someone cancels or retries its jobs by hand.
static void touch(Database *db, ChangeKind kind, Selection jobs) {
    int64_t submission = selection_submission(db, jobs);
    db_run(db,
           "UPDATE submissions SET attached = 0 WHERE id = ? AND attached AND (? OR NOT EXISTS"
           " (SELECT 1 FROM tallies WHERE submission = id AND state != 'collected' AND jobs > 0))",
           ARGS(INT(submission), INT(kind == CHANGE_CANCEL || is_retry(kind))));
    submission_touch(db, submission);
}

static void apply_some(Database *db, void *context) {
    ChangeOperation *self = context;
    Cursor *cursor = &self->cursor;
    *cursor = self->committed;
    do cursor->changed += apply(db, &self->change, selection_take(&cursor->left, JOBS_PER_STATEMENT));
    while (!selection_is_empty(cursor->left) && !operations_slice_is_over(&self->store->operations));
    touch(db, self->change.kind, self->selections[cursor->selection]);
}

// The job loses its size in the same statement as its state, so that the tallies stay right.
static void queue_lost_job(Database *db, void *context) {
    const ChangeOperation *self = context;
    Selection job = {self->unchecked.first, .last = self->unchecked.first};
    db_run(db,
           "UPDATE jobs SET state = 'failed', bytes = 0, results = NULL, notices = NULL, stages = NULL, progress = 0,"
           " seconds = 0, logprob_sum = NULL, token_count = NULL WHERE id = ?",
           ARGS(INT(job.first)));
    queue_requeue(db, job, "failed");
    touch(db, self->change.kind, job);
}

static void check_a_result(ChangeOperation *self, Error *error) {
    Store *store = self->store;
    Selection *unchecked = &self->unchecked;
    OWNED_JSON cJSON *job =
        db_row(store->db,
               "SELECT id, results FROM jobs WHERE id = (SELECT min(id) FROM (SELECT min(id) AS id FROM jobs WHERE"
               " state = 'done' AND id BETWEEN ?1 AND ?2 UNION ALL SELECT min(id) FROM jobs WHERE state = 'collected'"
               " AND id BETWEEN ?1 AND ?2))",
               ARGS(INT(unchecked->first), INT(unchecked->last)));
    if (!db_finish(store->db, error) || !job) {
        *unchecked = (Selection){0};
        return;
    }
    unchecked->first = json_whole(job, "id");
    ResultsVerdict verdict = results_check_some(&self->check, store, unchecked->first, json_get(job, "results"));
    if (verdict == RESULTS_UNDECIDED) return;
    if (verdict == RESULTS_LOST && store_change(store, STORE_MAY_USE_RESERVE, queue_lost_job, self, error))
        self->committed.changed++;
    self->check = (ResultsCheck){0};
    unchecked->first++;
}

static void find_next(ChangeOperation *self, Error *error) {
    Database *db = self->store->db;
    Selection *jobs = &self->selections[self->selection_count++];
    if (!selection_find(db, self->next_id, self->change.owner, jobs, error)) return;
    self->next_id = self->next_id->next;
    int64_t running = self->change.kind == CHANGE_REMOVE && !self->change.spares_running
                          ? db_int(db, "SELECT id FROM jobs WHERE state = 'running' AND id BETWEEN ? AND ?",
                                   ARGS(INT(jobs->first), INT(jobs->last)))
                          : 0;
    if (running) refuse(error, "job %" PRId64 " is running; cancel it first", running);
}

// Looks at one submission, and selects it if the filter may match any of its jobs.
static void visit_submission(ChangeOperation *self, Error *error) {
    Database *db = self->store->db;
    const Change *change = &self->change;
    OWNED_JSON cJSON *row =
        db_row(db,
               "SELECT id, accepted AND ?2 IN (0, owner) AND submitted_at < ?4 AND EXISTS (SELECT 1 FROM tallies WHERE"
               " submission = id AND jobs > 0 AND (state = 'done' OR instr(?3, ' ' || state || ' '))) AS may_match"
               " FROM submissions WHERE id < ?1 ORDER BY id DESC LIMIT 1",
               ARGS(INT(self->unvisited_below), INT(change->owner), TEXT(change->filter->states),
                    REAL(change->filter->before)));
    self->unvisited_below = json_whole(row, "id");
    if (json_whole(row, "may_match")) {
        self->selections[0] = selection_of_submission(db, self->unvisited_below);
        self->selection_count = 1;
        self->committed.selection = 0;
    }
    db_finish(db, error);
}

// Collecting commutes with the other changes, so it waits for none.
static bool begin_selection(ChangeOperation *self) {
    Operation *operation = &self->operation;
    ChangeKind kind = self->change.kind;
    Selection jobs = self->selections[self->committed.selection];
    if (kind != CHANGE_COLLECT && operations_must_wait(&self->store->operations, jobs)) return false;
    operation->jobs = self->committed.left = jobs;
    if (kind == CHANGE_REMOVE) self->removal = removal_begin(self->store, jobs);
    self->removal.filter = self->change.filter;
    if (is_retry(kind)) self->unchecked = jobs;
    return true;
}

// Returns true when the whole selection has been changed.
static bool change_some(ChangeOperation *self, Error *error) {
    if (self->change.kind == CHANGE_REMOVE) {
        if (!removal_step(&self->removal, error)) return false;
        self->committed.changed += self->removal.count;
        self->removed.bytes += self->removal.bytes;
        self->removed.uncollected += self->removal.uncollected;
        return true;
    }
    if (selection_is_empty(self->committed.left))
        check_a_result(self, error);
    else if (store_change(self->store, STORE_MAY_USE_RESERVE, apply_some, self, error))
        self->committed = self->cursor;
    return selection_is_empty(self->committed.left) && selection_is_empty(self->unchecked);
}

static bool step(Operation *operation) {
    ChangeOperation *self = (ChangeOperation *)operation;
    Error *error = &operation->error;
    if (self->next_id) {
        find_next(self, error);
    } else if (self->committed.selection == self->selection_count && self->unvisited_below > 0) {
        visit_submission(self, error);
    } else if (self->committed.selection == self->selection_count) {
        if (self->change.kind == CHANGE_REMOVE) removals_finish(self->store, error);
        return true;
    } else if ((!selection_is_empty(operation->jobs) || begin_selection(self)) && change_some(self, error)) {
        operation->jobs = (Selection){0};
        self->committed.selection++;
    }
    return error->kind != ERROR_NONE;
}

static void finish(Operation *operation) {
    ChangeOperation *self = (ChangeOperation *)operation;
    ChangeTotals totals = {self->committed.changed, self->removed.bytes, self->removed.uncollected};
    self->change.done(self->change.context, totals, &operation->error);
    free(self->selections);
    free(self);
}

void change_start(Store *store, Change change) {
    ChangeOperation *self = must_alloc(sizeof *self);
    bool holds_jobs = !is_retry(change.kind) && change.kind != CHANGE_RESUME && change.kind != CHANGE_COLLECT &&
                      !(change.filter && change.filter->is_dry_run);
    *self =
        (ChangeOperation){{step, finish, .holds_jobs = holds_jobs},
                          store,
                          change,
                          .next_id = change.ids ? change.ids->child : NULL,
                          .selections = must_alloc(sizeof(Selection) * ((size_t)cJSON_GetArraySize(change.ids) + 1))};
    if (!change.ids && change.filter)
        self->unvisited_below = INT64_MAX;
    else if (!change.ids)
        self->selections[self->selection_count++] = change.jobs;
    operations_start(&store->operations, &self->operation);
}
