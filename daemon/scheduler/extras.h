// Lends idle workers on other nodes to running attempts whose `ready` asked for extra workers.
//
// An extra worker is no part of its attempt's route, and has no allocation. So placement sees its node as idle, and no
// job ever waits for it: it is taken back as soon as its node has other work. It joins once it is ready, and its
// *leader*, the route's worker of the same role, goes on alone without it. Nothing that it does ends the attempt.
//
// A leader that asked for whole routes gets with each extra worker that node's workers of the task's other roles. They
// come and go together.
#pragma once

#include "daemon/scheduler/attempt/attempt.h"

// Takes back the extra workers that the attempt may no longer have.
void extras_reclaim(Attempt *attempt);

// Prepares as many more as the attempt can use. With `may_fetch`, nodes that lack only the model are sent it.
void extras_recruit(Attempt *attempt, ModelSync *model_sync, bool may_fetch);

// These ignore a worker that is not one of the attempt's extra workers.
void extras_handle_report(Attempt *attempt, const Worker *worker, const Message *report);
void extras_lose_worker(Attempt *attempt, const Worker *worker);
