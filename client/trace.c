#include "client/trace.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "proto/save.h"

static TracedTensor *find_or_add(Trace *trace, const Blob *blob) {
    for (int i = 0; i < trace->count; i++)
        if (strcmp(trace->tensors[i].name, blob->name) == 0) return &trace->tensors[i];
    trace->tensors = must_resize(trace->tensors, (size_t)trace->count + 1, sizeof(TracedTensor));
    TracedTensor *added = &trace->tensors[trace->count++];
    *added = (TracedTensor){.name = must_copy(blob->name), .type = blob->type, .shape = blob->shape};
    added->shape.sizes[0] = 0;
    return added;
}

bool trace_add(Trace *trace, const Message *message, Error *error) {
    for (int i = 0; i < message->blob_count; i++) {
        const Blob *blob = &message->blobs[i];
        TracedTensor *tensor = find_or_add(trace, blob);
        tensor->shape.sizes[0] += blob->shape.sizes[0];
        if (!buffer_append(&tensor->values, blob->data, blob->size, error)) return false;
    }
    return true;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const TracedTensor *)a)->name, ((const TracedTensor *)b)->name);
}

static char *header_text(const Trace *trace) {
    OWNED_JSON cJSON *header = cJSON_CreateObject();
    double offsets[2] = {0, 0};
    for (int i = 0; i < trace->count; i++) {
        const TracedTensor *tensor = &trace->tensors[i];
        offsets[0] = offsets[1];
        offsets[1] += (double)tensor->values.size;
        cJSON *entry = cJSON_AddObjectToObject(header, tensor->name);
        cJSON_AddStringToObject(entry, "dtype", dtype_name(tensor->type));
        cJSON_AddItemToObject(entry, "shape", cJSON_CreateIntArray(tensor->shape.sizes, tensor->shape.rank));
        cJSON_AddItemToObject(entry, "data_offsets", cJSON_CreateDoubleArray(offsets, 2));
    }
    OWNED_TEXT char *text = cJSON_PrintUnformatted(header);
    return must_format("%-*s", round_up((int)strlen(text), 8), text);
}

bool trace_save(Trace *trace, const char *path, Error *error) {
    // Sorted, because the order in which workers' messages arrive varies.
    if (trace->count) qsort(trace->tensors, (size_t)trace->count, sizeof(TracedTensor), compare_names);
    OWNED_TEXT char *header = header_text(trace);
    uint64_t length = htole64(strlen(header));
    struct iovec *pieces = must_alloc(sizeof *pieces * ((size_t)trace->count + 2));
    pieces[0] = (struct iovec){&length, sizeof length};
    pieces[1] = (struct iovec){header, strlen(header)};
    for (int i = 0; i < trace->count; i++)
        pieces[i + 2] = (struct iovec){trace->tensors[i].values.bytes, trace->tensors[i].values.size};
    bool saved = save_file(path, pieces, trace->count + 2, error);
    free(pieces);
    return saved;
}

void trace_clear(Trace *trace) {
    for (int i = 0; i < trace->count; i++) {
        free(trace->tensors[i].name);
        buffer_clear(&trace->tensors[i].values);
    }
    free(trace->tensors);
    *trace = (Trace){0};
}
