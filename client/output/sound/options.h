// The options that only a sound has: --format and --force for a folder, and the files of --subtitles and --segments.
#pragma once

#include "client/connection/connection.h"

// Checks the options, and that their files can be written, before there is a result. `is_sound` says whether the job
// makes one, and `folder` is that of -o, or NULL.
bool sound_options_check(const char *const *options, bool is_sound, const char *folder, Error *error);

// Whether they ask for subtitles or segments.
bool sound_options_want_times(const char *const *options);

// Refuses those if a job, as listed in full, has no such times.
bool sound_options_check_job(const char *const *options, const cJSON *job, Error *error);

// The format for a sound in a folder.
const char *sound_options_format(const char *const *options);

// Saves the subtitles and the segments. `answer` is that of sound_request. A file that cannot be saved goes to the
// temporary folder, which the error names.
bool sound_options_save_times(const char *const *options, Connection *connection, const Message *answer, Error *error);
