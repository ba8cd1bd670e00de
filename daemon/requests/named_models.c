#include "daemon/requests/named_models.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/requests/named_adapters.h"
#include "proto/job/job.h"
#include "proto/settings/models.h"

static char *find_folder(const char *name, const Config *config, const Peer *client, Error *error) {
    // A path would let other clients reach files with the daemon's rights.
    if (*name != '/' || client->is_owner) return model_find(config->models, name, error);
    refuse(error,
           "this daemon takes a model by its name, not by a path; `latent models` lists the names, "
           "and `latent models add`%s",
           *client->key.hex ? ", on its machine, gives a folder one"
                            : " gives a folder one; or give --state a folder of your own, to use a private daemon");
    return NULL;
}

NamedModel *named_models_add(NamedModels *models, const char *name, const Config *config, const Peer *client,
                             Error *error) {
    if (!models->indices) models->indices = cJSON_CreateObject();
    int index = json_int(models->indices, name, -1);
    if (index >= 0) return &models->items[index];
    if (cJSON_GetArraySize(models->indices) == MAX_BATCH_MODELS) {
        refuse(error, "the batch passes the limit of %d models; split it", MAX_BATCH_MODELS);
        return NULL;
    }
    OWNED_TEXT char *folder = find_folder(name, config, client, error);
    if (!folder) return NULL;
    for (index = 0; index < models->count; index++)
        if (strcmp(models->items[index].folder, folder) == 0) break;
    if (index == models->count) {
        models->items = must_resize(models->items, (size_t)++models->count, sizeof *models->items);
        models->items[index] =
            (NamedModel){must_copy(name), .folder = must_copy(folder), .adapters = cJSON_CreateObject()};
    }
    json_set_number(models->indices, name, index);
    return &models->items[index];
}

const NamedModel *named_models_find(const NamedModels *models, const char *name) {
    return &models->items[name ? json_int(models->indices, name, 0) : 0];
}

size_t row_size_at(const Blob *rows, size_t offset) {
    const char *start = (const char *)rows->data + offset, *newline = memchr(start, '\n', rows->size - offset);
    return newline ? (size_t)(newline - start) : rows->size - offset;
}

void error_prefix_row(Error *error, int number) {
    OWNED_TEXT char *place = must_format("row %d", number);
    error_prefix(error, place);
}

// Most batches have one model and no adapter, and their rows need not be parsed here. JSON may spell a key with
// escapes.
static bool may_name_weights(const char *row, size_t size) {
    return size <= MAX_ROW_BYTES && (memmem(row, size, "\"model\"", strlen("\"model\"")) ||
                                     memmem(row, size, "\\u", strlen("\\u")) || row_may_name_adapters(row, size));
}

static bool give_row(NamedModel *model, int number, const char *row, size_t size, Error *error) {
    for (; model->line_count < number; model->line_count++)
        if (!buffer_append(&model->rows, "\n", 1, error)) return false;
    model->line_count++;
    return buffer_append(&model->rows, row, size, error) && buffer_append(&model->rows, "\n", 1, error);
}

bool named_models_scan_row(NamedModels *models, const Blob *rows, const Config *config, const Peer *client,
                           Error *error) {
    size_t offset = models->scanned, size = row_size_at(rows, offset);
    const char *text = (const char *)rows->data + offset;
    int number = models->row_count++;
    models->scanned += size + 1;
    if (number == MAX_BATCH_JOBS)
        return refuse(error, "the rows pass the limit of %d jobs in a batch; split it", MAX_BATCH_JOBS);
    OWNED_JSON cJSON *row = may_name_weights(text, size) ? cJSON_ParseWithLength(text, size) : NULL;
    const char *name = json_text(row, "model", NULL);
    bool had_one_model = models->count == 1;
    NamedModel *model = name ? named_models_add(models, name, config, client, error) : models->items;
    if (model && !named_adapters_add(model->adapters, json_get(row, "job"), config, client, error)) model = NULL;
    if (!model) error_prefix_row(error, number);
    if (!model || models->count == 1) return model != NULL;
    // All the rows before the second model's first are those of the request's own model.
    if (had_one_model && offset > 0 && !buffer_append(&models->items[0].rows, rows->data, offset, error)) return false;
    if (had_one_model) models->items[0].line_count = number;
    return give_row(model, number, text, size, error);
}

void named_models_release(NamedModels *models) {
    for (int i = 0; i < models->count; i++) {
        NamedModel *model = &models->items[i];
        free(model->name);
        free(model->folder);
        cJSON_Delete(model->description);
        cJSON_Delete(model->adapters);
        buffer_clear(&model->rows);
    }
    free(models->items);
    cJSON_Delete(models->indices);
}
