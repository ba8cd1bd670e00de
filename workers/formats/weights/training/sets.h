// Chooses among the sets of weights in a training checkpoint, such as the trained weights and their moving average.
//
// Sets can be a folder's files, the keys of a torch.save file, or prefixes of tensors' names, and one checkpoint may
// have all three. So a choice is a list of names with commas between, and each of those places looks for its own among
// them.
#pragma once

#include "proto/util/json.h"

// The name of a set that has no key or prefix.
#define UNNAMED_SET "default"

// The lists are arrays of names.
typedef struct {
    cJSON *wanted;
    cJSON *used, *others;
    bool is_defaulted; // somewhere there were several sets, and none of them was wanted
} WeightSets;

// `choice` may be NULL.
WeightSets weight_sets_new(const char *choice);
void weight_sets_release(WeightSets *sets);

bool weight_sets_wants(const WeightSets *sets, const char *name);

// Records that a set is in use.
void weight_sets_use(WeightSets *sets, const char *name);

// Returns the position in `names` of the wanted set; or else `usual`, unless that is -1; or else of the only set that
// is not a moving average. Failing that it returns -1, with an error that asks for a choice.
int weight_sets_choose(WeightSets *sets, const cJSON *names, int usual, const char *path, Error *error);

// Refuses a wanted name that no set had.
bool weight_sets_check(const WeightSets *sets, const char *path, Error *error);

// Whether a set's name says that it is an exponential moving average.
bool is_ema_name(const char *name);
