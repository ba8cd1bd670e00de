#include "daemon/store/jobs/retention.h"

#include <inttypes.h>
#include <math.h>

#include "daemon/store/files/deletions.h"
#include "daemon/store/files/uploads.h"
#include "daemon/store/jobs/queue.h"
#include "proto/util/units.h"

enum { SOON_SECONDS = 1, HOUR = 3600 };
// How long a run that is not to be kept waits for its client to ask again, which an SDK does within seconds.
enum { RETRY_SECONDS = 60 };

// Each find_ function returns a submission to remove, or 0.
//
// A submission's `removable_bytes` is NULL while it has a job that is unfinished or uncollected. Otherwise it is what
// removing the submission would free, in results and inputs. submission_touch keeps it up to date.

static int64_t find_unaccepted(Store *store) {
    OWNED_JSON cJSON *rows = db_rows(store->db, "SELECT id, first_job FROM submissions WHERE NOT accepted", NULL);
    const cJSON *row;
    cJSON_ArrayForEach (row, rows)
        if (!operations_hold(&store->operations, json_whole(row, "first_job"))) break;
    return json_whole(row, "id");
}

// Finds a submission with `keep` false. Its uncollected results are given an hour, as they may be on their way to a
// slow client.
static int64_t find_transient(Database *db) {
    return db_int(db,
                  "SELECT id FROM submissions INDEXED BY transient_submissions WHERE NOT keep AND accepted AND"
                  " kept_until < ?1 AND iif(removable_bytes IS NOT NULL, NOT attached OR touched_at < ?1 - ?2,"
                  " touched_at < ?1 - ?3 AND NOT EXISTS (SELECT 1 FROM tallies WHERE submission = id AND jobs > 0"
                  " AND " UNFINISHED "))",
                  ARGS(REAL(wall_seconds()), INT(RETRY_SECONDS), INT(HOUR)));
}

#define REMOVABLE                                                                                                  \
    "FROM submissions INDEXED BY removable_submissions WHERE removable_bytes IS NOT NULL AND kept_until < ?1 AND " \
    "touched_at < ?1 - ?2"

static int64_t find_old(Retention *retention) {
    Database *db = retention->store->db;
    int64_t id = db_int(db, "SELECT id " REMOVABLE " ORDER BY touched_at",
                        ARGS(REAL(wall_seconds()), REAL(retention->config->remove_after)));
    if (!id && retention->excess > 0)
        id = db_int(db, "SELECT id " REMOVABLE " AND removable_bytes > 0 AND NOT attached ORDER BY touched_at",
                    ARGS(REAL(wall_seconds()), REAL(retention->grace_seconds)));
    retention->excess -= (double)db_int(db, "SELECT removable_bytes FROM submissions WHERE id = ?", ARGS(INT(id)));
    return id;
}

// What cannot be removed may fill most of `keep_size`. New results then get a grace period, or they would be removed as
// soon as they were delivered.
static void measure(Retention *retention) {
    Database *db = retention->store->db;
    double limit = retention->config->keep_size;
    double stored = (double)db_int(db,
                                   "SELECT (SELECT total(bytes) FROM tallies WHERE submission = 0)"
                                   " + (SELECT total(size) FROM (SELECT size FROM uploads GROUP BY file))",
                                   NULL);
    retention->excess = stored - limit;
    if (retention->excess <= 0) return;
    double removable = (double)db_int(db,
                                      "SELECT total(removable_bytes) FROM submissions INDEXED BY removable_submissions "
                                      "WHERE removable_bytes IS NOT NULL",
                                      NULL);
    retention->grace_seconds = stored - removable > limit / 2 ? HOUR : 0;
}

typedef struct {
    const Store *store;
    int count;
} Expiry;

static void expire_uploads(Database *db, void *context) {
    (void)db;
    Expiry *expiry = context;
    expiry->count = uploads_expire(expiry->store);
}

// A submission is chosen in the same step that begins to remove it, so later requests about it wait for the removal.
static bool begin_next(Retention *retention) {
    Store *store = retention->store;
    int64_t id = find_unaccepted(store);
    if (!id) id = find_transient(store->db);
    bool is_old = id == 0;
    if (is_old) id = find_old(retention);
    Selection jobs = selection_of_submission(store->db, id);
    bool is_in_use = operations_overlap(&store->operations, jobs);
    if (is_in_use) retention->is_wanted_again = true;
    if (!id || is_in_use) return false;
    if (is_old)
        retention->removed += db_int(store->db, "SELECT sum(jobs) FROM tallies WHERE submission = ?", ARGS(INT(id)));
    retention->removal = removal_begin(store, jobs);
    retention->operation.jobs = jobs;
    return true;
}

