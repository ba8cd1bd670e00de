#include "client/output/batch/manifest.h"

#include <stdlib.h>
#include <string.h>

#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/text.h"

Manifest manifest_new(const char *batch, int rows, int samples) {
    return (Manifest){must_copy(batch), rows, samples, .is_listed = must_alloc((size_t)rows * samples + 1)};
}

void manifest_release(Manifest *manifest) {
    free(manifest->batch);
    free(manifest->is_listed);
    buffer_clear(&manifest->lines);
}

// The job's entry in `is_listed`, or NULL for a job of another batch.
static bool *listed_flag(const Manifest *manifest, const cJSON *job) {
    int row = json_int(job, "row", -1), sample = json_int(job, "sample", -1);
    bool is_ours = json_text_is(job, "batch", manifest->batch) && row >= 0 && row < manifest->rows && sample >= 0 &&
                   sample < manifest->samples;
    return is_ours ? &manifest->is_listed[row * manifest->samples + sample] : NULL;
}

static bool add_line(Buffer *lines, const char *line, Error *error) {
    return buffer_append(lines, line, strlen(line), error) && buffer_append(lines, "\n", 1, error);
}

static void set_file_name(cJSON *entry, const char *key, const char *name) {
    OWNED_TEXT char *valid_name = name ? utf8_repair(name, strlen(name), NULL) : NULL;
    json_set_text(entry, key, valid_name);
}

// A row that is JSON keeps its spelling. Another client may have kept any text with a row.
static void set_source(cJSON *entry, const char *source) {
    OWNED_JSON cJSON *parsed = cJSON_ParseWithOpts(source, NULL, true);
    json_set(entry, "source",
             parsed && !strpbrk(source, "\r\n") ? cJSON_CreateRaw(source) : cJSON_CreateString(source));
}

bool manifest_add(Manifest *manifest, const cJSON *job, SavedFiles saved, Error *error) {
    static const char *const copied[] = {"batch", "row",         "sample",     "id",      "state",
                                         "seed",  "prompt",      "error",      "notices", "source_row",
                                         "sweep", "logprob_sum", "token_count"};
    OWNED_JSON cJSON *entry = cJSON_CreateObject();
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(entry, copied[i], json_get(job, copied[i]));
    set_file_name(entry, "file", saved.file);
    json_set_text(entry, "sha256", saved.sha256);
    set_file_name(entry, "tensors", saved.tensors);
    json_merge(entry, json_get(job, "record"));
    if (json_text(job, "source", NULL)) set_source(entry, json_text(job, "source", NULL));
    bool *is_listed = listed_flag(manifest, job);
    if (is_listed) *is_listed = true;
    OWNED_TEXT char *line = cJSON_PrintUnformatted(entry);
    return add_line(&manifest->lines, line, error);
}

static bool keep_old_lines(Manifest *manifest, const char *path, Buffer *kept, bool may_replace_any, Error *error) {
    size_t size;
    OWNED_TEXT char *old = file_read(path, (size_t)1 << 32, &size, error);
    for (char *rest = old, *line; old && (line = strtok_r(rest, "\r\n", &rest));) {
        OWNED_JSON cJSON *entry = cJSON_Parse(line);
        bool is_ours = json_get(entry, "batch") && json_get(entry, "sample");
        if (!is_ours && !may_replace_any)
            return refuse(error, "%s is not one that latent wrote; move it, or give --force", path);
        const bool *is_listed = listed_flag(manifest, entry);
        if (!is_ours || (is_listed && (*is_listed || !json_get(entry, "file")))) continue;
        if (is_listed) manifest->kept_count++;
        if (!add_line(kept, line, error)) return false;
    }
    return old != NULL;
}

bool manifest_save(Manifest *manifest, const char *folder, bool may_replace_any, Error *error) {
    OWNED_TEXT char *path = path_from(folder, MANIFEST_NAME);
    Buffer kept = {0};
    bool saved =
        (!file_exists(path) || keep_old_lines(manifest, path, &kept, may_replace_any, error)) &&
        save_file(path, (struct iovec[]){{kept.bytes, kept.size}, {manifest->lines.bytes, manifest->lines.size}}, 2,
                  error);
    buffer_clear(&kept);
    return saved;
}
