#include "daemon/store/selection.h"

#include <ctype.h>
#include <stdlib.h>

Selection selection_of_submission(Database *db, int64_t id) {
    OWNED_JSON cJSON *row = db_row(db, "SELECT first_job, last_job FROM submissions WHERE id = ?", ARGS(INT(id)));
    return (Selection){json_whole(row, "first_job"), json_whole(row, "last_job"), .batch = id};
}

int64_t selection_submission(Database *db, Selection jobs) {
    return jobs.batch ? jobs.batch : db_int(db, "SELECT submission FROM jobs WHERE id = ?", ARGS(INT(jobs.first)));
}

Selection selection_take(Selection *jobs, int count) {
    Selection front = *jobs;
    if (front.last - front.first >= count) front.last = front.first + count - 1;
    jobs->first = front.last + 1;
    return front;
}

bool id_parse(const char *text, bool *is_batch, int64_t *number, Error *error) {
    *is_batch = tolower((unsigned char)*text) == 'b';
    const char *digits = *is_batch ? text + 1 : text;
    char *end;
    *number = strtoll(digits, &end, 10);
    return (isdigit((unsigned char)*digits) && !*end) ||
           refuse(error, "\"%.60s\" is not an id; a job's is a number such as 17, and a batch's is such as b3", text);
}

bool selection_find(Database *db, const cJSON *id, int64_t owner, Selection *selection, Error *error) {
    *selection = EVERY_JOB;
    selection->owner = owner;
    if (!id) return true;
    OWNED_TEXT char *text = cJSON_IsString(id) ? must_copy(id->valuestring) : cJSON_PrintUnformatted(id);
    bool is_batch;
    int64_t number;
    if (!id_parse(text, &is_batch, &number, error)) return false;
    *selection = is_batch ? selection_of_submission(db, number) : (Selection){number, .last = number};
    bool is_found =
        db_int(db, "SELECT 1 FROM submissions WHERE id = ? AND accepted AND is_batch >= ? AND ? IN (0, owner)",
               ARGS(INT(selection_submission(db, *selection)), INT(is_batch), INT(owner)));
    return db_finish(db, error) &&
           (is_found ||
            refuse(error, "there is no %s %.60s%s; it may have been removed, and `latent jobs` lists the others",
                   is_batch ? "batch" : "job", text, owner ? " among this key's" : ""));
}

int64_t job_ids_last(Database *db) {
    return db_int(db, "SELECT seq FROM sqlite_sequence WHERE name = 'jobs'", NULL);
}

void job_ids_reserve(Database *db, int64_t last) {
    if (!db_run(db, "UPDATE sqlite_sequence SET seq = ? WHERE name = 'jobs'", ARGS(INT(last))))
        db_run(db, "INSERT INTO sqlite_sequence VALUES ('jobs', ?)", ARGS(INT(last)));
}
