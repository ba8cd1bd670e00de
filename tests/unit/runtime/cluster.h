// Whole jobs through an executor for each role, in one process and with no socket. The test plays the daemon.
// LATENT_TEST_MODEL names the model, and a job's input files are in the working folder.
#pragma once

#include "proto/util/buffer.h"
#include "tests/unit/support.h"
#include "workers/runtime/executor.h"

enum { MAX_JOBS = 4, ATTEMPT = 2 };

// What the daemon has heard of a job.
typedef struct {
    Buffer stream, segments, files; // its text or sound, the list of its segments, and its other outputs
    bool finished;
    Error error;
    Message *checkpoint, *preview;
    size_t stream_at_checkpoint, segments_at_checkpoint;
    int checkpoints; // that differed from the one before
    int idle_roles;  // that have said so when probed
} JobReport;

typedef struct Cluster {
    cJSON *description;
    Executor *roles[ROLE_COUNT];
    MessageQueue parcels[ROLE_COUNT];
    JobReport jobs[MAX_JOBS];
    int steps[ROLE_COUNT];
    Role stepping;
    int backed_up;         // the id, plus one, of a job whose parcels cannot leave
    Message *interruption; // seen by the stepping role, as if it had just arrived
    bool runs_answers;     // whenever a step can be paused
    int answer_steps;      // that have interrupted another

    // Optional: changes a blob on its way, when so many others have been sent before it.
    void (*spoil)(Blob *blob);
    int spoiled_blob, blobs_sent;
} Cluster;

#define CLUSTER __attribute__((cleanup(cluster_free))) Cluster
Cluster *cluster_new(void);
void cluster_free(Cluster **cluster);

Message *message_about(MessageType type, int id, int attempt);

// Frees the message.
void cluster_tell(Cluster *cluster, Role role, Message *message);

bool have_same_blobs(const Message *a, const Message *b);

// Prepares and starts a job, from its checkpoint if it has one. Unless it names a seed, its id is that.
void cluster_submit(Cluster *cluster, int id, const char *job);

// Drops the job, and forgets all that was heard of it.
void cluster_forget(Cluster *cluster, int id);

// As the daemon does it: the job is dropped, and its output goes back to where the checkpoint was made.
void cluster_restart(Cluster *cluster, int id, const char *job);

// The last role that has work takes one step, so that checkpoints are made as early as they can be. False if none has
// any.
bool cluster_step(Cluster *cluster);

// Each role in turn takes its parcels and works until it has nothing to do. False if none had anything.
bool cluster_go_round(Cluster *cluster);
void cluster_run(Cluster *cluster);

// Fails unless both jobs have finished, with the same output.
void assert_same_output(const JobReport *job, const JobReport *expected);
