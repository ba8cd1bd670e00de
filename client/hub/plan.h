// A download plan: the files that make up one model, from its repository and those of its components, chosen and
// checked before any weights are fetched. Nothing is written to the cache until plan_cache_staged, so a refused model
// leaves no trace.
#pragma once

#include "client/hub/pull_spec.h"

typedef struct {
    Hub hub;
    char *staging; // a temporary folder
    double needed; // the bytes that the cache lacks, for all plans so far
    bool is_quiet;
} PullContext;

typedef struct {
    Repository repository;
    const char *folder; // where its files go in the model's folder
    char *staged;       // the folder in which its files are staged
    StringList paths;
    int lock; // from ledger_lock, or -1
} Source;

typedef struct {
    PullSpec spec;
    Source sources[1 + COMPONENT_COUNT]; // the first is the model's own
    int source_count;
    char *dry_run_folder; // the model's folder, assembled from the staged files
    char *weight_set;     // as in --weights, or NULL
} Plan;

// Lists the repository in `plan->spec`. Release the plan even after a failure. A zero-initialised plan may be released
// too.
bool plan_open(Plan *plan, PullContext *context, Error *error);
void plan_release(Plan *plan);

// Returns NULL if no licence is stated.
const char *plan_licence(const Plan *plan);

// Chooses the files, and has latent-worker load the model from their headers. `base` is a path, or NULL.
bool plan_check(Plan *plan, PullContext *context, const char *base, Error *error);

// Copies the staged small files into the cache, after which the staging folder may be removed. From
// here until the plan is released, nothing of its repositories is freed.
bool plan_cache_staged(Plan *plan, const char *models_folder, Error *error);

// Fetches the remaining files, and fills in the links and the settings of an Installation. The caller frees those even
// after a failure.
bool plan_fetch(const Plan *plan, PullContext *context, const char *base, StringMap *links, cJSON **settings,
                Error *error);
