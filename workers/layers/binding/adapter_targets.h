// Finds the tensors of a model that an adapter changes, and checks that it fits them.
//
// An adapter may have been trained on a part of the model, such as its language model, or on a wrapper around it. So
// its names may lack a prefix or have one too many, as long as just one such change makes all of them fit.
#pragma once

#include "workers/formats/adapters/adapter_file.h"
#include "workers/layers/binding/weights.h"

typedef struct {
    const AdapterEntry *entry;
    int index;         // of the model's tensor
    bool is_tied_head; // the change is to that table's use as the output head
} AdapterTarget;

// A zeroed one is empty.
typedef struct {
    AdapterTarget *targets;
    int count;
} AdapterTargets;

#define OWNED_TARGETS __attribute__((cleanup(adapter_targets_free)))

// Lists the targets among the tensors that `weights` has bound.
bool adapter_targets_find(AdapterTargets *found, const AdapterFile *adapter, const Weights *weights, Error *error);
void adapter_targets_free(AdapterTargets *found);

// Checks the adapter against a binding of the whole model, of which it must change something.
bool adapter_targets_check(const AdapterFile *adapter, const Weights *weights, Error *error);
