#include "workers/models/model.h"

#include <stdlib.h>
#include <string.h>

#include "proto/file.h"
#include "proto/text.h"

static bool recognise(Model *model, Error *error) {
    OWNED_TEXT char *names = NULL;
    for (int i = 0; (model->family = family_at(i)); i++) {
        if (model->family->recognises(model->checkpoint)) return true;
        text_list_add(&names, model->family->name);
    }
    return refuse(error, "the tensors in %s are not those of a known model family (%s)", model->checkpoint->folder,
                  names);
}

static bool read_config(Model *model, Error *error) {
    model->config_path = must_format("%s/config.json", model->checkpoint->folder);
    if (!file_exists(model->config_path)) return true;
    model->config = json_read_object(model->config_path, MAX_CONFIG_BYTES, error);
    return model->config != NULL;
}

Model *model_open(const char *folder, Error *error) {
    Model *model = must_alloc(sizeof *model);
    model->checkpoint = checkpoint_open(folder, error);
    if (!model->checkpoint || !recognise(model, error) || !read_config(model, error)) model_close(&model);
    return model;
}

void model_close(Model **model) {
    if (!*model) return;
    checkpoint_close(&(*model)->checkpoint);
    cJSON_Delete((*model)->config);
    free((*model)->config_path);
    free(*model);
    *model = NULL;
}

const Stage *model_stage(const Model *model, const char *role) {
    const Stage *const *stage = model->family->stages;
    while (*stage && strcmp((*stage)->role, role) != 0) stage++;
    return *stage;
}
