// The safetensors format, read in place.
#pragma once

#include "proto/dtype.h"
#include "proto/error.h"

typedef struct {
    char *name;
    DType type;         // DTYPE_UNKNOWN for one that we do not compute with
    char type_name[16]; // as the file spells it
    Shape shape;
    const char *data; // at any alignment
    const char *file;
} StoredTensor;

// Sorted by name. A zeroed one is empty.
typedef struct {
    StoredTensor *tensors;
    int count;
} TensorIndex;

// Adds a file's tensors, checking that each lies inside it. `bytes` and `file`, its name, must outlive the index.
bool safetensors_index(TensorIndex *index, const char *bytes, size_t size, const char *file, Error *error);

const StoredTensor *tensor_index_find(const TensorIndex *index, const char *name);
void tensor_index_clear(TensorIndex *index);
