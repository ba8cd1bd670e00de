// Asks every node what it keeps on its disks, or has it prune them, and gathers the answers.
//
// Surveys run one at a time, so that they take at most one thread of the pool that also writes results.
#pragma once

#include "daemon/cluster/cluster.h"

// `usage` has the rows of proto/disk/usage.h, each with its `node`. The callback may change them.
typedef void SurveyDone(void *context, cJSON *usage);

typedef struct {
    Cluster *cluster;
    const char *state_folder;

    TAILQ_HEAD(, Survey) queue; // the first is under way
    int count, last_number;
    uv_timer_t deadline;
    cJSON *latest; // the rows of the last survey that only measured, or NULL
    double measured_at;
    bool is_stopped;
} DiskSurveys;

// The caller sets the first group of members before this.
void disk_surveys_init(DiskSurveys *surveys, uv_loop_t *loop);
// Stops waiting for nodes. Every survey is then done before the loop ends.
void disk_surveys_stop(DiskSurveys *surveys);
void disk_surveys_release(DiskSurveys *surveys);

// Queues a survey that prunes the listed `kinds`, which may be NULL, and calls `done` later from the loop. With the
// folder of a `model`, it only deletes that model's converted copies on this machine.
bool disk_survey_start(DiskSurveys *surveys, const cJSON *kinds, const char *model, SurveyDone *done, void *context,
                       Error *error);

// Returns `latest` at once, and has it refreshed if it is old.
const cJSON *disk_surveys_latest(DiskSurveys *surveys);

// Takes a node's answer.
void disk_surveys_handle_answer(DiskSurveys *surveys, const Node *node, const cJSON *header);
