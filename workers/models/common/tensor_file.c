#include "workers/models/common/tensor_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/safetensors_writer.h"
#include "workers/formats/weights/safetensors.h"

enum { LENGTH_BYTES = 8 }; // before the header
#define METADATA "__metadata__"
#define RECORD_KEY "latent"

typedef struct {
    cJSON *header;
    Buffer data;
    Error *error;
} Writer;

static void write_tensor(Writer *writer, const char *name, DType type, Shape shape, const void *values) {
    size_t end = writer->data.size;
    safetensors_add_entry(writer->header, name, type, shape, &end);
    buffer_append(&writer->data, values, end - writer->data.size, writer->error);
}

// From a matrix of `width` columns: those from `first` on, as many as a row of `shape` has.
static void write_columns(Writer *writer, const char *name, DType type, Shape shape, const void *matrix, int first,
                          int width) {
    size_t size = dtype_size(type), row_size = size * (shape.rank > 1 ? shape.sizes[1] : 1);
    safetensors_add_entry(writer->header, name, type, shape, &(size_t){writer->data.size});
    for (size_t row = 0; row < (size_t)shape.sizes[0]; row++)
        buffer_append(&writer->data, (const char *)matrix + size * (row * width + first), row_size, writer->error);
}

static void write_logprobs(Writer *writer, const Logprobs *logprobs) {
    int width = logprobs_width(logprobs);
    Shape own = SHAPE(logprobs->count), top = SHAPE(logprobs->count, logprobs->top);
    write_columns(writer, "tokens", DTYPE_I32, own, logprobs->tokens, 0, width);
    write_columns(writer, "logprobs", DTYPE_F32, own, logprobs->values, 0, width);
    if (logprobs->top == 0) return;
    write_columns(writer, "top_tokens", DTYPE_I32, top, logprobs->tokens, 1, width);
    write_columns(writer, "top_logprobs", DTYPE_F32, top, logprobs->values, 1, width);
}

static cJSON *summarise(const Logprobs *logprobs) {
    double sum = 0;
    for (size_t row = 0; row < (size_t)logprobs->count; row++) sum += logprobs->values[row * logprobs_width(logprobs)];
    cJSON *summary = cJSON_CreateObject();
    json_set_number(summary, "logprob_sum", sum);
    json_set_number(summary, "token_count", logprobs->count);
    return summary;
}

// The index of the first value that is not finite, or -1.
static int find_not_finite(const float *values, int count) {
    for (int i = 0; i < count; i++)
        if (!isfinite(values[i])) return i;
    return -1;
}

static void write_latent(Writer *writer, Ops *ops, FeatureMap latent) {
    int count = latent.values.rows * latent.values.cols;
    OWNED Tensor channels_first = tensor_transposed(ops, latent.values);
    float *values = ops_host_alloc(ops, (size_t)count, sizeof(float));
    if (!values) return;
    tensor_download(ops, channels_first, values);
    if (find_not_finite(values, count) >= 0)
        fault(writer->error, "the latent's values are not finite; check the checkpoint");
    write_tensor(writer, "latent", DTYPE_F32, SHAPE(latent.values.cols, latent.height, latent.width), values);
    free(values);
}

void tensor_file_output(Attempt *attempt, TensorFile contents) {
    if (attempt_failed(attempt)) return;
    OWNED_TEXT char *record = attempt_record(attempt);
    OWNED_JSON cJSON *header = cJSON_CreateObject();
    OWNED_JSON cJSON *summary = contents.logprobs.count > 0 ? summarise(&contents.logprobs) : NULL;
    if (record) json_set_text(cJSON_AddObjectToObject(header, METADATA), RECORD_KEY, record);
    Writer writer = {header, .error = &attempt->error};
    if (contents.logprobs.count > 0) write_logprobs(&writer, &contents.logprobs);
    if (tensor_present(contents.latent.values)) write_latent(&writer, attempt->ops, contents.latent);
    if (contents.codes) write_tensor(&writer, "codes", DTYPE_I32, contents.codes_shape, contents.codes);
    Buffer file = {0};
    if (safetensors_write_header(&file, header, &attempt->error) &&
        buffer_append(&file, writer.data.bytes, writer.data.size, &attempt->error))
        attempt_output_tensors(attempt, file.bytes, file.size, summary);
    buffer_clear(&writer.data);
    buffer_clear(&file);
}

