// `latent prune runs`: deletes the stores that runs without a daemon have left.
#pragma once

#include "client/base/arguments.h"

bool runs_prune(const Arguments *arguments, Error *error);
