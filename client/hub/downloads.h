// Frees the files in the hub's cache that `latent pull` downloaded (ledger.h), once no installed model and no other
// tool's snapshot uses them. Where that cannot be told, a file is kept.
#pragma once

#include "proto/util/json.h"

typedef struct {
    const char *models_folder;
    bool is_dry_run;

    double freed;
    cJSON *kept; // if the caller has made this object, it gets the bytes that were kept for each reason
    Error error;
} Cleanup;

// Lists the files that a model's folder links to in any hub cache, as {repository's folder: [name of a blob]}. The
// caller frees the result.
cJSON *downloads_of_model(const char *folder);

// Frees what it can of the files that downloads_of_model has listed.
void downloads_free_listed(Cleanup *cleanup, const cJSON *listed);

// Frees what it can of a whole cache: the files of earlier revisions, and of interrupted pulls.
void downloads_free_all(Cleanup *cleanup, const char *hub_cache);
