#include "daemon/cluster/holdings.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_KNOWN_ADAPTERS = 2048 }; // more than the kinds of job that the scheduler looks at together

static const char *const STATE_NAMES[HOLDING_STATE_COUNT] = {"none",     "asked", "missing",
                                                             "fetching", "ready", "refused"};

HoldingState holding_state_named(const char *name) {
    for (HoldingState state = 0; state < HOLDING_STATE_COUNT; state++)
        if (strcmp(name, STATE_NAMES[state]) == 0) return state;
    return HOLDING_NONE;
}

void holding_set_state(Holding *holding, HoldingState state) {
    holding->state = state;
    holding->since = now_seconds();
}

Holding *holdings_find(const Holdings *holdings, const char *offer) {
    Holding *holding;
    TAILQ_FOREACH (holding, holdings, in_list)
        if (strcmp(holding->offer, offer) == 0) break;
    return holding;
}

static void forget_old_adapters(Holdings *holdings) {
    int count = 0;
    for (Holding *holding = TAILQ_LAST(holdings, Holdings), *previous; holding; holding = previous) {
        previous = TAILQ_PREV(holding, Holdings, in_list);
        bool is_awaited = holding->state == HOLDING_ASKED || holding->state == HOLDING_FETCHING;
        if (holding->is_adapter && !is_awaited && ++count > MAX_KNOWN_ADAPTERS) holdings_remove(holdings, holding);
    }
}

Holding *holdings_add(Holdings *holdings, const char *offer, bool is_adapter) {
    forget_old_adapters(holdings);
    Holding *holding = must_alloc(sizeof *holding);
    *holding = (Holding){must_copy(offer), .is_adapter = is_adapter};
    TAILQ_INSERT_TAIL(holdings, holding, in_list);
    return holding;
}

void holdings_remove(Holdings *holdings, Holding *holding) {
    TAILQ_REMOVE(holdings, holding, in_list);
    free(holding->offer);
    free(holding->name);
    free(holding->path);
    free(holding->error);
    free(holding);
}

void holdings_clear(Holdings *holdings) {
    for (Holding *holding = TAILQ_FIRST(holdings), *next; holding; holding = next) {
        next = TAILQ_NEXT(holding, in_list);
        holdings_remove(holdings, holding);
    }
}

cJSON *holdings_describe(const Holdings *holdings) {
    cJSON *list = cJSON_CreateArray();
    const Holding *holding;
    TAILQ_FOREACH (holding, holdings, in_list) {
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(list, entry);
        json_set_text(entry, "name", holding->name);
        json_set_text(entry, "state", STATE_NAMES[holding->state]);
        if (holding->state == HOLDING_FETCHING) json_set_number(entry, "progress", holding->progress);
        if (holding->state == HOLDING_REFUSED) json_set_text(entry, "error", holding->error);
    }
    return list;
}
