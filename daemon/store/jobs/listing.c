#include "daemon/store/jobs/listing.h"

#include <inttypes.h>
#include <string.h>

#include "proto/job/content_parts.h"
#include "proto/job/job.h"
#include "proto/util/text.h"

#define JOBS_WHERE(source, rest)                                                                                    \
    "SELECT jobs.id, state, progress, attempts, iif(is_batch, 'b' || submissions.id, NULL) AS batch, row, sample,"  \
    " jobs.seed, priority, jobs.submitter, model, precision, kernels, submitted_at, started_at, ended_at, seconds," \
    " error, cause, results, notices, stages, fingerprint, adapters, rows.job, files, source, rows.sweep,"          \
    " logprob_sum, token_count, ifnull(source_row, row) AS source_row FROM " source WITH_ITS_ROW " WHERE " rest

// `who` picks the index: ANYONE's jobs, or the OWNER's.
#define ANYONE "?4 = 0"
#define OWNER "jobs.owner = ?4 AND jobs.owner != 0"
#define PAGE(who, order) JOBS_WHERE("jobs", who " AND jobs.id BETWEEN ?1 AND ?2 ORDER BY jobs.id " order " LIMIT ?3")
// Clients see two of the store's states as one. Each is its own range of the index, so a page is read from each and
// they are merged.
#define IDS_IN_STATE(who, order, state)                                   \
    "SELECT * FROM (SELECT id FROM jobs WHERE " who " AND state = " state \
    " AND id BETWEEN ?1 AND ?2 ORDER BY id " order " LIMIT ?3)"
#define PAGE_IN_STATES(who, order)                                                               \
    JOBS_WHERE("jobs", "jobs.id IN (" IDS_IN_STATE(who, order, "?5") " UNION ALL " IDS_IN_STATE( \
                           who, order, "?6") ")"                                                 \
                                             " ORDER BY jobs.id " order " LIMIT ?3")
#define VARIANTS(query)                                  \
    {                                                    \
        {query(ANYONE, "ASC"), query(ANYONE, "DESC")}, { \
            query(OWNER, "ASC"), query(OWNER, "DESC")    \
        }                                                \
    }

enum { ENDINGS_SEARCHED = 20000, EXCERPT_BYTES = 1000 };

static const char *shown_state(const char *stored) {
    if (strcmp(stored, "paused") == 0) return "queued";
    return strcmp(stored, "collected") == 0 ? "done" : stored;
}

// Their paths are left out, as the model's is.
static void add_adapters(cJSON *record, const cJSON *adapters) {
    static const char *const copied[] = {"name", "fingerprint", "strength"};
    cJSON *list = cJSON_AddArrayToObject(record, "adapters");
    const cJSON *adapter;
    cJSON_ArrayForEach (adapter, adapters) {
        cJSON *entry = cJSON_CreateObject();
        for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(entry, copied[i], json_get(adapter, copied[i]));
        cJSON_AddItemToArray(list, entry);
    }
}

