#include "client/job/batch/column_map.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/job/batch/each.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

// The keys that a row may have besides its task's fields.
static const char *const SETTINGS[] = {"task", "model", "precision", "kernels", "voice"};

// The names that diffusers, transformers, web interfaces and published lists use for our fields, as normalise_key
// spells them.
static const struct {
    const char *field, *names;
} SYNONYMS[] = {
    {"prompt", " prompts text texts caption captions question questions query sentence description prompttext "
               "textprompt positive positiveprompt "},
    {"negative_prompt", " negativeprompt negativeprompts negative negprompt neg negativetext "},
    {"cfg", " cfg guidancescale guidance cfgscale cfgtextscale truecfgscale cfgweight "},
    {"cfg_image", " cfgimage imageguidancescale cfgimgscale imagecfgscale "},
    {"steps", " steps numinferencesteps inferencesteps numsteps nsteps samplingsteps numtimesteps numiter iterations "},
    {"seed", " randomseed manualseed noiseseed "},
    {"width", " w imagewidth "},
    {"height", " h imageheight "},
    {"temperature", " temperature temp "},
    {"top_k", " topk "},
    {"top_p", " topp "},
    {"max_tokens", " maxtokens maxnewtokens maxlength maxcompletiontokens maxoutputtokens numpredict npredict "},
    {"repetition_penalty", " repetitionpenalty repeatpenalty "},
    {"system", " systemprompt systemmessage "},
    {"images", " image images imagepath imagefile inputimage initimage img picture "},
    {"reference_audio", " refaudio promptaudio promptwav speakerwav "},
    {"reference_text", " reftext "},
};

// Lowers the case and drops the characters that separate words. The caller frees the result.
static char *normalise_key(const char *name) {
    char *letters = must_copy(name), *to = letters;
    for (; *name; name++)
        if (!strchr(" _-.", *name)) *to++ = (char)tolower((unsigned char)*name);
    *to = '\0';
    return letters;
}

static const char *field_by_synonym(const char *key) {
    OWNED_TEXT char *letters = normalise_key(key), *spaced = must_format(" %s ", letters);
    for (int i = 0; i < COUNT_OF(SYNONYMS); i++)
        if (strstr(SYNONYMS[i].names, spaced)) return SYNONYMS[i].field;
    return NULL;
}

bool is_name_for_prompt(const char *key) {
    const char *field = field_by_synonym(key);
    return field && strcmp(field, "prompt") == 0;
}

// Whether the Damerau-Levenshtein distance is at most `edits`.
static bool is_within_edits(const char *a, const char *b, int edits) {
    while (*a && *a == *b) {
        a++;
        b++;
    }
    if (!*a && !*b) return true;
    if (edits-- == 0) return false;
    return (*a && is_within_edits(a + 1, b, edits)) || (*b && is_within_edits(a, b + 1, edits)) ||
           (*a && *b && is_within_edits(a + 1, b + 1, edits)) ||
           (*a && *b && a[0] == b[1] && a[1] == b[0] && is_within_edits(a + 2, b + 2, edits));
}

// A key that differs only in its first letter is more likely another word, such as weight for height.
static bool is_misspelt(const char *letters, const char *name) {
    enum { LONG_NAME = 9 };
    OWNED_TEXT char *right = normalise_key(name);
    if (*letters != *right && strlen(letters) == strlen(right) && strcmp(letters + 1, right + 1) == 0) return false;
    return is_within_edits(letters, right, strlen(right) < LONG_NAME ? 1 : 2);
}

static const char *field_by_misspelling(const cJSON *task, const char *key) {
    OWNED_TEXT char *letters = normalise_key(key);
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        if (is_misspelt(letters, field->string) || is_misspelt(letters, json_text(field, "flag", field->string)))
            return field->string;
    return is_misspelt(letters, "task") ? "task" : NULL;
}

