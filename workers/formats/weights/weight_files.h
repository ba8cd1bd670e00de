// A model's weight files, mapped read-only. Each is in safetensors' or torch.save's format, recognised by its content.
#pragma once

#include <sys/stat.h>

#include "proto/util/json.h"
#include "workers/formats/weights/tensor_index.h"
#include "workers/formats/weights/training/sets.h"

enum { MAX_CONFIG_BYTES = 16 << 20 };

// The files beside the weights that affect a result. Other files do not count, because people save their results beside
// a model.
#define SETUP_FILES \
    "*config.json|tokenizer.json|vocab.json|merges.txt|special_tokens_map.json|chat_template.@(jinja|json)"

// The error format for a file that was modified while in use. It takes the path.
#define CHANGED_WHILE_READ "%s changed while it was being read; try again once it has been written"

typedef struct {
    char *path;
    const char *bytes;
    size_t size;
    int descriptor;
    struct stat status;           // taken before any of the file was read
    Span *spans;                  // one for each tensor, in the header's order
    int span_count, hashed_count; // the first `hashed_count` spans have their hash
    XXH64_hash_t layout;          // a hash of the spans' state dict, and of their names, types and shapes
    bool is_in_memory;            // on tmpfs or the like, where a write through a mapping leaves its times unchanged
} MappedFile;

typedef struct WeightFiles {
    char *path;   // as given to weight_files_open
    char *folder; // the path itself, or its parent
    MappedFile *files;
    int file_count;
    struct WeightFiles **bases; // the weights that these inherit tensors from
    int base_count;
    cJSON *sources; // the caller's, not owned
    TensorIndex index;
    TensorIndex left_out; // the files' other tensors, unsorted: those of other sets, and fp8's scales
    WeightSets sets;
    bool follows_latest; // DeepSpeed's file named the folder of the weights
    void *zeros;         // the mapping of fp8_stand_in, or NULL
    size_t zero_bytes;
    cJSON *listing; // set if the path is only a listing of tensors; there are then no files
    cJSON *tied;    // tied tensors that the shard index names but no shard holds, as safetensors stores them once
} WeightFiles;

// `path` is a weight file, a listing or a folder. A folder's weights are the files in `names`. If that is NULL, they
// are the shards in its index, or else every *.safetensors, or else the same for torch.save's files. Every file that is
// opened, or fails to open, is added to `sources`, which may be NULL. Names lose their wrappers (training/wrappers.h).
WeightFiles *weight_files_open(const char *path, const cJSON *names, cJSON *sources, Error *error);
// The same, with a choice among sets of weights (training/sets.h), or NULL. The caller checks that it has been met.
WeightFiles *weight_files_open_set(const char *path, const cJSON *names, const char *choice, cJSON *sources,
                                   Error *error);
void weight_files_close(WeightFiles **weights);

// Maps one more open file, until `weights` is closed. Returns NULL on failure.
const char *weight_files_map(WeightFiles *weights, const char *path, int descriptor, Error *error);
void weight_files_unmap_last(WeightFiles *weights);

// Calls `visit` on each file, including those of the bases, until it returns false. Returns whether all were visited.
bool weight_files_each_file(WeightFiles *weights, bool (*visit)(MappedFile *file, void *context), void *context);

// Returns the path of a file that may have been written to since it was mapped, or NULL. A mapping shows such writes at
// once. Removing or replacing a file does not count, because that leaves the mapping unchanged.
const char *weight_files_find_changed(WeightFiles *weights);

// Whether any file is in memory. Only hashing it again shows whether such a file has changed (fingerprint.h).
bool weight_files_any_in_memory(WeightFiles *weights);

// Returns the prefix to add to a tensor's name, or "".
typedef const char *PrefixRule(const char *name);

// Renames tensors, except those whose new name is taken.
void weight_files_add_prefixes(WeightFiles *weights, PrefixRule *rule);

// Adds the tensors of `base` that `weights` lacks. The base must outlive `weights`.
void weight_files_inherit(WeightFiles *weights, WeightFiles *base);

// Whether any tensor's name starts with `prefix`, and the number of parameters in those tensors.
bool weight_files_has(const WeightFiles *weights, const char *prefix);
size_t weight_files_parameters(const WeightFiles *weights, const char *prefix);
size_t weight_files_bytes(const WeightFiles *weights);

// Asks the kernel for huge pages for the tensors marked in `wanted`, which is parallel to the index.
void weight_files_prefer_huge_pages(const WeightFiles *weights, const bool *wanted);
