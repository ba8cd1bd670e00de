#include "daemon/scheduler/attempt/route.h"

void route_allocate(AttemptRoute *route, Allocation allocation) {
    Allocation *added = &route->allocations[route->allocation_count++];
    *added = allocation;
    allocation_add(added);
}

void route_assign(AttemptRoute *route, Worker *worker, bool is_on_gpu, Message **prepare) {
    Allocation *allocation = route->allocations;
    while (allocation->node != worker->node) allocation++;
    route->assignments[route->assignment_count++] =
        (Assignment){worker, allocation, worker->role, .prepare = message_move(prepare), .is_on_gpu = is_on_gpu};
    worker->attempts++;
}

void route_release(AttemptRoute *route) {
    for (int i = 0; i < route->assignment_count; i++) message_free(&route->assignments[i].prepare);
    for (int i = 0; i < route->allocation_count; i++) allocation_remove(&route->allocations[i]);
}

Assignment *route_find(AttemptRoute *route, const Worker *worker) {
    for (int i = 0; i < route->assignment_count; i++)
        if (route->assignments[i].worker == worker) return &route->assignments[i];
    return NULL;
}

void route_send_prepare(AttemptRoute *route) {
    for (int i = 0; i < route->assignment_count; i++) {
        worker_send(route->assignments[i].worker, route->assignments[i].prepare);
        message_free(&route->assignments[i].prepare);
    }
}

void route_cancel_prepare(AttemptRoute *route) {
    for (int i = 0; i < route->assignment_count; i++)
        if (route->assignments[i].prepare) assignment_end(&route->assignments[i]);
}

void route_broadcast(const AttemptRoute *route, Message *message) {
    for (int i = 0; i < route->assignment_count; i++)
        if (route->assignments[i].worker) worker_send(route->assignments[i].worker, message);
}

void assignment_end(Assignment *assignment) {
    assignment->worker->attempts--;
    assignment->worker = NULL;
    message_free(&assignment->prepare);
}

bool route_is_ready(const AttemptRoute *route) {
    for (int i = 0; i < route->assignment_count; i++)
        if (!route->assignments[i].is_ready) return false;
    return true;
}

bool route_has_workers(const AttemptRoute *route) {
    for (int i = 0; i < route->assignment_count; i++)
        if (route->assignments[i].worker) return true;
    return false;
}

double route_memory(const AttemptRoute *route) {
    double bytes = 0;
    for (int i = 0; i < route->assignment_count; i++) bytes += route->assignments[i].memory;
    return bytes;
}
