// The files of --each, and the field of a job that they fill.
#pragma once

#include "client/base/arguments.h"

typedef enum { INPUT_PICTURE, INPUT_SOUND, INPUT_TENSORS, INPUT_PROMPT, INPUT_UNKNOWN } InputKind;

// Tells a file's kind by its extension.
InputKind input_kind_of(const char *path);

typedef struct {
    StringList paths; // sorted, and each once
    InputKind kind;
    const char *field;
    int passed_over; // the files of other kinds that were in the folders
} EachFiles;

// The files that patterns name must be of one kind. From a folder, it takes those of a kind that the task reads. The
// caller clears `files->paths`, even after a failure.
bool each_find_files(EachFiles *files, const StringList *patterns, const cJSON *description, const cJSON *task,
                     Error *error);

// Returns the value that a file gives the field: its path, or the prompt that it holds. The caller frees it.
char *each_read_value(const EachFiles *files, const char *path, const char *encoding, Error *error);
