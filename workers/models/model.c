#include "workers/models/model.h"

#include <assert.h>
#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "proto/settings/model_settings.h"
#include "proto/settings/sources.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "workers/formats/tokenizer/vocabulary.h"
#include "workers/formats/weights/fp8.h"
#include "workers/formats/weights/quantised.h"
#include "workers/models/attributes.h"
#include "workers/models/own_adapter.h"
#include "workers/models/registry.h"

enum { MAX_BASES = 8 };

// A change inside a subfolder, or at a broken link's target, does not change the time of the folder that holds it.
static bool is_folder_or_broken_link(const struct dirent *entry, const char *path) {
    struct stat status;
    return entry->d_type != DT_REG && (stat(path, &status) != 0 || S_ISDIR(status.st_mode));
}

// Records all that opening a model may look at, except its weight files, which record themselves.
static void record_sources(cJSON *sources, const char *path) {
    if (!sources) return;
    sources_add(sources, path);
    OWNED_TEXT char *folder = nearest_folder(path);
    sources_add(sources, folder);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort); // opening the weight files reports a failure
    for (int i = 0; i < count; free(entries[i++])) {
        const char *name = entries[i]->d_name;
        OWNED_TEXT char *entry = path_from(folder, name);
        if (*name != '.' &&
            (fnmatch("@(*.index.json|" MODEL_SETTINGS_FILE "|" SETUP_FILES ")", name, FNM_EXTMATCH) == 0 ||
             is_folder_or_broken_link(entries[i], entry)))
            sources_add(sources, entry);
    }
    free(entries);
}

// A fine-tune may hold too few tensors to be known by, and is then of its base's family.
static bool recognise(Model *model, Error *error) {
    OWNED_TEXT char *names = NULL;
    for (int i = 0; (model->family = family_at(i)); i++) {
        if (model->family->recognises(model->files)) return true;
        text_list_add(&names, model->family->name);
    }
    if (model->base) model->family = model->base->family;
    const TensorIndex *index = &model->files->index;
    return model->family ||
           refuse(error, "the tensors in %s, such as %.200s, are not those of a known model family (%s)",
                  model->files->path, index->count ? index->tensors[index->count / 2].name : "none", names);
}

static bool gather_tensors(Model *model, Error *error) {
    if (!model->files->listing &&
        !fp8_attach_scales(model->files, json_get(model->config, "quantization_config"), error))
        return false;
    PrefixRule *rule = model->family->prefix_for;
    if (rule) weight_files_add_prefixes(model->files, rule);
    if (model->base && rule) weight_files_add_prefixes(model->base->files, rule);
    TensorIndex *index = &model->files->index;
    for (int i = 0; i < index->count; i++) index->tensors[i].is_tuned = model->base != NULL;
    if (model->base) weight_files_inherit(model->files, model->base->files);
    return !model->family->find_companions || model->family->find_companions(model, error);
}

bool model_add_companion(Model *model, const char *path, PrefixRule *rule, Error *error) {
    WeightFiles **companion = model->companions;
    while (*companion) companion++;
    assert(companion < model->companions + MAX_COMPANIONS);
    record_sources(model->files->sources, path);
    *companion = weight_files_open(path, NULL, model->files->sources, error);
    if (!*companion || !fp8_attach_scales(*companion, NULL, error)) return false;
    weight_files_add_prefixes(*companion, rule);
    weight_files_inherit(model->files, *companion);
    return true;
}

static bool find_other_files(Model *model, Error *error) {
    const char *folder = model->files->folder;
    model->tokenizer_folder =
        model->base && !vocabulary_exists(folder, &(Error){0}) ? model->base->tokenizer_folder : folder;
    model->config_path = path_from(folder, model->family->config_file ? model->family->config_file : "config.json");
    if (model->base && !file_exists(model->config_path)) {
        free(model->config_path);
        model->config_path = must_copy(model->base->config_path);
    }
    if (!file_exists(model->config_path)) return true;
    model->config = json_read_object(model->config_path, MAX_CONFIG_BYTES, error);
    return model->config != NULL;
}

static bool mark_quantised(Model *model, Error *error) {
    return model->files->listing ||
           quantised_mark(&model->files->index, json_get(model->config, "quantization"), model->config_path, error);
}

