// An attempt's route: the worker assigned to each of its roles, and its allocation on each of their nodes.
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct {
    Worker *worker; // NULL once the worker has dropped the attempt, or died
    Allocation *allocation;
    int role;
    Message *prepare; // the worker's first message, until it is sent
    bool is_on_gpu;   // so its memory is charged to that, and not to the allocation
    bool is_ready;
    bool makes_previews;
    int extras_wanted;       // how many extra workers of its role it can use
    bool wants_whole_routes; // each of those needs a worker of every other role too
    double memory;           // the role's working memory, in bytes
    double parcel_bytes;     // what the worker has sent to other roles; known once it has dropped the attempt
} Assignment;

// Starts zeroed, and must stay in place.
typedef struct {
    Assignment assignments[ROLE_COUNT];
    Allocation allocations[ROLE_COUNT];
    int assignment_count, allocation_count;
    const Allocation *unreachable[2]; // set if the attempt is closing because the first could not reach the second
} AttemptRoute;

// Adds the allocation to the route and to its node.
void route_allocate(AttemptRoute *route, Allocation allocation);
// Assigns a worker on one of the allocated nodes, and takes its `prepare` message.
void route_assign(AttemptRoute *route, Worker *worker, bool is_on_gpu, Message **prepare);
void route_release(AttemptRoute *route);

// Returns NULL if the worker is not on the route, or has left it.
Assignment *route_find(AttemptRoute *route, const Worker *worker);

void route_send_prepare(AttemptRoute *route);
// Takes the workers off the route that have not been sent `prepare`, and so have nothing to drop.
void route_cancel_prepare(AttemptRoute *route);
// Sends to every worker that is still on the route.
void route_broadcast(const AttemptRoute *route, Message *message);

// Takes the assignment's worker off the route.
void assignment_end(Assignment *assignment);

bool route_is_ready(const AttemptRoute *route);
bool route_has_workers(const AttemptRoute *route);
// Returns the working memory of all the roles, in bytes.
double route_memory(const AttemptRoute *route);
