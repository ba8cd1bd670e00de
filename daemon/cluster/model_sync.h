// Gets a model to the nodes that are to run it. The node's side is daemon/node/model_cache.h.
//
// An offer is one revision of one of the coordinator's models, with a manifest of its files. The coordinator asks a
// node whether it holds the offer, and lets a few nodes at a time fetch it. A node that refuses is asked again later,
// so fixing the cause is all that an operator has to do.
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/supervisor/inspector.h"

// The model that a job was accepted with. The pointers lead into the job's row.
typedef struct {
    const char *path; // on the coordinator
    const char *fingerprint;
    const char *setup;     // NULL for a job that release 0.1.0 accepted
    char offer[160];       // the name of this revision in messages
    const cJSON *adapters; // the job's, if it has any. Each is offered on its own, as a model is
    bool is_adapter;
} ModelRevision;

// Reads a row of the store that has the columns model, fingerprint, plan and adapters.
ModelRevision model_revision_of(const cJSON *row);
ModelRevision adapter_revision_of(const cJSON *adapter);

typedef struct {
    Cluster *cluster;
    Inspector *inspector;
    const Config *config;
    TAILQ_HEAD(, Offer) offers;
    double sent_bytes;
} ModelSync;

void model_sync_init(ModelSync *sync, Cluster *cluster, Inspector *inspector, const Config *config);
void model_sync_release(ModelSync *sync);

// Takes the node's next step towards holding the model and its adapters, if a step is due.
void model_sync_advance(ModelSync *sync, Node *node, const ModelRevision *model);

// These take the headers of a node's `holding` and `fetch`.
void model_sync_handle_holding(Node *node, const cJSON *report);
void model_sync_handle_fetch(ModelSync *sync, const Node *node, const cJSON *request);

// These record that the node cannot run the offer, or a job's adapters. It is asked about them again later.
void model_sync_refuse(Node *node, const char *offer, const char *reason);
void model_sync_refuse_adapters(Node *node, const ModelRevision *model, const char *reason);

// The state is that of the first of the model and its adapters that is not ready. The local node holds them all, at the
// coordinator's paths.
HoldingState model_sync_state(const Node *node, const ModelRevision *model);
const char *model_sync_path(const Node *node, const ModelRevision *model);

// Whether the node was asked so recently that its answer is worth waiting for.
bool model_sync_expects_answer(const Node *node, const ModelRevision *model);

// For a model that the node does not hold, returns the words that complete "waiting for ...". The caller frees them.
char *model_sync_wait_reason(const Node *node, const ModelRevision *model);
