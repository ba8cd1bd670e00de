#include "client/job/request.h"

#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/job/blank_text.h"
#include "client/job/text_file.h"
#include "client/models/installed.h"
#include "proto/job/adapters.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "proto/util/units.h"

static bool upload(JobSpec *spec, cJSON *files, const char *name, const char *path, Error *error) {
    const char *uploaded = uploads_include(&spec->uploads, path, error);
    json_set_text(files, name, uploaded);
    return uploaded != NULL;
}

static bool holds_files(const cJSON *field) {
    return json_get(field, "role") != NULL;
}

const char *operand_field(const cJSON *task) {
    const cJSON *fields = json_get(task, "fields");
    static const char *const names[] = {"prompt", "class", "audio", "tensors"};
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
    if (holds_files(field) || json_text_is(field, "type", "adapters"))
        cJSON_AddItemToArray(earlier ? earlier : cJSON_AddArrayToObject(flags, field->string),
                             cJSON_CreateString(value));
    else if (earlier)
        return refuse(error, "%s is given twice; keep one", field->string);
    else
        cJSON_AddStringToObject(flags, field->string, value);
    return true;
}

// The value is checked first, because add_flag would take a switch's wrong value for the prompt.
static bool add_more_flag(cJSON *flags, const cJSON *task, const cJSON *flag, Error *error) {
    const cJSON *field = job_find_field(task, flag->string, error);
    OWNED_JSON cJSON *checked = field ? field_check(field, flag, error) : NULL;
    return checked && add_flag(flags, task, flag->string, flag->valuestring, error);
}

static bool check_prompt(const Arguments *arguments, const char *prompt, Error *error) {
    if (arguments->options[OPTION_PROMPT_FILE] || !text_file_is_named(prompt)) return true;
    return refuse(error,
                  "%.200s is a file, but its name would be the prompt; give --prompt-file to make its text the prompt, "
                  "or `latent submit --batch` for a job from each row",
                  prompt);
}

// A flag that is no option is taken for a field, so a mistyped option shows only here.
static bool check_is_not_option(const Command *command, const cJSON *task, const char *name, Error *error) {
    if (job_find_field(task, name, &(Error){0})) return true;
    Suggestion nearest = {.typed = name};
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields) suggestion_consider(&nearest, field->string);
    nearest.needs_typo = true; // the start of an option, such as --prompt, may be another task's field
    OWNED_TEXT char *flag = must_format("--%s", name);
    return option_check_typo(command, flag, nearest, error);
}

// Collects the operand and the flags under their fields' canonical names.
static cJSON *read_flags(const Arguments *arguments, const JobParts *parts, Error *error) {
    const cJSON *task = parts->task;
    OWNED_JSON cJSON *flags = cJSON_CreateObject();
    if (arguments->operand_count && !add_flag(flags, task, operand_field(task), arguments->operands[0], error))
        return NULL;
    const cJSON *flag;
    cJSON_ArrayForEach (flag, arguments->fields)
        if (!check_is_not_option(arguments->command, task, flag->string, error) ||
            !add_flag(flags, task, flag->string, flag->valuestring, error))
            return NULL;
    if (!check_prompt(arguments, json_text(flags, operand_field(task), ""), error)) return NULL;
    cJSON_ArrayForEach (flag, parts->more_flags)
        if (!add_more_flag(flags, task, flag, error)) return NULL;
    return json_move(&flags);
}

static bool is_among_first(const StringMap *map, int count, const char *key) {
    int index = string_list_find(&map->keys, key);
    return index >= 0 && index < count;
}

// Adds the fields of `layer` that no earlier layer has given. `folders` maps each field given so far to the base of its
// relative paths. A repeat within the layer is kept, for job_resolve to refuse.
static bool add_layer(cJSON *job, StringMap *folders, const cJSON *task, const cJSON *layer, const char *folder,
                      Error *error) {
    int earlier_count = folders->keys.count;
    const cJSON *value;
    cJSON_ArrayForEach (value, layer) {
        const cJSON *field = job_find_field(task, value->string, error);
        if (!field) return false;
        if (is_among_first(folders, earlier_count, field->string) || cJSON_IsNull(value)) continue;
        cJSON_AddItemToObject(job, field->string, cJSON_Duplicate(value, true));
        string_map_set(folders, field->string, folder ? folder : ".");
    }
    return true;
}

// Checks the files' total size before any is read. A file that is unreadable or too large is reported when it is read.
static bool check_sizes(const cJSON *paths, const char *folder, Error *error) {
    double total = 0;
    const cJSON *given;
    cJSON_ArrayForEach (given, paths) {
        OWNED_TEXT char *path = path_from(folder, given->valuestring);
        struct stat status;
        if (stat(path, &status) == 0 && status.st_size <= MAX_INPUT_BYTES) total += (double)status.st_size;
    }
    return total <= MAX_MESSAGE_BYTES || refuse(error, "%s: the files are larger than the limit of %d MB in all",
                                                paths->string, MAX_MESSAGE_BYTES >> 20);
}

