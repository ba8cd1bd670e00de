// The one-off commands of latent-worker. The daemon and the client run them, so that they parse no model, picture or
// sound themselves.
#pragma once

#include "proto/util/error.h"

// False if there is no command of that name with so many arguments.
bool command_dispatch(const char *name, char **arguments, int count, Error *error);
