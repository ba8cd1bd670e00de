#include "client/output/results.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/base/subprocess.h"
#include "client/output/markdown_page.h"
#include "client/output/sound/chapters.h"
#include "client/output/sound/options.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/settings/environment.h"
#include "proto/sound/tags.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/text.h"

#define STANDARD_OUTPUT "to standard output"

const char *results_format(const char *path) {
    static const char *const FORMATS[][2] = {{".png", "png"}, {".jpg", "jpeg"}, {".jpeg", "jpeg"}, {".webp", "webp"}};
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcasecmp(path_extension(path), FORMATS[i][0]) == 0) return FORMATS[i][1];
    return NULL;
}

static bool is_text_kind(const char *kind) {
    return strcmp(kind, "text") == 0 || strcmp(kind, "page") == 0;
}

const cJSON *results_thought(const cJSON *job) {
    const cJSON *stored = cJSON_GetArrayItem(json_get(job, "results"), THOUGHT_RESULT);
    return json_text_is(stored, "kind", "text") ? stored : NULL;
}

int results_tensors_number(const cJSON *job) {
    const cJSON *results = json_get(job, "results");
    int last = cJSON_GetArraySize(results) - 1;
    return json_text_is(cJSON_GetArrayItem(results, last), "kind", "tensors") ? last : -1;
}

bool results_is_folder(const char *path) {
    return folder_exists(path) || path[strlen(path) - 1] == '/';
}

bool results_check_name(const char *path, const char *kind, Error *error) {
    if (strcmp(kind, "sound") == 0)
        return sound_format(path) || !*path_extension(path) ||
               refuse(error,
                      "this task makes sound, so %s must end in .wav, .flac, .ogg, .opus, .mp3, .aac, .m4a or .m4b",
                      path);
    if (strcmp(kind, "tensors") == 0)
        return strcasecmp(path_extension(path), ".safetensors") == 0 || !*path_extension(path) ||
               refuse(error, "this task writes tensors, so %s must end in .safetensors", path);
    if (is_text_kind(kind))
        return (!results_format(path) && !sound_format(path)) ||
               refuse(error,
                      "this task writes text, so %s is a misleading name; use .txt, or --image to ask about a picture",
                      path);
    return results_format(path) || !*path_extension(path) ||
           refuse(error, "pictures are saved as PNG, JPEG or WebP, so %s must end in .png, .jpg or .webp", path);
}

bool results_need_converting(const char *path) {
    return results_format(path) && strcmp(results_format(path), "png") != 0;
}

char *results_convert(const char *path, struct iovec *bytes, Error *error) {
    if (!results_need_converting(path)) return NULL;
    return bytes->iov_base = worker_run("convert", results_format(path), *bytes, &bytes->iov_len, error);
}

static const char *noun_for(const char *kind) {
    if (strcmp(kind, "sound") == 0) return "sound";
    return strcmp(kind, "tensors") == 0 ? "safetensors file" : "picture";
}

bool results_open(Results *results, const char *output, const char *kind, bool are_several, Error *error) {
    bool is_text = is_text_kind(kind), is_page = strcmp(kind, "page") == 0;
    int text_descriptor = is_text || (output && strcmp(output, "-") != 0) ? STDOUT_FILENO : STDERR_FILENO;
    *results =
        (Results){is_text, are_several, .text_descriptor = text_descriptor, .on_terminal = isatty(text_descriptor)};
    results->is_sound = strcmp(kind, "sound") == 0;
    results->sound.descriptor = STDOUT_FILENO;
    bool is_folder = output && results_is_folder(output);
    bool would_garble = !is_text && (isatty(STDOUT_FILENO) || are_several);
    if (output && are_several && !is_folder) return refuse(error, "several results need a folder; give -o DIR/");
    if (output && is_page && strcmp(output, "-") == 0)
        return refuse(error,
                      "a page has pictures beside it; give -o FILE.md, and its text still goes to standard output");
    if (output && strcmp(output, "-") == 0)
        return !would_garble ||
               refuse(error, "a %s cannot be written to a terminal; give -o FILE, or redirect the output",
                      noun_for(kind));
    if (!output && !would_garble && !is_page) return true;
    if (output && !is_folder) {
        results->file = output;
        return results_check_name(output, kind, error) && save_check(output, error);
    }
    results->prints_path = !output && !is_page;
    results->folder = output ? output : "";
    OWNED_TEXT char *probe = must_format("%s/.latent", output ? output : ".");
    return save_check(probe, error);
}