static bool step(Operation *operation) {
    Retention *retention = (Retention *)operation;
    Store *store = retention->store;
    Error *error = &operation->error;
    if (!selection_is_empty(operation->jobs) || begin_next(retention)) {
        if (removal_step(&retention->removal, error)) operation->jobs = (Selection){0};
        return error->kind != ERROR_NONE;
    }
    Expiry expiry = {.store = store};
    if (db_finish(store->db, error) && store_change(store, STORE_MAY_USE_RESERVE, expire_uploads, &expiry, error) &&
        expiry.count > 0)
        return !deletions_finish(store, error);
    removals_finish(store, error);
    return true;
}

static void on_timer(uv_timer_t *timer);

static void finish(Operation *operation) {
    Retention *retention = (Retention *)operation;
    Store *store = retention->store;
    retention->is_running = false;
    if (store->operations.is_stopped) return;
    if (retention->removed)
        log_event("removed %" PRId64 " old job%s", retention->removed, plural((double)retention->removed));
    if (operation->error.kind != ERROR_NONE) log_line("cannot tidy the store: %s", operation->error.text);
    bool any_transient = db_int(store->db, "SELECT 1 FROM submissions WHERE NOT keep", NULL);
    double seconds = fmin(retention->config->remove_after, any_transient ? RETRY_SECONDS : HOUR);
    if (retention->is_wanted_again || (store->log_holds_removed && operation->error.kind == ERROR_NONE)) seconds = 0;
    uv_timer_start(&retention->timer, on_timer, (uint64_t)(1000 * fmax(SOON_SECONDS, seconds)), 0);
}

static void on_timer(uv_timer_t *timer) {
    Retention *retention = timer->data;
    retention->operation = (Operation){step, finish, .holds_jobs = true};
    retention->is_running = true;
    retention->is_wanted_again = false;
    retention->removed = 0;
    measure(retention);
    operations_start(&retention->store->operations, &retention->operation);
}

void retention_init(Retention *retention, Store *store, const Config *config, uv_loop_t *loop) {
    *retention = (Retention){.store = store, .config = config};
    uv_timer_init(loop, &retention->timer);
    retention->timer.data = retention;
}

void retention_run_soon(Retention *retention) {
    uv_timer_t *timer = &retention->timer;
    if (retention->is_running)
        retention->is_wanted_again = true;
    else if (!uv_is_active((uv_handle_t *)timer) || uv_timer_get_due_in(timer) > 1000 * (uint64_t)SOON_SECONDS)
        uv_timer_start(timer, on_timer, 1000 * (uint64_t)SOON_SECONDS, 0);
}

bool retention_recover(Store *store, Error *error) {
    for (int64_t id; error->kind == ERROR_NONE && (id = find_unaccepted(store));) {
        Removal removal = removal_begin(store, selection_of_submission(store->db, id));
        while (!removal_step(&removal, error)) continue;
    }
    Error problem = {0}; // the next removal tries again
    if (!deletions_finish(store, &problem)) log_line("cannot tidy the store: %s", problem.text);
    return db_finish(store->db, error) && error->kind == ERROR_NONE;
}

typedef struct {
    int64_t job;
    double until;
} Extension;

static void extend(Database *db, void *context) {
    const Extension *extension = context;
    db_run(db, "UPDATE submissions SET kept_until = ? WHERE id = (SELECT submission FROM jobs WHERE id = ?)",
           ARGS(REAL(extension->until), INT(extension->job)));
}

bool retention_extend(Store *store, int64_t job, double seconds, Error *error) {
    return store_change(store, STORE_MAY_USE_RESERVE, extend, &(Extension){job, wall_seconds() + seconds}, error);
}

bool retention_has_unfinished_run(Store *store) {
    return db_int(store->db,
                  "SELECT 1 FROM submissions CROSS JOIN jobs ON jobs.id BETWEEN first_job AND last_job WHERE attached"
                  " AND NOT trace AND progress > 0 AND touched_at = (SELECT max(touched_at) FROM submissions) LIMIT 1",
                  NULL) ||
           db_failed(store->db);
}