cJSON *record_of(const cJSON *row) {
    cJSON *record = cJSON_CreateObject();
    const char *name = basename(json_text(row, "model", ""));
    OWNED_TEXT char *valid_name = utf8_repair(name, strlen(name), NULL);
    json_set_number(record, "v", RECORD_VERSION);
    json_set_text(record, "model", valid_name);
    static const char *const copied[] = {"fingerprint", "precision", "kernels"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(record, copied[i], json_get(row, copied[i]));
    if (json_get(row, "adapters")) add_adapters(record, json_get(row, "adapters"));
    if (json_get(json_get(row, "files"), "noise")) cJSON_AddTrueToObject(record, "noise_file");
    cJSON *job = cJSON_AddObjectToObject(record, "job");
    json_merge(job, json_get(row, "job"));
    json_set_copy(job, "seed", json_get(row, "seed"));
    return record;
}

// A question that has a picture in it is kept as the last of the messages, and not as the prompt.
static const char *prompt_of(const cJSON *job) {
    const cJSON *messages = json_get(job, "messages");
    const cJSON *last = cJSON_GetArrayItem(messages, cJSON_GetArraySize(messages) - 1);
    return json_text(job, "prompt", parts_last_text(json_get(last, "content")));
}

void listing_cut_prompt(cJSON *job) {
    char *prompt = cJSON_GetStringValue(json_get(job, "prompt"));
    if (!prompt || strlen(prompt) <= EXCERPT_BYTES) return;
    prompt[utf8_complete_length(prompt, EXCERPT_BYTES)] = '\0';
    cJSON_AddTrueToObject(job, "prompt_is_cut");
}

// A book is listed by its title, since its text would fill a page alone.
static void present_book(cJSON *job, const cJSON *fields, bool in_full) {
    json_set_copy(job, "title", json_get(fields, "title"));
    json_set_copy(job, "author", json_get(fields, "author"));
    if (cJSON_GetArraySize(json_get(fields, "cover")) > 0) cJSON_AddTrueToObject(job, "has_cover");
    if (!in_full && (json_get(fields, "title") || json_get(fields, "contents"))) listing_cut_prompt(job);
}

static void present(cJSON *job, bool in_full) {
    OWNED_TEXT char *stored = must_copy(json_text(job, "state", ""));
    cJSON_ReplaceItemInObjectCaseSensitive(job, "state", cJSON_CreateString(shown_state(stored)));
    if (strcmp(stored, "paused") == 0) cJSON_AddTrueToObject(job, "paused");
    if (json_text_is(job, "state", "done")) cJSON_AddBoolToObject(job, "collected", strcmp(stored, "collected") == 0);
    json_set_copy(job, "task", json_get(json_get(job, "job"), "task"));
    json_set_text(job, "prompt", prompt_of(json_get(job, "job")));
    present_book(job, json_get(job, "job"), in_full);
    if (in_full) json_set(job, "record", record_of(job));
    cJSON_DeleteItemFromObjectCaseSensitive(job, "fingerprint");
    cJSON_DeleteItemFromObjectCaseSensitive(job, "job");
    static const char *const only_in_full[] = {"files", "stages", "source", "sweep", "source_row"};
    for (int i = 0; i < COUNT_OF(only_in_full) && !in_full; i++)
        cJSON_DeleteItemFromObjectCaseSensitive(job, only_in_full[i]);
}

static cJSON *present_all(cJSON *jobs, bool in_full) {
    cJSON *job;
    cJSON_ArrayForEach (job, jobs) present(job, in_full);
    return jobs;
}

static cJSON *read_page(Database *db, Listing listing, Selection jobs) {
    static const char *const in_any_state[2][2] = VARIANTS(PAGE), *const in_states[2][2] = VARIANTS(PAGE_IN_STATES);
    const char *state = listing.state;
    bool is_owned = jobs.owner != 0;
    if (!state)
        return db_rows(db, in_any_state[is_owned][listing.newest_first],
                       ARGS(INT(jobs.first), INT(jobs.last), INT(listing.limit), INT(jobs.owner)));
    const char *second_state = NULL; // the other state of the store that clients see as `state`
    if (strcmp(state, "queued") == 0) second_state = "paused";
    if (strcmp(state, "done") == 0) second_state = "collected";
    return db_rows(
        db, in_states[is_owned][listing.newest_first],
        ARGS(INT(jobs.first), INT(jobs.last), INT(listing.limit), INT(jobs.owner), TEXT(state), TEXT(second_state)));
}

// Returns the ids of `left` up to the nearest submission that is not accepted, and takes both those and that
// submission's off `left`.
static Selection take_visible(Database *db, Selection *left, bool newest_first) {
    OWNED_JSON cJSON *hidden =
        db_row(db,
               "SELECT first_job, last_job FROM submissions WHERE NOT accepted AND first_job <= ?2"
               " AND last_job >= ?1 ORDER BY iif(?3, -first_job, first_job) LIMIT 1",
               ARGS(INT(left->first), INT(left->last), INT(newest_first)));
    Selection visible = *left;
    if (!hidden) {
        *left = (Selection){0};
    } else if (newest_first) {
        visible.first = json_whole(hidden, "last_job") + 1;
        left->last = json_whole(hidden, "first_job") - 1;
    } else {
        visible.last = json_whole(hidden, "first_job") - 1;
        left->first = json_whole(hidden, "last_job") + 1;
    }
    return visible;
}

cJSON *listing_page(Store *store, Listing listing) {
    cJSON *page = cJSON_CreateArray();
    for (Selection left = listing.jobs; !selection_is_empty(left) && listing.limit > 0;) {
        OWNED_JSON cJSON *part = read_page(store->db, listing, take_visible(store->db, &left, listing.newest_first));
        for (; part->child; listing.limit--) cJSON_AddItemToArray(page, cJSON_DetachItemViaPointer(part, part->child));
        if (db_rows_were_cut(store->db)) break;
    }
    return present_all(page, listing.in_full);
}

cJSON *listing_job(Store *store, int64_t id, bool in_full) {
    cJSON *job = db_row(store->db, JOBS_WHERE("jobs", "jobs.id = ? AND accepted"), ARGS(INT(id)));
    if (job) present(job, in_full);
    if (job && in_full &&
        db_int(store->db, "SELECT plan ->> '$.omits_record' FROM jobs" WITH_ITS_ROW " WHERE jobs.id = ?",
               ARGS(INT(id))))
        cJSON_AddTrueToObject(job, "omits_record");
    return job;
}

cJSON *listing_next(Store *store, int64_t owner, int limit) {
    if (owner) return listing_page(store, (Listing){{1, INT64_MAX, .owner = owner}, "queued", .limit = limit});
    return present_all(
        db_rows(store->db,
                JOBS_WHERE("jobs", "jobs.id IN (SELECT id FROM jobs INDEXED BY queue WHERE state = 'queued'"
                                   " ORDER BY priority DESC, turn, id LIMIT ?) AND accepted"
                                   " ORDER BY priority DESC, turn, jobs.id"),
                ARGS(INT(limit))),
        false);
}

int64_t listing_cursor(Store *store) {
    return db_int(store->db, "SELECT seq FROM sqlite_sequence WHERE name = 'endings'", NULL);
}

// Other selections may have very many ended jobs, so one call scans a bounded number of them.
cJSON *listing_ended(Store *store, Selection jobs, int limit, int64_t *cursor, bool *more) {
    int64_t latest = listing_cursor(store);
    int64_t last = db_int(
        store->db, "SELECT ifnull((SELECT number FROM endings WHERE number > ? ORDER BY number LIMIT 1 OFFSET ?), ?)",
        ARGS(INT(*cursor), INT(ENDINGS_SEARCHED), INT(latest)));
    cJSON *ended =
        db_rows(store->db,
                JOBS_WHERE("endings CROSS JOIN jobs ON jobs.id = endings.job",
                           "number > ? AND number <= ? AND +endings.job BETWEEN ? AND ? AND ? IN (0, +jobs.owner)"
                           " ORDER BY number LIMIT ?"),
                ARGS(INT(*cursor), INT(last), INT(jobs.first), INT(jobs.last), INT(jobs.owner), INT(limit)));
    bool is_full = db_rows_were_cut(store->db) || cJSON_GetArraySize(ended) == limit;
    *cursor = is_full ? db_int(store->db, "SELECT number FROM endings WHERE job = ?",
                               ARGS(INT(json_whole(ended->child->prev, "id"))))
                      : last;
    *more = *cursor < latest;
    return present_all(ended, false);
}

cJSON *listing_counts(Store *store, Selection jobs) {
    static const char *const names[] = {"queued", "running", "done", "failed", "cancelled", "paused", "uncollected"};
    cJSON *counts = cJSON_CreateObject();
    for (int i = 0; i < COUNT_OF(names); i++) json_set_number(counts, names[i], 0);
    OWNED_JSON cJSON *tallies =
        !jobs.batch && jobs.first == jobs.last
            ? db_rows(store->db, "SELECT state, 1 AS jobs FROM jobs WHERE id = ?", ARGS(INT(jobs.first)))
            : db_rows(store->db, "SELECT state, jobs FROM tallies WHERE submission = ? AND jobs > 0",
                      ARGS(INT(jobs.batch ? jobs.batch : -jobs.owner)));
    const cJSON *tally;
    cJSON_ArrayForEach (tally, tallies) {
        const char *stored = json_text(tally, "state", "");
        const char *part = "";
        if (strcmp(stored, "paused") == 0) part = "paused";
        if (strcmp(stored, "done") == 0) part = "uncollected";
        cJSON *count;
        cJSON_ArrayForEach (count, counts)
            if (strcmp(count->string, shown_state(stored)) == 0 || strcmp(count->string, part) == 0)
                cJSON_SetNumberHelper(count, count->valuedouble + json_number(tally, "jobs", 0));
    }
    return counts;
}

static cJSON *models_of(Database *db, int64_t submission) {
    OWNED_JSON cJSON *rows = db_rows(
        db, "SELECT model FROM variants WHERE submission = ? GROUP BY model ORDER BY min(id)", ARGS(INT(submission)));
    cJSON *models = cJSON_CreateArray();
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) cJSON_AddItemToArray(models, cJSON_CreateString(json_text(row, "model", "")));
    return models;
}

cJSON *listing_batches(Store *store, int64_t owner, int64_t before, int limit) {
    cJSON *batches = db_rows(
        store->db,
        "SELECT 'b' || id AS id, id AS number, label, sweep, seed, row_count, sample_count, submitter, submitted_at"
        " FROM submissions INDEXED BY batches WHERE is_batch AND accepted AND ? IN (0, owner) AND number < ?"
        " ORDER BY number DESC LIMIT ?",
        ARGS(INT(owner), INT(before), INT(limit)));
    cJSON *batch;
    cJSON_ArrayForEach (batch, batches) {
        int64_t submission = json_whole(batch, "number");
        cJSON_DeleteItemFromObjectCaseSensitive(batch, "number");
        json_set(batch, "models", models_of(store->db, submission));
        json_set(batch, "counts", listing_counts(store, (Selection){.batch = submission}));
    }
    return batches;
}