// Returns the folder for a book's chapters, with a final slash, or NULL if a book is one file. The caller frees it.
static char *chapters_path(const Results *results) {
    const char *folder = results->folder;
    if (!results->is_sound || !folder || !*folder || results->are_several) return NULL;
    return must_format("%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/");
}

static ChapterFolder chapter_folder(const Results *results, const char *path) {
    return (ChapterFolder){path, sound_options_format(results->options), results->options[OPTION_FORCE] != NULL};
}

bool results_take_sound_options(Results *results, const char *const *options, const cJSON *fields, Error *error) {
    results->options = options;
    if (!sound_options_check(options, results->is_sound, results->folder, error)) return false;
    if (sound_options_want_times(options) && results->are_several)
        return refuse(error, "--subtitles and --segments are of one job; leave out --count");
    if (fields && sound_options_want_times(options) && !json_get(fields, "prompt"))
        return refuse(error, "this task speaks no text; leave out --subtitles and --segments");
    if (fields && options[OPTION_SEGMENTS] && cJSON_IsFalse(json_get(fields, "prose")))
        return refuse(error, "only prose has a list of segments; leave out --segments");
    OWNED_TEXT char *path = chapters_path(results);
    return !path || chapter_folder_check(chapter_folder(results, path), fields, error);
}

void results_close(Results *results) {
    results_end_line(results);
    buffer_clear(&results->streamed);
    sound_copy_release(&results->sound);
}

static bool write_text(Results *results, const char *bytes, size_t size, Error *error) {
    if (size == 0) return true;
    results->line_is_open = bytes[size - 1] != '\n';
    const char *name = results->text_descriptor == STDOUT_FILENO ? STANDARD_OUTPUT : "to standard error";
    if (!results->on_terminal) return descriptor_write(results->text_descriptor, bytes, size, name, error);
    OWNED_TEXT char *safe = text_escape(bytes, size, ESCAPE_BUT_LAYOUT);
    return descriptor_write(results->text_descriptor, safe, strlen(safe), name, error);
}

bool results_stream(Results *results, size_t offset, const Blob *piece, Error *error) {
    Buffer *streamed = &results->streamed;
    if (!piece || offset > streamed->size) return true; // the whole text comes with the result
    size_t seen = streamed->size - offset < piece->size ? streamed->size - offset : piece->size;
    if (seen > 0 && memcmp(streamed->bytes + offset, piece->data, seen) != 0) {
        // A resumed job can diverge only with OpenBLAS or on another kernel set.
        if (!write_text(results, "\n", 1, error)) return false;
        log_line("the job was resumed and its text differs from what was shown; here it is from the start");
        streamed->size = offset;
        seen = 0;
        if (!write_text(results, streamed->bytes, offset, error)) return false;
    }
    const char *fresh = (const char *)piece->data + seen;
    return buffer_append(streamed, fresh, piece->size - seen, error) &&
           write_text(results, fresh, piece->size - seen, error);
}

bool results_play(Results *results, Connection *connection, int64_t id, size_t size, Error *error) {
    return results->file || results->folder || sound_copy_some(&results->sound, connection, id, size, error);
}

Message *results_request(Connection *connection, int64_t id, bool is_sound, Error *error) {
    return is_sound ? sound_request(connection, id, error) : connection_get_result(connection, id, 0, error);
}

