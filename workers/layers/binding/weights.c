#include "workers/layers/binding/weights.h"

#include <assert.h>
#include <fnmatch.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"

enum { MAX_NAME = 256, MAX_REPEATS = 1024, MAX_AXIS = 1 << 22, MAX_SIDE = 1 << 30 };

// Declares `name` and fills it from the calling function's format and arguments.
#define FORMAT_NAME(name)                         \
    char name[MAX_NAME];                          \
    va_list arguments;                            \
    va_start(arguments, format);                  \
    vsnprintf(name, MAX_NAME, format, arguments); \
    va_end(arguments)

Weights weights_begin(const WeightFiles *files, Ops *ops) {
    return (Weights){.files = files,
                     .ops = ops,
                     .bound = must_alloc(sizeof(bool) * files->index.count),
                     .used = must_alloc(sizeof(bool) * files->index.count),
                     .read = must_alloc(sizeof(bool) * files->index.count),
                     .multiplied = must_alloc(sizeof(bool) * files->index.count),
                     .rearranged = must_alloc(sizeof(bool) * files->index.count),
                     .missing = cJSON_CreateArray()};
}

void weights_end(Weights *weights) {
    free(weights->bound);
    free(weights->used);
    free(weights->read);
    free(weights->multiplied);
    free(weights->rearranged);
    json_free(&weights->missing);
}

void *weights_alloc(Weights *weights, int count, size_t size) {
    return arena_alloc(weights->arena, count, size);
}

