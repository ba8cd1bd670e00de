// The tensors that weight files hold, by name.
#pragma once

#include <string.h>
#include <xxhash.h>

#include "proto/job/dtype.h"
#include "proto/util/error.h"

// The bytes of one tensor within its file, and their hash.
typedef struct {
    size_t offset, size;
    const char *copy; // hashed instead, if the file's layout is not row-major
    XXH128_hash_t hash;
} Span;

typedef enum { FP8_NONE, FP8_E4M3, FP8_E5M2 } Fp8Format;

// A tensor's values in 8-bit floating point. Each block of the matrix [first axis, the rest] has one scale.
typedef struct {
    Fp8Format format;
    const uint8_t *codes;
    const char *scales; // NULL if there are none
    const Span *scale_span;
    DType scale_type;
    int block_rows, block_cols;
} Fp8;

typedef struct {
    char *name;
    DType type;         // DTYPE_UNKNOWN for one that we do not compute with
    char type_name[16]; // as the file spells it
    Shape shape;
    const char *data; // row-major, at any alignment; NULL in a listing, which may not give type and shape either
    char *copy;       // owns a row-major copy of the data, if the file's layout differs
    const char *file;
    const Span *span;   // NULL in a listing
    bool is_inherited;  // from a base model, or from a companion file such as a VAE's
    bool is_tuned;      // from a fine-tune's own files, as opposed to its base's
    bool is_renamed;    // a prefix was added to the name in the file
    int packed_bits;    // bits per value in an MLX quantised matrix, or 0
    bool is_scale;      // the scales or the biases of such a matrix
    const char *blocks; // quantised blocks for GEMM, if the weights were converted
    int quant_bits;
    Fp8 fp8; // the type is U8 until fp8.h has widened the values
    // Either may be NULL. The converted copy of a matrix is matrix[i, j] * input_scales[j] / output_scales[i], and that
    // of a vector is vector[i] / output_scales[i]. Activations in and out are divided by the same scales.
    const float *input_scales, *output_scales;
} StoredTensor;

// A zero-initialised index is empty.
typedef struct {
    StoredTensor *tensors;
    int count, capacity;
} TensorIndex;

// Takes ownership of the tensor's `name` and `copy`. Its `data` and `file` must outlive the index.
void tensor_index_add(TensorIndex *index, StoredTensor tensor);

// Call this after adding and before finding. Refuses duplicate names.
bool tensor_index_sort(TensorIndex *index, Error *error);

const StoredTensor *tensor_index_find(const TensorIndex *index, const char *name);
void tensor_index_clear(TensorIndex *index);

// Gives each tensor its name in `names`, unless that is taken, and sorts the index again. Frees or keeps each name.
bool tensor_index_rename(TensorIndex *index, char **names, Error *error);

// Moves the marked tensors, or all if `marked` is NULL, to the end of another index. The rest keep their order.
void tensor_index_move(TensorIndex *index, const bool *marked, TensorIndex *to);

// Sets a tensor's type from the name that safetensors has for it.
void stored_set_type(StoredTensor *tensor, const char *name);

// Takes a tensor's pages out of this process's memory. They are a shared mapping of a file, so nothing is lost.
void stored_drop_pages(const StoredTensor *tensor);

// Continues a hash with a text.
static inline XXH64_hash_t hash_text(XXH64_hash_t hash, const char *text) {
    return XXH3_64bits_withSeed(text, strlen(text), hash);
}

static inline size_t stored_bytes(const StoredTensor *tensor) {
    return shape_count(tensor->shape) * dtype_size(tensor->type);
}

// The logical shape, after unpacking a quantised matrix.
static inline Shape stored_shape(const StoredTensor *tensor) {
    Shape shape = tensor->shape;
    if (tensor->packed_bits) shape.sizes[1] = shape.sizes[1] * 32 / tensor->packed_bits;
    return shape;
}

static inline size_t stored_parameters(const StoredTensor *tensor) {
    return tensor->is_scale ? 0 : shape_count(stored_shape(tensor));
}
