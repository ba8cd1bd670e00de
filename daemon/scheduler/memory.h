// Memory accounting. A node's started attempts reserve their working memory, and each model's weights once. Part of
// what is left goes to the text workers' prefix caches. A role on a GPU is charged to that (gpu/reservations.h), and
// not to the host.
#pragma once

#include "daemon/scheduler/attempt/attempt.h"

// Returns the bytes that the node's started attempts have reserved of the host's memory.
double memory_reserved(const Node *node);

// Returns a node of the waiting attempt's route that has no room for it yet, or NULL. An attempt that is alone on a
// node may exceed the host's limit by its weights, which are mapped and can be paged out.
Node *memory_find_full_node(const Attempt *attempt);

// For an attempt that has just been marked as running: shrinks the caches and unloads the idle models that are in its
// way. The workers hear of that before they hear of its start.
void memory_make_room(const Attempt *attempt);

// For an attempt's extra workers, given by role, on a node that runs no other job. The first returns the bytes of the
// host that they add, or INFINITY if its GPUs cannot hold them.
double memory_for_extras(const Attempt *attempt, Worker *const workers[ROLE_COUNT]);
void memory_make_room_for_extras(const Attempt *attempt, Worker *const workers[ROLE_COUNT]);

// Sends `cache_limit` to those of the node's text workers whose share has changed. A prefix cache can be freed at any
// time, so it never delays a job: it shrinks as attempts reserve memory.
void memory_update_cache_limits(const Node *node);
