// Runs a reader: one of the programs in lib/latentd that decode sound and the rarer picture formats. FFmpeg alone loads
// over a hundred libraries, which a job with no such file should not wait for. A separate process also confines a
// decoder: it can open no file or socket, its memory and time are capped, and its crash affects no other job.
//
// A reader's arguments are the file's name and one option, and the file is its standard input. Its exit status is an
// ErrorKind. It prints the decoded data, or else the error's text.
#pragma once

#include "proto/util/error.h"

typedef struct {
    const uint8_t *bytes;
    size_t size;
    const char *name; // for errors
} InputFile;

// Returns the output of the reader for `format`. The caller frees it.
char *reader_run(const char *format, InputFile file, const char *argument, size_t *size, Error *error);

// The same for an open regular file, which is not copied and so may be of any size.
char *reader_run_on_descriptor(const char *format, int input, const char *file_name, const char *argument, size_t *size,
                               Error *error);
