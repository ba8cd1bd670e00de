#include "client/output/batch/job_values.h"

#include <string.h>

#include "client/terminal/progress.h"

#define BLANKS " \t\r\n"

cJSON *job_values(const cJSON *job) {
    static const char *const copied[] = {"batch", "row", "sample", "id", "source_row", "seed"};
    cJSON *values = cJSON_CreateObject();
    json_set_copy(values, "model", json_get(json_get(job, "record"), "model"));
    json_merge(values, json_get(job, "sweep"));
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(values, copied[i], json_get(job, copied[i]));
    return values;
}

// Parses the value that follows the punctuation at `*at`, and moves past it.
static cJSON *parse_next(const char **at, const char *end) {
    *at += strspn(*at, BLANKS);
    if (!**at || !strchr("{,:", **at)) return NULL;
    const char *start = *at + 1 + strspn(*at + 1, BLANKS);
    OWNED_JSON cJSON *value = cJSON_ParseWithLengthOpts(start, (size_t)(end - start), at, false);
    if (!value || cJSON_IsString(value)) return json_move(&value);
    OWNED_TEXT char *spelling = must_format("%.*s", (int)(*at - start), start);
    return cJSON_CreateRaw(spelling);
}

cJSON *job_own_keys(const cJSON *job) {
    const char *at = json_text(job, "source", "{}"), *end = at + strlen(at);
    OWNED_JSON cJSON *whole = cJSON_ParseWithOpts(at, NULL, true);
    cJSON *members = cJSON_CreateObject();
    if (!cJSON_IsObject(whole)) { // another client may keep any text with a row
        json_set_text(members, "source", at);
        return members;
    }
    for (const cJSON *member = whole->child; member; member = member->next) {
        cJSON_Delete(parse_next(&at, end)); // the key
        cJSON_AddItemToObject(members, member->string, parse_next(&at, end));
    }
    return members;
}

char *job_input_file(const cJSON *job) {
    OWNED_JSON cJSON *own = job_own_keys(job);
    const char *name = json_text(own, "file", NULL);
    const cJSON *fields = json_get(json_get(job, "record"), "job"), *files = json_get(job, "files"), *file;
    cJSON_ArrayForEach (file, files) {
        OWNED_TEXT char *field = must_format("%.*s", (int)strcspn(file->string, "."), file->string);
        const cJSON *names = json_get(fields, field);
        if (!name) name = cJSON_GetStringValue(cJSON_IsArray(names) ? names->child : names);
    }
    return name ? must_copy(name) : NULL;
}

const cJSON *job_result(const cJSON *job, int number) {
    return cJSON_GetArrayItem(json_get(job, "results"), number);
}

char *job_status_text(const cJSON *job) {
    return json_text_is(job, "state", "running") ? must_copy("running") : progress_status(job);
}

char *value_spelling(const cJSON *value) {
    return cJSON_IsString(value) ? must_copy(value->valuestring) : cJSON_PrintUnformatted(value);
}
