#include "workers/describe/unread.h"

#include <fnmatch.h>
#include <limits.h>
#include <string.h>

#include "proto/util/file.h"
#include "proto/util/text.h"
#include "workers/models/model.h"

// What torch.compile, FSDP, activation checkpointing, PEFT and PyTorch's parametrizations put into names.
static const char *const WRAPPERS[] = {"_orig_mod",       "_fsdp_wrapped_module", "_checkpoint_wrapped_module",
                                       "base_layer",      "base_model",           "modules_to_save",
                                       "parametrizations"};

static bool matches(const char *pattern, const char *name) {
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static bool is_unread(const Weights *weights, int index) {
    return !weights->bound[index] && !is_saved_buffer(weights->files->index.tensors[index].name);
}

// How many parts of `expected` are in `found`, in their order, less those that are not.
static int similarity(const char *expected, const char *found) {
    OWNED_TEXT char *dotted = must_format(".%s.", found), *parts = must_copy(expected);
    const char *rest = dotted;
    int score = 0;
    for (char *next = parts, *part; (part = strsep(&next, "."));) {
        OWNED_TEXT char *wanted = must_format(".%s.", part);
        const char *place = strstr(rest, wanted);
        if (place) rest = place + strlen(wanted) - 1;
        score += place ? 1 : -1;
    }
    return score;
}

// The name most like `found` among those that the roles ask for.
static const char *nearest_expected(const Weights *weights, const char *found) {
    const TensorIndex *index = &weights->files->index;
    const cJSON *missing = weights->missing->child;
    const char *nearest = "none";
    int best = INT_MIN;
    for (int i = 0; i < index->count || missing; i++) {
        const char *name = i < index->count ? index->tensors[i].name : missing->valuestring;
        if (i >= index->count) missing = missing->next;
        int score = i >= index->count || weights->bound[i] ? similarity(name, found) : INT_MIN;
        if (score <= best) continue;
        best = score;
        nearest = name;
    }
    return nearest;
}

const char *unread_nearest_found(const Weights *weights, const char *missing) {
    enum { UNREAD_BONUS = 1000 };
    const TensorIndex *index = &weights->files->index;
    const char *nearest = NULL;
    int best = INT_MIN;
    for (int i = 0; i < index->count; i++) {
        const StoredTensor *tensor = &index->tensors[i];
        int score = similarity(missing, tensor->name) + (is_unread(weights, i) && !tensor->is_inherited) * UNREAD_BONUS;
        if (score <= best) continue;
        best = score;
        nearest = tensor->name;
    }
    return nearest;
}

static bool refuse_unread(const Model *model, const Weights *weights, const StoredTensor *tensor, const char *remedy,
                          Error *error) {
    return refuse(error, "%s: tensor %.200s would go unread, as a %s model has names such as %s; %s", tensor->file,
                  tensor->name, model->family->name, nearest_expected(weights, tensor->name), remedy);
}

#define ADAPTER_REMEDY                              \
    "if it is PEFT's LoRA, write " PEFT_CONFIG_FILE \
    " as it was trained, and otherwise merge the adapter into its base, as PEFT's merge_and_unload() does"

// transformers applies an adapter that lies beside a folder's weights, so ignoring one would give another result.
static bool check_adapter_files(const Model *model, Error *error) {
    const WeightFiles *files = model->files;
    bool is_chosen =
        strcmp(files->path, files->folder) != 0 || json_get(model->settings, "weights") || model->adapter.count > 0;
    OWNED_JSON cJSON *names = is_chosen ? NULL : folder_list(files->folder, ADAPTER_WEIGHT_FILES, &(Error){0});
    if (names && names->child)
        return refuse(error,
                      "%s/%s would go unread; move it and its config to a folder of their own, and give that as --lora "
                      "unless these weights are merged already",
                      files->folder, names->child->valuestring);
    return !model->base || check_adapter_files(model->base, error);
}

static const char *wrapper_in(const char *name) {
    OWNED_TEXT char *dotted = must_format(".%s", name);
    for (int i = 0; i < COUNT_OF(WRAPPERS); i++) {
        OWNED_TEXT char *part = must_format(".%s.", WRAPPERS[i]);
        if (strstr(dotted, part)) return WRAPPERS[i];
    }
    return NULL;
}

// An adapter's names have wrappers too, and renaming would not help it.
bool unread_check_names(const Model *model, const Weights *weights, Error *error) {
    const TensorIndex *index = &model->files->index;
    for (int i = 0; i < index->count; i++)
        if (is_unread(weights, i) && is_adapter_tensor(index->tensors[i].name))
            return refuse_unread(model, weights, &index->tensors[i], ADAPTER_REMEDY, error);
    for (int i = 0; i < index->count; i++) {
        const char *wrapper = is_unread(weights, i) ? wrapper_in(index->tensors[i].name) : NULL;
        if (!wrapper) continue;
        OWNED_TEXT char *remedy = must_format("save the model unwrapped, with no \"%s.\" in its names", wrapper);
        return refuse_unread(model, weights, &index->tensors[i], remedy, error);
    }
    return check_adapter_files(model, error);
}

// Whether the first `length` letters of the name, which end in a dot, are a numbered layer that is read, or a module
// whose weight is.
static bool is_layer_in_use(const Weights *weights, const char *name, int length) {
    const TensorIndex *index = &weights->files->index;
    OWNED_TEXT char *layer = must_format("%.*s", length, name), *weight = must_format("%sweight", layer);
    bool is_numbered = matches("*.+([0-9]).", layer);
    for (int i = 0; i < index->count; i++) {
        const char *other = index->tensors[i].name;
        if (weights->used[i] && (is_numbered ? text_starts_with(other, layer) : strcmp(other, weight) == 0))
            return true;
    }
    return false;
}

static bool lies_in_used_layer(const Weights *weights, const char *name) {
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
        if (is_layer_in_use(weights, name, (int)(dot - name) + 1)) return true;
    return false;
}

// The tensors of a role that the model cannot play are unread, and that is no fault.
static bool plays_every_role(const Model *model) {
    for (int role = 0; role < ROLE_COUNT; role++)
        if (model_lacks(model, role)) return false;
    return true;
}

bool unread_check_places(const Model *model, const Weights *weights, Error *error) {
    const TensorIndex *index = &model->files->index;
    bool reads_base = false, is_whole = plays_every_role(model);
    for (int i = 0; i < index->count; i++) reads_base |= weights->used[i] && !index->tensors[i].is_tuned;
    for (int i = 0; i < index->count; i++) {
        const StoredTensor *tensor = &index->tensors[i];
        if (!is_unread(weights, i) || (tensor->is_inherited && !tensor->is_tuned)) continue;
        if ((tensor->is_tuned && reads_base && is_whole) || lies_in_used_layer(weights, tensor->name))
            return refuse_unread(model, weights, tensor,
                                 "rename it if it is one of those, or remove it if it takes no part in results", error);
    }
    return true;
}
