// What the coordinator knows of a node's copies of models. A holding is one node's copy of one offered model:
//
//     asked -> missing -> fetching -> ready, or from any of these to refused
//
// A node withdraws a ready copy that it is about to remove, and the holding is then forgotten.
#pragma once

#include <sys/queue.h>

#include "proto/util/json.h"

typedef enum {
    HOLDING_NONE,
    HOLDING_ASKED,
    HOLDING_MISSING,
    HOLDING_FETCHING,
    HOLDING_READY,
    HOLDING_REFUSED,
    HOLDING_STATE_COUNT
} HoldingState;

typedef struct Holding {
    char *offer;
    char *name; // the model's, for people
    bool is_adapter;
    HoldingState state;
    double since;    // when it entered that state
    double progress; // of the fetch, from 0 to 1
    char *path;      // of the copy on the node, once that has been ready
    char *error;     // why the node last refused the model, or NULL
    double backoff;  // seconds from a refusal to the next try
    TAILQ_ENTRY(Holding) in_list;
} Holding;

typedef TAILQ_HEAD(Holdings, Holding) Holdings;

// The names are those of docs/protocol.md. An unknown name gives HOLDING_NONE.
HoldingState holding_state_named(const char *name);
void holding_set_state(Holding *holding, HoldingState state);

Holding *holdings_find(const Holdings *holdings, const char *offer);
// A training loop may bring thousands of adapters, so all but the latest are forgotten, and asked about again if need
// be.
Holding *holdings_add(Holdings *holdings, const char *offer, bool is_adapter);
void holdings_remove(Holdings *holdings, Holding *holding);
void holdings_clear(Holdings *holdings);

// Returns a node's `models`, as docs/protocol.md gives them. The caller frees the list.
cJSON *holdings_describe(const Holdings *holdings);
