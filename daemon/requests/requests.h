// What the handlers of clients' requests share: the parts of the daemon that they use, and the way to answer.
#pragma once

#include "daemon/cluster/access.h"
#include "daemon/cluster/membership.h"
#include "daemon/scheduler/scheduler.h"

typedef struct {
    Store *store;
    Config *config;
    Inspector *inspector;
    Cluster *cluster;
    Membership *membership;
    DiskSurveys *disk_surveys;
    Access *access;
    Scheduler *scheduler;
    Subscribers *subscribers;
    void (*on_removable)(void *context); // retention may have something to remove
    void *context;
    size_t pending_bytes; // in the blobs of requests that wait for an inspection, or are being stored
    const Peer *client;   // the sender, while a RequestHandler runs
} Requests;

// Whether the daemon can hold one more request until it is answered.
bool requests_have_room(const Requests *requests, const Message *request, Error *error);

// Sends and frees the answer. If the answer is NULL or the store has failed, sends the error as a refusal.
void requests_reply(Requests *requests, const Peer *client, const Message *request, Message *answer, Error *error);

// Returns the owner of the jobs that the client submits, which are then the only ones that it sees; or 0 for a client
// that sees every job.
int64_t requests_owner_of(const Requests *requests, const Peer *client);
