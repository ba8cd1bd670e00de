#include "client/draft.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/default_model.h"
#include "client/installed.h"
#include "client/text_file.h"
#include "client/voices.h"
#include "proto/environment.h"
#include "proto/field.h"
#include "proto/file.h"
#include "proto/job.h"
#include "proto/text.h"
#include "proto/units.h"

enum { MAX_JOB_FILE_BYTES = 4 << 20, MAX_PROMPT_FILE_BYTES = 16 << 20 };

static bool read_job_file(Draft *draft, const char *path, Error *error) {
    size_t size;
    OWNED_TEXT char *bytes = file_read(path, MAX_JOB_FILE_BYTES, &size, error);
    if (!bytes) return false;
    if (json_spells_nul(bytes, size)) return refuse(error, "%s holds \\u0000, which no field takes; remove it", path);
    draft->file = json_parse_object(bytes, size, path, error);
    return draft->file != NULL;
}

static bool read_picture(Draft *draft, const char *path, Error *error) {
    const cJSON *record = draft->record = ask_worker("record", path, error);
    if (!record || error_from_json(record, error)) return false;
    if (json_int(record, "v", 0) > RECORD_VERSION)
        return refuse(error, "%s was made by a later release; upgrade latent to read its record", path);
    if (!cJSON_IsObject(json_get(record, "job")) || strchr(json_text(record, "model", ""), '/'))
        return refuse(error, "the record in %s is not one that latent wrote", path);
    if (json_flag(record, "noise_file") && !draft->arguments->options[OPTION_NOISE])
        return refuse(error, "%s took its random draws from a file; give that with --noise", path);
    draft->file = cJSON_Duplicate(json_get(record, "job"), true);
    json_set_copy(draft->file, "model", json_get(record, "model"));
    json_set_copy(draft->file, "precision", json_get(record, "precision"));
    return true;
}

cJSON *take_member(cJSON *object, const char *name, Error *error) {
    cJSON *taken = NULL;
    for (cJSON *member = object->child, *next; member; member = next) {
        next = member->next;
        if (!name_matches(member->string, name)) continue;
        if (taken) refuse(error, "%s is given twice; keep one", name);
        cJSON_Delete(taken);
        taken = cJSON_DetachItemViaPointer(object, member);
    }
    if (cJSON_IsNull(taken)) json_free(&taken);
    return taken;
}

char *take_text(cJSON *object, const char *name, Error *error) {
    OWNED_JSON cJSON *member = take_member(object, name, error);
    if (member && !cJSON_IsString(member)) refuse(error, "%s must be a text, in quotes", name);
    return member && cJSON_IsString(member) ? must_copy(member->valuestring) : NULL;
}

// A setting that both may give: the flag wins.
static char *take_setting(const Draft *draft, const char *name, const char *flag, Error *error) {
    OWNED_TEXT char *from_file = take_text(draft->file, name, error);
    return flag || from_file ? must_copy(flag ? flag : from_file) : NULL;
}

static void choose_task(Draft *draft, Error *error) {
    const char *own = command_task(draft->arguments->command);
    if (cJSON_IsNull(cJSON_GetObjectItem(draft->arguments->fields, "task"))) refuse(error, "--task needs a value");
    OWNED_TEXT char *flag = take_text(draft->arguments->fields, "task", error);
    draft->task = take_setting(draft, "task", flag, error);
    if (own && draft->task && !name_matches(draft->task, own))
        refuse(error, "the job's task is \"%.60s\", but the command is %s; use `latent run`", draft->task, own);
    if (own && !draft->task) draft->task = must_copy(own);
}

