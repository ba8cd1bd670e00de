#include "workers/formats/weights/tensor_index.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void tensor_index_add(TensorIndex *index, StoredTensor tensor) {
    if (index->count == index->capacity) {
        index->capacity = 2 * index->capacity + 256;
        index->tensors = must_resize(index->tensors, (size_t)index->capacity, sizeof tensor);
    }
    index->tensors[index->count++] = tensor;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

bool tensor_index_sort(TensorIndex *index, Error *error) {
    if (index->count > 0) qsort(index->tensors, (size_t)index->count, sizeof(StoredTensor), compare_names);
    for (int i = 1; i < index->count; i++) {
        const StoredTensor *a = &index->tensors[i - 1], *b = &index->tensors[i];
        if (compare_names(a, b) == 0)
            return refuse(error,
                          "tensor %s is in both %s and %s; keep one copy of the weights in the folder, or give one "
                          "file as the model",
                          a->name, a->file, b->file);
    }
    return true;
}

const StoredTensor *tensor_index_find(const TensorIndex *index, const char *name) {
    if (index->count == 0) return NULL;
    return bsearch(&(StoredTensor){.name = (char *)name}, index->tensors, (size_t)index->count, sizeof(StoredTensor),
                   compare_names);
}

void tensor_index_clear(TensorIndex *index) {
    for (int i = 0; i < index->count; i++) {
        free(index->tensors[i].name);
        free(index->tensors[i].copy);
    }
    free(index->tensors);
    *index = (TensorIndex){0};
}

bool tensor_index_rename(TensorIndex *index, char **names, Error *error) {
    for (int i = 0; i < index->count; i++) { // all are looked up before any is changed
        if (!tensor_index_find(index, names[i])) continue;
        free(names[i]);
        names[i] = NULL;
    }
    for (int i = 0; i < index->count; i++) {
        if (!names[i]) continue;
        free(index->tensors[i].name);
        index->tensors[i].name = names[i];
    }
    return tensor_index_sort(index, error);
}

void tensor_index_move(TensorIndex *index, const bool *marked, TensorIndex *to) {
    int kept = 0;
    for (int i = 0; i < index->count; i++) {
        if (!marked || marked[i])
            tensor_index_add(to, index->tensors[i]);
        else
            index->tensors[kept++] = index->tensors[i];
    }
    index->count = kept;
}

void stored_set_type(StoredTensor *tensor, const char *name) {
    if (strcmp(name, "F8_E4M3") == 0) tensor->fp8.format = FP8_E4M3;
    if (strcmp(name, "F8_E5M2") == 0) tensor->fp8.format = FP8_E5M2;
    tensor->type = tensor->fp8.format ? DTYPE_U8 : dtype_named(name);
    snprintf(tensor->type_name, sizeof tensor->type_name, "%s", name);
}

void stored_drop_pages(const StoredTensor *tensor) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)tensor->data % page, size = stored_bytes(tensor);
    if (!tensor->span->copy && size > skipped)
        (void)madvise((void *)(tensor->data + skipped), (size - skipped) / page * page, MADV_DONTNEED);
}
