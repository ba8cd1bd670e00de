// The `score` task: the logprobs of given tokens, from prefill alone. It saves no checkpoint.
#pragma once

#include "workers/models/common/fields.h"
#include "workers/models/common/tensor_file.h"

// Its file of tokens or codes, which stands in for the answer or the picture.
#define SCORED_FILE_FIELD(what) \
    FIELD(TENSOR_FILE("text"), .help = "a safetensors file with " what " to score, as --tensors writes it")

// `--picture`, for the families whose pictures are codes.
#define SCORED_PICTURE JOB(picture, PICTURES), .role = "vision", .min_count = 1, .max_count = 1

// Refuses a job that gives more than one thing to score. False if the attempt has failed.
bool score_check_choice(Attempt *attempt);

// The bytes that scoring takes beside its sequence.
size_t score_memory(const Linear *head);

// Adds the logprobs of so many tokens, which follow the sequence's pending ones. The head's first output is the token
// `first_id`. All but the last token join the sequence. False if the attempt has failed.
bool score_tokens(Attempt *attempt, Sequence *sequence, const Linear *head, int32_t first_id, const int32_t *tokens,
                  int count, Logprobs *logprobs);

// The same for all of a job's tokens, which then emits its result and finishes it.
void score_and_finish(Attempt *attempt, Sequence *sequence, const Linear *head, int32_t first_id,
                      const TokenIds *tokens);

// Emits the result, and finishes the job.
void score_finish(Attempt *attempt, const Logprobs *logprobs);
