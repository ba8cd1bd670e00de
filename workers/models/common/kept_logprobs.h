// A job's logprobs on their way to its result, through checkpoints and parcels. In both they are the tensors `sampled`
// and `logprobs`. For logprobs that are not wanted, nothing is saved, loaded, sent or awaited.
#pragma once

#include "workers/models/family.h"

// Empty, and wanted if the job keeps its tensors.
Logprobs logprobs_begin(Attempt *attempt);

// checkpoint_save, with the logprobs after the other tensors.
void logprobs_checkpoint(Attempt *attempt, double fraction, const NamedTensor *tensors, Logprobs logprobs);

// The same where the only other tensor is a column of ids.
void logprobs_checkpoint_ids(Attempt *attempt, double fraction, const char *name, const TokenIds *ids,
                             Logprobs logprobs);

// Appends those of the attempt's checkpoint, if it has one. It is rejected unless it has `count`, which may be ANY.
// False if the attempt has failed.
bool logprobs_restore(Attempt *attempt, int count, Logprobs *logprobs);

// Receiving suspends the function, and appends. False if the attempt has failed.
void logprobs_send(Attempt *attempt, Role to, int number, Logprobs logprobs);
bool logprobs_receive(Attempt *attempt, int number, Logprobs *logprobs);
