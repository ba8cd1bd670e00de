// What an attempt reads from the store and leaves in it: its job, its checkpoints, and its outcome.
#pragma once

#include "daemon/store/files/results.h"
#include "daemon/store/files/spool.h"

// A zeroed Checkpoint means that the job has none.
typedef struct {
    Message *message; // as the worker sent it
    Buffer text;      // the job's text up to the checkpoint
} Checkpoint;

void checkpoint_clear(Checkpoint *checkpoint);

// Marks a queued job as running on that kernel set, and loads its checkpoint. Returns the columns of the job, of its
// row and of its submission that an attempt needs. The caller frees them.
cJSON *store_begin_attempt(Store *store, int64_t job, const char *kernels, Checkpoint *checkpoint, Error *error);

// The ids of the latest jobs from whose segments this one may take what it would only make again: those of the same
// owner and seed. The caller frees the list.
cJSON *store_earlier_jobs(Store *store, int64_t job);

// Whether any job has segments that a later one might use.
bool store_has_segments(Store *store);

// Whether the job is still running as that attempt. If it is, this also sets `priority`, which may have changed.
bool store_attempt_is_current(Store *store, int64_t job, int attempt, int *priority);

// A new checkpoint also clears the worker deaths that were counted against the job.
bool store_save_checkpoint(Store *store, int64_t job, const Message *message, const char *text, size_t text_size,
                           double seconds, Error *error);

// The job will start from the beginning, and no other will take its segments.
bool store_discard_checkpoint(Store *store, int64_t job, Error *error);

// What an attempt has produced so far.
typedef struct {
    const char *kind;          // the task's `output`
    Buffer text;               // the first result, unless it is the thought that goes with a picture
    Spool spools[SPOOL_COUNT]; // open if the job makes sound
    MessageQueue files;        // the `output` messages that hold whole pictures
    Message *tensors;          // the one that holds the safetensors file
    cJSON *notices;
    cJSON *usage;    // an answer's counts of tokens, or NULL
    cJSON *stages;   // each role's times, by role
    Results results; // the files, while they are being written
} JobOutput;

void job_output_init(JobOutput *output, const char *kind);
void job_output_release(JobOutput *output);

typedef enum {
    OUTCOME_DONE,
    OUTCOME_FAILED,
    OUTCOME_YIELDED,      // the job is queued again, and nothing counts against it
    OUTCOME_SHARED_DEATH, // a worker died that other jobs also used, so the job is queued again to run alone
    OUTCOME_LONE_DEATH,   // a worker died while the job ran alone; MAX_LONE_DEATHS of these in a row fail it
    OUTCOME_COUNT
} Outcome;

enum { MAX_LONE_DEATHS = 3 };

typedef struct {
    int64_t job;
    int attempt;
    Outcome outcome;
    const Error *error;
    JobOutput *output;
    double seconds;
} AttemptResult;

// Does nothing unless the job is still running as that attempt, so a job ends only once. Results reach the disk first:
// while they are being written this returns false with no error, and must be called again after the store's `saved`.
bool store_end_attempt(Store *store, const AttemptResult *result, Error *error);
