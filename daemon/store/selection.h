// Which jobs a request is about.
#pragma once

#include "daemon/store/database.h"

// The jobs with ids from `first` to `last`. A submission's jobs have consecutive ids.
typedef struct {
    int64_t first, last;
    int64_t batch; // the submission, if these are all of its jobs and not just one; otherwise 0
    int64_t owner; // if not 0, only that key's jobs
} Selection;

#define EVERY_JOB ((Selection){1, INT64_MAX, 0, 0})

// Follows `FROM jobs`, and joins each job to its submission, its row and its variant: the model and its adapters at one
// precision.
#define WITH_ITS_ROW                                                                                      \
    " CROSS JOIN submissions ON submissions.id = jobs.submission CROSS JOIN rows USING (submission, row)" \
    " CROSS JOIN variants ON variants.id = jobs.variant"

// Reads an id such as 17 or b3, whether or not it names anything.
bool id_parse(const char *text, bool *is_batch, int64_t *number, Error *error);

// Selects the jobs that a job's or a batch's id names, or all jobs for NULL. With an `owner` other than 0, others' jobs
// are not found.
bool selection_find(Database *db, const cJSON *id, int64_t owner, Selection *selection, Error *error);
Selection selection_of_submission(Database *db, int64_t id);

// Returns the submission of a batch or of a single job.
int64_t selection_submission(Database *db, Selection jobs);

// Cuts at most `count` ids off the front of `jobs`, and returns them.
Selection selection_take(Selection *jobs, int count);

// Returns the highest id that any job has had.
int64_t job_ids_last(Database *db);
// Makes later jobs take ids above `last`. Call it within a transaction.
void job_ids_reserve(Database *db, int64_t last);

static inline bool selection_is_empty(Selection jobs) {
    return jobs.first > jobs.last || jobs.last == 0;
}

static inline bool selections_overlap(Selection a, Selection b) {
    return !selection_is_empty(a) && !selection_is_empty(b) && a.first <= b.last && b.first <= a.last;
}
