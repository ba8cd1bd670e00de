#include "daemon/scheduler/plan.h"

#include <string.h>

#include "proto/wire/message.h"

cJSON *plan_from_description(const cJSON *description) {
    cJSON *plan = cJSON_CreateObject(), *tasks = cJSON_AddObjectToObject(plan, "tasks");
    json_set_copy(plan, "revision", json_get(description, "revision"));
    json_set_copy(plan, "setup", json_get(description, "setup"));
    const cJSON *described = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, described) {
        cJSON *entry = cJSON_AddObjectToObject(tasks, task->string);
        cJSON *file_fields = cJSON_AddObjectToObject(entry, "fields");
        static const char *const copied[] = {"output",       "roles",      "noise_role", "at_once",
                                             "weight_bytes", "role_bytes", "work"};
        for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(entry, copied[i], json_get(task, copied[i]));
        const cJSON *fields = json_get(task, "fields"), *field;
        cJSON_ArrayForEach (field, fields)
            if (json_get(field, "role"))
                json_set_copy(cJSON_AddObjectToObject(file_fields, field->string), "role", json_get(field, "role"));
    }
    return plan;
}

const cJSON *plan_task(const cJSON *row, const char *name) {
    return json_get(json_get(json_get(row, "plan"), "tasks"), name);
}

const char *plan_role_for_file(const cJSON *task, const cJSON *job, const char *name) {
    if (strcmp(name, "noise") == 0) return json_text(task, "noise_role", NULL);
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        for (int i = 0; json_get(field, "role") && i < cJSON_GetArraySize(json_get(job, field->string)); i++) {
            OWNED_TEXT char *blob_name = input_blob_name(field->string, i);
            if (strcmp(blob_name, name) == 0) return json_text(field, "role", NULL);
        }
    return NULL;
}
