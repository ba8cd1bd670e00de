// Gives a new attempt its route, and sends each worker a `prepare` message with what its role needs.
//
// A job's input files may be hundreds of megabytes, and each is checked against its digest. So they are read in time
// slices between the loop's other work, and the messages leave when the last file has been read.
#pragma once

#include "daemon/scheduler/attempt/attempt.h"
#include "daemon/scheduler/placement.h"

// Runs the first slice too, which is enough for most jobs. On an error it closes the attempt.
void prepare_begin(Attempt *attempt, const Placement *placement);

// Whether the attempt has input files left to read, for which prepare_continue runs another slice.
bool prepare_is_pending(const Attempt *attempt);
void prepare_continue(Attempt *attempt);

// Returns a `prepare` for a worker of that node, as yet without a route, files or a checkpoint. The caller frees it.
Message *prepare_message(const Attempt *attempt, const Node *node);

// Adds to a worker's `prepare` the addresses of its route, in which a role may have no worker.
void prepare_add_route(Message *message, Worker *const workers[ROLE_COUNT], const Worker *worker);
