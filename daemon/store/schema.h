// The job store's tables, and what each has a row for:
//
//   submissions  a `submit` or a `run`
//   variants     a model, adapters and precision that a submission uses
//   rows         a row of a submission, with every default filled in
//   inputs       a file that a submission uses
//   uploads      a file in inputs/, with the number of its uploads that await their job
//   jobs         a sample of a row. Clients see the state `paused` as `queued`, and `collected` as `done`
//   checkpoints  an unfinished job that has one
//   endings      an ended job, numbered in order of ending, so that a watcher can ask what has ended since
//   tallies      a state of a submission, of the whole queue (submission 0), or of an owner's jobs (minus its number)
//   clocks       a priority, with the turn that was last served (jobs/queue.h)
//   keys         an invitation, with its public key or an API key's SHA-256
//   settings     what outlasts a restart: `paused`, the `drained` nodes, and the coordinator's `secret_key`
//
// An owner is a key that reaches only its own jobs. Its number comes from the key's first 52 bits.
#pragma once

#include "daemon/store/database.h"

// Creates the tables, or migrates an older store in one transaction. A newer store is refused and left untouched.
bool schema_upgrade(Database *db, const char *path, Error *error);
