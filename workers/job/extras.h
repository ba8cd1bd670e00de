// Extra workers: idle workers of the same role on other nodes, which the daemon lends to a running attempt.
//
// An extra worker runs the same function as the role's own worker, its *leader*, and serves one request at a time:
//
//     leader                                               extra worker
//     int extra = extras_find_idle(attempt);               while (!attempt_failed(attempt)) {
//     if (extra) extra_ask(attempt, extra, tensors);           OWNED Tensor x = attempt_receive(attempt, ...);
//     attempt_yield(attempt);                                  ...
//     ...its own share of the work...                          extra_reply(attempt, y);
//     y = extra_await(attempt, extra, seconds, ...);       }
//
// An extra worker may come or go at any time, and nothing that it does fails the attempt. When no reply comes, the
// leader does the work itself.
#pragma once

#include "workers/job/attempt.h"

// Before attempt_admit: how many extra workers the role can use.
void extras_want(Attempt *attempt, int count);

// The id of an extra worker that has no request, or 0. An id is never used twice in an attempt.
int extras_find_idle(const Attempt *attempt);

// The request leaves when the step ends. The tensors arrive unnumbered.
void extra_ask(Attempt *attempt, int id, const NamedTensor *tensors);

// Suspends the function until the reply has come, and returns its F32 tensor. That is absent if the worker has gone, or
// is late: `seconds` is what the work would cost the leader, and it waits little longer than that.
Tensor extra_await(Attempt *attempt, int id, double seconds, int rows, int cols);

// The same for a reply without a tensor. False if none has come.
bool extra_await_receipt(Attempt *attempt, int id, double seconds);

// The extra worker's side. The tensor of a reply may be absent.
bool attempt_is_extra(const Attempt *attempt);
void extra_reply(Attempt *attempt, Tensor tensor);

// An extra route is an extra worker with its node's workers of the task's other roles, to which it sends parcels as
// the leader does to its own. Leader and extra worker post parcels to each other at any time, and receive them with
// attempt_receive. What a route has not returned when it stops being usable, it never will.

// In place of extras_want.
void extras_want_routes(Attempt *attempt, int count);

// Fills `ids` with those of the usable extra routes, and returns their number.
int extras_list(const Attempt *attempt, int ids[MAX_EXTRA_WORKERS]);
bool extra_is_usable(const Attempt *attempt, int id);
void extra_give_up(Attempt *attempt, int id);

// The parcels to each extra route are numbered from 0.
void extra_post(Attempt *attempt, int id, const NamedTensor *tensors);
void extra_post_to_leader(Attempt *attempt, int number, const NamedTensor *tensors);

// The rest is for the runtime.

// Takes the daemon's list of the attempt's extra workers. NULL lists none.
void extras_update(Attempt *attempt, const cJSON *list);

// Takes in a request or a reply.
void extras_deliver(Attempt *attempt, Message **parcel);

// The attempt's extra worker at that address, or NULL.
const ExtraWorker *extras_find_at(const Attempt *attempt, const char *address);

// Stops using an extra worker at that address, whose link has failed.
void extras_lose(Attempt *attempt, const char *address);