// It becomes a flag like any other, without the line ends that an editor leaves after it.
static void read_prompt_file(const Arguments *arguments, Error *error) {
    const char *path = arguments->options[OPTION_PROMPT_FILE], *batch = arguments->options[OPTION_BATCH];
    if (batch && strcmp(batch, "-") == 0 && strcmp(path, "-") == 0) {
        refuse(error, "--batch and --prompt-file cannot both read standard input; give one of them a file");
        return;
    }
    TextFile file;
    if (text_file_read(&file, path, MAX_PROMPT_FILE_BYTES, "a document or an archive; save it as plain UTF-8 text",
                       error)) {
        while (file.size > 0 && file.text[file.size - 1] == '\n') file.text[--file.size] = '\0';
        cJSON_AddStringToObject(arguments->fields, "prompt", file.text);
    }
    free(file.text);
}

bool draft_read(Draft *draft, const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    *draft = (Draft){arguments, .file_name = options[OPTION_JOB] ? options[OPTION_JOB] : options[OPTION_FROM]};
    if (options[OPTION_JOB] && options[OPTION_FROM]) return refuse(error, "--job and --from each give a job; keep one");
    if (!draft->file_name)
        draft->file = cJSON_CreateObject();
    else if (!(options[OPTION_JOB] ? read_job_file : read_picture)(draft, draft->file_name, error))
        return false;
    if (draft->file_name) draft->file_folder = folder_of(draft->file_name);
    if (options[OPTION_PROMPT_FILE]) read_prompt_file(arguments, error);
    json_set_text(arguments->fields, "voice", options[OPTION_VOICE]);
    if (!voice_expand(arguments->fields, error) || !voice_expand(draft->file, error)) return false;
    choose_task(draft, error);
    if (cJSON_GetObjectItem(arguments->fields, "preset")) cJSON_Delete(take_member(draft->file, "precision", error));
    draft->precision = take_setting(draft, "precision", options[OPTION_PRECISION], error);
    draft->kernels = take_setting(draft, "kernels", options[OPTION_KERNELS], error);
    OWNED_TEXT char *model = take_setting(draft, "model", options[OPTION_MODEL], error);
    const char *given = model ? model : environment_setting("LATENT_MODEL");
    bool is_from_job_file = model && !options[OPTION_MODEL] && !draft->record;
    if (given) draft->model = model_reference(given, is_from_job_file ? draft->file_folder : NULL, error);
    return error->kind == ERROR_NONE;
}

void draft_release(Draft *draft) {
    json_free(&draft->file);
    json_free(&draft->record);
    json_free(&draft->description);
    uploads_release(&draft->uploads);
    char *texts[] = {draft->file_folder, draft->model, draft->task, draft->precision, draft->kernels};
    for (int i = 0; i < COUNT_OF(texts); i++) free(texts[i]);
}

Digest draft_digest(const Draft *draft) {
    OWNED_TEXT char *fields = cJSON_PrintUnformatted(draft->file),
                    *flags = cJSON_PrintUnformatted(draft->arguments->fields);
    const char *prompt = draft->arguments->operands[0];
    OWNED_TEXT char *text =
        must_format("%s\n%s\n%s\n%s", draft->model ? draft->model : "", prompt ? prompt : "", fields, flags);
    return digest_of(text, strlen(text));
}

static void compare_with_record(Draft *draft, const cJSON *kernel_sets) {
    const char *kernels = json_text(draft->record, "kernels", "auto");
    if (!json_text_is(draft->record, "fingerprint", json_text(draft->description, "fingerprint", "")))
        log_line("%s was made with other weights than these, so the result will differ", draft->file_name);
    if (!draft->kernels && json_lists(kernel_sets, kernels))
        draft->kernels = must_copy(kernels);
    else if (!draft->kernels)
        log_line("%s was made with the %.60s kernels, which this machine lacks, so the result may differ",
                 draft->file_name, kernels);
}

bool draft_describe(Draft *draft, Connection *connection, Error *error) {
    if (!draft->model) draft->model = default_model(draft, connection, error);
    OWNED_MESSAGE Message *answer = draft->model ? connection_describe(connection, draft->model, error) : NULL;
    if (!answer) return false;
    draft->uploads.connection = connection;
    draft->description = cJSON_DetachItemFromObjectCaseSensitive(answer->header, "description");
    if (error_from_json(draft->description, error)) return false;
    if (draft->record) compare_with_record(draft, json_get(answer->header, "kernels"));
    if (json_get(draft->description, "note") && !draft->arguments->options[OPTION_QUIET])
        log_line("%s", json_text(draft->description, "note", ""));
    return true;
}

