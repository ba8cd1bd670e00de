#include "workers/runtime/commands/commands.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/job/job.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "proto/util/units.h"
#include "workers/describe/adapter.h"
#include "workers/describe/describe.h"
#include "workers/describe/dry_run.h"
#include "workers/describe/manifest.h"
#include "workers/formats/audio/sound.h"
#include "workers/formats/image/picture_file.h"
#include "workers/formats/image/resize.h"
#include "workers/formats/weights/placeholder.h"
#include "workers/models/model.h"
#include "workers/models/registry.h"
#include "workers/runtime/commands/bench.h"
#include "workers/runtime/commands/books.h"
#include "workers/runtime/commands/preflight.h"

#define QUIET_SECONDS 0.5
#define PROGRESS_SECONDS 0.25
enum { MAX_SOURCES_BYTES = 256 << 10 };

static void print_json(const cJSON *json, Error *error) {
    OWNED_TEXT char *text = cJSON_PrintUnformatted(json);
    if (puts(text) < 0 || fflush(stdout) != 0) fault(error, "cannot write: %s", strerror(errno));
}

// Each line of progress also shows the daemon that this process is alive. Short work prints none.
static bool print_progress(void *context, size_t done, size_t total) {
    double *due_at = context;
    if (now_seconds() < *due_at) return true;
    *due_at = now_seconds() + PROGRESS_SECONDS;
    OWNED_JSON cJSON *line = cJSON_CreateObject();
    json_set_number(line, "hashed", (double)done);
    json_set_number(line, "size", (double)total);
    Error error = {0};
    print_json(line, &error);
    return error.kind == ERROR_NONE;
}

// The list of sources only saves the daemon from asking again, so it is left out if it is too large or not UTF-8.
static void drop_unfit_sources(cJSON *answer) {
    OWNED_TEXT char *text = cJSON_PrintUnformatted(json_get(answer, "sources"));
    if (strlen(text) > MAX_SOURCES_BYTES || !utf8_is_valid(text, strlen(text)))
        cJSON_DeleteItemFromObjectCaseSensitive(answer, "sources");
}

// A fault in the model is part of the answer, so that whoever asked can pass it on.
// An adapter is checked against `model`, unless that is NULL.
static void print_model(const char *command, const char *path, bool shows_progress, const char *model, Error *error) {
    Error problem = {0};
    double due_at = now_seconds() + QUIET_SECONDS;
    HashWatcher watcher = {shows_progress ? print_progress : NULL, &due_at};
    OWNED_JSON cJSON *answer = NULL;
    if (strcmp(command, "files") == 0)
        answer = model_manifest(path, watcher, &problem);
    else if (strcmp(command, "adapter") == 0)
        answer = model ? adapter_check(path, model, watcher, &problem) : adapter_manifest(path, watcher, &problem);
    else if (text_lists(" outline check ", command))
        answer = model_outline(path, &problem);
    else
        answer = model_describe_watched(path, watcher, &problem);
    if (json_flag(answer, "listing") && strcmp(command, "inspect") != 0)
        refuse(&problem, "%s only lists tensors; give the folder of the weights", path);
    if (problem.kind == ERROR_NONE && strcmp(command, "check") == 0 && !json_get(answer, "adapter"))
        model_dry_run(path, &problem);
    if (problem.kind != ERROR_NONE) error_to_json(&problem, answer);
    drop_unfit_sources(answer);
    print_json(answer, error);
}

static void prepare_placeholder(const char *path, Error *error) {
    Error problem = {0};
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    if (!placeholder_prepare(path, cJSON_AddArrayToObject(answer, "ranges"), &problem)) error_to_json(&problem, answer);
    print_json(answer, error);
}

// A sound file may be larger than memory, so only a picture is read whole.
static char *read_record(const char *path, Error *error) {
    uint8_t start[16];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        refuse(error, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    struct stat status;
    bool is_regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode); // a sound's reader must seek
    ssize_t count = is_regular ? pread(descriptor, start, sizeof start, 0) : -1;
    bool is_picture = count < 0 || picture_file_can_record((InputFile){start, (size_t)count, path});
    size_t size;
    OWNED_TEXT char *bytes = is_picture ? descriptor_read(descriptor, path, MAX_INPUT_BYTES, &size, error) : NULL;
    char *record = is_picture ? NULL : sound_file_record(descriptor, path, error);
    close(descriptor);
    return bytes ? picture_file_record((InputFile){(uint8_t *)bytes, size, path}, error) : record;
}

static void print_record(const char *path, Error *error) {
    Error problem = {0};
    OWNED_TEXT char *text = read_record(path, &problem);
    if (!text)
        refuse(&problem,
               "%s records no job; latent did not make it, or left the record out, or an editor has removed its text",
               path);
    OWNED_TEXT char *source = must_format("the record in %s", path);
    OWNED_JSON cJSON *record = text ? json_parse_object(text, strlen(text), source, &problem) : NULL;
    if (!record) error_to_json(&problem, record = cJSON_CreateObject());
    print_json(record, error);
}

static void measure(const char *path, Error *error) {
    Error problem = {0};
    size_t size;
    SoundInfo info;
    OWNED_TEXT char *bytes = file_read(path, MAX_INPUT_BYTES, &size, &problem);
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    if (bytes && sound_measure((InputFile){(uint8_t *)bytes, size, path}, &info, &problem))
        json_set_number(answer, "seconds", info.seconds);
    else
        error_to_json(&problem, answer);
    print_json(answer, error);
}

