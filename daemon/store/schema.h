// The job store's tables. docs/store.md explains them.
#pragma once

#include "daemon/store/database.h"

// Creates the tables, or brings an older store up to date in one transaction. Refuses a newer one, untouched.
bool schema_upgrade(Database *db, const char *path, Error *error);
