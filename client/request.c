#include "client/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/environment.h"
#include "proto/field.h"
#include "proto/file.h"
#include "proto/job.h"
#include "proto/text.h"

enum { MAX_JOB_FILE_BYTES = 4 << 20, MAX_INPUT_BYTES = 512 << 20 };

static char *path_from(const char *base, const char *path) {
    return base && path[0] != '/' && strcmp(base, ".") != 0 ? must_format("%s/%s", base, path) : must_copy(path);
}

char *model_reference(const char *given, const char *base, Error *error) {
    OWNED_TEXT char *path = path_from(base, given);
    if (!strchr(given, '/') && !file_exists(path)) return must_copy(given);
    char *folder = realpath(path, NULL);
    if (!folder) refuse(error, "cannot read the model folder %s: %s", path, strerror(errno));
    return folder;
}

static bool read_job_file(Draft *draft, const char *path, Error *error) {
    size_t size;
    OWNED_TEXT char *bytes = file_read(path, MAX_JOB_FILE_BYTES, &size, error);
    if (!bytes) return false;
    if (json_spells_nul(bytes, size)) return refuse(error, "%s holds \\u0000, which no field takes; remove it", path);
    draft->file = json_parse_object(bytes, size, path, error);
    draft->file_folder = folder_of(path);
    return draft->file != NULL;
}

// Removes a text member from an object, under any spelling of its name. NULL if it is not there.
static char *take_text(cJSON *object, const char *name, Error *error) {
    char *text = NULL;
    for (cJSON *member = object->child, *next; member; member = next) {
        next = member->next;
        if (!name_matches(member->string, name)) continue;
        if (text)
            refuse(error, "%s is given twice; keep one", name);
        else if (cJSON_IsString(member))
            text = must_copy(member->valuestring);
        else if (!cJSON_IsNull(member))
            refuse(error, "%s must be a text, in quotes", name);
        cJSON_Delete(cJSON_DetachItemViaPointer(object, member));
    }
    return text;
}

// A setting that both may give: the flag wins.
static char *take_setting(const Draft *draft, const char *name, const char *flag, Error *error) {
    OWNED_TEXT char *from_file = take_text(draft->file, name, error);
    return flag || from_file ? must_copy(flag ? flag : from_file) : NULL;
}

static void choose_task(Draft *draft, Error *error) {
    const char *command = draft->arguments->command;
    OWNED_TEXT char *flag = take_text(draft->arguments->fields, "task", error);
    draft->task = take_setting(draft, "task", flag, error);
    if (strcmp(command, "run") == 0) return;
    if (draft->task && !name_matches(draft->task, command))
        refuse(error, "the job's task is \"%.60s\", but the command is %s; use `latent run`", draft->task, command);
    if (!draft->task) draft->task = must_copy(command);
}

bool draft_read(Draft *draft, const Arguments *arguments, Error *error) {
    *draft = (Draft){.arguments = arguments};
    if (!arguments->job_file)
        draft->file = cJSON_CreateObject();
    else if (!read_job_file(draft, arguments->job_file, error))
        return false;
    choose_task(draft, error);
    draft->precision = take_setting(draft, "precision", arguments->precision, error);
    draft->kernels = take_setting(draft, "kernels", arguments->kernels, error);
    if (!draft->kernels && environment_setting("LATENT_KERNELS"))
        draft->kernels = must_copy(environment_setting("LATENT_KERNELS"));
    OWNED_TEXT char *model = take_setting(draft, "model", arguments->model, error);
    if (!model) return refuse(error, "no model was given; add --model with the folder of a checkpoint");
    draft->model = model_reference(model, arguments->model ? NULL : draft->file_folder, error);
    return error->kind == ERROR_NONE;
}

void draft_release(Draft *draft) {
    json_free(&draft->file);
    char *texts[] = {draft->file_folder, draft->model, draft->task, draft->precision, draft->kernels};
    for (int i = 0; i < COUNT_OF(texts); i++) free(texts[i]);
}

static bool holds_files(const cJSON *field) {
    return json_get(field, "role") != NULL;
}

