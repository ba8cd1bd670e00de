// The engine runs all that goes token by token, for one loaded model.
//
// Continuous batching (Yu et al., "Orca", 2022): each step is one forward pass over the pending tokens of whichever
// requests are waiting, so a job may join or leave between any two steps. Chunked prefill (Agrawal et al., "SARATHI",
// 2023): prompts add at most PREFILL_ROWS to a pass, which bounds how long they hold up those that are decoding.
// Neither changes a sequence's bytes.
#pragma once

#include "workers/engine/guidance.h"
#include "workers/engine/logprobs.h"
#include "workers/engine/speculation.h"
#include "workers/engine/window_tuner.h"

enum { MAX_BATCH_SEQUENCES = 64, PREFILL_ROWS = 256 };

// Given tokens go through the head so many at a time, which bounds the memory of their logits.
enum { SCORED_LOGIT_ROWS = 32 };

typedef struct {
    Ops *ops;
    PrefixCache prefixes;
    WindowTuner tuner;
} Engine;

// Tokens to score, in place of sampling one. They follow the last `count` pending tokens of the only branch, one each.
typedef struct {
    const int32_t *tokens;
    int count; // at most PREFILL_ROWS. If it is more than 1, no other token may be pending
} GivenTokens;

// Asks for the pending tokens of some sequences to be run and, with a head, for the next token to be sampled.
typedef struct {
    Sequence *branches[MAX_BRANCHES]; // one, or those of guidance; the rest are NULL
    Guidance guidance;                // a head is linear, so the branches are mixed before it, into one row
    const Linear *head;               // NULL for prefill alone
    Sampling sampling;
    Speculation *speculation; // optional. The branches' outputs and logits are then not those of `token`

    // Optional. If they are wanted, the sampled or given tokens are added to them. Speculation adds the codes that it
    // has verified at once, before they are asked for.
    Logprobs *logprobs;
    int32_t first_id; // in `logprobs` and `given`, the token of the head's first output
    GivenTokens given;

    bool is_done;
    int32_t token;        // NO_TOKEN if the logits were not finite. The caller appends it
    int window, verified; // the rows that each branch had in the last step, and how many of them were of use
} Request;

void engine_init(Engine *engine, Ops *ops);

// After all of its sequences have been freed.
void engine_release(Engine *engine);

int request_branches(const Request *request);

// Call it before a request's first step. True if speculation has its token already, so that it needs no step.
bool request_serve_early(Request *request);

// One step for requests that have at most MAX_BATCH_SEQUENCES between them. One with a long prompt needs several.
// Returns the rows of its forward pass.
int engine_step(Engine *engine, Request *const *requests, int count);

// Prefilled tokens go into the prefix cache by themselves. This adds a sequence's decoded tokens, for a later prompt
// that starts with them, as the next turn of a conversation does.
void engine_keep(Engine *engine, const Sequence *sequence);
