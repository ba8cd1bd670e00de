// What an attempt tells the daemon: its progress, its results and its trace.
#pragma once

#include "workers/job/attempt.h"

// Names the work that follows, for progress and for timing. `stage` must be a literal.
void attempt_enter(Attempt *attempt, const char *stage);

// The same for timing alone, where another role reports the progress.
void attempt_enter_quietly(Attempt *attempt, const char *stage);

// The job is at `step` of `steps`, counted from 1 in `unit`s, with `fraction` of its time behind it.
#define UNKNOWN_FRACTION (-1.0)
void attempt_progress(Attempt *attempt, const char *unit, int step, int steps, double fraction);

// The same for a picture that has `count` codes of a square grid. Only the end of a row is worth a line in a log.
void attempt_progress_in_grid(Attempt *attempt, int count, int side, double fraction);

// Tells the user something that is not an error.
void attempt_notice(Attempt *attempt, const char *format, ...) PRINTF_LIKE(2);

// Before an answer's job finishes: the positions that its prompt took, its own tokens, and whether a limit cut it.
void attempt_usage(Attempt *attempt, const Sequence *sequence, int prompt_tokens, int answer_tokens, bool is_cut);

// A piece of the job's text, which must be valid UTF-8, or of its sound (proto/job/wav_header.h); or a whole file of
// another kind.
void attempt_output(Attempt *attempt, const char *kind, const void *bytes, size_t size);

// The job's safetensors file. Its `summary`, which may be NULL, has the `logprob_sum` and `token_count`.
void attempt_output_tensors(Attempt *attempt, const void *bytes, size_t size, const cJSON *summary);

// A token of the job's text with its logprobs, as docs/protocol.md gives it, for whoever follows the job.
void attempt_output_token(Attempt *attempt, const cJSON *token);

// The record for the job's result files, as JSON, which the caller frees. NULL if they are to have none.
char *attempt_record(const Attempt *attempt);

// The job is done.
void attempt_finish(Attempt *attempt);

// These add to the trace, if one was asked for. A name that is traced again grows along its first axis.
bool attempt_is_traced(const Attempt *attempt);
void trace_tensor(Attempt *attempt, const char *name, int number, Tensor tensor, Shape shape);
void trace_matrix(Attempt *attempt, const char *name, int number, Tensor tensor);
void trace_values(Attempt *attempt, const char *name, const void *values, DType type, Shape shape);
void trace_ids(Attempt *attempt, const char *name, const int32_t *ids, int count);