static void convert(char **arguments, int count, Error *error) {
    int quality = BEST_QUALITY, width = 0, height = 0;
    if ((count > 1 && !parse_whole(arguments[1], "the quality", 0, BEST_QUALITY, &quality, error)) ||
        (count > 3 && !(parse_whole(arguments[2], "the width", 1, MAX_PICTURE_SIDE, &width, error) &&
                        parse_whole(arguments[3], "the height", 1, MAX_PICTURE_SIDE, &height, error))))
        return;
    size_t size;
    OWNED_TEXT char *bytes = descriptor_read(STDIN_FILENO, "the result", MAX_INPUT_BYTES, &size, error);
    InputFile file = {(uint8_t *)bytes, bytes ? size : 0, "the result"};
    OWNED_PICTURE Picture picture = {0};
    OWNED_TEXT char *record = picture_file_record(file, error);
    if (error->kind != ERROR_NONE || !picture_file_decode(file, ALPHA_OVER_WHITE, &picture, error)) return;
    if (width && !picture_resize_to_cover(&picture, width, height, FILTER_LANCZOS, error)) return;
    OWNED_TEXT char *converted = picture_file_encode(&picture, arguments[0], record, quality, &size, error);
    if (converted) descriptor_write(STDOUT_FILENO, converted, size, "the picture", error);
}

static void encode(char **arguments, int count, Error *error) {
    int cover_bytes = 0, tag_bytes = 0;
    if (count == 1 || (parse_whole(arguments[1], "the cover's size", 0, MAX_INPUT_BYTES, &cover_bytes, error) &&
                       parse_whole(arguments[2], "the size of the tags", 0, MAX_INPUT_BYTES, &tag_bytes, error)))
        sound_convert(arguments[0], cover_bytes, tag_bytes, error);
}

static bool shrink_to_fit(Picture *picture, char *room, Error *error) {
    int width, height;
    if (!parse_whole(strsep(&room, "x"), "the width", 1, MAX_PICTURE_SIDE, &width, error) ||
        !parse_whole(room ? room : "", "the height", 1, MAX_PICTURE_SIDE, &height, error))
        return false;
    return picture_shrink_to_fit(picture, width, height, FILTER_BOX, error);
}

static void print_thumbnail(char *room, Error *error) {
    Error problem = {0};
    size_t size;
    OWNED_TEXT char *bytes = descriptor_read(STDIN_FILENO, "the file", MAX_INPUT_BYTES, &size, &problem);
    OWNED_PICTURE Picture picture = {0};
    OWNED_JSON cJSON *header = cJSON_CreateObject();
    bool is_made =
        bytes &&
        picture_file_decode((InputFile){(uint8_t *)bytes, size, "the file"}, ALPHA_OVER_WHITE, &picture, &problem) &&
        shrink_to_fit(&picture, room, &problem);
    if (!is_made) error_to_json(&problem, header);
    json_set_number(header, "width", picture.width);
    json_set_number(header, "height", picture.height);
    print_json(header, error);
    if (is_made)
        descriptor_write(STDOUT_FILENO, picture.rgb, 3 * (size_t)picture.width * picture.height, "the thumbnail",
                         error);
}

static void list_families(Error *error) {
    OWNED_JSON cJSON *families = cJSON_CreateObject();
    for (int i = 0; family_at(i); i++) json_set(families, family_at(i)->name, family_describe(family_at(i)));
    print_json(families, error);
}

static void bench(char *setting, Error *error) {
    Error problem = {0};
    int threads;
    bool is_parsed = parse_whole(strsep(&setting, ":"), "the number of threads", 1, MAX_CORES, &threads, &problem);
    OWNED_JSON cJSON *figures = is_parsed ? bench_machine(setting ? setting : "auto", threads, &problem) : NULL;
    if (!figures) error_to_json(&problem, figures = cJSON_CreateObject());
    print_json(figures, error);
}

static void print_answer(cJSON *(*command)(const char *argument, Error *error), const char *argument, Error *error) {
    Error problem = {0};
    OWNED_JSON cJSON *answer = command(argument, &problem);
    if (!answer) error_to_json(&problem, answer = cJSON_CreateObject());
    print_json(answer, error);
}

// False if no command of that name takes one argument.
static bool run_with_argument(const char *command, char *argument, Error *error) {
    if (strcmp(command, "placeholder") == 0)
        prepare_placeholder(argument, error);
    else if (strcmp(command, "bench") == 0)
        bench(argument, error);
    else if (strcmp(command, "record") == 0)
        print_record(argument, error);
    else if (strcmp(command, "measure") == 0)
        measure(argument, error);
    else if (strcmp(command, "book") == 0)
        print_answer(books_read_file, argument, error);
    else if (strcmp(command, "segments") == 0)
        print_answer(books_list_segments, argument, error);
    else if (strcmp(command, "thumbnail") == 0)
        print_thumbnail(argument, error);
    else
        return false;
    return true;
}

bool command_dispatch(const char *name, char **arguments, int count, Error *error) {
    bool shows_progress = count >= 2 && strcmp(arguments[1], "--progress") == 0;
    if (text_lists(" outline describe inspect check files adapter ", name) && count == 1 + shows_progress)
        print_model(name, arguments[0], shows_progress, NULL, error);
    else if (strcmp(name, "adapter") == 0 && count == 3 && shows_progress)
        print_model(name, arguments[0], true, arguments[2], error);
    else if (strcmp(name, "convert") == 0 && (count == 1 || count == 2 || count == 4))
        convert(arguments, count, error);
    else if (strcmp(name, "encode") == 0 && (count == 1 || count == 3))
        encode(arguments, count, error);
    else if (strcmp(name, "preflight") == 0 && count == 2)
        preflight(arguments[0], arguments[1], error);
    else if (strcmp(name, "families") == 0 && count == 0)
        list_families(error);
    else
        return count == 1 && run_with_argument(name, arguments[0], error);
    return true;
}