static bool ties_output_layer(const cJSON *config) {
    const cJSON *language = json_get(config, json_get(config, "llm") ? "llm" : "text_config");
    return json_flag(json_get(config, "tie_word_embeddings") ? config : language, "tie_word_embeddings");
}

// Binding reports most absent tensors. It would not miss an output layer, for which it takes the embeddings, nor a
// tensor that the base supplies.
static bool check_tied(const Model *model, Error *error) {
    const WeightFiles *files = model->files;
    const cJSON *name;
    cJSON_ArrayForEach (name, files->tied) {
        bool is_output = fnmatch("?(*.)lm_head.weight", name->valuestring, FNM_EXTMATCH) == 0;
        if (is_output ? !ties_output_layer(model->config) : tensor_index_find(&files->index, name->valuestring) != NULL)
            return refuse(error,
                          "the shards in %s lack tensor %s, which their index names; the checkpoint is incomplete",
                          files->path, name->valuestring);
    }
    return true;
}

static Model *open_model(const char *path, cJSON *sources, int depth, Error *error);

static bool open_base(Model *model, int depth, Error *error) {
    const char *base = json_text(model->settings, "base", NULL);
    if (!base) return true;
    if (depth == MAX_BASES)
        return refuse(error, "%s: its bases go round in a circle, or more than %d deep", model->settings_path,
                      MAX_BASES);
    OWNED_TEXT char *given = path_from(model->files->folder, base);
    sources_add(model->files->sources, given);
    OWNED_TEXT char *path = model_real_path(given, error);
    model->base = path ? open_model(path, model->files->sources, depth + 1, error) : NULL;
    if (model->base && model->base->files->listing) refuse(error, "%s is only a listing of tensors", path);
    OWNED_TEXT char *context = must_format("the base of %s", model->files->path);
    if (error->kind != ERROR_NONE && depth == 0) error_prefix(error, context);
    return error->kind == ERROR_NONE;
}

// Reads its settings and the headers of its own weight files, which stay NULL after a failure.
static Model *begin_opening(const char *path, cJSON *sources, Error *error) {
    Model *model = must_alloc(sizeof *model);
    record_sources(sources, path);
    model->settings_path = model_settings_path(path);
    model->settings = model_settings_read(path, error);
    if (model->settings)
        model->files = weight_files_open_set(path, json_get(model->settings, "weights"),
                                             json_text(model->settings, "weight_set", NULL), sources, error);
    return model;
}

static Model *finish_opening(Model *model, int depth, Error *error) {
    if (!model->files || !open_base(model, depth, error) || !own_adapter_adopt(model, error) ||
        !attributes_choose(model, error) || !weight_sets_check(&model->files->sets, model->files->path, error) ||
        !recognise(model, error) || !find_other_files(model, error) || !gather_tensors(model, error) ||
        !check_tied(model, error) || !mark_quantised(model, error))
        model_close(&model);
    return model;
}

static Model *open_model(const char *path, cJSON *sources, int depth, Error *error) {
    return finish_opening(begin_opening(path, sources, error), depth, error);
}

Model *model_open(const char *path, Error *error) {
    return open_model(path, NULL, 0, error);
}

Model *model_open_with_sources(const char *path, cJSON *sources, Error *error) {
    return open_model(path, sources, 0, error);
}

Model *model_open_unless_adapter(const char *path, cJSON *sources, Error *error) {
    Model *model = begin_opening(path, sources, error);
    if (!model->files || json_get(model->settings, "base") || !adapter_stands_alone(model->files))
        return finish_opening(model, 0, error);
    model_close(&model);
    return NULL;
}

void model_close(Model **model) {
    if (!*model) return;
    weight_files_close(&(*model)->files);
    adapter_file_close(&(*model)->adapter);
    for (int i = 0; i < MAX_COMPANIONS; i++) weight_files_close(&(*model)->companions[i]);
    model_close(&(*model)->base);
    cJSON_Delete((*model)->config);
    cJSON_Delete((*model)->settings);
    free((*model)->config_path);
    free((*model)->settings_path);
    free(*model);
    *model = NULL;
}

const char *model_lacks(const Model *model, Role role) {
    return model->family->lacks ? model->family->lacks(model, role) : NULL;
}
