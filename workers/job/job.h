// A job as a struct. It is read once, through its task's table of fields, from what the daemon has checked.
#pragma once

#include "proto/wire/message.h"
#include "workers/job/field.h"
#include "workers/kernels/ops.h"
#include "workers/layers/binding/arena.h"

typedef enum { JOB_ALPHA_WHITE, JOB_ALPHA_DROP } JobAlpha;

// The fields that several families have. In a task without one, it is zero, or else has no effect: `cfg`, `top_p` and
// `repetition_penalty` are then 1.
typedef struct {
    const char *prompt, *negative_prompt;
    const cJSON *messages;
    bool control_tokens;

    const char *answer; // to score
    OptionalBoolean answer_ends;
    bool keep_tensors;
    int top_logprobs;

    InputFiles images, tensors;
    InputFiles picture; // to score
    InputFiles mask;
    double strength; // NaN if it is not given
    JobAlpha alpha;
    int width, height, image_size, output_size;

    uint64_t seed;
    int steps, max_tokens, top_k, window;
    double cfg, temperature, top_p, min_p, repetition_penalty, presence_penalty, frequency_penalty;

    bool predates_a_field; // it was stored without a field that has `if_unrecorded`, and keeps its earlier result
    const void *params;    // the task's own struct, with the fields that only its family has
} Job;

// Every task with a prompt has this field, without listing it.
extern const Field CONTROL_TOKENS_FIELD;

// From the daemon's `prepare`. The job points into that message and into `arena`.
Job job_read(const Message *prepare, const Field *const *fields, size_t params_size, Arena *arena);

// The job's `images` and then its `picture`.
static inline int job_picture_count(const Job *job) {
    return job->images.count + job->picture.count;
}

static inline InputFile job_picture(const Job *job, int index) {
    return index < job->images.count ? job->images.files[index] : job->picture.files[index - job->images.count];
}

// Whether it gives something to score, for the functions that `score` shares with other tasks.
static inline bool job_scores(const Job *job) {
    return job->answer || job->picture.count > 0 || job->tensors.count > 0;
}

// How the job samples its token at `position`. Other draws of the job have other positions.
Sampling job_sampling(const Job *job, int position);

// Its `max_tokens`, cut to the room that a context has after so many positions. That may be 0 or less.
static inline int job_max_tokens(const Job *job, int positions, int context) {
    return min_int(job->max_tokens, context - positions);
}
