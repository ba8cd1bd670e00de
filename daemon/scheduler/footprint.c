#include "daemon/scheduler/footprint.h"

#include <math.h>

Footprint footprint_of(const cJSON *task, const char *precision) {
    Footprint footprint = {.weights = json_number(json_get(task, "weight_bytes"), precision, 0)};
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (json_lists(json_get(task, "roles"), ROLES[role])) footprint.roles |= role_bit(role);
        const cJSON *sizes = json_get(json_get(task, "role_bytes"), ROLES[role]);
        footprint.role_weights[role] = json_number(sizes, precision, footprint.weights);
    }
    return footprint;
}

// Roles may share tensors, so together they never read more than the whole task does.
double footprint_weights(const Footprint *footprint, RoleSet roles) {
    double sum = 0;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (roles & footprint->roles & role_bit(role)) sum += footprint->role_weights[role];
    return fmin(sum, footprint->weights);
}
