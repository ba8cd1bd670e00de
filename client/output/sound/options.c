#include "client/output/sound/options.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "client/output/sound/file.h"
#include "client/output/sound/segments.h"
#include "proto/settings/environment.h"
#include "proto/sound/subtitles.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

bool sound_options_want_times(const char *const *options) {
    return options[OPTION_SUBTITLES] || options[OPTION_SEGMENTS];
}

bool sound_options_check(const char *const *options, bool is_sound, const char *folder, Error *error) {
    const char *format = options[OPTION_FORMAT], *subtitles = options[OPTION_SUBTITLES],
               *segments = options[OPTION_SEGMENTS];
    if (!is_sound && (format || sound_options_want_times(options)))
        return refuse(error, "--format, --subtitles and --segments are for a sound, and this job makes none");
    if (format && !folder) return refuse(error, "--format is for -o DIR/; a file's format goes by its name");
    if (format && !sound_format_named(format))
        return refuse(error, "--format must be " SOUND_FORMAT_NAMES ", not \"%.60s\"", format);
    if (options[OPTION_FORCE] && !(is_sound && folder))
        return refuse(error, "--force is for a folder of chapters or of a batch; -o FILE is replaced without it");
    if (subtitles && !is_subtitles_name(subtitles))
        return refuse(error, "subtitles are SubRip or WebVTT, so %s must end in .srt or .vtt", subtitles);
    if (segments && strcasecmp(path_extension(segments), ".jsonl") != 0)
        return refuse(error, "segments are JSON Lines, so %s must end in .jsonl", segments);
    return (!subtitles || save_check(subtitles, error)) && (!segments || save_check(segments, error));
}

bool sound_options_check_job(const char *const *options, const cJSON *job, Error *error) {
    if (options[OPTION_SEGMENTS] && !job_has_segments(job))
        return refuse(error, "job %.0f has no list of segments; speak it again, with --prose",
                      json_number(job, "id", 0));
    return !options[OPTION_SUBTITLES] || subtitles_check_job(job, error);
}

const char *sound_options_format(const char *const *options) {
    return options[OPTION_FORMAT] ? sound_format_named(options[OPTION_FORMAT]) : "wav";
}

static void save_to_temporary_folder(Connection *connection, const Message *answer, const char *extension, int delay,
                                     Error *error) {
    OWNED_TEXT char *folder = temporary_folder_make(&(Error){0});
    if (!folder) return;
    OWNED_TEXT char *path = must_format("%s/speak.%s", folder, extension);
    Error cause = *error;
    if (segments_save(connection, answer, path, delay, &(Error){0})) {
        *error = (Error){0};
        fault(error, "%s; it is in %s instead", cause.text, path);
    } else {
        folder_remove(folder, &(Error){0});
    }
}

static void save_times(const char *const *options, const char *path, Connection *connection, const Message *answer,
                       Error *error) {
    const char *output = options[OPTION_OUTPUT];
    int delay = sound_format_delay(output ? sound_format(output) : NULL);
    Error problem = {0};
    if (segments_save(connection, answer, path, delay, &problem)) {
        OWNED_TEXT char *safe_path = text_escape(path, strlen(path), ESCAPE_ALL);
        if (!options[OPTION_QUIET]) fprintf(stderr, "saved %s\n", safe_path);
        return;
    }
    if (problem.kind != ERROR_INTERRUPTED)
        save_to_temporary_folder(connection, answer, path_extension(path) + 1, delay, &problem);
    if (error->kind != ERROR_NONE) log_line("%s", problem.text); // only the first error is returned
    error_forward(error, &problem);
}

bool sound_options_save_times(const char *const *options, Connection *connection, const Message *answer, Error *error) {
    if (!sound_options_check_job(options, json_get(answer->header, "job"), error)) return false;
    const char *paths[] = {options[OPTION_SUBTITLES], options[OPTION_SEGMENTS]};
    for (int i = 0; i < COUNT_OF(paths); i++)
        if (paths[i] && error->kind != ERROR_INTERRUPTED) save_times(options, paths[i], connection, answer, error);
    return error->kind == ERROR_NONE;
}
