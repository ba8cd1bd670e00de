#include "client/job/spec.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/hub/catalogue.h"
#include "client/job/default_model.h"
#include "client/job/fields.h"
#include "client/job/piped_input.h"
#include "client/job/prompt_file.h"
#include "client/job/sweep_option.h"
#include "client/job/text_file.h"
#include "client/models/installed.h"
#include "proto/job/adapters.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/settings/environment.h"
#include "proto/sound/tags.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

enum { MAX_JOB_FILE_BYTES = 4 << 20 };

static bool read_job_file(JobSpec *spec, const char *path, Error *error) {
    TextFile file;
    bool is_read = text_file_read(&file, path, spec->arguments->options[OPTION_ENCODING], MAX_JOB_FILE_BYTES,
                                  "--job takes JSON, and --from a picture or a sound that records its job", error);
    OWNED_TEXT char *text = file.text;
    if (!is_read) return false;
    if (json_spells_nul(text, file.size))
        return refuse(error, "%s holds \\u0000, which no field takes; remove it", file.name);
    spec->file = json_parse_object(text, file.size, file.name, error);
    return spec->file != NULL;
}

static bool gives_prompt(const Arguments *arguments) {
    bool is_run = strcmp(arguments->command->name, "run") == 0; // whose first operand may be a model
    return arguments->options[OPTION_PROMPT_FILE] || cJSON_GetObjectItem(arguments->fields, "prompt") ||
           (arguments->operands[0] && (!is_run || arguments->operands[1]));
}

// A book's recorded chapters are places in its recorded text, and so mean nothing in another.
static bool match_recorded_text(JobSpec *spec, const char *path, Error *error) {
    if (gives_prompt(spec->arguments)) {
        cJSON_DeleteItemFromObjectCaseSensitive(spec->file, "contents");
        return true;
    }
    return !json_get(spec->record, PROMPT_DIGEST) ||
           refuse(error, "the record of %s lacks its text; give it again with --prompt-file", path);
}

static bool read_record(JobSpec *spec, const char *path, Error *error) {
    const cJSON *record = spec->record = worker_run_json("record", path, error);
    if (!record || error_from_json(record, error)) return false;
    if (json_int(record, "v", 0) > RECORD_VERSION)
        return refuse(error, "%s was made by a later release; upgrade latent to read its record", path);
    if (!cJSON_IsObject(json_get(record, "job")) || strchr(json_text(record, "model", ""), '/'))
        return refuse(error, "the record in %s is not one that latent wrote", path);
    if (json_flag(record, "noise_file") && !spec->arguments->options[OPTION_NOISE])
        return refuse(error, "%s took its random draws from a file; give that with --noise", path);
    spec->file = cJSON_Duplicate(json_get(record, "job"), true);
    json_set_copy(spec->file, "model", json_get(record, "model"));
    json_set_copy(spec->file, "precision", json_get(record, "precision"));
    return match_recorded_text(spec, path, error);
}

// Takes a setting that both a flag and the file may give. The flag wins.
static char *take_setting(const JobSpec *spec, const char *name, const char *flag, Error *error) {
    OWNED_TEXT char *from_file = fields_take_text(spec->file, name, error);
    return flag || from_file ? must_copy(flag ? flag : from_file) : NULL;
}

static void choose_task(JobSpec *spec, Error *error) {
    const char *own = command_task(spec->arguments->command);
    if (cJSON_IsNull(cJSON_GetObjectItem(spec->arguments->fields, "task"))) refuse(error, "--task needs a value");
    OWNED_TEXT char *flag = fields_take_text(spec->arguments->fields, "task", error);
    spec->task = take_setting(spec, "task", flag, error);
    if (own && spec->task && !name_matches(spec->task, own))
        refuse(error, "the job's task is \"%.60s\", but the command is %s; use `latent run`", spec->task, own);
    if (own && !spec->task) spec->task = must_copy(own);
}

// The flag wins over the job file. A record's fields describe the text that --prompt-file replaces.
static const cJSON *given_for_prompt(const JobSpec *spec, const char *name) {
    const cJSON *flag = cJSON_GetObjectItem(spec->arguments->fields, name);
    return flag || spec->record ? flag : cJSON_GetObjectItem(spec->file, name);
}

// With `prose` false the model gets the file's text untouched, and given `contents` count that text's bytes.
bool job_spec_reads_books(const JobSpec *spec) {
    OWNED_JSON cJSON *boolean = cJSON_Parse("{\"type\": \"boolean\"}");
    const cJSON *given = given_for_prompt(spec, "prose");
    if (!given) given = json_get(spec->file, "prose");
    OWNED_JSON cJSON *prose = given ? field_check(boolean, given, &(Error){0}) : NULL;
    return !cJSON_IsFalse(prose) && !given_for_prompt(spec, "contents");
}

