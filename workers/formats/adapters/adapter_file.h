// A LoRA adapter as PEFT saves it, or as it lies in a trainer's checkpoint among the model's other tensors.
#pragma once

#include "workers/formats/adapters/peft_config.h"
#include "workers/formats/weights/fingerprint.h"

#define ADAPTER_WEIGHT_FILES "adapter_model.@(safetensors|bin)"

// A change to one tensor of the model: a pair of low-rank matrices, or else a whole tensor that was trained.
typedef struct {
    char *target; // that tensor's name in the model that was trained, without PEFT's wrappers
    const StoredTensor *a, *b;
    float scale;       // the tensor gains scale * B * A
    bool is_embedding; // or the transpose of that
    const StoredTensor *saved;
    bool is_module_copy; // it was trained as one of `modules_to_save`, and so apart from any tensor that it was tied to
} AdapterEntry;

// A zeroed one is empty.
typedef struct {
    WeightFiles *files;
    cJSON *settings; // from its latent.json
    PeftConfig *config;
    AdapterEntry *entries; // the pairs come first
    int count, pair_count;
} AdapterFile;

#define OWNED_ADAPTER_FILE __attribute__((cleanup(adapter_file_close)))

// `path` is a folder or a weight file, and `sources` is weight_files_open's. Close it even after a failure.
bool adapter_file_open(AdapterFile *adapter, const char *path, cJSON *sources, Error *error);
void adapter_file_close(AdapterFile *adapter);

// Forgets the tensors that it saves whole.
void adapter_file_keep_pairs(AdapterFile *adapter);

// Whether a model's files hold an adapter that has not been merged into its weights.
bool is_unmerged(const WeightFiles *files);
// Whether they hold that adapter and no model for it.
bool adapter_stands_alone(const WeightFiles *files);

// Whether a tensor belongs to an adapter of any kind, LoRA or not.
bool is_adapter_tensor(const char *name);
// Whether it is one that PEFT keeps beside a tensor that is saved whole: the untrained original, or a second copy.
bool peft_is_spare(const char *name);
// A tensor's name without PEFT's wrappers. The caller frees it.
char *peft_unwrapped(const char *name);

// A hash of its tensors and of the scale of each pair. Returns NULL on failure. The caller frees the result.
char *adapter_file_fingerprint(const AdapterFile *adapter, HashWatcher watcher, Error *error);