const char *weights_format(Weights *weights, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = weights_alloc(weights, length + 1, 1);
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

static const StoredTensor *find(const Weights *weights, const char *name) {
    return tensor_index_find(&weights->files->index, name);
}

bool weights_has(const Weights *weights, const char *format, ...) {
    FORMAT_NAME(name);
    return find(weights, name) != NULL;
}

bool weights_inherits(const Weights *weights, const char *name) {
    const StoredTensor *stored = find(weights, name);
    return stored && stored->is_inherited;
}

int weights_count(const Weights *weights, const char *format, ...) {
    FORMAT_NAME(prefix);
    const TensorIndex *index = &weights->files->index;
    size_t length = strlen(prefix);
    int count = 1;
    for (int i = 0; i < index->count; i++) {
        const char *name = index->tensors[i].name;
        if (!text_starts_with(name, prefix) || name[length] != '.') continue;
        unsigned long number = strtoul(name + length + 1, NULL, 10);
        if (number < MAX_REPEATS) count = max_int(count, (int)number + 1);
    }
    return count;
}

int weights_size(const Weights *weights, int axis, const char *name) {
    const StoredTensor *stored = find(weights, name);
    return stored && axis < stored->shape.rank ? max_int(1, min_int(stored_shape(stored).sizes[axis], MAX_AXIS)) : 1;
}

static bool shape_fits(Shape shape, Shape expected) {
    for (int axis = 0; axis < expected.rank; axis++) {
        int size = shape.sizes[axis];
        if (size < 1 || size > MAX_AXIS || (expected.sizes[axis] != ANY && size != expected.sizes[axis])) return false;
    }
    return shape.rank == expected.rank;
}

static bool check_stored(Weights *weights, const StoredTensor *stored, Shape expected, const char *name,
                         bool may_be_packed) {
    const WeightFiles *files = weights->files;
    if (!stored) {
        if (!json_lists(weights->missing, name)) cJSON_AddItemToArray(weights->missing, cJSON_CreateString(name));
        return refuse(&weights->error, "%s lacks tensor %s; the checkpoint is incomplete",
                      files->file_count == 1 ? files->files[0].path : files->path, name);
    }
    if (!*stored->type_name) return false; // a listing may give only the name
    if (!dtype_is_float(stored->type) && !(may_be_packed && stored->packed_bits))
        return refuse(&weights->error, "%s: tensor %s is %s; convert it to BF16, F16 or F32", stored->file, name,
                      stored->type_name);
    if (shape_fits(stored_shape(stored), expected)) return true;
    OWNED_TEXT char *found = shape_text(stored_shape(stored));
    OWNED_TEXT char *wanted = shape_text(expected);
    return refuse(&weights->error, "%s: tensor %s has shape %s, but the rest of the model needs %s", stored->file, name,
                  found, wanted);
}

static Tensor as_matrix(Shape shape, bool is_filter) {
    int split = is_filter ? 1 : shape.rank - 1;
    double rows = 1, cols = 1; // the shape that a broken model calls for may be past any integer
    for (int axis = 0; axis < split; axis++) rows *= max_int(shape.sizes[axis], 1);
    for (int axis = split; axis < shape.rank; axis++) cols *= max_int(shape.sizes[axis], 1);
    return (Tensor){.rows = (int)fmin(rows, MAX_SIDE), .cols = (int)fmin(cols, MAX_SIDE)};
}

void weights_mark_rearranged(Weights *weights, Tensor bound) {
    if (bound.source) weights->rearranged[bound.source - 1] = true;
}

bool is_saved_buffer(const char *name) {
    return fnmatch("?(*.)@(*inv_freq|cos_cached|sin_cached|freqs_cis|position_ids|attn.bias|masked_bias|causal_mask|"
                   "[kv]_cache|num_batches_tracked|n_averaged|steps|_extra_state|loss.*)",
                   name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

void weights_ignore_all(Weights *weights, const char *prefix) {
    const TensorIndex *index = &weights->files->index;
    for (int i = 0; i < index->count; i++) weights->bound[i] |= text_starts_with(index->tensors[i].name, prefix);
}

void weights_ignore(Weights *weights, const char *name) {
    const StoredTensor *stored = find(weights, name);
    if (stored) weights->bound[stored - weights->files->index.tensors] = true;
}

static const StoredTensor *claim(Weights *weights, const char *name) {
    const StoredTensor *stored = find(weights, name);
    if (!stored) return NULL;
    ptrdiff_t index = stored - weights->files->index.tensors;
    weights->bound[index] = weights->used[index] = weights->read[index] = true;
    weights->bytes += stored_bytes(stored);
    weights->parameters += stored_parameters(stored);
    return stored;
}

static Tensor with_source(Tensor tensor, const Weights *weights, const StoredTensor *stored) {
    tensor.source = 1 + (int)(stored - weights->files->index.tensors);
    return tensor;
}

StoredTensor *weights_source(const Weights *weights, Tensor bound) {
    assert(bound.source > 0);
    return &weights->files->index.tensors[bound.source - 1];
}

static Tensor adopt(const Weights *weights, const StoredTensor *stored, bool is_filter) {
    Tensor matrix = as_matrix(stored->shape, is_filter);
    return with_source(tensor_weight(weights->ops, stored->data, stored->type, matrix.rows, matrix.cols), weights,
                       stored);
}

static Tensor bind_tensor(Weights *weights, Shape shape, bool is_filter, const char *name) {
    const StoredTensor *stored = claim(weights, name);
    return check_stored(weights, stored, shape, name, false) ? adopt(weights, stored, is_filter)
                                                             : as_matrix(shape, is_filter);
}

Tensor weights_tensor(Weights *weights, Shape shape, const char *format, ...) {
    FORMAT_NAME(name);
    return bind_tensor(weights, shape, shape.rank == 4, name);
}

// The name of another tensor of the module that `weight` belongs to.
static char *sibling_name(const char *weight, const char *part) {
    return must_format("%.*s%s", (int)(strlen(weight) - strlen("weight")), weight, part);
}

Tensor weights_as_stored(const Weights *weights, const StoredTensor *stored) {
    Tensor table = adopt(weights, stored, false);
    if (!stored->packed_bits) return table;
    OWNED_TEXT char *scales_name = sibling_name(stored->name, "scales"),
                    *biases_name = sibling_name(stored->name, "biases");
    const StoredTensor *scales = find(weights, scales_name);
    PackingMode mode = PACKING_AFFINE;
    if (scales->type == DTYPE_U8) mode = stored->packed_bits == 4 ? PACKING_MXFP4 : PACKING_MXFP8;
    return tensor_packed(table, adopt(weights, scales, false),
                         mode == PACKING_AFFINE ? adopt(weights, find(weights, biases_name), false) : (Tensor){0}, mode,
                         stored->packed_bits);
}

Tensor weights_rebind(const Weights *weights, Tensor bound) {
    if (!tensor_present(bound)) return bound;
    Tensor rows =
        tensor_rows(weights_as_stored(weights, weights_source(weights, bound)), tensor_first_row(bound), bound.rows);
    return rows.cols == bound.cols ? rows : tensor_cols(rows, tensor_first_col(bound), bound.cols);
}

static Tensor bind_table(Weights *weights, Shape shape, bool is_multiplied, const char *name) {
    OWNED_TEXT char *scales = sibling_name(name, "scales"), *biases = sibling_name(name, "biases");
    const StoredTensor *stored = claim(weights, name);
    claim(weights, scales);
    claim(weights, biases);
    if (!check_stored(weights, stored, shape, name, true)) return as_matrix(shape, false);
    weights->multiplied[stored - weights->files->index.tensors] |= is_multiplied;
    if (!is_multiplied || !stored->blocks) return weights_as_stored(weights, stored);
    shape = stored_shape(stored);
    Tensor blocks = tensor_quantised(weights->ops, stored->blocks, shape.sizes[0], shape.sizes[1], stored->quant_bits);
    return with_source(blocks, weights, stored);
}

Tensor weights_table(Weights *weights, int rows, int cols, const char *format, ...) {
    FORMAT_NAME(module);
    OWNED_TEXT char *name = must_format("%s.weight", module);
    return bind_table(weights, SHAPE(rows, cols), false, name);
}

static Linear bind_linear(Weights *weights, Shape shape, bool biased, const char *name) {
    OWNED_TEXT char *weight = must_format("%s.weight", name);
    Linear linear = {.weight = shape.rank == 2 ? bind_table(weights, shape, true, weight)
                                               : bind_tensor(weights, shape, true, weight)};
    if (biased) linear.bias = weights_tensor(weights, SHAPE(linear.weight.rows), "%s.bias", name);
    return linear;
}

Linear weights_linear(Weights *weights, int outputs, int inputs, const char *format, ...) {
    FORMAT_NAME(name);
    return bind_linear(weights, SHAPE(outputs, inputs), true, name);
}

Linear weights_linear_maybe_biased(Weights *weights, int outputs, int inputs, const char *format, ...) {
    FORMAT_NAME(name);
    return bind_linear(weights, SHAPE(outputs, inputs), weights_has(weights, "%s.bias", name), name);
}

Linear weights_tied(Weights *weights, const char *table) {
    size_t bytes = weights->bytes, parameters = weights->parameters;
    Linear linear = {.weight = bind_table(weights, SHAPE(ANY, ANY), true, table)};
    weights->tied_source = linear.weight.source;
    weights->bytes = bytes;
    weights->parameters = parameters;
    return linear;
}

Linear weights_filter(Weights *weights, int outputs, int inputs, int side, const char *format, ...) {
    FORMAT_NAME(name);
    return bind_linear(weights, SHAPE(outputs, inputs, side, side), true, name);
}

Linear weights_taps(Weights *weights, int outputs, int inputs, int taps, bool biased, const char *format, ...) {
    FORMAT_NAME(name);
    return bind_linear(weights, SHAPE(outputs, inputs, taps), biased, name);
}

Norm weights_norm(Weights *weights, int channels, float epsilon, const char *format, ...) {
    FORMAT_NAME(name);
    Norm norm = {.weight = weights_tensor(weights, SHAPE(channels), "%s.weight", name), .epsilon = epsilon};
    norm.bias = weights_tensor(weights, SHAPE(channels), "%s.bias", name);
    return norm;
}

Norm weights_rms_norm(Weights *weights, int channels, float epsilon, const char *format, ...) {
    FORMAT_NAME(name);
    return (Norm){
        .weight = weights_tensor(weights, SHAPE(channels), "%s.weight", name), .epsilon = epsilon, .rms = true};
}

Linear weights_matrix(Weights *weights, int outputs, int inputs, const char *format, ...) {
    FORMAT_NAME(name);
    return bind_linear(weights, SHAPE(outputs, inputs), false, name);
}

bool weights_have_shapes(const Weights *weights) {
    return !json_get(weights->files->listing, "weight_map");
}