void tensor_file_keep(Attempt *attempt, TensorFile contents) {
    if (attempt->job->keep_tensors) tensor_file_output(attempt, contents);
}

void tensor_file_output_latent(Attempt *attempt, FeatureMap latent) {
    tensor_file_output(attempt, (TensorFile){.latent = latent});
    attempt_finish(attempt);
}

void tensor_file_output_codes(Attempt *attempt, Tensor codes) {
    int32_t *values = ops_host_alloc(attempt->ops, (size_t)codes.rows * codes.cols, sizeof(int32_t));
    if (!values) return;
    tensor_download(attempt->ops, codes, values);
    tensor_file_output(attempt, (TensorFile){.codes = values, SHAPE(codes.rows, codes.cols)});
    attempt_finish(attempt);
    free(values);
}

static InputFile input_file(const Attempt *attempt) {
    InputFiles files = attempt->job->tensors;
    return files.count > 0 ? files.files[0] : (InputFile){.name = "the file"};
}

static const char *file_name(const Attempt *attempt) {
    return input_file(attempt).name;
}

static const char *tensor_name(TensorFileLayout layout) {
    if (layout.codebook_size == 0) return "latent";
    return layout.least.rank == 1 ? "tokens" : "codes";
}

static const char *verb(const Attempt *attempt) {
    return json_text_is(json_get(attempt->request->header, "job"), "task", "score") ? "scores" : "decodes";
}

static bool check_type(Attempt *attempt, const StoredTensor *tensor, TensorFileLayout layout) {
    bool holds_codes = layout.codebook_size > 0;
    if (holds_codes ? tensor->type == DTYPE_I32 || tensor->type == DTYPE_I64 : dtype_is_float(tensor->type))
        return true;
    return refuse(&attempt->error, "%s: tensor %s is %s; save it as %s", file_name(attempt), tensor->name,
                  tensor->type_name, holds_codes ? "I32 or I64" : "F32, BF16 or F16");
}

static bool shape_is_within(Shape shape, Shape least, Shape most) {
    for (int axis = 0; axis < least.rank; axis++)
        if (shape.sizes[axis] < least.sizes[axis] || shape.sizes[axis] > most.sizes[axis]) return false;
    return shape.rank == least.rank;
}

static bool check_shape(Attempt *attempt, const StoredTensor *tensor, TensorFileLayout layout, Shape *shape) {
    *shape = tensor->shape;
    if (shape->rank == layout.least.rank + 1 && shape->sizes[0] == 1) {
        shape->rank--;
        memmove(shape->sizes, shape->sizes + 1, sizeof(int) * shape->rank);
    }
    if (shape_is_within(*shape, layout.least, layout.most)) return true;
    OWNED_TEXT char *found = shape_text(tensor->shape);
    OWNED_TEXT char *least = shape_text(layout.least), *most = shape_text(layout.most);
    return refuse(&attempt->error, "%s: tensor %s has shape %s, but this model %s %s from %s to %s", file_name(attempt),
                  tensor->name, found, verb(attempt), layout.axes, least, most);
}

static bool index_file(const Attempt *attempt, TensorIndex *index, Error *error) {
    InputFile file = input_file(attempt);
    if (!file.bytes) return fault(error, "%s did not come with the job", file.name);
    return safetensors_index(index, (const char *)file.bytes, file.size, file.name, error) &&
           tensor_index_sort(index, error);
}

bool tensor_file_has(const Attempt *attempt, const char *name) {
    TensorIndex index = {0};
    bool has_it = index_file(attempt, &index, &(Error){0}) && tensor_index_find(&index, name);
    tensor_index_clear(&index);
    return has_it;
}

// A view into the job's file, without a name. It has no data if the attempt has failed.
static StoredTensor find_tensor(Attempt *attempt, TensorFileLayout layout) {
    const char *name = tensor_name(layout);
    Error *error = &attempt->error;
    TensorIndex index = {0};
    StoredTensor found = {0};
    if (index_file(attempt, &index, error)) {
        const StoredTensor *tensor = tensor_index_find(&index, name);
        Shape shape;
        if (!tensor)
            refuse(error, "%s has no tensor called %s, which is what this model %s; it has %.60s%s", file_name(attempt),
                   name, verb(attempt), index.count ? index.tensors->name : "none",
                   index.count > 1 ? " and others" : "");
        else if (check_type(attempt, tensor, layout) && check_shape(attempt, tensor, layout, &shape))
            found = (StoredTensor){.type = tensor->type, .shape = shape, .data = tensor->data};
    }
    tensor_index_clear(&index);
    return found;
}

