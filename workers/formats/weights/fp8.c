#include "workers/formats/weights/fp8.h"

#include <errno.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 64, WIDENED_AT_ONCE = 4096, CODES = 256 };

// What follows a module's name in that of its scales: compressed-tensors', transformers' and ComfyUI's earlier one. All
// three multiply the codes, whatever "inv" suggests.
static const char *const SCALE_NAMES[] = {"weight_scale", "weight_scale_inv", "scale_weight"};

// The scales of activations and of the attention cache, which stay wide here, and ComfyUI's markers.
#define UNNEEDED "?(*.)@(input_scale?(_ub)|scale_input|@(activation|output|[qkv]|kv)_scale|comfy_quant|scaled_fp8)"

bool fp8_is_described(const cJSON *quantization) {
    const char *method = json_text(quantization, "quant_method", "");
    const cJSON *transforms = json_get(quantization, "transform_config"), *group;
    if (text_lists(" fp8 fbgemm_fp8 ", method)) return true;
    if (strcmp(method, "compressed-tensors") != 0 || (transforms && transforms->child)) return false;
    cJSON_ArrayForEach (group, json_get(quantization, "config_groups")) {
        const cJSON *weights = json_get(group, "weights");
        if (!json_text_is(weights, "type", "float") || json_int(weights, "num_bits", 0) != 8) return false;
    }
    return text_lists(" float-quantized naive-quantized mixed-precision ", json_text(quantization, "format", ""));
}

static int stated_block(const cJSON *quantization, int axis) {
    const cJSON *sizes = json_get(quantization, "weight_block_size"), *group;
    cJSON_ArrayForEach (group, json_get(quantization, "config_groups"))
        if (!cJSON_IsArray(sizes)) sizes = json_get(json_get(group, "weights"), "block_structure");
    const cJSON *size = cJSON_GetArrayItem(sizes, axis);
    return json_is_int(size) ? size->valueint : 0;
}

// How many values along an axis share each of `count` scales, or 0 if that is in doubt. The last block may be short, so
// two scales for 192 values could mean blocks of 96 or of 128.
static int block_along(int size, int count, int stated) {
    if (count == 1) return size;
    if (count == size) return 1;
    if (stated > 0) return (size - 1) / stated + 1 == count ? stated : 0;
    return count > 0 && size % count == 0 && __builtin_popcount((unsigned)(size / count)) == 1 ? size / count : 0;
}

static size_t columns_of(Shape shape) {
    return shape.rank > 0 && shape.sizes[0] > 0 ? shape_count(shape) / (size_t)shape.sizes[0] : 1;
}

static bool attach(StoredTensor *tensor, const StoredTensor *scales, const cJSON *quantization, Error *error) {
    if (!dtype_is_float(scales->type))
        return refuse(error, "%s: tensor %s is %s, and the scales of fp8 weights must be BF16, F16 or F32",
                      scales->file, scales->name, scales->type_name);
    Shape shape = tensor->shape, grid = scales->shape;
    Fp8 *fp8 = &tensor->fp8;
    if (shape.rank > 0 && columns_of(shape) <= INT32_MAX && (columns_of(grid) == 1 || grid.rank == 2)) {
        fp8->block_rows = block_along(shape.sizes[0], grid.rank ? grid.sizes[0] : 1, stated_block(quantization, 0));
        fp8->block_cols = block_along((int)columns_of(shape), (int)columns_of(grid), stated_block(quantization, 1));
    }
    fp8->scales = scales->data;
    fp8->scale_type = scales->type;
    fp8->scale_span = scales->span;
    if (fp8->block_rows > 0 && fp8->block_cols > 0) return true;
    OWNED_TEXT char *found = shape_text(grid), *scaled = shape_text(shape);
    return refuse(error,
                  "%s: tensor %s has shape %s, which does not tell the blocks of a weight of %s; use the config that "
                  "came with it, whose quantization_config gives their size",
                  scales->file, scales->name, found, scaled);
}

static const StoredTensor *find_scales(const TensorIndex *index, const char *weight) {
    if (fnmatch("*.weight", weight, 0) != 0) return NULL;
    for (int i = 0; i < COUNT_OF(SCALE_NAMES); i++) {
        OWNED_TEXT char *name = must_format("%.*s%s", (int)(strlen(weight) - strlen("weight")), weight, SCALE_NAMES[i]);
        const StoredTensor *scales = tensor_index_find(index, name);
        if (scales) return scales;
    }
    return NULL;
}

// Marks in `left_out` the scales that it has attached.
static bool attach_all(TensorIndex *index, const cJSON *quantization, bool *left_out, Error *error) {
    bool is_described = cJSON_IsObject(quantization);
    for (StoredTensor *tensor = index->tensors; tensor < index->tensors + index->count; tensor++) {
        left_out[tensor - index->tensors] |= fnmatch(UNNEEDED, tensor->name, FNM_EXTMATCH) == 0;
        if (!tensor->fp8.format || left_out[tensor - index->tensors]) continue;
        const StoredTensor *scales = find_scales(index, tensor->name);
        if (is_described && !fp8_is_described(quantization))
            return refuse(error,
                          "%s: tensor %s is %s, but its quantization_config (%.60s) is more than fp8 with scales; use "
                          "the unquantised model",
                          tensor->file, tensor->name, tensor->type_name, json_text(quantization, "quant_method", ""));
        if (is_described && !scales)
            return refuse(error, "%s lacks the scales of tensor %s, which its quantization_config calls for",
                          tensor->file, tensor->name);
        if (scales && !attach(tensor, scales, quantization, error)) return false;
        if (scales) left_out[scales - index->tensors] = true;
    }
    return true;
}

// The size of the largest widened copy, and of them all.
typedef struct {
    size_t largest, total;
} Sizes;

