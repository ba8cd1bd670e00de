// The roles that workers play. A task's route has a worker for each role that it needs.
#pragma once

#include "proto/util/error.h"

typedef enum { ROLE_VISION, ROLE_TEXT, ROLE_HEAD, ROLE_VAE } Role;

enum { ROLE_COUNT = ROLE_VAE + 1 };

// A set of roles, with bit N for ROLES[N].
typedef unsigned RoleSet;

static inline RoleSet role_bit(int role) {
    return 1U << role;
}

// An attempt may borrow this many idle workers beside those of its route.
enum { MAX_EXTRA_WORKERS = 4 };

// The roles' names, as users and the protocol spell them.
extern const char *const ROLES[ROLE_COUNT];

// The Role of that name, in any letter case; or -1 with an error.
int role_named(const char *name, Error *error);
