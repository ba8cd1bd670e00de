#include "workers/models/own_adapter.h"

#include <fnmatch.h>
#include <stdlib.h>

static bool saves(const AdapterFile *adapter, const char *pattern, bool only_as_copy) {
    for (const AdapterEntry *entry = adapter->entries; entry < adapter->entries + adapter->count; entry++)
        if (entry->saved && fnmatch(pattern, entry->target, 0) == 0 && (entry->is_module_copy || !only_as_copy))
            return true;
    return false;
}

static bool unwrap(WeightFiles *files, Error *error) {
    TensorIndex *index = &files->index;
    bool *is_spare = must_alloc(sizeof(bool) * index->count);
    for (int i = 0; i < index->count; i++) is_spare[i] = peft_is_spare(index->tensors[i].name);
    tensor_index_move(index, is_spare, &files->left_out);
    free(is_spare);
    char **names = must_alloc(sizeof(char *) * index->count);
    for (int i = 0; i < index->count; i++) names[i] = peft_unwrapped(index->tensors[i].name);
    bool is_sorted = tensor_index_rename(index, names, error);
    free(names);
    return is_sorted;
}

bool own_adapter_adopt(Model *model, Error *error) {
    const char *path = model->files->path;
    if (model->base && model->base->adapter.count > 0)
        return refuse(error, "the base of %s has an adapter of its own; give that as --lora, or merge it into the base",
                      path);
    if (!is_unmerged(model->files)) return true;
    AdapterFile *adapter = &model->adapter;
    if (!adapter_file_open(adapter, path, model->files->sources, error)) return false;
    // As the model's own, the embeddings would become its head too, and PEFT trained them apart from that.
    if (saves(adapter, "*embed_tokens.weight", true) && !saves(adapter, "*lm_head.weight", false))
        return refuse(error, "%s has trained embeddings and no lm_head, so it cannot be a model; give it as --lora",
                      path);
    adapter_file_keep_pairs(adapter);
    return unwrap(model->files, error);
}
