// Runs one of the programs that are installed beside this one, with pipes for its standard input and output.
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "proto/util/json.h"

typedef struct {
    pid_t pid; // 0 if no process is running
    int input, output;
} Subprocess;

// `arguments` is NULL-terminated, and starts with the program's name.
bool subprocess_start(Subprocess *process, const char *const *arguments, Error *error);

// As subprocess_start, but the program writes its standard output to the descriptor `output`.
bool subprocess_start_into(Subprocess *process, const char *const *arguments, int output, Error *error);

// Closes the pipes and waits for the process to exit. Returns whether it succeeded.
bool subprocess_wait(Subprocess *process);

// Each runs `latent-worker COMMAND [OPERAND]` and returns its output, as bytes or as a JSON object. The caller frees
// the result.
char *worker_run(const char *command, const char *operand, struct iovec input, size_t *size, Error *error);
cJSON *worker_run_json(const char *command, const char *path, Error *error);

// The same for a command that reads `input`.
cJSON *worker_feed_json(const char *command, const char *argument, struct iovec input, Error *error);
