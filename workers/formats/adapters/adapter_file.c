#include "workers/formats/adapters/adapter_file.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "proto/settings/model_settings.h"
#include "proto/settings/sources.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"

enum { MAX_LORA_RANK = 4096, FINGERPRINT_DIGITS = 32 };

// What PEFT puts before the names of the model that it wraps, which may be a part of a larger one.
#define PEFT_ROOT "base_model.model."

// A word among the parts of a tensor's name, and the kind of adapter that it shows.
static const struct {
    const char *words, *kind;
} OTHER_KINDS[] = {
    {"lora_magnitude_vector|dora", "DoRA"},
    {"lora_E", "AdaLoRA"},
    {"lora_down|lora_up|lora.down|lora.up", "LoRA in kohya's or an old diffusers' format"},
    {"hada", "LoHa"},
    {"lokr", "LoKr"},
    {"vera", "VeRA"},
    {"oft|boft", "OFT"},
    {"ia3", "IA3"},
    {"prompt_embeddings|prompt_encoder", "prompt tuning"},
    {"trainable_tokens_delta", "trainable tokens"},
    {"adapter|adapters", "a bottleneck adapter"},
    {"lora", "LoRA in another format than PEFT's"},
};

static bool has_word(const char *name, const char *words) {
    OWNED_TEXT char *pattern = must_format("?(*[._])@(%s)?([._]*)", words);
    return fnmatch(pattern, name, FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}

static const char *other_kind(const char *name) {
    for (int i = 0; i < COUNT_OF(OTHER_KINDS); i++)
        if (has_word(name, OTHER_KINDS[i].words)) return OTHER_KINDS[i].kind;
    return NULL;
}

bool is_adapter_tensor(const char *name) {
    return other_kind(name) != NULL;
}

static bool has_tensor(const WeightFiles *files, const char *part) {
    for (int i = 0; i < files->index.count; i++)
        if (strstr(files->index.tensors[i].name, part)) return true;
    return false;
}

static bool has_peft_file(const WeightFiles *files) {
    for (int i = 0; i < files->file_count; i++)
        if (fnmatch(ADAPTER_WEIGHT_FILES, basename(files->files[i].path), FNM_EXTMATCH) == 0) return true;
    return false;
}

// PEFT's file beside a model's says nothing of whether it has been merged into that.
bool is_unmerged(const WeightFiles *files) {
    OWNED_TEXT char *config = path_from(files->folder, PEFT_CONFIG_FILE);
    return file_exists(config) && (has_peft_file(files) ? files->file_count == 1 : has_tensor(files, ".lora_"));
}

// A name of the form MODULE.lora_A[.ADAPTER].weight or MODULE.lora_embedding_A[.ADAPTER], or the same with B.
typedef struct {
    int module_length; // 0 for any other name
    int letter_at;
    bool is_embedding;
} MatrixName;

static MatrixName parse_matrix_name(const char *name) {
    const char *word = strstr(name, ".lora_");
    if (!word) return (MatrixName){0};
    bool is_embedding = fnmatch(".lora_embedding_[AB]?(.+([!.]))", word, FNM_EXTMATCH) == 0;
    if (!is_embedding && fnmatch(".lora_[AB]?(.+([!.])).weight", word, FNM_EXTMATCH) != 0) return (MatrixName){0};
    int length = (int)(word - name);
    return (MatrixName){length, length + (int)strlen(is_embedding ? ".lora_embedding_" : ".lora_"), is_embedding};
}

bool peft_is_spare(const char *name) {
    return fnmatch("*.@(original_module.*|modules_to_save.+([!.]))", name, FNM_EXTMATCH) == 0;
}

char *peft_unwrapped(const char *name) {
    OWNED_TEXT char *dotted = must_format(".%s", name), *rootless = text_replace(dotted, "." PEFT_ROOT, ".");
    OWNED_TEXT char *plain = text_replace(rootless, ".base_layer.", ".");
    char *copy = strstr(plain, ".modules_to_save.");
    const char *rest = copy ? strchr(copy + strlen(".modules_to_save."), '.') : NULL;
    if (rest) memmove(copy, rest, strlen(rest) + 1);
    return must_copy(plain + 1);
}

static bool check_pair(const StoredTensor *a, const StoredTensor *b, Error *error) {
    int rank = a->shape.sizes[0];
    if (!dtype_is_float(a->type) || !dtype_is_float(b->type))
        return refuse(error, "%s: tensors %.200s and its B are %s and %s; convert them to BF16, F16 or F32", a->file,
                      a->name, a->type_name, b->type_name);
    if (a->shape.rank >= 2 && b->shape.rank == a->shape.rank && rank >= 1 && rank <= MAX_LORA_RANK &&
        b->shape.sizes[1] == rank && shape_count(b->shape) == (size_t)rank * b->shape.sizes[0])
        return true;
    OWNED_TEXT char *a_shape = shape_text(a->shape), *b_shape = shape_text(b->shape);
    return refuse(
        error,
        "%s: tensor %.200s has shape %s and its B has %s, which are no LoRA pair of rank 1 to %d; if training "
        "sharded them, gather them before saving",
        a->file, a->name, a_shape, b_shape, MAX_LORA_RANK);
}

// Each pair is added when its A comes.
static bool add_pair(AdapterFile *adapter, const StoredTensor *tensor, MatrixName name, Error *error) {
    bool is_a = tensor->name[name.letter_at] == 'A';
    OWNED_TEXT char *other_name = must_copy(tensor->name);
    other_name[name.letter_at] = is_a ? 'B' : 'A';
    const StoredTensor *other = tensor_index_find(&adapter->files->index, other_name);
    if (!other) return refuse(error, "%s lacks tensor %.200s; the adapter is incomplete", tensor->file, other_name);
    if (!is_a) return true;
    if (!check_pair(tensor, other, error)) return false;
    OWNED_TEXT char *module = must_format("%.*s", name.module_length, tensor->name);
    OWNED_TEXT char *weight = must_format("%s.weight", module);
    AdapterEntry *entry = &adapter->entries[adapter->count++];
    *entry = (AdapterEntry){peft_unwrapped(weight), tensor, other, .is_embedding = name.is_embedding};
    adapter->pair_count++;
    const char *root = strstr(module, PEFT_ROOT);
    return peft_config_scale(adapter->config, root ? root + strlen(PEFT_ROOT) : module, tensor->shape.sizes[0],
                             &entry->scale, error);
}

// The rest of a matrix's name after its letter, which holds the name of its adapter if the model had not been saved by
// PEFT.
static bool check_one_adapter(const AdapterFile *adapter, Error *error) {
    OWNED_JSON cJSON *names = cJSON_CreateObject();
    for (int i = 0; i < adapter->pair_count; i++) {
        const char *whole = adapter->entries[i].a->name, *rest = whole + parse_matrix_name(whole).letter_at + 1;
        if (!*rest || strcmp(rest, ".weight") == 0) continue;
        OWNED_TEXT char *name = must_format("%.*s", (int)strcspn(rest + 1, "."), rest + 1);
        json_set(names, name, cJSON_CreateTrue());
        if (cJSON_GetArraySize(names) == 1) continue;
        OWNED_TEXT char *list = json_join(names);
        return refuse(error, "%s holds several adapters (%.200s); save the one you want with PEFT's save_pretrained()",
                      adapter->files->path, list);
    }
    return true;
}

static void add_saved(AdapterFile *adapter, const StoredTensor *tensor) {
    if (peft_is_spare(tensor->name)) return;
    char *target = peft_unwrapped(tensor->name);
    bool is_copy = strstr(tensor->name, ".modules_to_save.") || peft_config_saves(adapter->config, target);
    adapter->entries[adapter->count++] = (AdapterEntry){target, .saved = tensor, .is_module_copy = is_copy};
}

static bool check_kind(const WeightFiles *files, Error *error) {
    bool has_pair = false;
    for (int i = 0; i < files->index.count; i++) {
        const StoredTensor *tensor = &files->index.tensors[i];
        bool is_matrix = parse_matrix_name(tensor->name).module_length > 0;
        const char *kind = is_matrix ? NULL : other_kind(tensor->name);
        if (kind)
            return refuse(error,
                          "%s: tensor %.200s is of %s, which is not supported; merge the adapter into its base, and "
                          "use the merged model",
                          tensor->file, tensor->name, kind);
        has_pair |= is_matrix;
    }
    return has_pair ||
           refuse(error, "%s holds no LoRA tensors, such as lora_A; if it is a model, give it as --model", files->path);
}

// The scale cannot be told from the tensors, and a guess would give a wrong result.
static bool read_config(AdapterFile *adapter, Error *error) {
    OWNED_TEXT char *path = path_from(adapter->files->folder, PEFT_CONFIG_FILE);
    sources_add(adapter->files->sources, path);
    if (file_exists(path)) adapter->config = peft_config_read(path, error);
    return error->kind == ERROR_NONE && check_kind(adapter->files, error) &&
           (adapter->config ||
            refuse(error,
                   "%s does not say how its LoRA is scaled; write %s as it was trained, such as {\"lora_alpha\": 32}, "
                   "with use_rslora if it had that",
                   adapter->files->path, path));
}

static bool read_entries(AdapterFile *adapter, Error *error) {
    const WeightFiles *files = adapter->files;
    const TensorIndex *index = &files->index;
    adapter->entries = must_alloc(sizeof(AdapterEntry) * index->count);
    if (files->listing) return refuse(error, "%s is only a listing of tensors", files->path);
    if (!read_config(adapter, error)) return false;
    for (int i = 0; i < index->count; i++) {
        MatrixName name = parse_matrix_name(index->tensors[i].name);
        if (name.module_length && !add_pair(adapter, &index->tensors[i], name, error)) return false;
    }
    for (int i = 0; i < index->count; i++)
        if (!parse_matrix_name(index->tensors[i].name).module_length) add_saved(adapter, &index->tensors[i]);
    return check_one_adapter(adapter, error);
}

// A trainer's folder may hold its optimiser's state, and the whole model, beside the adapter.
static cJSON *choose_files(const char *path) {
    OWNED_JSON cJSON *names = folder_exists(path) ? folder_list(path, ADAPTER_WEIGHT_FILES, &(Error){0}) : NULL;
    if (cJSON_GetArraySize(names) > 1) cJSON_DeleteItemFromArray(names, 0); // safetensors comes last, and is preferred
    return cJSON_GetArraySize(names) > 0 ? json_move(&names) : NULL;
}

// `latent models add` writes its choice of files and of weights into the folder's settings.
static WeightFiles *open_files(const char *path, const cJSON *settings, cJSON *sources, Error *error) {
    const cJSON *chosen = json_get(settings, "weights");
    OWNED_JSON cJSON *usual = chosen ? NULL : choose_files(path);
    return weight_files_open_set(path, chosen ? chosen : usual, json_text(settings, "weight_set", NULL), sources,
                                 error);
}

// A job names an adapter in one word, with no room to say which set was taken.
static bool check_set(const WeightFiles *files, Error *error) {
    OWNED_TEXT char *used = json_join(files->sets.used), *others = json_join(files->sets.others);
    return weight_sets_check(&files->sets, files->path, error) &&
           (!files->sets.is_defaulted ||
            refuse(error,
                   "%s holds several sets of weights (%.200s, %.200s); choose with `latent models add NAME "
                   "FILE " PEFT_CONFIG_FILE " --weights SET`, and use that name",
                   files->path, used, others));
}

bool adapter_file_open(AdapterFile *adapter, const char *path, cJSON *sources, Error *error) {
    *adapter = (AdapterFile){0};
    sources_add(sources, path);
    OWNED_TEXT char *settings_path = model_settings_path(path);
    sources_add(sources, settings_path);
    adapter->settings = model_settings_read(path, error);
    if (adapter->settings) adapter->files = open_files(path, adapter->settings, sources, error);
    return adapter->files && check_set(adapter->files, error) && read_entries(adapter, error);
}

// Only the frozen copies of its wrapped layers show that a checkpoint is a whole model. PEFT's own file may have some.
bool adapter_stands_alone(const WeightFiles *files) {
    return is_unmerged(files) && (has_peft_file(files) || !has_tensor(files, ".base_layer."));
}

static void keep_first(AdapterFile *adapter, int count) {
    while (adapter->count > count) free(adapter->entries[--adapter->count].target);
}

void adapter_file_keep_pairs(AdapterFile *adapter) {
    keep_first(adapter, adapter->pair_count);
}

void adapter_file_close(AdapterFile *adapter) {
    keep_first(adapter, 0);
    free(adapter->entries);
    peft_config_free(&adapter->config);
    cJSON_Delete(adapter->settings);
    weight_files_close(&adapter->files);
    *adapter = (AdapterFile){0};
}

char *adapter_file_fingerprint(const AdapterFile *adapter, HashWatcher watcher, Error *error) {
    OWNED_TEXT char *tensors = weight_files_fingerprint(adapter->files, watcher, error);
    if (!tensors) return NULL;
    Digester digester = digester_new();
    digester_add(&digester, tensors, strlen(tensors));
    for (const AdapterEntry *entry = adapter->entries; entry < adapter->entries + adapter->count; entry++) {
        digester_add(&digester, &entry->scale, sizeof entry->scale);
        digester_add(&digester, &entry->is_module_copy, sizeof entry->is_module_copy);
    }
    return must_format("%.*s", FINGERPRINT_DIGITS, digester_result(digester).hex);
}
