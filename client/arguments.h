// The command line of `latent`. Flags that it does not know itself are kept as job fields, for the model to judge.
#pragma once

#include "proto/json.h"

typedef struct {
    const char *command;
    const char *operand; // the prompt, or the model to inspect
    const char *model, *job_file, *output, *precision, *kernels, *threads, *state, *noise, *trace, *report;
    bool help, quiet, json;
    cJSON *fields; // the other flags, in order and with repeats: a text under each name
} Arguments;

// `argv` starts at the command. Release the arguments even after a failure.
bool arguments_parse(Arguments *arguments, int argc, char **argv, Error *error);
void arguments_release(Arguments *arguments);
