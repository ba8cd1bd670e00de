// Parcels carry named tensors from one role of an attempt to another. Each family's header shows its own.
#pragma once

#include "workers/job/attempt.h"

// The parcel leaves when the step ends.
void attempt_send(Attempt *attempt, Role to, int number, const NamedTensor *tensors);

// Whether the tensor has arrived and has yet to be received.
bool attempt_has(const Attempt *attempt, const char *name, int number);

// Suspends the function until the tensor has arrived. Another type or shape (where a size is not ANY) fails the
// attempt. After any failure the result is absent.
Tensor attempt_receive(Attempt *attempt, const char *name, int number, DType type, int rows, int cols);

// The same for a column of integers. False if the attempt has failed.
bool attempt_receive_ints(Attempt *attempt, const char *name, int number, int32_t *values, int count);

// attempt_receive inside a decode loop that goes through another role. Meanwhile the engine holds back the attempts
// that use that same worker. They thus stay in step, and share each read of the weights in both roles.
Tensor attempt_receive_reply(Attempt *attempt, Role from, const char *name, int number, DType type, int rows, int cols);

// For the runtime: takes in a parcel; and frees the tensors that were never received, here or by the next role.
void inbox_deliver(Attempt *attempt, const Message *parcel);
void inbox_clear(Attempt *attempt);