static const char *field_by_file(const ColumnMap *map, const cJSON *member) {
    const cJSON *value = cJSON_IsArray(member) ? member->child : member;
    if (!cJSON_IsString(value)) return NULL;
    InputKind kind = input_kind_of(value->valuestring);
    const char *field = NULL;
    if (kind == INPUT_PICTURE) field = "images";
    if (kind == INPUT_SOUND) field = "reference_audio";
    OWNED_TEXT char *path = field ? path_from(map->folder, value->valuestring) : NULL;
    return path && file_exists(path) ? field : NULL;
}

static const cJSON *find_field(const cJSON *task, const char *key) {
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        if (name_matches(key, field->string) || name_matches(key, json_text(field, "flag", field->string)))
            return field;
    return NULL;
}

static bool row_gives(const cJSON *task, const cJSON *members, const cJSON *field) {
    const cJSON *member;
    cJSON_ArrayForEach (member, members)
        if (find_field(task, member->string) == field) return true;
    return false;
}

// Returns "--task edit or --task ask" for the tasks that have the field and a prompt, or NULL. The caller frees the
// result.
static char *tasks_with(const cJSON *description, const char *name) {
    OWNED_TEXT char *flags = NULL;
    const cJSON *tasks = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, tasks) {
        OWNED_TEXT char *flag = must_format("--task %s", task->string);
        if (find_field(task, name) && find_field(task, "prompt")) text_list_add(&flags, flag);
    }
    return flags ? text_replace(flags, ", ", " or ") : NULL;
}

static char *shell_word(const char *text) {
    OWNED_TEXT char *escaped = text_replace(text, "'", "'\\''");
    return is_plain_name(text) ? must_copy(text) : must_format("'%.200s'", escaped);
}

char *column_flag(const char *field, const char *key) {
    OWNED_TEXT char *word = shell_word(key);
    return must_format("--column %s=%s", field, word);
}

// Refuses an unknown key if it was probably meant as a field, so that carrying it along would ignore the user's intent.
static bool check_extra(const ColumnMap *map, const cJSON *task, bool is_task_chosen, const cJSON *members,
                        const cJSON *extra, Error *error) {
    const char *key = extra->string, *meant = field_by_synonym(key);
    if (!meant) meant = field_by_misspelling(task, key);
    if (!meant) meant = field_by_file(map, extra);
    const cJSON *field = meant ? find_field(task, meant) : NULL;
    if (field && row_gives(task, members, field)) return true;
    OWNED_TEXT char *word = shell_word(key);
    if (field || (meant && strcmp(meant, "task") == 0)) {
        OWNED_TEXT char *flag = column_flag(json_text(field, "flag", meant), key);
        return refuse(error, "%s has no field \"%.60s\"; give %s if that is meant, or --carry %s if it is only a note",
                      task->string, key, flag, word);
    }
    OWNED_TEXT char *tasks = is_task_chosen ? NULL : tasks_with(map->description, meant ? meant : key);
    if (tasks)
        return refuse(error,
                      "the task is %s, which has no use for \"%.60s\"; give %s, or --carry %s if it is only a note",
                      task->string, key, tasks, word);
    bool names_input = meant && text_lists(" prompt images reference_audio ", meant);
    return !meant || (names_input && is_task_chosen) ||
           refuse(error,
                  "%s with this model has no %s, so \"%.60s\" would have no effect; remove it, or give --carry %s",
                  task->string, meant, key, word);
}

static void carry(ColumnMap *map, cJSON *members, cJSON *member) {
    enum { MAX_LISTED = 20 };
    if (map->carried.count < MAX_LISTED)
        string_list_add_unique(&map->carried, member->string);
    else if (!string_list_has(&map->carried, member->string))
        map->carried_more = true;
    cJSON_Delete(cJSON_DetachItemViaPointer(members, member));
}

static bool refuse_extra(const cJSON *task, const cJSON *members, const char *key, Error *error) {
    Error unknown = {0};
    job_find_field(task, key, &unknown);
    const cJSON *prompt = find_field(task, "prompt");
    bool lacks_prompt = prompt && !row_gives(task, members, prompt);
    return refuse(error, "%s; --keep-extra carries other keys along, and --column %s=KEY reads one as that field",
                  unknown.text, lacks_prompt ? "prompt" : "FIELD");
}

