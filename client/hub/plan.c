#include "client/hub/plan.h"

#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "client/hub/fetch.h"
#include "client/hub/ledger.h"
#include "client/hub/selection.h"
#include "client/hub/staging.h"
#include "client/models/install.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "proto/wire/message.h"

enum { MAX_INDEX_BYTES = 16 << 20 };

static Source *open_source(Plan *plan, PullContext *context, const char *name, const char *revision, const char *folder,
                           Error *error) {
    Source *source = &plan->sources[plan->source_count++];
    source->folder = folder;
    source->lock = -1;
    if (!repository_open(&source->repository, &context->hub, name, revision, error)) return NULL;
    source->staged = must_format("%s/.files/%s/%s", context->staging, name, source->repository.commit);
    return source;
}

bool plan_open(Plan *plan, PullContext *context, Error *error) {
    const Source *own = open_source(plan, context, plan->spec.repository, plan->spec.revision, "", error);
    if (!own) return false;
    pull_spec_choose_weights(&plan->spec, &own->repository);
    plan->dry_run_folder = path_from(context->staging, own->repository.name);
    return true;
}

void plan_release(Plan *plan) {
    for (Source *source = plan->sources; source < plan->sources + plan->source_count; source++) {
        repository_release(&source->repository);
        free(source->staged);
        if (source->lock >= 0) close(source->lock);
        string_list_clear(&source->paths);
    }
    pull_spec_release(&plan->spec);
    free(plan->dry_run_folder);
    free(plan->weight_set);
}

const char *plan_licence(const Plan *plan) {
    return plan->spec.known ? plan->spec.known->licence : plan->sources[0].repository.licence;
}

static bool read_shards(StringList *shards, const Source *source, PullContext *context, const char *folder,
                        const char *index, Error *error) {
    if (!staging_add(&context->hub, &source->repository, source->staged, index, context->is_quiet, error)) return false;
    size_t size;
    OWNED_TEXT char *path = path_from(source->staged, index), *text = file_read(path, MAX_INDEX_BYTES, &size, error);
    OWNED_TEXT char *name = must_format("%s of %s", index, source->repository.name);
    OWNED_JSON cJSON *content = text ? json_parse_object(text, size, name, error) : NULL;
    return content && select_shards(shards, &source->repository, folder, index, content, error);
}

// Selects a folder's weights and small files. Only the top level must have weights.
static bool choose_folder(Source *source, PullContext *context, const char *folder, Error *error) {
    const Repository *repository = &source->repository;
    OWNED_TEXT char *index = selection_find_index(repository, folder);
    OWNED_STRINGS StringList weights = {0};
    bool is_selected = index ? read_shards(&weights, source, context, folder, index, error)
                             : select_weights(&weights, repository, folder, error);
    if (!is_selected) return false;
    if (weights.count == 0)
        return *folder || refuse(error, "%s has no safetensors or torch.save file at its top level", repository->name);
    select_small_files(&source->paths, repository, folder);
    if (index) string_list_add_unique(&source->paths, index);
    for (int i = 0; i < weights.count; i++) string_list_add_unique(&source->paths, weights.items[i]);
    return true;
}

static bool choose_own_files(Source *source, PullContext *context, const char *files, Error *error) {
    const Repository *repository = &source->repository;
    if (files) {
        select_small_files(&source->paths, repository, "");
        if (!select_by_patterns(&source->paths, repository, files, error)) return false;
    } else if (!choose_folder(source, context, "", error)) {
        return false;
    }
    select_autoencoder(&source->paths, repository);
    for (const Component *component = COMPONENTS; component < COMPONENTS + COMPONENT_COUNT; component++)
        if (*component->folder && !choose_folder(source, context, component->folder, error)) return false;
    return true;
}

static void announce(const Source *source, const char *licence) {
    fprintf(stderr, "%s, licence: %s\n", source->repository.name,
            licence ? licence : "not stated; see the repository's page");
}

static bool stage(const Source *source, PullContext *context, Error *error) {
    if (!fetch_check_room(&source->repository, &source->paths, &context->needed, error)) return false;
    for (int i = 0; i < source->paths.count; i++)
        if (!staging_add(&context->hub, &source->repository, source->staged, source->paths.items[i], context->is_quiet,
                         error))
            return false;
    return true;
}

static bool add_component(Plan *plan, PullContext *context, const Component *component, Error *error) {
    Source *source = open_source(plan, context, component->repository, "main", component->folder, error);
    if (!source) return false;
    const CatalogueEntry *known = catalogue_in_repository(component->repository);
    announce(source, known ? known->licence : source->repository.licence);
    bool is_selected = component->file ? select_by_patterns(&source->paths, &source->repository, component->file, error)
                                       : choose_folder(source, context, "", error);
    return is_selected && stage(source, context, error);
}