// Uploads a field's files, and replaces their paths with bare names, because the result records the job and should not
// reveal the user's folders.
static bool upload_all(JobSpec *spec, cJSON *files, cJSON *paths, const char *folder, Error *error) {
    if (!check_sizes(paths, folder, error)) return false;
    for (int i = 0; i < cJSON_GetArraySize(paths); i++) {
        const char *given = cJSON_GetArrayItem(paths, i)->valuestring;
        OWNED_TEXT char *path = path_from(folder, given);
        OWNED_TEXT char *file_name = input_blob_name(paths->string, i);
        if (!upload(spec, files, file_name, path, error)) {
            if (error->kind == ERROR_INPUT) error_prefix(error, paths->string);
            return false;
        }
        const char *name = basename(path);
        OWNED_TEXT char *valid_name = utf8_repair(name, strlen(name), NULL);
        cJSON_ReplaceItemInArray(paths, i, cJSON_CreateString(valid_name));
    }
    return true;
}

// A picture may come from anyone, so the paths in its record must not leave its folder.
static bool check_recorded_names(const JobSpec *spec, const cJSON *names, Error *error) {
    const cJSON *name;
    cJSON_ArrayForEach (name, names)
        if (strchr(name->valuestring, '/') || strcmp(name->valuestring, "..") == 0)
            return refuse(error, "the record in %s is not one that latent wrote", spec->file_name);
    return true;
}

// An adapter is named as a model is, and the daemon reads it where it lies.
static bool locate_adapters(cJSON *adapters, const char *folder, Error *error) {
    for (int i = 0; i < cJSON_GetArraySize(adapters); i++) {
        double strength;
        OWNED_TEXT char *given = adapter_split(cJSON_GetArrayItem(adapters, i)->valuestring, &strength);
        OWNED_TEXT char *reference = model_reference(given, folder, &(Error){0});
        if (!reference) return refuse(error, "there is no adapter at %.500s, or it cannot be read", given);
        OWNED_TEXT char *located = adapter_join(reference, strength);
        cJSON_ReplaceItemInArray(adapters, i, cJSON_CreateString(located));
    }
    return true;
}

// Merges a row, the flags and the job file, in that order of precedence. Returns how many of the entries in `folders`
// come from the first two, or -1 on failure.
static int merge_layers(const JobSpec *spec, const JobParts *parts, cJSON *merged, StringMap *folders, Error *error) {
    const cJSON *task = parts->task;
    OWNED_JSON cJSON *flags = read_flags(spec->arguments, parts, error);
    json_set_text(merged, "task", task->string);
    if (!flags || !add_layer(merged, folders, task, parts->row, parts->row_folder, error) ||
        !add_layer(merged, folders, task, flags, NULL, error))
        return -1;
    // A preset on the command line overrides the file, as the flags that it stands for would.
    const cJSON *preset = json_get(flags, "preset") ? json_get(job_preset(task, flags), "fields") : NULL, *field;
    cJSON_ArrayForEach (field, preset)
        if (!string_map_get(folders, field->string)) string_map_set(folders, field->string, ".");
    int overriding_count = folders->keys.count;
    if (!add_layer(merged, folders, task, spec->file, spec->file_folder, error)) error_prefix(error, spec->file_name);
    if ((spec->arguments->options[OPTION_PROMPT_FILE] || parts->has_prompt_file) &&
        json_get(json_get(task, "fields"), "prose") && !json_get(merged, "prose"))
        cJSON_AddTrueToObject(merged, "prose");
    return error->kind ? -1 : overriding_count;
}

// The book of --prompt-file, unless a row has a prompt of its own, or the task takes no books.
static const cJSON *book_of(const JobSpec *spec, const cJSON *task, const cJSON *job) {
    bool takes_books = json_get(json_get(task, "fields"), "contents");
    return takes_books && json_text_is(spec->book, "prompt", json_text(job, "prompt", "")) ? spec->book : NULL;
}

