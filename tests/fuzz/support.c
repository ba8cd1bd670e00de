#include "tests/fuzz/support.h"

#include <endian.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/job/dtype.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

bool outcome(bool succeeded, Error *error) {
    assert(succeeded == (error->kind == ERROR_NONE));
    OWNED_TEXT char *escaped = text_escape(error->text, strlen(error->text), ESCAPE_ALL);
    assert(succeeded || (*error->text && strcmp(escaped, error->text) == 0));
    *error = (Error){0};
    return succeeded;
}

char *input_text(const uint8_t *bytes, size_t size) {
    return memcpy(must_alloc(size + 1), bytes, size);
}

cJSON *input_object(const uint8_t *bytes, size_t size) {
    Error error = {0};
    cJSON *object = json_parse_object((const char *)bytes, size, "the input", &error);
    outcome(object, &error);
    return object;
}

// A mutated name may be one that cannot be made.
static int create(const char *path) {
    OWNED_TEXT char *folder = folder_of(path);
    folder_make(folder, 0700, &(Error){0});
    return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
}

static void append(int descriptor, const void *bytes, size_t size) {
    if (!descriptor_write(descriptor, bytes, size, "a file", &(Error){0})) abort();
}

void write_file(const char *path, const void *bytes, size_t size) {
    int descriptor = create(path);
    if (descriptor < 0) return;
    append(descriptor, bytes, size);
    close(descriptor);
}

static double add_tensor(cJSON *header, const cJSON *tensor, double offset) {
    cJSON *entry = cJSON_AddObjectToObject(header, tensor->string), *shape = cJSON_Duplicate(tensor, true);
    const char *type = cJSON_GetStringValue(tensor->child);
    cJSON_DeleteItemFromArray(shape, 0);
    bool is_fp8 = type && text_starts_with(type, "F8_");
    double size = is_fp8 ? 1 : (double)dtype_size(dtype_named(type ? type : ""));
    const cJSON *axis;
    cJSON_ArrayForEach (axis, shape) size *= axis->valuedouble;
    size = fmin(fmax(size, 0), 0x1p36);
    json_set_text(entry, "dtype", type);
    json_set(entry, "shape", shape);
    json_set(entry, "data_offsets", cJSON_CreateDoubleArray((double[]){offset, offset + size}, 2));
    return offset + size;
}

static void write_weights(const char *path, const cJSON *tensors) {
    int descriptor = create(path);
    if (descriptor < 0) return;
    OWNED_JSON cJSON *header = cJSON_CreateObject();
    double end = 0;
    const cJSON *tensor;
    cJSON_ArrayForEach (tensor, tensors) end = add_tensor(header, tensor, end);
    OWNED_TEXT char *text = cJSON_PrintUnformatted(header);
    uint64_t length = htole64(strlen(text));
    append(descriptor, &length, sizeof length);
    append(descriptor, text, strlen(text));
    if (ftruncate(descriptor, (off_t)(sizeof length + strlen(text)) + (off_t)fmin(end, 0x1p40)) != 0) abort();
    close(descriptor);
}

void write_folder(const char *folder, const cJSON *files) {
    if (folder_exists(folder) && !folder_remove(folder, &(Error){0})) abort();
    if (!folder_make(folder, 0700, &(Error){0})) abort();
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        if (!path_stays_inside(file->string)) continue;
        OWNED_TEXT char *path = path_from(folder, file->string);
        if (cJSON_IsObject(file) && strcmp(path_extension(path), ".safetensors") == 0) {
            write_weights(path, file);
            continue;
        }
        OWNED_TEXT char *text = cJSON_IsString(file) ? must_copy(file->valuestring) : cJSON_PrintUnformatted(file);
        write_file(path, text, strlen(text));
    }
}