// Likely mistakes are reported first, so that following the advice to give --keep-extra never hides one.
bool column_map_take_extras(ColumnMap *map, const cJSON *task, bool is_task_chosen, cJSON *members, Error *error) {
    const cJSON *extra;
    cJSON_ArrayForEach (extra, members)
        if (!find_field(task, extra->string) && !cJSON_IsNull(extra) &&
            !check_extra(map, task, is_task_chosen, members, extra, error))
            return false;
    for (cJSON *member = members->child, *next; member; member = next) {
        next = member->next;
        if (find_field(task, member->string)) continue;
        if (!map->keeps_extra) return refuse_extra(task, members, member->string, error);
        carry(map, members, member);
    }
    return true;
}

const char *column_field(const StringMap *columns, const char *key) {
    for (int i = 0; columns && i < columns->keys.count; i++)
        if (strcasecmp(columns->values.items[i], key) == 0) return columns->keys.items[i];
    return NULL;
}

// The canonical name of a setting or of a field of any task, or NULL.
static const char *canonical_name(const cJSON *description, const char *typed) {
    for (int i = 0; i < COUNT_OF(SETTINGS); i++)
        if (name_matches(typed, SETTINGS[i])) return SETTINGS[i];
    const cJSON *tasks = json_get(description, "tasks"), *task;
    cJSON_ArrayForEach (task, tasks) {
        const cJSON *field = find_field(task, typed);
        if (field) return field->string;
    }
    return NULL;
}

// A key is carried along if --carry names it, or if --column has mapped its field to another key.
static bool is_carried(const ColumnMap *map, const char *key) {
    for (int i = 0; i < map->carry->count; i++)
        if (strcasecmp(map->carry->items[i], key) == 0) return true;
    const char *field = map->columns.keys.count > 0 ? canonical_name(map->description, key) : NULL;
    return field && string_map_get(&map->columns, field);
}

void column_map_rename(ColumnMap *map, cJSON *members) {
    for (cJSON *member = members->child, *next; member; member = next) {
        next = member->next;
        const char *field = column_field(&map->columns, member->string);
        if (field) {
            string_list_add_unique(&map->found, field);
            free(member->string);
            member->string = must_copy(field);
        } else if (is_carried(map, member->string)) {
            carry(map, members, member);
        }
    }
}

bool column_map_check_used(const ColumnMap *map, const char *file_name, Error *error) {
    const StringList *fields = &map->columns.keys;
    for (int i = 0; i < fields->count; i++)
        if (!string_list_has(&map->found, fields->items[i]))
            return refuse(error, "no row of %s has a value under \"%.60s\"; check the --column for %s", file_name,
                          map->columns.values.items[i], fields->items[i]);
    return true;
}

static bool add_column(ColumnMap *map, const char *typed, Error *error) {
    const char *equals = strchr(typed, '=');
    OWNED_TEXT char *name = must_format("%.*s", (int)strcspn(typed, "="), typed);
    const char *field = canonical_name(map->description, name);
    if (!field || !equals || !equals[1])
        return refuse(error,
                      "--column takes a field of the model and then the file's name for it, as in prompt=text, not "
                      "\"%.60s\"",
                      typed);
    if (string_map_get(&map->columns, field) || column_field(&map->columns, equals + 1))
        return refuse(error, "--column %.60s repeats a field or a column; keep one", typed);
    string_map_set(&map->columns, field, equals + 1);
    return true;
}

bool column_map_open(ColumnMap *map, const Arguments *arguments, const cJSON *description, const char *folder,
                     Error *error) {
    *map = (ColumnMap){description, folder, .keeps_extra = arguments->options[OPTION_KEEP_EXTRA],
                       .carry = &arguments->values[OPTION_CARRY]};
    const StringList *typed = &arguments->values[OPTION_COLUMN];
    for (int i = 0; i < typed->count; i++)
        if (!add_column(map, typed->items[i], error)) return false;
    return true;
}

void column_map_release(ColumnMap *map) {
    string_map_clear(&map->columns);
    string_list_clear(&map->found);
    string_list_clear(&map->carried);
}