static void add_book_fields(cJSON *job, const cJSON *book) {
    static const char *const names[] = {"title", "author", "contents"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (!json_get(job, names[i])) json_set_copy(job, names[i], json_get(book, names[i]));
}

static bool add_book_cover(JobSpec *spec, const cJSON *cover, cJSON *job, cJSON *files, Error *error) {
    if (!cover || json_get(job, "cover")) return true;
    OWNED_TEXT char *file_name = input_blob_name("cover", 0);
    const char *uploaded = uploads_include_base64(&spec->uploads, json_text(cover, "data", ""), error);
    json_set_text(files, file_name, uploaded);
    json_set(job, "cover", cJSON_CreateStringArray((const char *[]){json_text(cover, "name", "")}, 1));
    return uploaded != NULL;
}

static bool add_suffix(cJSON *job, const char *suffix, Error *error) {
    if (!suffix) return true;
    const char *prompt = json_text(job, "prompt", NULL);
    if (!prompt) return refuse(error, "--suffix is appended to a prompt, and this job has none; leave it out");
    OWNED_TEXT char *trimmed = text_trimmed(prompt, strlen(prompt));
    int end = (int)(strstr(prompt, trimmed) - prompt + (ptrdiff_t)strlen(trimmed));
    OWNED_TEXT char *longer = must_format("%.*s%s", end, prompt, suffix);
    json_set_text(job, "prompt", longer);
    return true;
}

static void add_piped_input(cJSON *job, const char *piped) {
    const char *prompt = json_text(job, "prompt", "");
    OWNED_TEXT char *joined = must_format("%s%s%s", piped, *prompt ? "\n\n" : "", prompt);
    json_set_text(job, "prompt", joined);
}

cJSON *request_build_job(JobSpec *spec, const JobParts *parts, Error *error) {
    OWNED_JSON cJSON *merged = cJSON_CreateObject(), *built = cJSON_CreateObject(), *files = cJSON_CreateObject();
    OWNED_STRING_MAP StringMap folders = {0};
    int overriding_count = merge_layers(spec, parts, merged, &folders, error);
    const cJSON *book = book_of(spec, parts->task, merged);
    add_book_fields(merged, book);
    if (overriding_count < 0 || !add_suffix(merged, spec->arguments->options[OPTION_SUFFIX], error)) return NULL;
    if (spec->piped_input) add_piped_input(merged, spec->piped_input);
    cJSON *job = job_resolve(parts->description, merged, error), *value;
    if (!job) return NULL;
    json_set(built, "job", job);
    cJSON_ArrayForEach (value, job) {
        bool is_adapters = strcmp(value->string, ADAPTERS_FIELD) == 0;
        if (!is_adapters && !holds_files(json_get(json_get(parts->task, "fields"), value->string))) continue;
        bool is_from_file = !is_among_first(&folders, overriding_count, value->string);
        const char *folder = is_from_file ? spec->file_folder : string_map_get(&folders, value->string);
        if (is_from_file && spec->record && !check_recorded_names(spec, value, error)) return NULL;
        if (!(is_adapters ? locate_adapters(value, folder, error) : upload_all(spec, files, value, folder, error)))
            return NULL;
    }
    if (!add_book_cover(spec, json_get(book, "cover"), job, files, error)) return NULL;
    const char *noise = spec->arguments->options[OPTION_NOISE];
    if (noise && !upload(spec, files, "noise", noise, error)) return NULL;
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

Message *request_build(JobSpec *spec, MessageType type, bool has_job, Error *error) {
    const char *const *options = spec->arguments->options;
    const struct passwd *user = getpwuid(getuid());
    OWNED_MESSAGE Message *request = message_new(type);
    message_set_text(request, "model", spec->model);
    set_text_option(request, "precision", spec->precision, error);
    set_text_option(request, "kernels", spec->kernels ? spec->kernels : environment_setting("LATENT_KERNELS"), error);
    const char *user_name = user ? user->pw_name : NULL;
    set_text_option(request, "submitter", options[OPTION_SUBMITTER] ? options[OPTION_SUBMITTER] : user_name, error);
    // The key makes the request idempotent: repeating it after a daemon restart does not queue the jobs again.
    set_text_option(request, "key", options[OPTION_KEY] ? options[OPTION_KEY] : digest_random().hex, error);
    set_text_option(request, "label", options[OPTION_LABEL], error);
    json_set_copy(request->header, "sweep", spec->sweep);
    set_number_option(request, "count", options[OPTION_COUNT], 1, MAX_BATCH_JOBS, error);
    set_number_option(request, "priority", options[OPTION_PRIORITY], -MAX_PRIORITY, MAX_PRIORITY, error);
    if (options[OPTION_DRY_RUN]) cJSON_AddTrueToObject(request->header, "dry_run");
    if (options[OPTION_FRESH]) cJSON_AddTrueToObject(request->header, "fresh");
    if (options[OPTION_NO_RECORD]) cJSON_AddFalseToObject(request->header, "record");
    const cJSON *task = has_job && !error->kind ? job_find_task(spec->description, spec->task, error) : NULL;
    OWNED_JSON cJSON *built =
        task ? request_build_job(spec, &(JobParts){spec->description, .task = task}, error) : NULL;
    json_merge(request->header, built);
    return error->kind == ERROR_NONE && uploads_flush(&spec->uploads, error) ? message_move(&request) : NULL;
}