static size_t widened_bytes(const StoredTensor *tensor) {
    return (2 * shape_count(tensor->shape) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static Sizes measure(const TensorIndex *index) {
    Sizes sizes = {0};
    for (int i = 0; i < index->count; i++) {
        size_t size = index->tensors[i].fp8.format ? widened_bytes(&index->tensors[i]) : 0;
        sizes.total += size;
        if (size > sizes.largest) sizes.largest = size;
    }
    return sizes;
}

bool fp8_attach_scales(WeightFiles *weights, const cJSON *quantization, Error *error) {
    if (measure(&weights->index).total == 0) return true;
    bool *left_out = must_alloc(sizeof(bool) * (size_t)weights->index.count);
    bool is_attached = attach_all(&weights->index, quantization, left_out, error);
    if (is_attached) tensor_index_move(&weights->index, left_out, &weights->left_out);
    free(left_out);
    return is_attached;
}

// An IEEE-like number of `bits` bits, of which `mantissa` are the mantissa's.
static float decode(unsigned code, int bits, int mantissa) {
    int top = (1 << (bits - 1 - mantissa)) - 1, exponent = (int)(code >> mantissa) & top;
    unsigned fraction = code & ((1U << mantissa) - 1), significand = exponent ? fraction | 1U << mantissa : fraction;
    float value = ldexpf((float)significand, max_int(exponent, 1) - top / 2 - mantissa);
    // E4M3 has no infinities, and only its largest code is NaN.
    if (exponent == top && (mantissa != 3 || fraction == 7)) value = fraction ? NAN : INFINITY;
    return code >> (bits - 1) ? -value : value;
}

static float scale_at(const Fp8 *fp8, size_t position) {
    float scale = 1;
    if (!fp8->scales) return scale;
    const char *bytes = fp8->scales + position * dtype_size(fp8->scale_type);
    uint16_t half;
    memcpy(&half, bytes, sizeof half);
    if (fp8->scale_type == DTYPE_F32) memcpy(&scale, bytes, sizeof scale);
    return fp8->scale_type == DTYPE_F32 ? scale : decode(half, 16, fp8->scale_type == DTYPE_F16 ? 10 : 7);
}

static bool write_run(const uint8_t *codes, size_t count, const float *table, float scale, ConvertedSink *sink,
                      Error *error) {
    float values[WIDENED_AT_ONCE];
    uint16_t rounded[WIDENED_AT_ONCE];
    for (size_t done = 0, some; done < count; done += some) {
        some = count - done < WIDENED_AT_ONCE ? count - done : WIDENED_AT_ONCE;
        for (size_t i = 0; i < some; i++) values[i] = table[codes[done + i]] * scale;
        narrow_to_bf16(rounded, values, some);
        if (!converted_add(sink, rounded, sizeof *rounded * some, error)) return false;
    }
    return true;
}

static bool write_tensor(const StoredTensor *tensor, ConvertedSink *sink, Error *error) {
    const Fp8 *fp8 = &tensor->fp8;
    float table[CODES];
    for (unsigned code = 0; code < CODES; code++) table[code] = decode(code, 8, fp8->format == FP8_E4M3 ? 3 : 2);
    size_t count = shape_count(tensor->shape), cols = fp8->scales ? columns_of(tensor->shape) : count;
    size_t block_rows = fp8->scales ? (size_t)fp8->block_rows : 1, block = fp8->scales ? (size_t)fp8->block_cols : cols;
    for (size_t done = 0, run; done < count; done += run) {
        size_t row = done / cols, col = done % cols, blocks_across = (cols + block - 1) / block;
        run = cols - col < block ? cols - col : block;
        float scale = scale_at(fp8, row / block_rows * blocks_across + col / block);
        if (!write_run(fp8->codes + done, run, table, scale, sink, error)) return false;
    }
    return converted_add(sink, (char[ALIGNMENT]){0}, widened_bytes(tensor) - 2 * count, error);
}

typedef struct {
    const TensorIndex *index;
    bool (*should_stop)(void *context);
    void *context;
} Widening;

static bool write_tensors(void *context, ConvertedSink *sink, Error *error) {
    const TensorIndex *index = ((Widening *)context)->index;
    for (int i = 0; i < index->count; i++)
        if (index->tensors[i].fp8.format && !write_tensor(&index->tensors[i], sink, error)) return false;
    return true;
}

static bool is_stopped(void *context) {
    const Widening *widening = context;
    return widening->should_stop && widening->should_stop(widening->context);
}

static void point_at(TensorIndex *index, const char *values, bool is_shared) {
    for (StoredTensor *tensor = index->tensors; tensor < index->tensors + index->count; tensor++) {
        if (!tensor->fp8.format) continue;
        tensor->type = DTYPE_BF16;
        tensor->data = values;
        if (!is_shared) values += widened_bytes(tensor);
    }
}

bool fp8_widen(WeightFiles *weights, const char *revision, bool (*should_stop)(void *context), void *context,
               Error *error) {
    Widening widening = {&weights->index, should_stop, context};
    ConvertedFile file = {revision,      "fp8",      "bf16",   measure(&weights->index).total,
                          write_tensors, is_stopped, &widening};
    if (file.size == 0) return true;
    const char *copies = converted_map(weights, &file, error);
    if (copies) point_at(&weights->index, copies, false);
    return copies != NULL;
}

bool fp8_stand_in(WeightFiles *weights, Error *error) {
    size_t size = measure(&weights->index).largest;
    if (size == 0 || weights->zeros) return true;
    void *zeros = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (zeros == MAP_FAILED) return fault(error, "cannot check %s: %s", weights->path, strerror(errno));
    weights->zeros = zeros;
    weights->zero_bytes = size;
    point_at(&weights->index, zeros, true);
    return true;
}
