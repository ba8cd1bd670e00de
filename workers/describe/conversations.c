#include "workers/describe/conversations.h"

#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/file.h"
#include "workers/models/common/fields.h"

#define USUAL_TEMPERATURE 0.7

// transformers ignores its sampling settings unless it samples. A file that cannot be read is left for binding to
// report, in the families that need it.
static cJSON *read_generation_config(const Model *model) {
    OWNED_TEXT char *path = path_from(model->tokenizer_folder, "generation_config.json");
    OWNED_JSON cJSON *config = file_exists(path) ? json_read_object(path, MAX_CONFIG_BYTES, &(Error){0}) : NULL;
    return cJSON_IsFalse(json_get(config, "do_sample")) ? NULL : json_move(&config);
}

void conversations_describe(cJSON *description, const Model *model) {
    const cJSON *tasks = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, tasks) {
        cJSON *temperature = described_field(description, task->string, "temperature");
        if (!temperature || !described_field(description, task->string, MESSAGES_FIELD.name)) continue;
        json_set_number(temperature, CONVERSATION_DEFAULT, USUAL_TEMPERATURE);
        OWNED_JSON cJSON *config = read_generation_config(model);
        for (const char *const *name = LIST("temperature", "top_k", "top_p", "min_p", "repetition_penalty"); *name;
             name++) {
            cJSON *field = described_field(description, task->string, *name);
            cJSON *value =
                field && json_get(config, *name) ? field_check(field, json_get(config, *name), &(Error){0}) : NULL;
            if (value) json_set(field, CONVERSATION_DEFAULT, value);
        }
    }
}