// Fine-tunes often share an autoencoder, so other weights are no reason to refuse.
static void compare_weights(Attempt *attempt) {
    InputFile file = input_file(attempt);
    OWNED_JSON cJSON *header = cJSON_ParseWithLength((const char *)file.bytes + LENGTH_BYTES, file.size - LENGTH_BYTES);
    OWNED_JSON cJSON *record = cJSON_Parse(json_text(json_get(header, METADATA), RECORD_KEY, ""));
    const char *fingerprint = json_text(record, "fingerprint", NULL);
    if (fingerprint && !json_text_is(attempt->request->header, "fingerprint", fingerprint))
        attempt_notice(attempt, "the file was encoded with other weights than these; the result is right only if "
                                "both models have the same encoder");
}

Shape tensor_file_check(Attempt *attempt, TensorFileLayout layout) {
    StoredTensor tensor = find_tensor(attempt, layout);
    if (tensor.data) compare_weights(attempt);
    return tensor.shape;
}

FeatureMap tensor_file_read_latent(Attempt *attempt, TensorFileLayout layout) {
    Ops *ops = attempt->ops;
    StoredTensor stored = find_tensor(attempt, layout);
    int channels = stored.shape.sizes[0], height = stored.shape.sizes[1], width = stored.shape.sizes[2];
    int area = height * width;
    float *values = stored.data ? ops_host_alloc(ops, (size_t)channels * area, sizeof(float)) : NULL;
    if (!values) return (FeatureMap){0};
    OWNED Tensor given = tensor_upload(ops, stored.data, stored.type, channels, area);
    OWNED Tensor widened = tensor_new(ops, channels, area);
    op_copy(ops, widened, given);
    tensor_download(ops, widened, values);
    int bad = find_not_finite(values, channels * area);
    if (bad >= 0)
        refuse(&attempt->error, "%s: latent[%d, %d, %d] is %s; every value must be finite", file_name(attempt),
               bad / area, bad % area / width, bad % width, isnan(values[bad]) ? "NaN" : "infinite");
    free(values);
    return (FeatureMap){tensor_transposed(ops, widened), height, width};
}

// A file's values may have any alignment.
static int64_t code_at(StoredTensor codes, int index) {
    int64_t wide;
    int32_t narrow;
    if (codes.type == DTYPE_I64) {
        memcpy(&wide, codes.data + sizeof wide * index, sizeof wide);
        return wide;
    }
    memcpy(&narrow, codes.data + sizeof narrow * index, sizeof narrow);
    return narrow;
}

// False if the attempt has failed.
static bool copy_ids(Attempt *attempt, StoredTensor stored, TensorFileLayout layout, int32_t *ids) {
    int cols = stored.shape.sizes[stored.shape.rank - 1];
    for (int i = 0; i < (int)shape_count(stored.shape); i++) {
        int64_t id = code_at(stored, i);
        ids[i] = (int32_t)id;
        if (id >= 0 && id < layout.codebook_size) continue;
        OWNED_TEXT char *place = shape_text(stored.shape.rank == 1 ? SHAPE(i) : SHAPE(i / cols, i % cols));
        return refuse(&attempt->error, "%s: %s%s is %" PRId64 ", but this model's %s are 0 to %d", file_name(attempt),
                      tensor_name(layout), place, id, tensor_name(layout), layout.codebook_size - 1);
    }
    return true;
}

Shape tensor_file_read_ids(Attempt *attempt, TensorFileLayout layout, TokenIds *ids) {
    StoredTensor stored = find_tensor(attempt, layout);
    int32_t *values = stored.data ? ops_host_alloc(attempt->ops, shape_count(stored.shape), sizeof(int32_t)) : NULL;
    if (values && copy_ids(attempt, stored, layout, values))
        token_ids_append(ids, values, (int)shape_count(stored.shape));
    free(values);
    return stored.shape;
}

Tensor tensor_file_read_codes(Attempt *attempt, TensorFileLayout layout) {
    OWNED_IDS TokenIds codes = {0};
    Shape shape = tensor_file_read_ids(attempt, layout, &codes);
    if (attempt_failed(attempt)) return (Tensor){0};
    return tensor_upload(attempt->ops, codes.ids, DTYPE_I32, shape.sizes[0], shape.sizes[1]);
}
