// For the fuzzers of weight files.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/support.h"
#include "workers/formats/weights/tensor_index.h"

typedef bool Indexer(TensorIndex *index, const char *bytes, size_t size, const char *file, Error *error);

// Every tensor that the indexer accepts must lie inside the file, or be a copy.
static inline void check_indexer(Indexer *indexer, const char *bytes, size_t size) {
    TensorIndex index = {0};
    Error error = {0};
    bool is_accepted =
        outcome(indexer(&index, bytes, size, "weights", &error) && tensor_index_sort(&index, &error), &error);
    for (int i = 0; is_accepted && i < index.count; i++) {
        const StoredTensor *tensor = &index.tensors[i];
        if (tensor->type == DTYPE_UNKNOWN || tensor->copy) continue;
        assert(tensor->data >= bytes && tensor->data <= bytes + size);
        assert(stored_bytes(tensor) <= (size_t)(bytes + size - tensor->data));
    }
    tensor_index_clear(&index);
}
