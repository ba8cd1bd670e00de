#include "workers/formats/weights/safetensors.h"

#include <endian.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/json.h"

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100 << 20 };

static bool read_offset(const cJSON *offsets, int which, uint64_t *offset) {
    const cJSON *value = cJSON_GetArrayItem(offsets, which);
    if (!cJSON_IsNumber(value) || value->valuedouble < 0 || value->valuedouble >= 0x1p53) return false;
    *offset = (uint64_t)value->valuedouble;
    return value->valuedouble == floor(value->valuedouble);
}

static bool read_entry(StoredTensor *tensor, const cJSON *entry, const char *data, size_t size, const char *file,
                       Error *error) {
    const char *name = entry->string, *type_name = json_text(entry, "dtype", NULL);
    const cJSON *offsets = json_get(entry, "data_offsets");
    uint64_t begin, end;
    Shape shape;
    if (!type_name || !shape_from_json(json_get(entry, "shape"), &shape) || cJSON_GetArraySize(offsets) != 2 ||
        !read_offset(offsets, 0, &begin) || !read_offset(offsets, 1, &end) || begin > end)
        return refuse(error, "%s: tensor %s lacks a valid dtype, shape or data_offsets; the file is damaged", file,
                      name);
    if (end > size)
        return refuse(error, "%s is cut short: tensor %s ends %zu bytes past its end; download or copy it again", file,
                      name, (size_t)(end - size));
    *tensor = (StoredTensor){.shape = shape, .data = data + begin, .file = file};
    stored_set_type(tensor, type_name);
    if (tensor->type != DTYPE_UNKNOWN && end - begin != stored_bytes(tensor))
        return refuse(error, "%s: tensor %s has %zu bytes, but its shape needs %zu; the file is damaged", file, name,
                      (size_t)(end - begin), stored_bytes(tensor));
    tensor->name = must_copy(name);
    return true;
}

static uint64_t header_length(const char *bytes, size_t size) {
    uint64_t length = 0;
    if (size > LENGTH_BYTES) memcpy(&length, bytes, LENGTH_BYTES);
    return le64toh(length);
}

size_t safetensors_header_end(const char *bytes, size_t size) {
    uint64_t length = header_length(bytes, size);
    return length > 0 && length <= MAX_HEADER_BYTES && bytes[LENGTH_BYTES] == '{' ? LENGTH_BYTES + length : 0;
}

static cJSON *read_header(const char *bytes, size_t size, size_t *data_start, const char *file, Error *error) {
    static const char POINTER[] = "version https://git-lfs";
    uint64_t length = header_length(bytes, size);
    *data_start = LENGTH_BYTES + length;
    if (size >= sizeof POINTER && memcmp(bytes, POINTER, sizeof POINTER - 1) == 0)
        refuse(error, "%s is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", file);
    else if (size > LENGTH_BYTES && bytes[LENGTH_BYTES] != '{')
        refuse(error, "%s is not a safetensors file, nor one that torch.save wrote", file);
    else if (length > MAX_HEADER_BYTES)
        refuse(error, "%s is not a safetensors file, or its header is larger than the limit of %d MB", file,
               MAX_HEADER_BYTES >> 20);
    else if (size <= LENGTH_BYTES || *data_start > size)
        refuse(error, "%s is cut short inside its header; download or copy it again", file);
    else
        return json_parse_object(bytes + LENGTH_BYTES, length, file, error);
    return NULL;
}

bool safetensors_index(TensorIndex *index, const char *bytes, size_t size, const char *file, Error *error) {
    size_t data_start;
    OWNED_JSON cJSON *header = read_header(bytes, size, &data_start, file, error);
    if (!header) return false;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, header) {
        if (strcmp(entry->string, "__metadata__") == 0) continue;
        StoredTensor tensor;
        if (!read_entry(&tensor, entry, bytes + data_start, size - data_start, file, error)) return false;
        tensor_index_add(index, tensor);
    }
    return true;
}
