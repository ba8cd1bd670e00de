#include "daemon/store/jobs/search.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "proto/util/text.h"

#define SEARCH_SECONDS 0.015
enum { IDS_PER_READ = 128 };

// The ends of each state's range of the index, so that a long run of jobs in other states is not read.
#define END_OF_STATE(end, who) \
    end "((SELECT " end "(id) FROM jobs WHERE " who " AND state = value AND id BETWEEN ?1 AND ?2))"
#define NEAREST_ID(who) "SELECT iif(?3, " END_OF_STATE("max", who) ", " END_OF_STATE("min", who) ") FROM json_each(?5)"

// Returns the store's names for the states that clients name.
static cJSON *stored_states(const char *wanted) {
    static const char *const STATES[][2] = {{"queued", "queued"},      {"queued", "paused"},  {"running", "running"},
                                            {"done", "done"},          {"done", "collected"}, {"failed", "failed"},
                                            {"cancelled", "cancelled"}};
    cJSON *states = cJSON_CreateArray();
    for (int i = 0; i < COUNT_OF(STATES); i++)
        if (!wanted || strstr(wanted, STATES[i][0])) cJSON_AddItemToArray(states, cJSON_CreateString(STATES[i][1]));
    return states;
}

// Returns the next few ids of `left`, from the nearest job that is in one of the states.
static Selection next_ids(Database *db, Selection left, bool newest_first, const cJSON *states) {
    int64_t id = db_int(db, left.owner ? NEAREST_ID("owner = ?4 AND owner != 0") : NEAREST_ID("?4 = 0"),
                        ARGS(INT(left.first), INT(left.last), INT(newest_first), INT(left.owner), JSON(states)));
    if (!id) return (Selection){0};
    if (!newest_first) return selection_take(&(Selection){id, left.last, .owner = left.owner}, IDS_PER_READ);
    return (Selection){id - left.first >= IDS_PER_READ ? id - IDS_PER_READ + 1 : left.first, id, .owner = left.owner};
}

// Returns the jobs that match in all but their words, each with the text in which to look for those.
static cJSON *read_candidates(Database *db, Selection ids, bool newest_first, const cJSON *states, Search search) {
    return db_rows(db,
                   "SELECT jobs.id, first_job, last_job, iif(?8, printf('%s %s %s %s %s', label, job ->> 'prompt',"
                   " job ->> 'title', job ->> 'author',"
                   " (SELECT group_concat(atom, ' ') FROM json_tree(job -> 'messages')"
                   " WHERE json_tree.key IN ('content', 'text'))), NULL) AS text FROM jobs" WITH_ITS_ROW
                   " WHERE jobs.id BETWEEN ?1 AND ?2 AND ?4 IN (0, +jobs.owner) AND accepted"
                   " AND +state IN (SELECT value FROM json_each(?5)) AND (?6 IS NULL OR ?6 = job ->> 'task')"
                   " AND (?7 IS NULL OR ?7 = model) ORDER BY iif(?3, -jobs.id, jobs.id)",
                   ARGS(INT(ids.first), INT(ids.last), INT(newest_first), INT(ids.owner), JSON(states),
                        TEXT(search.task), TEXT(search.model), INT(search.words != NULL)));
}

static bool is_ascii(const char *text) {
    while (*text && isascii((unsigned char)*text)) text++;
    return !*text;
}

// Returns the text in one case and one normal form. Most prompts are ASCII, which needs none of Unicode's slow tables.
static char *folded(const char *text) {
    char *result = is_ascii(text) ? NULL : (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)text);
    if (result) return result;
    result = must_copy(text);
    for (char *at = result; *at; at++) *at = (char)tolower((unsigned char)*at);
    return result;
}

static bool has_every_word(const char *text, const char *folded_words) {
    static const char SPACES[] = " \t\r\n";
    OWNED_TEXT char *haystack = folded(text);
    size_t size = strlen(haystack);
    for (const char *word = folded_words; *(word += strspn(word, SPACES));) {
        size_t length = strcspn(word, SPACES);
        if (!memmem(haystack, size, word, length)) return false;
        word += length;
    }
    return true;
}

// Takes the ids from `first` to `last` off the listing, and all that come before them in its order.
static void pass(Listing *listing, int64_t first, int64_t last) {
    if (listing->newest_first && first <= listing->jobs.last) listing->jobs.last = first - 1;
    if (!listing->newest_first && last >= listing->jobs.first) listing->jobs.first = last + 1;
}

typedef struct {
    Store *store;
    Listing left; // the ids that are still to be read, and the room that is left in the page
    Search search;
    double deadline;
    cJSON *found;
} Scan;

static bool should_stop(const Scan *scan) {
    return scan->left.limit <= 0 || now_seconds() > scan->deadline;
}

static void examine(Scan *scan, const cJSON *candidate) {
    int64_t id = json_whole(candidate, "id");
    if (id < scan->left.jobs.first || id > scan->left.jobs.last) return; // its batch has been passed
    pass(&scan->left, id, id);
    if (scan->search.words && !has_every_word(json_text(candidate, "text", ""), scan->search.words)) return;
    cJSON_AddItemToArray(scan->found, listing_job(scan->store, id, scan->left.in_full));
    scan->left.limit--;
    if (scan->search.one_per_batch)
        pass(&scan->left, json_whole(candidate, "first_job"), json_whole(candidate, "last_job"));
}

static void scan_ids(Scan *scan, Selection ids, const cJSON *states) {
    Database *db = scan->store->db;
    OWNED_JSON cJSON *candidates = read_candidates(db, ids, scan->left.newest_first, states, scan->search);
    bool has_all = !db_rows_were_cut(db);
    const cJSON *candidate;
    cJSON_ArrayForEach (candidate, candidates) {
        examine(scan, candidate);
        if (candidate->next && should_stop(scan)) return;
    }
    if (has_all) pass(&scan->left, ids.first, ids.last);
}

cJSON *search_jobs(Store *store, Listing listing, Search search, int64_t *next) {
    OWNED_TEXT char *words = search.words ? folded(search.words) : NULL;
    OWNED_JSON cJSON *states = stored_states(listing.state);
    search.words = words;
    Scan scan = {store, listing, search, now_seconds() + SEARCH_SECONDS, cJSON_CreateArray()};
    Selection ids = next_ids(store->db, listing.jobs, listing.newest_first, states);
    for (bool goes_on = listing.limit > 0; goes_on && !selection_is_empty(ids); goes_on = !should_stop(&scan)) {
        scan_ids(&scan, ids, states);
        ids = next_ids(store->db, scan.left.jobs, listing.newest_first, states);
    }
    *next = listing.newest_first ? ids.last + 1 : ids.first - 1;
    if (selection_is_empty(ids)) *next = 0;
    return scan.found;
}
