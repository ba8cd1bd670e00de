#include "proto/settings/default_model.h"

#include <string.h>

#include "proto/job/job.h"
#include "proto/settings/models.h"

static const char *problem_of(const cJSON *model) {
    return json_text(json_get(model, "description"), "error", NULL);
}

// NULL if the model cannot run.
static const cJSON *task_of(const cJSON *model, const char *task) {
    return problem_of(model) ? NULL : job_find_task(json_get(model, "description"), task, &(Error){0});
}

bool model_suits(const cJSON *model, const char *task, const cJSON *fields) {
    const cJSON *found = task_of(model, task), *name;
    bool inpaints = false;
    cJSON_ArrayForEach (name, fields) {
        const cJSON *field = found ? job_find_field(found, name->valuestring, &(Error){0}) : NULL;
        if (!field) return false;
        if (text_lists(" mask strength ", field->string)) inpaints = true;
    }
    return found && (inpaints || !task_only_inpaints(found));
}

static const cJSON *refuse_broken(const cJSON *model, Error *error) {
    refuse(error,
           "%s would be the default model, but cannot run; mend or remove it, name another, or choose one under "
           "[defaults] in the daemon's config file: %s",
           model->string, problem_of(model));
    return NULL;
}

static const cJSON *first_with_task(const ModelChoice *choice) {
    if (task_of(choice->configured, choice->task)) return choice->configured;
    const cJSON *model;
    cJSON_ArrayForEach (model, choice->models)
        if (task_of(model, choice->task)) break;
    return model;
}

static const cJSON *choose_unsuited(const ModelChoice *choice, const cJSON *unknown_folder, Error *error) {
    const cJSON *model = first_with_task(choice);
    if (model) return unknown_folder ? refuse_broken(unknown_folder, error) : model;
    const char *task = choice->task ? choice->task : "run";
    if (unknown_folder)
        refuse(error, "no installed model can %.60s, unless it is %s, which cannot run: %s", task,
               unknown_folder->string, problem_of(unknown_folder));
    else
        refuse(error, "no installed model can %.60s; `latent pull` lists those that it can fetch", task);
    return NULL;
}

// A folder that holds no known model gives way to an installed model. It does not give way to the starter, which would
// hide a broken installation.
const cJSON *default_model_choose(const ModelChoice *choice, Error *error) {
    if (problem_of(choice->configured)) return refuse_broken(choice->configured, error);
    if (model_suits(choice->configured, choice->task, choice->fields)) return choice->configured;
    const cJSON *unknown_folder = NULL, *model;
    cJSON_ArrayForEach (model, choice->models) {
        if (model_suits(model, choice->task, choice->fields)) {
            if (unknown_folder && strcmp(model->string, STARTER_MODEL) == 0) break;
            return model;
        }
        const cJSON *description = json_get(model, "description");
        if (!problem_of(model) || !model_might_have(description, choice->task)) continue;
        if (json_get(description, "tasks") || json_flag(model, "away")) return refuse_broken(model, error);
        unknown_folder = model;
    }
    return choose_unsuited(choice, unknown_folder, error);
}
