#include "proto/job/job.h"

#include <string.h>

#include "proto/job/field.h"
#include "proto/job/types/contents.h"
#include "proto/util/spelling.h"

const cJSON *job_find_task(const cJSON *description, const char *name, Error *error) {
    const cJSON *tasks = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, tasks)
        if (!name || name_matches(name, task->string)) return task;
    OWNED_TEXT char *names = json_join(tasks);
    const char *reason = name ? json_text(json_get(description, "unavailable"), name, NULL) : NULL;
    if (json_get(description, "adapter"))
        refuse(error, "that is an adapter, and not a model; give it as --lora, with the model that it was trained on");
    else if (!name)
        refuse(error, "this model can run no task");
    else if (reason)
        refuse(error, "task %s cannot run: %s; this model can run: %s", name, reason, names);
    else
        refuse(error, "unknown task \"%.60s\"; this model can run: %s", name, names);
    return NULL;
}

const cJSON *job_find_field(const cJSON *task, const char *typed, Error *error) {
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        if (name_matches(typed, field->string) || name_matches(typed, json_text(field, "flag", field->string)))
            return field;
    OWNED_TEXT char *names = json_join(fields);
    Suggestion suggestion = {.typed = typed};
    cJSON_ArrayForEach (field, fields) suggestion_consider(&suggestion, field->string);
    if (suggestion.name)
        refuse(error, "%s has no field \"%.60s\"; did you mean %s? Its fields are: %s", task->string, typed,
               suggestion.name, names);
    else
        refuse(error, "%s has no field \"%.60s\"; its fields are: %s", task->string, typed, names);
    return NULL;
}

bool task_only_inpaints(const cJSON *task) {
    return json_flag(json_get(json_get(task, "fields"), "mask"), "required");
}

const cJSON *job_preset(const cJSON *task, const cJSON *job) {
    const cJSON *field = json_get(json_get(task, "fields"), "preset"), *presets = json_get(field, "presets"), *preset;
    const char *name = cJSON_GetStringValue(cJSON_GetObjectItem(job, "preset"));
    cJSON_ArrayForEach (preset, presets)
        if (name_matches(name ? name : json_text(field, "default", ""), preset->string)) return preset;
    return NULL;
}

static cJSON *check_given(const cJSON *task, const cJSON *job, Error *error) {
    OWNED_JSON cJSON *given = cJSON_CreateObject();
    const cJSON *value;
    cJSON_ArrayForEach (value, job) {
        if (value == json_get(job, "task")) continue;
        const cJSON *field = job_find_field(task, value->string, error);
        if (!field) return NULL;
        if (json_get(given, field->string)) {
            refuse_field(error, field->string, "%s is given twice; keep one", field->string);
            return NULL;
        }
        if (cJSON_IsNull(value)) continue;
        cJSON *checked = field_check(field, value, error);
        if (!checked) return NULL;
        json_set(given, field->string, checked);
    }
    return json_move(&given);
}

static bool fill_field(cJSON *resolved, const cJSON *task, const cJSON *field, const cJSON *all_given, Error *error) {
    const cJSON *given = json_get(all_given, field->string);
    const char *replaced = json_text(field, "replaces", "");
    if (!given && json_get(field, "default") && json_get(all_given, replaced))
        return refuse(error, "this model sets %s, which replaces %s; give that instead", field->string, replaced);
    const char *needed = json_text(field, "needs", NULL);
    if (given && needed && !json_get(all_given, needed))
        return refuse_field(error, field->string, "%s needs the field %s too: %s", field->string, needed,
                            json_text(json_get(json_get(task, "fields"), needed), "help", ""));
    if (given && needed && !contents_check_against(field, given, json_get(all_given, needed), error)) return false;
    if (!given) given = json_get(json_get(job_preset(task, all_given), "fields"), field->string);
    // Every record has a temperature, so repeating one takes none of these.
    if (!given && json_get(all_given, "messages") && !json_get(all_given, "temperature"))
        given = json_get(field, CONVERSATION_DEFAULT);
    if (!given) given = json_get(field, "default");
    if (given) {
        json_set_copy(resolved, field->string, given);
    } else if (json_flag(field, "required") && !json_get(all_given, json_text(field, "unless", ""))) {
        return refuse_field(error, field->string, "%s needs the field %s (--%s): %s", task->string, field->string,
                            json_text(field, "flag", field->string), json_text(field, "help", ""));
    }
    return true;
}

cJSON *job_resolve(const cJSON *description, const cJSON *job, Error *error) {
    const cJSON *task = job_find_task(description, json_text(job, "task", NULL), error);
    OWNED_JSON cJSON *given = task ? check_given(task, job, error) : NULL;
    if (!given) return NULL;
    OWNED_JSON cJSON *resolved = cJSON_CreateObject();
    cJSON_AddStringToObject(resolved, "task", task->string);
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        if (!fill_field(resolved, task, field, given, error)) return NULL;
    return json_move(&resolved);
}

// Multiplying by an odd number is a bijection modulo 2^48, and 48 bits keep a seed small enough for a JSON number.
uint64_t sample_seed(uint64_t batch_seed, int row, int sample) {
    uint64_t index = (uint64_t)row << 24 | (uint64_t)sample;
    return batch_seed + index * UINT64_C(0x9E3779B97F4B) % (UINT64_C(1) << 48);
}

const char *result_extension(const char *kind) {
    if (strcmp(kind, "sound") == 0) return "wav";
    if (strcmp(kind, "segments") == 0) return "jsonl";
    if (strcmp(kind, "tensors") == 0) return "safetensors";
    if (strcmp(kind, "text") == 0) return "txt";
    return strcmp(kind, "page") == 0 ? "md" : "png";
}