void results_end_line(Results *results) {
    Error ignored = {0}; // a closed terminal needs no newline
    bool shares_lines = results->on_terminal || results->are_several || results->text_descriptor == STDERR_FILENO;
    if (results->line_is_open && shares_lines) write_text(results, "\n", 1, &ignored);
}

// Returns a name such as "imagine-1234" from the task and the seed. The prompt would not be safe in a file name.
static char *file_stem(const cJSON *job) {
    uint64_t seed;
    const char *task = json_text(job, "task", "result");
    return seed_from_json(json_get(job, "seed"), &seed) ? must_format("%s-%" PRIu64, task, seed) : must_copy(task);
}

// A page that has been renamed still links to its pictures, so their names are taken too.
static char *page_stem(const char *folder, const char *stem) {
    for (int number = 1;; number++) {
        OWNED_TEXT char *tried = number == 1 ? must_copy(stem) : must_format("%s-%d", stem, number);
        OWNED_TEXT char *page = must_format("%s/%s.md", *folder ? folder : ".", tried);
        OWNED_TEXT char *picture = page_picture_path(page, 1);
        if (!file_exists(page) && !file_exists(picture)) return must_copy(tried);
    }
}

// Saves the result under a new name in the folder. `format` is for a sound. Returns its path, which the caller frees.
static char *save_in(const char *folder, const char *format, Connection *connection, const Message *result,
                     Error *error) {
    const char *kind = json_text(result->header, "kind", "");
    bool is_sound = strcmp(kind, "sound") == 0;
    OWNED_TEXT char *usual = file_stem(json_get(result->header, "job"));
    OWNED_TEXT char *stem = strcmp(kind, "page") == 0 ? page_stem(folder, usual) : must_copy(usual);
    struct iovec bytes = {result->blobs->data, is_sound ? 0 : result->blobs->size};
    OWNED_TEXT char *path = save_unique(folder, stem, is_sound ? format : result_extension(kind), bytes, error);
    if (path && (!is_sound || sound_save(connection, result, path, error))) return must_copy(path);
    if (path) (void)unlink(path); // the error that matters is already set
    return NULL;
}

// Minutes of work should not be lost because the output folder was removed, or its disk filled, while the job ran.
// Chapters that are refused, because other files are in their way, can be fetched again with --force.
static void save_to_temporary_folder(Connection *connection, const Message *result, Error *error) {
    Error cause = *error;
    bool is_refused = cause.kind == ERROR_INPUT && job_contents(json_get(result->header, "job"));
    OWNED_TEXT char *folder = cause.kind == ERROR_INTERRUPTED || is_refused ? NULL : temporary_folder_make(&(Error){0});
    if (!folder) return;
    OWNED_TEXT char *path = save_in(folder, "wav", connection, result, &(Error){0});
    if (!path) {
        folder_remove(folder, &(Error){0});
        return;
    }
    *error = (Error){0};
    fault(error, "%s; the result is in %s instead", cause.text, path);
}

static char *save_in_folder(const Results *results, Connection *connection, const Message *result, Error *error) {
    OWNED_TEXT char *path = job_contents(json_get(result->header, "job")) ? chapters_path(results) : NULL;
    if (!path) return save_in(results->folder, sound_options_format(results->options), connection, result, error);
    return chapter_folder_save(chapter_folder(results, path), connection, result, error) ? must_copy(path) : NULL;
}

static bool save_converted(const char *path, struct iovec bytes, Error *error) {
    OWNED_TEXT char *converted = results_convert(path, &bytes, error);
    return (converted || !results_need_converting(path)) && save_file(path, &bytes, 1, error);
}

