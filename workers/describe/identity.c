#include "workers/describe/identity.h"

#include <string.h>

#include "proto/settings/sources.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"

enum { MAX_SETUP_BYTES = 1 << 30, SHORT_DIGITS = 32 };

static char *shortened(Digest digest) {
    return must_format("%.*s", SHORT_DIGITS, digest.hex);
}

static bool add_if_in_memory(MappedFile *file, void *digester) {
    if (file->is_in_memory) digester_add(digester, weight_file_digest(file).hex, SHORT_DIGITS);
    return true;
}

char *revision_of(WeightFiles *weights) {
    OWNED_JSON cJSON *files = sources_files(weights->sources);
    OWNED_TEXT char *text = cJSON_PrintUnformatted(files);
    Digester digester = digester_new();
    digester_add(&digester, text, strlen(text));
    weight_files_each_file(weights, add_if_in_memory, &digester);
    return shortened(digester_result(digester));
}

bool check_sources(const WeightFiles *weights, Error *error) {
    OWNED_JSON cJSON *files = sources_files(weights->sources);
    const char *changed = sources_find_changed(files);
    return !changed || fault(error, CHANGED_WHILE_READ, changed);
}

// A file that cannot be read is reported by whatever needs it.
static void add_setup_files(Digester *digester, const char *folder) {
    OWNED_JSON cJSON *names = folder_list(folder, "@(" SETUP_FILES ")", &(Error){0});
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        struct stat status;
        size_t size;
        OWNED_TEXT char *bytes = stat(path, &status) == 0 && S_ISREG(status.st_mode)
                                     ? file_read(path, MAX_SETUP_BYTES, &size, &(Error){0})
                                     : NULL;
        if (!bytes) continue;
        XXH128_canonical_t hash;
        XXH128_canonicalFromHash(&hash, XXH3_128bits(bytes, size));
        digester_add(digester, name->valuestring, strlen(name->valuestring) + 1);
        digester_add(digester, &hash, sizeof hash);
    }
}

static char *hash_setup(const Model *model) {
    Digester digester = digester_new();
    for (; model; model = model->base) {
        add_setup_files(&digester, model->files->folder);
        for (int i = 0; i < MAX_COMPANIONS && model->companions[i]; i++)
            add_setup_files(&digester, model->companions[i]->folder);
    }
    return shortened(digester_result(digester));
}

bool model_identify(const Model *model, HashWatcher watcher, cJSON *identity, Error *error) {
    OWNED_TEXT char *fingerprint = weight_files_fingerprint(model->files, watcher, error);
    if (!fingerprint) return false;
    OWNED_TEXT char *sampled = weight_files_sampled_fingerprint(model->files);
    OWNED_TEXT char *setup = hash_setup(model), *revision = revision_of(model->files);
    if (!check_sources(model->files, error)) return false;
    json_set_text(identity, "fingerprint", fingerprint);
    json_set_text(identity, "sampled_fingerprint", sampled);
    json_set_text(identity, "setup", setup);
    json_set_text(identity, "revision", revision);
    if (weight_files_any_in_memory(model->files)) cJSON_AddTrueToObject(identity, "in_memory");
    return true;
}

bool adapter_identify(const AdapterFile *adapter, HashWatcher watcher, cJSON *identity, Error *error) {
    OWNED_TEXT char *fingerprint = adapter_file_fingerprint(adapter, watcher, error);
    OWNED_TEXT char *revision = revision_of(adapter->files);
    if (!fingerprint || !check_sources(adapter->files, error)) return false;
    json_set_text(identity, "fingerprint", fingerprint);
    json_set_text(identity, "revision", revision);
    if (weight_files_any_in_memory(adapter->files)) cJSON_AddTrueToObject(identity, "in_memory");
    return true;
}
