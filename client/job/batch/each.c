#include "client/job/batch/each.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/job/batch/file_pattern.h"
#include "client/job/blank_text.h"
#include "client/job/text_file.h"
#include "proto/util/file.h"

static const struct {
    const char *noun, *field_type, *extensions;
} KINDS[] = {
    [INPUT_PICTURE] = {"picture", "pictures", " .png .jpg .jpeg .jfif .webp .heic .heif .avif .gif .bmp .tif .tiff "},
    [INPUT_SOUND] = {"sound", "sound", " .wav .flac .mp3 .m4a .aac .ogg .oga .opus .webm .aif .aiff .caf .wma .amr "},
    [INPUT_TENSORS] = {"safetensors file", "tensors", " .safetensors "},
    [INPUT_PROMPT] = {"prompt", "", " .txt .md "},
};

InputKind input_kind_of(const char *path) {
    OWNED_TEXT char *extension = must_copy(path_extension(path));
    for (char *at = extension; *at; at++) *at = (char)tolower((unsigned char)*at);
    InputKind kind = 0;
    while (kind < INPUT_UNKNOWN && !text_lists(KINDS[kind].extensions, extension)) kind++;
    return kind;
}

// Returns the name of the task's first field for that kind of file, or NULL.
static const char *field_for(const cJSON *task, InputKind kind) {
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        if (kind == INPUT_PROMPT ? strcmp(field->string, "prompt") == 0
                                 : json_text_is(field, "type", KINDS[kind].field_type))
            return field->string;
    return NULL;
}

static bool has_kind(const StringList *paths, InputKind kind) {
    for (int i = 0; i < paths->count; i++)
        if (input_kind_of(paths->items[i]) == kind) return true;
    return false;
}

// A file with an unknown extension is taken to be like the others, and its content decides whether it can be read.
static InputKind kind_of_named(const StringList *paths, Error *error) {
    InputKind kind = INPUT_UNKNOWN;
    const char *first = NULL;
    for (int i = 0; i < paths->count; i++) {
        InputKind own = input_kind_of(paths->items[i]);
        if (own == INPUT_UNKNOWN || own == kind) continue;
        if (first)
            refuse(error, "--each finds a %s, %s, and a %s, %s; narrow the pattern to one kind, or give the folder",
                   KINDS[kind].noun, first, KINDS[own].noun, paths->items[i]);
        first = paths->items[i];
        kind = own;
    }
    return kind;
}

// A text beside a picture is usually its caption. So where a folder holds pictures, its texts are not taken for
// prompts.
static InputKind choose_kind(const FoundFiles *found, const cJSON *task, Error *error) {
    InputKind chosen = kind_of_named(&found->named, error);
    for (InputKind kind = 0; kind < INPUT_UNKNOWN && chosen == INPUT_UNKNOWN; kind++)
        if (kind != INPUT_PROMPT && field_for(task, kind) && has_kind(&found->in_folders, kind)) chosen = kind;
    for (InputKind kind = 0; kind < INPUT_UNKNOWN && chosen == INPUT_UNKNOWN; kind++)
        if (found->named.count > 0 ? field_for(task, kind) != NULL : has_kind(&found->in_folders, kind)) chosen = kind;
    if (chosen == INPUT_UNKNOWN)
        refuse(
            error,
            "--each finds no file that %s can take; in a folder it looks for pictures, sounds, and files that end in "
            ".safetensors or .txt, and a pattern can name others",
            task->string);
    return chosen;
}

static bool refuse_task(const cJSON *description, const cJSON *task, InputKind kind, Error *error) {
    OWNED_TEXT char *names = NULL;
    const cJSON *tasks = json_get(description, "tasks"), *other;
    cJSON_ArrayForEach (other, tasks)
        if (field_for(other, kind)) text_list_add(&names, other->string);
    if (!names)
        return refuse(error, "--each finds %ss, which this model does not take; give another --model",
                      KINDS[kind].noun);
    return refuse(error, "--each finds %ss, which the task %s does not take; give --task with one of: %s",
                  KINDS[kind].noun, task->string, names);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static void sort_without_repeats(StringList *paths) {
    if (paths->count == 0) return;
    qsort(paths->items, (size_t)paths->count, sizeof *paths->items, compare_paths);
    int kept = 1;
    for (int i = 1; i < paths->count; i++) {
        if (strcmp(paths->items[i], paths->items[kept - 1]) == 0)
            free(paths->items[i]);
        else
            paths->items[kept++] = paths->items[i];
    }
    paths->count = kept;
}

static bool take_files(EachFiles *files, FoundFiles *found, const cJSON *description, const cJSON *task, Error *error) {
    sort_without_repeats(&found->named);
    sort_without_repeats(&found->in_folders);
    files->kind = choose_kind(found, task, error);
    if (files->kind == INPUT_UNKNOWN || error->kind != ERROR_NONE) return false;
    files->field = field_for(task, files->kind);
    if (!files->field) return refuse_task(description, task, files->kind, error);
    files->paths = string_list_move(&found->named);
    for (int i = 0; i < found->in_folders.count; i++) {
        if (input_kind_of(found->in_folders.items[i]) == files->kind)
            string_list_add(&files->paths, found->in_folders.items[i]);
        else
            files->passed_over++;
    }
    sort_without_repeats(&files->paths);
    return true;
}

bool each_find_files(EachFiles *files, const StringList *patterns, const cJSON *description, const cJSON *task,
                     Error *error) {
    FoundFiles found = {0};
    for (int i = 0; i < patterns->count && error->kind == ERROR_NONE; i++)
        file_pattern_expand(patterns->items[i], &found, error);
    bool is_taken = error->kind == ERROR_NONE && take_files(files, &found, description, task, error);
    found_files_clear(&found);
    return is_taken;
}

char *each_read_value(const EachFiles *files, const char *path, const char *encoding, Error *error) {
    if (files->kind != INPUT_PROMPT) return must_copy(path);
    TextFile file;
    bool is_read = text_file_read(&file, path, encoding, MAX_PROMPT_FILE_BYTES, "leave it out of the pattern", error);
    OWNED_TEXT char *text = file.text;
    if (is_read && text_is_blank(text))
        refuse(error, "%s holds no text for the prompt; fill it in, or remove it", path);
    return error->kind == ERROR_NONE ? text_trimmed(text, file.size) : NULL;
}