// Without a task, it is not known until the model has been described whether a text is to be spoken.
static void read_prompt_file(JobSpec *spec, Error *error) {
    PromptUse use = spec->task ? PROMPT_AS_BOOK : PROMPT_AS_BOOK_IF_EPUB;
    if ((spec->task && !name_matches(spec->task, "speak")) || !job_spec_reads_books(spec)) use = PROMPT_AS_TEXT;
    prompt_file_read(spec->arguments, use, &spec->book, error);
    if (spec->record && json_get(spec->book, "cover")) cJSON_DeleteItemFromObjectCaseSensitive(spec->file, "cover");
}

static bool settle_prompt_file(JobSpec *spec, Error *error) {
    const char *path = spec->arguments->options[OPTION_PROMPT_FILE];
    const cJSON *task = path && !spec->task ? job_find_task(spec->description, NULL, &(Error){0}) : NULL;
    if (!task) return true;
    if (name_matches(task->string, "speak"))
        return spec->book || !job_spec_reads_books(spec) || prompt_file_read_again(spec->arguments, &spec->book, error);
    return !spec->book ||
           refuse(error, "%s is an EPUB, which only speak takes; save it as plain text", text_file_name(path));
}

static bool takes_piped_input(const Arguments *arguments) {
    return strcmp(arguments->command->name, "ask") == 0 && !arguments->options[OPTION_JOB];
}

static bool check_text_options(const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    static const OptionId files[] = {OPTION_BATCH, OPTION_JOB, OPTION_PROMPT_FILE};
    int given = 0, piped = 0;
    for (int i = 0; i < COUNT_OF(files); i++) {
        if (!options[files[i]]) continue;
        given++;
        if (strcmp(options[files[i]], "-") == 0) piped++;
    }
    if (piped > 1) return refuse(error, "two options cannot both read standard input; give one of them a file");
    return given > 0 || options[OPTION_EACH] || !options[OPTION_ENCODING] ||
           (takes_piped_input(arguments) && !isatty(STDIN_FILENO)) ||
           refuse(error, "--encoding is for the file of --batch, --each, --job or --prompt-file; leave it out");
}

bool job_spec_read(JobSpec *spec, const Arguments *arguments, Error *error) {
    const char *const *options = arguments->options;
    *spec = (JobSpec){arguments, .file_name = options[OPTION_JOB] ? options[OPTION_JOB] : options[OPTION_FROM]};
    if (options[OPTION_JOB] && options[OPTION_FROM]) return refuse(error, "--job and --from each give a job; keep one");
    spec->sweep = sweep_option_read(arguments, error);
    if (error->kind != ERROR_NONE || !check_text_options(arguments, error)) return false;
    if (options[OPTION_JOB] && !read_job_file(spec, spec->file_name, error)) return false;
    if (options[OPTION_FROM] && !read_record(spec, spec->file_name, error)) return false;
    if (spec->file_name)
        spec->file_folder = folder_of(spec->file_name);
    else
        spec->file = cJSON_CreateObject();
    json_set_text(arguments->fields, "voice", options[OPTION_VOICE]);
    if (!fields_expand_voice(arguments->fields, error) || !fields_expand_voice(spec->file, error)) return false;
    choose_task(spec, error);
    if (options[OPTION_PROMPT_FILE] && error->kind == ERROR_NONE) read_prompt_file(spec, error);
    if (cJSON_GetObjectItem(arguments->fields, "preset") || json_get(spec->sweep, "preset"))
        cJSON_Delete(fields_take(spec->file, "precision", error));
    spec->precision = take_setting(spec, "precision", options[OPTION_PRECISION], error);
    spec->kernels = take_setting(spec, "kernels", options[OPTION_KERNELS], error);
    const cJSON *swept_models = json_get(spec->sweep, "model");
    const char *model_flag = swept_models ? swept_models->child->valuestring : options[OPTION_MODEL];
    OWNED_TEXT char *model = take_setting(spec, "model", model_flag, error);
    const char *given = model ? model : environment_setting("LATENT_MODEL");
    bool is_from_job_file = model && !model_flag && !spec->record;
    if (given) spec->model = model_reference(given, is_from_job_file ? spec->file_folder : NULL, error);
    if (error->kind == ERROR_NONE && takes_piped_input(arguments))
        spec->piped_input = piped_input_read(arguments, error);
    return error->kind == ERROR_NONE;
}

void job_spec_release(JobSpec *spec) {
    json_free(&spec->file);
    json_free(&spec->record);
    json_free(&spec->book);
    json_free(&spec->sweep);
    json_free(&spec->description);
    uploads_release(&spec->uploads);
    char *texts[] = {spec->file_folder, spec->model, spec->task, spec->precision, spec->kernels, spec->piped_input};
    for (int i = 0; i < COUNT_OF(texts); i++) free(texts[i]);
}

const char *job_spec_book(const JobSpec *spec) {
    const char *path = spec->arguments->options[OPTION_PROMPT_FILE];
    return path && strcmp(path, "-") != 0 && spec->task && name_matches(spec->task, "speak") ? path : NULL;
}

