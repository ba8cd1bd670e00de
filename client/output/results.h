// Writes a job's result to where -o says.
//
//   -o FILE     into that file            -o DIR/    into a new file there, named after the job
//   -o -        to standard output        no -o      the same, except that on a terminal only text is
//
// Text always streams to standard output as well. The exception is the model's thought before a picture, which goes to
// standard error if the picture or its path goes to standard output. A page is always saved, by default in the current
// folder. With -o DIR/, a book gets a file for each chapter, unless it is one of several results.
#pragma once

#include <sys/uio.h>

#include "client/output/sound/file.h"
#include "proto/util/buffer.h"

typedef struct {
    bool is_text, are_several; // a page counts as text
    const char *file, *folder; // at most one; with neither, standard output
    bool prints_path;          // whether the saved file's path goes to standard output
    int text_descriptor;
    bool on_terminal;  // whether text_descriptor is a terminal
    bool line_is_open; // text has been written, and does not end in a newline
    bool is_sound;
    const char *const *options; // from results_take_sound_options, which must come before results_save
    SoundCopy sound;            // the sound that is streaming to standard output
    Buffer streamed;            // the current job's text so far
} Results;

// Checks that `output`, the value of -o or NULL, can take this kind of result: a picture, text, a page, a sound or
// tensors.
bool results_open(Results *results, const char *output, const char *kind, bool are_several, Error *error);

// Checks the options that only a sound has, and keeps them. `fields` are those of a job that is still to run, or NULL.
bool results_take_sound_options(Results *results, const char *const *options, const cJSON *fields, Error *error);
void results_close(Results *results);

// The picture format that a file's name asks for, or NULL.
const char *results_format(const char *path);

// Pictures are stored as PNG. If the path asks for another format, results_convert points `bytes` at the converted
// picture and returns that memory for the caller to free. Otherwise it returns NULL.
bool results_need_converting(const char *path);
char *results_convert(const char *path, struct iovec *bytes, Error *error);

// The model's thought before a picture is stored as result THOUGHT_RESULT. results_thought returns its entry, or NULL.
enum { THOUGHT_RESULT = 1 };
const cJSON *results_thought(const cJSON *job);

// The number of the job's result that holds tensors, or -1. It is 0 unless they were kept beside another result.
int results_tensors_number(const cJSON *job);

// Saves those under a new name in the folder, after the job's saved file if `saved_path` is not NULL. Returns the path,
// which the caller frees.
char *results_save_tensors_in(const char *folder, Connection *connection, const cJSON *job, const char *saved_path,
                              Error *error);

// Whether the value of an option names a folder.
bool results_is_folder(const char *path);

// Checks that a file's extension suits the kind of result.
bool results_check_name(const char *path, const char *kind, Error *error);

// Writes the unseen part of a piece of text that starts at `offset`. A job that resumes from a checkpoint repeats some
// text.
bool results_stream(Results *results, size_t offset, const Blob *piece, Error *error);

// If sound goes to standard output, writes more of it. The job has made `size` bytes so far.
bool results_play(Results *results, Connection *connection, int64_t id, size_t size, Error *error);

// Requests the `result` message for results_save. The caller frees it.
Message *results_request(Connection *connection, int64_t id, bool is_sound, Error *error);

// Ends a line of text on a terminal, so that a message or the shell's prompt starts on its own.
void results_end_line(Results *results);

// Fetches the job's result `number` and saves it unconverted.
bool results_fetch(Connection *connection, const cJSON *job, int number, const char *path, Error *error);

// Saves or prints a `result` message. Sets `*path` to the saved file's path, which the caller frees, or to NULL.
bool results_save(Results *results, Connection *connection, const Message *result, char **path, Error *error);