bool results_fetch(Connection *connection, const cJSON *job, int number, const char *path, Error *error) {
    OWNED_MESSAGE Message *result = connection_get_result(connection, json_whole(job, "id"), number, error);
    if (!result) return false;
    const Blob *data = message_blob(result, "data");
    if (!data) return fault(error, "the daemon's answer holds no result");
    return save_file(path, &(struct iovec){data->data, data->size}, 1, error);
}

char *results_save_tensors_in(const char *folder, Connection *connection, const cJSON *job, const char *saved_path,
                              Error *error) {
    OWNED_MESSAGE Message *result =
        connection_get_result(connection, json_whole(job, "id"), results_tensors_number(job), error);
    if (!result) return NULL;
    const Blob *data = message_blob(result, "data");
    if (!data) {
        fault(error, "the daemon's answer holds no result");
        return NULL;
    }
    const char *name = saved_path ? basename(saved_path) : NULL;
    OWNED_TEXT char *stem =
        name && *name ? must_format("%.*s", (int)(strlen(name) - strlen(path_extension(name))), name) : file_stem(job);
    return save_unique(folder, stem, result_extension("tensors"), (struct iovec){data->data, data->size}, error);
}

// Replaces the plain text that was saved at `path` to reserve the page's name.
static bool save_page(Connection *connection, const Message *result, const char *path, Error *error) {
    const cJSON *job = json_get(result->header, "job");
    for (int number = 1; number <= page_picture_count(job); number++) {
        OWNED_TEXT char *picture_path = page_picture_path(path, number);
        if (!results_fetch(connection, job, number, picture_path, error)) return false;
    }
    OWNED_TEXT char *page = page_markdown(result, path, error);
    return page && save_file(path, &(struct iovec){page, strlen(page)}, 1, error);
}

static bool finish_thought(Results *results, Connection *connection, const cJSON *job, Error *error) {
    if (!results_thought(job)) return true;
    OWNED_MESSAGE Message *thought = connection_get_result(connection, json_whole(job, "id"), THOUGHT_RESULT, error);
    return thought && results_stream(results, 0, message_blob(thought, "data"), error);
}

static bool save_main(Results *results, Connection *connection, const Message *result, char **path, Error *error) {
    const Blob *data = message_blob(result, "data");
    *path = NULL;
    if (!data) return fault(error, "the daemon's answer holds no result");
    struct iovec bytes = {data->data, data->size};
    if (results->is_text && !results_stream(results, 0, data, error)) return false;
    if (!finish_thought(results, connection, json_get(result->header, "job"), error)) return false;
    results_end_line(results);
    buffer_clear(&results->streamed);
    if (!results->file && !results->folder && results->is_sound)
        return sound_copy_finish(&results->sound, connection, result, error);
    if (!results->file && !results->folder)
        return results->is_text ||
               descriptor_write(STDOUT_FILENO, bytes.iov_base, bytes.iov_len, STANDARD_OUTPUT, error);
    if (results->folder)
        *path = save_in_folder(results, connection, result, error);
    else if (results->is_sound ? sound_save(connection, result, results->file, error)
                               : save_converted(results->file, bytes, error))
        *path = must_copy(results->file);
    if (!*path) {
        save_to_temporary_folder(connection, result, error);
        return false;
    }
    if (json_text_is(result->header, "kind", "page")) return save_page(connection, result, *path, error);
    return !results->prints_path || dprintf(STDOUT_FILENO, "%s\n", *path) > 0 ||
           fault(error, "cannot write " STANDARD_OUTPUT);
}

bool results_save(Results *results, Connection *connection, const Message *result, char **path, Error *error) {
    save_main(results, connection, result, path, error);
    if (error->kind == ERROR_INTERRUPTED || !sound_options_want_times(results->options)) return !error->kind;
    Error problem = {0}; // the times are worth saving even if the sound went elsewhere
    if (!sound_options_save_times(results->options, connection, result, &problem) && error->kind != ERROR_NONE)
        log_line("%s", problem.text);
    error_forward(error, &problem);
    return error->kind == ERROR_NONE;
}
