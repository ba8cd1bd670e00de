// Which of a repository's files a model needs. Each function returns a list of paths, which the caller frees.
#pragma once

#include "client/hub/repository.h"

// The config, the tokenizer, the index of shards and the licence, as far as it has them.
cJSON *selection_of_small_files(const Repository *repository);

// One set of weights, safetensors if it has them. The small files must be in the cache.
cJSON *selection_of_weights(const Repository *repository, Error *error);

// Those that match a list of patterns, with commas between. Each pattern must match something.
cJSON *selection_by_patterns(const Repository *repository, const char *patterns, Error *error);
