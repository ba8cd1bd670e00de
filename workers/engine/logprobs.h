// The log-probabilities of a job's tokens under its model.
//
// Each is the log-softmax of the head's logits for the conditional branch. Guidance, temperature, penalties, masks,
// top-k and top-p play no part, so a token has the same value whether it was sampled or given.
#pragma once

#include "workers/kernels/ops.h"

enum { MAX_TOP_LOGPROBS = 20 };

// A row for each token: the token itself, and then the `top` likeliest in its place. A zeroed one is not wanted.
typedef struct {
    bool is_wanted;
    int top, count;
    int32_t *tokens; // [count, 1 + top]
    float *values;   // the same
} Logprobs;

#define OWNED_LOGPROBS __attribute__((cleanup(logprobs_clear)))

// Removes every row.
void logprobs_clear(Logprobs *logprobs);

static inline int logprobs_width(const Logprobs *logprobs) {
    return 1 + logprobs->top;
}

// A view of its first rows, which is never freed.
static inline Logprobs logprobs_first(Logprobs logprobs, int count) {
    logprobs.count = count;
    return logprobs;
}

// Adds so many rows for the caller to fill. Returns the index of their first element.
size_t logprobs_extend(Logprobs *logprobs, int count);

// Adds a row for each row of `logits`, whose column c is the token first_id + c. False if a logit is not finite.
bool logprobs_add(Ops *ops, Logprobs *logprobs, Tensor logits, const int32_t *tokens, int32_t first_id);
