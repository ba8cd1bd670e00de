// Deletes the files of removed rows. Their names are committed with the removal, and forgotten once they have left the
// disk. So a power cut leaves neither a row without its file, nor a file that nothing would ever delete.
#pragma once

#include "daemon/store/store.h"

// Call this within the transaction that removes the file's row. `folder` is "inputs" or "results".
void deletions_add(Database *db, const char *folder, const char *name);

int64_t deletions_count(Database *db);

// Waits for the disk, deletes the files that were added, and forgets them.
bool deletions_finish(Store *store, Error *error);

// Only deletes them, even before their rows' removal is committed.
void deletions_unlink(const Store *store);
