// Lets a worker renew its lease and hear of cancellations while it decodes, resizes or encodes a large file. That work
// is outside the operations, which do the same through OpsHost.
#pragma once

#include "proto/util/error.h"

// Sets the process's one callback, or with NULL removes it. It is called often, on the thread that does the work.
void stop_check_install(bool (*should_stop)(void *context), void *context);

// For each row of a long loop. False, with ERROR_INTERRUPTED, means that the work is no longer wanted.
bool should_continue(Error *error);