PrivateStore job_spec_private_store(const JobSpec *spec) {
    OWNED_TEXT char *book = job_spec_book(spec) ? realpath(job_spec_book(spec), NULL) : NULL;
    if (book) return (PrivateStore){digest_of(book, strlen(book)), .keeps_books = true};
    OWNED_TEXT char *fields = cJSON_PrintUnformatted(spec->file),
                    *flags = cJSON_PrintUnformatted(spec->arguments->fields);
    const char *prompt = spec->arguments->operands[0];
    OWNED_TEXT char *text = must_format("%s\n%s\n%s\n%s%s", spec->model ? spec->model : "", prompt ? prompt : "",
                                        fields, flags, spec->piped_input ? spec->piped_input : "");
    return (PrivateStore){.name = digest_of(text, strlen(text))};
}

// An adapter that cannot be found or read is reported when the job is sent.
static void compare_adapters(const JobSpec *spec) {
    const cJSON *adapters = json_get(spec->record, "adapters"), *recorded;
    cJSON_ArrayForEach (recorded, adapters) {
        const char *name = json_text(recorded, "name", "/");
        OWNED_TEXT char *reference = strchr(name, '/') ? NULL : model_reference(name, spec->file_folder, &(Error){0});
        OWNED_JSON cJSON *found =
            reference ? installed_describe(spec->arguments, reference, "adapter", &(Error){0}) : NULL;
        if (json_get(found, "fingerprint") &&
            !json_text_is(found, "fingerprint", json_text(recorded, "fingerprint", "")))
            log_line("%s was made with another adapter than this %.200s, so the result will differ", spec->file_name,
                     name);
    }
}

static void compare_with_record(JobSpec *spec, const cJSON *kernel_sets) {
    const char *kernels = json_text(spec->record, "kernels", "auto");
    const char *fingerprint = json_text(spec->record, "fingerprint", "");
    if (!json_text_is(spec->description, "fingerprint", fingerprint) &&
        !json_text_is(spec->description, "sampled_fingerprint", fingerprint))
        log_line("%s was made with other weights than these, so the result will differ", spec->file_name);
    if (json_text_is(spec->record, "precision", "int4") &&
        json_text_is(spec->description, "sampled_fingerprint", fingerprint))
        log_line("%s was made by latentd 0.1.0, which rounded weights to int4 otherwise, so the result may differ",
                 spec->file_name);
    if (!cJSON_GetObjectItem(spec->arguments->fields, ADAPTERS_FIELD)) compare_adapters(spec);
    const cJSON *job = json_get(spec->record, "job"), *field;
    const cJSON *fields =
        json_get(json_get(json_get(spec->description, "tasks"), json_text(job, "task", "")), "fields");
    cJSON_ArrayForEach (field, fields)
        if (json_get(field, "if_unrecorded") && !json_get(job, field->string))
            log_line("%s %s", spec->file_name, json_text(field, "if_unrecorded", ""));
    if (!spec->kernels && json_lists(kernel_sets, kernels))
        spec->kernels = must_copy(kernels);
    else if (!spec->kernels)
        log_line("%s was made with the %.60s kernels, which this machine lacks, so the result may differ",
                 spec->file_name, kernels);
}

// A record has every field that its release's preset set. What the preset sets now besides was then at its default.
static void keep_recorded_preset(JobSpec *spec) {
    const cJSON *task = json_get(json_get(spec->description, "tasks"), spec->task ? spec->task : "");
    const cJSON *values = json_get(job_preset(task, spec->file), "fields"), *value;
    cJSON_ArrayForEach (value, values)
        if (!json_get(spec->file, value->string))
            json_set_copy(spec->file, value->string,
                          json_get(json_get(json_get(task, "fields"), value->string), "default"));
}

static char *choose_model(const JobSpec *spec, Connection *connection, Error *error) {
    OWNED_JSON cJSON *flags = cJSON_Duplicate(spec->arguments->fields, true);
    const cJSON *values;
    cJSON_ArrayForEach (values, spec->sweep)
        if (!text_lists(" task precision voice ", values->string)) json_set_copy(flags, values->string, values->child);
    ModelQuery query = {spec->task, flags, spec->file, spec->arguments->options[OPTION_QUIET]};
    return default_model(&query, connection, error);
}

bool job_spec_describe(JobSpec *spec, Connection *connection, Error *error) {
    if (!spec->model) spec->model = choose_model(spec, connection, error);
    OWNED_MESSAGE Message *answer = spec->model ? connection_describe(connection, spec->model, error) : NULL;
    if (!answer) {
        if (spec->model) catalogue_offer(spec->model, error);
        return false;
    }
    spec->uploads.connection = connection;
    spec->description = cJSON_DetachItemFromObjectCaseSensitive(answer->header, "description");
    if (error_from_json(spec->description, error) || !settle_prompt_file(spec, error)) return false;
    if (spec->record) {
        compare_with_record(spec, json_get(answer->header, "kernels"));
        keep_recorded_preset(spec);
    }
    if (json_get(spec->description, "note") && !spec->arguments->options[OPTION_QUIET])
        log_line("%s", json_text(spec->description, "note", ""));
    return true;
}
