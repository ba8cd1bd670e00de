// Brings a repository's files into the hub's cache, where its other clients find them too.
#pragma once

#include "client/hub/repository.h"

// `paths` must be among the repository's files. What is there already is checked, and not fetched again.
bool fetch_files(Hub *hub, const Repository *repository, const cJSON *paths, bool is_quiet, Error *error);