static StringMap links_of(const Plan *plan, bool to_staged) {
    StringMap links = {0};
    for (const Source *source = plan->sources; source < plan->sources + plan->source_count; source++) {
        for (int i = 0; i < source->paths.count; i++) {
            const char *path = source->paths.items[i];
            OWNED_TEXT char *name = must_format("%s%s", source->folder, path);
            OWNED_TEXT char *target =
                to_staged ? path_from(source->staged, path) : repository_snapshot(&source->repository, path);
            string_map_set(&links, name, target);
        }
    }
    return links;
}

// Takes the repository's own latent.json out of the links and returns its contents. Its `base` is dropped, because a
// download must not point at other files on this machine.
static cJSON *take_settings(const Plan *plan, StringMap *links, const char *base, Error *error) {
    size_t size;
    const char *path = string_map_get(links, MODEL_SETTINGS_FILE);
    OWNED_TEXT char *name = must_format(MODEL_SETTINGS_FILE " of %s", plan->spec.repository);
    OWNED_TEXT char *text = path ? file_read(path, MAX_SETTINGS_BYTES, &size, error) : NULL;
    cJSON *settings = text ? json_parse_object(text, size, name, error) : cJSON_CreateObject();
    if (cJSON_GetObjectItem(settings, "base") && !base)
        refuse(error, "%s names a base; install that model, and give it with --base", name);
    while (cJSON_GetObjectItem(settings, "base")) cJSON_DeleteItemFromObject(settings, "base");
    if (settings) json_set_text(settings, "base", base);
    if (settings) json_set_text(settings, "weight_set", plan->weight_set);
    string_map_remove(links, MODEL_SETTINGS_FILE);
    string_map_remove(links, MODEL_ORIGIN_FILE);
    if (links->keys.count == 0) refuse(error, "--files names no weights");
    return settings;
}

static cJSON *describe_staged(const Plan *plan, const char *base, Error *error) {
    OWNED_STRING_MAP StringMap links = links_of(plan, true);
    OWNED_JSON cJSON *settings = take_settings(plan, &links, base, error);
    OWNED_JSON cJSON *origin = cJSON_CreateObject();
    return error->kind ? NULL
                       : install_dry_run(plan->dry_run_folder,
                                         &(Installation){plan->spec.name, &links, settings, .origin = origin}, error);
}

static bool lacks_component(const cJSON *description, const Component *component) {
    const cJSON *unavailable = json_get(description, "unavailable"), *reason;
    cJSON_ArrayForEach (reason, unavailable)
        if (cJSON_IsString(reason) && strstr(reason->valuestring, component->missing_text)) return true;
    return strstr(json_text(description, "error", ""), component->missing_text) != NULL;
}

// Reports the worker's error, if there is one. Stripping the staging folder makes its paths read as ORG/REPO/FILE.
static bool check_description(const Plan *plan, const PullContext *context, const cJSON *description, Error *error) {
    Error problem = {0};
    if (!error_from_json(description, &problem)) return true;
    OWNED_TEXT char *staging = must_format("%s/", context->staging), *text = text_replace(problem.text, staging, "");
    error_set(error, problem.kind, "%s was not installed: %s", plan->spec.name, text);
    return false;
}

bool plan_check(Plan *plan, PullContext *context, const char *base, Error *error) {
    Source *own = &plan->sources[0];
    announce(own, plan_licence(plan));
    if (!choose_own_files(own, context, plan->spec.files, error) || !stage(own, context, error)) return false;
    OWNED_JSON cJSON *description = describe_staged(plan, base, error);
    for (const Component *component = COMPONENTS; description && component < COMPONENTS + COMPONENT_COUNT;
         component++) {
        if (!lacks_component(description, component)) continue;
        json_free(&description);
        if (add_component(plan, context, component, error)) description = describe_staged(plan, base, error);
    }
    return description && check_description(plan, context, description, error);
}

// A cache that is read-only cannot be locked, and has nothing freed from it either.
bool plan_cache_staged(Plan *plan, const char *models_folder, Error *error) {
    for (Source *source = plan->sources; source < plan->sources + plan->source_count; source++) {
        source->lock = ledger_lock(source->repository.cache, LOCK_SH);
        ledger_add_models_folder(source->repository.cache, models_folder);
        if (!staging_cache(&source->repository, source->staged, &source->paths, error)) return false;
    }
    return true;
}

bool plan_fetch(const Plan *plan, PullContext *context, const char *base, StringMap *links, cJSON **settings,
                Error *error) {
    for (const Source *source = plan->sources; source < plan->sources + plan->source_count; source++)
        if (!fetch_files(&context->hub, &source->repository, &source->paths, context->is_quiet, error) ||
            !repository_write_ref(&source->repository, error))
            return false;
    *links = links_of(plan, false);
    *settings = take_settings(plan, links, base, error);
    return error->kind == ERROR_NONE;
}
