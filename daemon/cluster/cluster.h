// The nodes and workers that run jobs, as the coordinator knows them from their supervisors' reports.
//
// The coordinator's own machine is a node like the others, except that its messages are function calls.
#pragma once

#include "daemon/cluster/holdings.h"
#include "daemon/cluster/partitions.h"
#include "daemon/supervisor/supervisor.h"

#define LOCAL_NODE "local"

typedef struct Cluster Cluster;
typedef struct Node Node;

typedef struct {
    bool is_known;           // false for a worker on the CPU
    double memory;           // the bytes that the node's jobs may take of it
    bool has_private_copies; // its workers cannot share memory, so each holds its own copy of the weights
} WorkerGpu;

// A worker's entry in its node's latest `machine` message. The pointers lead into that message.
typedef struct {
    const char *state;
    const char *device;  // as device_name gives it
    const char *address; // for the workers of the same machine
    const char *key;     // the public key of its TCP listener, for those of other machines
    int port;
    double load, memory, restarts;
    WorkerGpu gpu;
    const cJSON *models; // the paths of the models that it has loaded
} WorkerInfo;

typedef struct Worker {
    Node *node;
    int id;   // unique in the cluster
    int slot; // unique on its node
    int role;
    int pid; // 0 while no process fills the slot
    bool takes_work;
    bool is_listed;     // it is in the node's latest `machine` message
    int attempts;       // how many it is assigned to; the scheduler counts them
    double cache_limit; // the bytes last sent to this process in `cache_limit`, or -1
    WorkerInfo info;
    TAILQ_ENTRY(Worker) in_list;
} Worker;

// An attempt's share of one node.
typedef struct Allocation {
    Node *node; // NULL once the node has gone
    struct Attempt *attempt;
    double weights;    // bytes of weights that the attempt's roles read on the node's CPU
    double memory;     // their working memory, in bytes
    int concurrency;   // how many such jobs are worth running on the node at once, this one included
    bool lacks_memory; // the attempt cannot start because this node is full; the scheduler sets it
    TAILQ_ENTRY(Allocation) in_list;
} Allocation;

// What a remote node said when it joined. The local node has only a name. The node owns the strings.
typedef struct {
    char *instance; // names the node's process, which may join many times
    char *release;
    char *key_name;
    char *host; // where other machines reach the node; NULL if it shares the coordinator's machine
    char *via;  // where the node reaches the coordinator
} NodeIdentity;

struct Node {
    Cluster *cluster;
    char *name;
    Peer peer; // has no link for the local node
    NodeIdentity identity;
    int silent_seconds;

    cJSON *report;            // the header of its latest `machine` message, which gives the members of this group
    const cJSON *kernel_sets; // their names, best first
    int threads, jobs_at_once;
    int cpus;      // of its machine, which it may share with other nodes
    double memory; // its limit, in bytes
    bool is_leaving;
    TAILQ_HEAD(, Worker) workers;

    TAILQ_HEAD(, Allocation) allocations; // oldest first
    int allocation_count;
    bool lends_worker;  // as an extra worker of some attempt; the scheduler sets this and the next
    double lent_memory; // what that worker needs, in bytes
    cJSON *gpu_weights; // by device, the copies of weights that may be on it; the scheduler keeps this
    Holdings holdings;
    TAILQ_HEAD(, MissingFile) missing_files; // of models on the local node
    TAILQ_ENTRY(Node) in_list;
};

typedef struct {
    void *context;
    // Something has changed that may let a job start.
    void (*changed)(void *context);
    // A worker with attempts has ended, and `changed` follows. `reason` is NULL unless it died.
    void (*down)(void *context, const Worker *worker, const char *reason);
    // A worker has reported on an attempt. The callback may take the message.
    void (*report)(void *context, const Worker *worker, Message **message);
} ClusterEvents;

struct Cluster {
    Supervisor *supervisor;
    ClusterEvents events;
    TAILQ_HEAD(, Node) nodes; // the local node comes first
    int node_count, last_worker_id;
    cJSON *drained; // as the store keeps it: a member for each node that is to get no more jobs
    Partitions partitions;
    double lost_node_at; // when the coordinator started or last lost a node, which may be back soon
};

// Takes `drained`.
void cluster_init(Cluster *cluster, Supervisor *supervisor, cJSON *drained, ClusterEvents events);
void cluster_release(Cluster *cluster);

Node *cluster_add(Cluster *cluster, const char *name);
// The node's workers go down, and that does not count against their jobs.
void cluster_remove(Node *node);
Node *cluster_find(const Cluster *cluster, const char *name);

// Handles a message from the node's supervisor: `machine`, `down`, or a worker's report.
void cluster_handle_message(Node *node, Message **message);
// Brings the local node's figures up to date.
void cluster_refresh(Cluster *cluster);
// Returns the name of every kernel set that some node can run. The caller frees the list.
cJSON *cluster_kernel_sets(const Cluster *cluster);

// Whether other machines may join.
static inline bool cluster_is_open(const Cluster *cluster) {
    return config_listens(cluster->supervisor->config);
}

static inline Node *cluster_local_node(const Cluster *cluster) {
    return TAILQ_FIRST(&cluster->nodes);
}

static inline bool node_is_local(const Node *node) {
    return !node->peer.link;
}

// When a worker finds a file of a model missing, the local node runs no job of that model until the file is back.
void node_set_missing_file(Node *node, const char *model, const char *path);
void node_recheck_missing_file(Node *node, const char *model);
// Returns the missing file's path, or NULL.
const char *node_missing_file(const Node *node, const char *model);

bool node_is_draining(const Node *node);
bool node_has_gpu(const Node *node);
// As far as their addresses tell.
bool nodes_share_machine(const Node *a, const Node *b);
// Returns the role's worker with the fewest attempts, or NULL while none takes work.
Worker *node_worker(const Node *node, int role);

// Adds the allocation to its node's list, or removes it. Removing it twice is harmless.
void allocation_add(Allocation *allocation);
void allocation_remove(Allocation *allocation);

// If the worker has just died, the message is lost and `down` follows.
void worker_send(const Worker *worker, Message *message);
// Returns the address at which the workers of the node `from` reach this worker. The caller frees it.
char *worker_address(const Worker *worker, const Node *from);
