// Where a job's text and picture go.
//
//   -o FILE     into that file            -o DIR/    into a new file there, named after the job
//   -o -        to standard output        no -o      the same, except that on a terminal a picture is saved here
//
// Text also streams to standard output in every case.
#pragma once

#include "client/buffer.h"
#include "proto/message.h"

typedef struct {
    bool is_text;
    const char *file, *folder; // at most one; with neither, standard output
    bool prints_path;          // on standard output
    bool on_terminal;
    bool line_is_open; // text has been shown on a terminal, and does not end in a newline
    Buffer bytes;
} Results;

// Checks that the place can take what the task makes.
bool results_open(Results *results, const char *place, const cJSON *task, Error *error);
void results_close(Results *results);

// Takes an `output` message.
bool results_add(Results *results, const Message *output, Error *error);

// Ends a line of text on a terminal, so that a message or the shell's prompt starts on its own.
void results_end_line(Results *results);

// Once the job is done. `*path` becomes where it was saved, for the caller to free, or NULL.
bool results_save(Results *results, const cJSON *job, char **path, Error *error);
