// The subcommands of `latent`.
#pragma once

#include "client/arguments.h"

// `run`, and the commands that are `run` with a task.
bool command_run(const Arguments *arguments, Error *error);
bool command_inspect(const Arguments *arguments, Error *error);

void print_overview(void);
bool print_command_help(const Arguments *arguments, Error *error);

// Describes the model that a path or a name stands for, with no daemon. The description may hold an `error`.
cJSON *describe_locally(const char *model, Error *error);
