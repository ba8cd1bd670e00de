#include "client/results.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "client/save.h"
#include "proto/environment.h"
#include "proto/field.h"
#include "proto/file.h"
#include "proto/text.h"

#define STANDARD_OUTPUT "to standard output"

static bool check_extension(const Results *results, const char *path, Error *error) {
    const char *extension = strrchr(basename(path), '.');
    bool is_png = extension && strcasecmp(extension, ".png") == 0;
    if (results->is_text)
        return !is_png ||
               refuse(error,
                      "this task writes text, so %s is a misleading name; use .txt, or --image to ask about a picture",
                      path);
    return !extension || is_png || refuse(error, "pictures are saved as PNG, so %s must end in .png", path);
}

bool results_open(Results *results, const char *place, const cJSON *task, Error *error) {
    *results = (Results){.is_text = json_text_is(task, "output", "text"), .on_terminal = isatty(STDOUT_FILENO)};
    bool would_garble = !results->is_text && results->on_terminal;
    if (place && strcmp(place, "-") == 0)
        return !would_garble ||
               refuse(error, "a picture cannot be written to a terminal; give -o FILE, or redirect the output");
    if (!place && !would_garble) return true;
    if (place && !folder_exists(place) && place[strlen(place) - 1] != '/') {
        results->file = place;
        return check_extension(results, place, error) && save_check(place, error);
    }
    results->prints_path = !place;
    results->folder = place ? place : "";
    OWNED_TEXT char *probe = must_format("%s/.latent", place ? place : ".");
    return save_check(probe, error);
}

void results_close(Results *results) {
    results_end_line(results);
    buffer_clear(&results->bytes);
}

bool results_add(Results *results, const Message *output, Error *error) {
    const Blob *data = message_blob(output, "data");
    if (!data || data->size == 0) return true;
    if (!buffer_append(&results->bytes, data->data, data->size, error)) return false;
    if (!results->is_text) return true;
    if (!results->on_terminal) return descriptor_write(STDOUT_FILENO, data->data, data->size, STANDARD_OUTPUT, error);
    OWNED_TEXT char *safe = text_escape(data->data, data->size, ESCAPE_BUT_LAYOUT);
    results->line_is_open = safe[strlen(safe) - 1] != '\n';
    return descriptor_write(STDOUT_FILENO, safe, strlen(safe), STANDARD_OUTPUT, error);
}

void results_end_line(Results *results) {
    Error ignored = {0}; // a terminal that has gone needs no newline
    if (results->line_is_open) descriptor_write(STDOUT_FILENO, "\n", 1, STANDARD_OUTPUT, &ignored);
    results->line_is_open = false;
}

// "imagine-1234": the task and the seed, which are safe in a file name as the prompt would not be.
static char *file_stem(const cJSON *job) {
    uint64_t seed;
    const char *task = json_text(job, "task", "result");
    return seed_from_json(json_get(job, "seed"), &seed) ? must_format("%s-%" PRIu64, task, seed) : must_copy(task);
}

// Minutes of work should not go with a folder that was removed, or a disk that filled, meanwhile.
static void rescue(const char *stem, const char *extension, struct iovec bytes, Error *error) {
    Error ignored = {0}, cause = *error;
    const char *folder = environment_setting("TMPDIR");
    OWNED_TEXT char *path = save_fresh(folder ? folder : P_tmpdir, stem, extension, bytes, &ignored);
    if (!path) return;
    *error = (Error){0};
    fault(error, "%s; the result is in %s instead", cause.text, path);
}

bool results_save(Results *results, const cJSON *job, char **path, Error *error) {
    struct iovec bytes = {results->bytes.bytes, results->bytes.size};
    *path = NULL;
    if (!results->file && !results->folder)
        return results->is_text ||
               descriptor_write(STDOUT_FILENO, bytes.iov_base, bytes.iov_len, STANDARD_OUTPUT, error);
    OWNED_TEXT char *stem = file_stem(job);
    const char *extension = results->is_text ? "txt" : "png";
    if (results->folder)
        *path = save_fresh(results->folder, stem, extension, bytes, error);
    else if (save_file(results->file, &bytes, 1, error))
        *path = must_copy(results->file);
    if (!*path) {
        rescue(stem, extension, bytes, error);
        return false;
    }
    return !results->prints_path || dprintf(STDOUT_FILENO, "%s\n", *path) > 0 ||
           fault(error, "cannot write " STANDARD_OUTPUT);
}
