// The memory that a job takes, by role.
#pragma once

#include "proto/job/role.h"
#include "proto/util/json.h"

// In bytes.
typedef struct {
    RoleSet roles;
    double weights;                  // what its roles read together
    double role_weights[ROLE_COUNT]; // what each role reads
    double working[ROLE_COUNT];      // each role's working memory, once an attempt has found it out; or 0
} Footprint;

// The task may come from a plan or from a description.
Footprint footprint_of(const cJSON *task, const char *precision);

// Returns the bytes of weights that these of its roles read together.
double footprint_weights(const Footprint *footprint, RoleSet roles);