static bool upload(Draft *draft, cJSON *files, const char *name, const char *path, Error *error) {
    const char *uploaded = uploads_send(&draft->uploads, path, error);
    json_set_text(files, name, uploaded);
    return uploaded != NULL;
}

static bool holds_files(const cJSON *field) {
    return json_get(field, "role") != NULL;
}

const char *operand_field(const cJSON *task) {
    const cJSON *fields = json_get(task, "fields");
    static const char *const names[] = {"prompt", "class", "audio"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (json_get(fields, names[i])) return names[i];
    return "images";
}

static bool is_valid(const cJSON *field, const char *value) {
    OWNED_JSON cJSON *text = cJSON_CreateString(value);
    OWNED_JSON cJSON *checked = field_check(field, text, &(Error){0});
    return checked != NULL;
}

static bool add_flag(cJSON *flags, const cJSON *task, const char *name, const char *value, Error *error) {
    const cJSON *field = job_find_field(task, name, error);
    if (!field) return false;
    // A switch needs no value, so the word after it may be the prompt.
    bool is_switch = json_text_is(field, "type", "boolean");
    if (is_switch && value && !json_get(flags, operand_field(task)) && !is_valid(field, value))
        return add_flag(flags, task, name, NULL, error) && add_flag(flags, task, operand_field(task), value, error);
    if (is_switch && !value) value = "true";
    if (!value) return refuse(error, "--%.60s needs a value; see --help", name);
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

// Under the fields' own names.
static cJSON *read_flags(const Arguments *arguments, const cJSON *task, Error *error) {
    OWNED_JSON cJSON *flags = cJSON_CreateObject();
    if (arguments->operand_count && !add_flag(flags, task, operand_field(task), arguments->operands[0], error))
        return NULL;
    const cJSON *flag;
    cJSON_ArrayForEach (flag, arguments->fields)
        if (!add_flag(flags, task, flag->string, flag->valuestring, error)) return NULL;
    return json_move(&flags);
}

// Adds the fields that no earlier layer has given, and notes the folder of each. A repeat within the layer stays, for
// job_resolve to refuse.
static bool add_layer(cJSON *job, cJSON *folders, const cJSON *task, const cJSON *layer, const char *folder,
                      Error *error) {
    OWNED_JSON cJSON *taken = cJSON_Duplicate(folders, true);
    const cJSON *value;
    cJSON_ArrayForEach (value, layer) {
        const cJSON *field = job_find_field(task, value->string, error);
        if (!field) return false;
        if (json_get(taken, field->string) || cJSON_IsNull(value)) continue;
        cJSON_AddItemToObject(job, field->string, cJSON_Duplicate(value, true));
        json_set_text(folders, field->string, folder ? folder : ".");
    }
    return true;
}

// Leaves each file's bare name in the job: the result records it, and folders are nobody else's business.
static bool upload_all(Draft *draft, cJSON *files, cJSON *paths, const char *folder, Error *error) {
    for (int i = 0; i < cJSON_GetArraySize(paths); i++) {
        const char *given = cJSON_GetArrayItem(paths, i)->valuestring;
        // A picture may come from anyone, so the names in it lead nowhere outside its folder.
        if (draft->record && folder == draft->file_folder && strchr(given, '/'))
            return refuse(error, "the record in %s is not one that latent wrote", draft->file_name);
        OWNED_TEXT char *path = path_from(folder, given);
        OWNED_TEXT char *file_name = input_blob_name(paths->string, i);
        if (!upload(draft, files, file_name, path, error)) {
            if (error->kind == ERROR_INPUT) error_prefix(error, paths->string);
            return false;
        }
        const char *name = basename(path);
        OWNED_TEXT char *valid_name = utf8_repair(name, strlen(name), NULL);
        cJSON_ReplaceItemInArray(paths, i, cJSON_CreateString(valid_name));
    }
    return true;
}

cJSON *draft_job(Draft *draft, const cJSON *task, const cJSON *row, const char *row_folder, Error *error) {
    OWNED_JSON cJSON *flags = read_flags(draft->arguments, task, error);
    OWNED_JSON cJSON *merged = cJSON_CreateObject(), *folders = cJSON_CreateObject(), *built = cJSON_CreateObject();
    json_set_text(merged, "task", task->string);
    if (!flags || !add_layer(merged, folders, task, row, row_folder, error) ||
        !add_layer(merged, folders, task, flags, NULL, error))
        return NULL;
    // A preset on the command line overrides the file, as the flags that it stands for would.
    if (json_get(flags, "preset")) json_merge(folders, json_get(job_preset(task, flags), "fields"));
    OWNED_JSON cJSON *overridden = cJSON_Duplicate(folders, true);
    if (!add_layer(merged, folders, task, draft->file, draft->file_folder, error))
        error_prefix(error, draft->file_name);
    if (draft->arguments->options[OPTION_PROMPT_FILE] && json_get(json_get(task, "fields"), "prose") &&
        !json_get(merged, "prose"))
        cJSON_AddTrueToObject(merged, "prose");
    cJSON *job = error->kind ? NULL : job_resolve(draft->description, merged, error), *value;
    if (!job) return NULL;
    json_set(built, "job", job);
    OWNED_JSON cJSON *files = cJSON_CreateObject();
    cJSON_ArrayForEach (value, job) {
        const char *folder = json_text(overridden, value->string, draft->file_folder);
        if (holds_files(json_get(json_get(task, "fields"), value->string)) &&
            !upload_all(draft, files, value, folder, error))
            return NULL;
    }
    const char *noise = draft->arguments->options[OPTION_NOISE];
    if (noise && !upload(draft, files, "noise", noise, error)) return NULL;
    if (files->child) json_set(built, "files", json_move(&files));
    return json_move(&built);
}

static void set_number_option(Message *request, const char *member, const char *text, int low, int high, Error *error) {
    int number;
    OWNED_TEXT char *flag = flag_spelling(member);
    if (text && parse_whole(text, flag, low, high, &number, error)) message_set_number(request, member, number);
}

static void set_text_option(Message *request, const char *member, const char *text, Error *error) {
    if (text && !utf8_is_valid(text, strlen(text))) refuse(error, "the %s must be UTF-8 text", member);
    message_set_text(request, member, text);
}

Message *draft_request(Draft *draft, const char *type, bool has_job, Error *error) {
    const char *const *options = draft->arguments->options;
    const struct passwd *user = getpwuid(getuid());
    OWNED_MESSAGE Message *request = message_new(type);
    message_set_text(request, "model", draft->model);
    set_text_option(request, "precision", draft->precision, error);
    set_text_option(request, "kernels", draft->kernels ? draft->kernels : environment_setting("LATENT_KERNELS"), error);
    set_text_option(request, "submitter",
                    options[OPTION_SUBMITTER] ? options[OPTION_SUBMITTER]
                    : user                    ? user->pw_name
                                              : NULL,
                    error);
    // With a key, a request that is repeated after the daemon restarts still queues its jobs once.
    set_text_option(request, "key", options[OPTION_KEY] ? options[OPTION_KEY] : digest_random().hex, error);
    set_number_option(request, "count", options[OPTION_COUNT], 1, MAX_BATCH_JOBS, error);
    set_number_option(request, "priority", options[OPTION_PRIORITY], -MAX_PRIORITY, MAX_PRIORITY, error);
    if (error->kind != ERROR_NONE || !has_job) return error->kind ? NULL : message_move(&request);
    const cJSON *task = job_find_task(draft->description, draft->task, error);
    OWNED_JSON cJSON *built = task ? draft_job(draft, task, NULL, NULL, error) : NULL;
    json_merge(request->header, built);
    return built ? message_move(&request) : NULL;
}