static bool add_flag(cJSON *flags, const cJSON *task, const char *name, const char *value, Error *error) {
    const cJSON *field = job_find_field(task, name, error);
    if (!field) return false;
    cJSON *earlier = (cJSON *)json_get(flags, field->string);
    if (holds_files(field))
        cJSON_AddItemToArray(earlier ? earlier : cJSON_AddArrayToObject(flags, field->string),
                             cJSON_CreateString(value));
    else if (earlier)
        return refuse(error, "%s is given twice; keep one", field->string);
    else
        cJSON_AddStringToObject(flags, field->string, value);
    return true;
}

// Under the fields' own names. The operand is the prompt, or the picture of a task that has no prompt.
static cJSON *read_flags(const Arguments *arguments, const cJSON *task, Error *error) {
    OWNED_JSON cJSON *flags = cJSON_CreateObject();
    const char *operand_field = json_get(json_get(task, "fields"), "prompt") ? "prompt" : "images";
    if (arguments->operand && !add_flag(flags, task, operand_field, arguments->operand, error)) return NULL;
    const cJSON *flag;
    cJSON_ArrayForEach (flag, arguments->fields)
        if (!add_flag(flags, task, flag->string, flag->valuestring, error)) return NULL;
    return json_move(&flags);
}

static cJSON *merge_job(const Draft *draft, const cJSON *task, const cJSON *flags, Error *error) {
    OWNED_JSON cJSON *job = cJSON_Duplicate(flags, true);
    cJSON_AddStringToObject(job, "task", task->string);
    const cJSON *value;
    cJSON_ArrayForEach (value, draft->file) {
        const cJSON *field = job_find_field(task, value->string, error);
        if (!field) {
            error_prefix(error, draft->arguments->job_file);
            return NULL;
        }
        if (!json_get(flags, field->string)) cJSON_AddItemToObject(job, field->string, cJSON_Duplicate(value, true));
    }
    return json_move(&job);
}

static bool attach(Message *request, const char *blob_name, const char *path, Error *error) {
    size_t size;
    OWNED_TEXT char *bytes = file_read(path, MAX_INPUT_BYTES, &size, error);
    return bytes && message_add_bytes(request, blob_name, bytes, size, error);
}

// Leaves each file's bare name in the job: the result records it, and folders are nobody else's business.
static bool attach_files(Message *request, cJSON *paths, const char *base, Error *error) {
    for (int i = 0; i < cJSON_GetArraySize(paths); i++) {
        OWNED_TEXT char *path = path_from(base, cJSON_GetArrayItem(paths, i)->valuestring);
        OWNED_TEXT char *blob_name = input_blob_name(paths->string, i);
        if (!attach(request, blob_name, path, error)) return false;
        const char *name = basename(path);
        OWNED_TEXT char *valid_name = utf8_repair(name, strlen(name), NULL);
        cJSON_ReplaceItemInArray(paths, i, cJSON_CreateString(valid_name));
    }
    return true;
}

Message *draft_to_request(const Draft *draft, const cJSON *description, Error *error) {
    const Arguments *arguments = draft->arguments;
    const cJSON *task = job_find_task(description, draft->task, error);
    OWNED_JSON cJSON *flags = task ? read_flags(arguments, task, error) : NULL;
    OWNED_JSON cJSON *merged = flags ? merge_job(draft, task, flags, error) : NULL;
    cJSON *job = merged ? job_resolve(description, merged, error) : NULL;
    if (!job) return NULL;

    OWNED_MESSAGE Message *request = message_new("run");
    json_set(request->header, "job", job);
    message_set_text(request, "model", draft->model);
    if (draft->precision) message_set_text(request, "precision", draft->precision);
    if (draft->kernels) message_set_text(request, "kernels", draft->kernels);
    if (arguments->trace) cJSON_AddTrueToObject(request->header, "trace");
    if (arguments->noise && !attach(request, "noise", arguments->noise, error)) return NULL;
    cJSON *value;
    cJSON_ArrayForEach (value, job) {
        const char *base = json_get(flags, value->string) ? NULL : draft->file_folder;
        if (holds_files(json_get(json_get(task, "fields"), value->string)) &&
            !attach_files(request, value, base, error))
            return NULL;
    }
    return message_move(&request);
}
