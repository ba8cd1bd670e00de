#include "workers/formats/weights/training/wrappers.h"

#include <stdlib.h>
#include <string.h>

static const char *const WRAPPERS[] = {"module.", "_orig_mod.", "_fsdp_wrapped_module.", "_checkpoint_wrapped_module.",
                                       "_forward_module."};

static bool starts_with_wrapper(const char *name) {
    for (int i = 0; i < COUNT_OF(WRAPPERS); i++)
        if (text_starts_with(name, WRAPPERS[i])) return true;
    return false;
}

char *wrappers_drop(const char *name) {
    char *plain = must_alloc(strlen(name) + 1), *end = plain;
    for (const char *part = name, *next; *part; part = next) {
        next = strchrnul(part, '.');
        if (*next) next++;
        if (!starts_with_wrapper(part)) end = mempcpy(end, part, (size_t)(next - part));
    }
    return plain;
}

bool wrappers_drop_all(TensorIndex *index, Error *error) {
    char **names = must_alloc(sizeof(char *) * (size_t)index->count);
    for (int i = 0; i < index->count; i++) names[i] = wrappers_drop(index->tensors[i].name);
    bool is_sorted = tensor_index_rename(index, names, error);
    free(names);
    return is_sorted;
}
