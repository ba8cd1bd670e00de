// A checkpoint is all that another attempt needs to go on with a job. The daemon keeps the job's text and sound so far
// with it. Users' stores hold checkpoints, so later releases must go on reading what a task saves.
#pragma once

#include "workers/job/attempt.h"

// With `fraction` of the job behind it.
void checkpoint_save(Attempt *attempt, double fraction, const NamedTensor *tensors);

// Whether the attempt goes on from a checkpoint.
bool checkpoint_exists(const Attempt *attempt);

// A tensor of the checkpoint in a message, such as the attempt's request. A size may be ANY. NULL if it has none such.
const Blob *checkpoint_tensor(const Message *checkpoint, const char *name, DType type, int rows, int cols);

// If the attempt has a checkpoint, appends that column of it to `ids`. It is rejected unless it has at most `max_count`
// ids, each below `vocabulary`. False if the attempt has failed.
bool checkpoint_load_ids(Attempt *attempt, const char *name, int max_count, int vocabulary, TokenIds *ids);

// Fails the attempt, because its checkpoint does not fit the job. Returns false.
bool checkpoint_reject(Attempt *attempt);
