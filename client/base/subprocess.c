#include "client/base/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "proto/util/file.h"

// Returns an errno value.
static int spawn(pid_t *pid, const char *program, const char *const *arguments, int input, int output) {
    posix_spawn_file_actions_t actions;
    int status = posix_spawn_file_actions_init(&actions);
    if (status != 0) return status;
    status = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (status == 0) status = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (status == 0) status = posix_spawn(pid, program, &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return status;
}

static void close_if_open(int descriptor) {
    if (descriptor >= 0) close(descriptor);
}

bool subprocess_start_into(Subprocess *process, const char *const *arguments, int output, Error *error) {
    OWNED_TEXT char *program = sibling_program(arguments[0], error);
    if (!program || !set_worker_environment(error)) return false;
    int to_child[2] = {-1, -1}, from_child[2] = {-1, -1};
    pid_t pid = 0;
    int status = pipe2(to_child, O_CLOEXEC) == 0 && (output >= 0 || pipe2(from_child, O_CLOEXEC) == 0)
                     ? spawn(&pid, program, arguments, to_child[0], output >= 0 ? output : from_child[1])
                     : errno;
    close_if_open(to_child[0]);
    close_if_open(from_child[1]);
    if (status == 0) {
        *process = (Subprocess){pid, to_child[1], from_child[0]};
        return true;
    }
    close_if_open(to_child[1]);
    close_if_open(from_child[0]);
    return fault(error, "cannot start %s: %s; it belongs in the same folder as latent", program, strerror(status));
}

bool subprocess_start(Subprocess *process, const char *const *arguments, Error *error) {
    return subprocess_start_into(process, arguments, -1, error);
}

bool subprocess_wait(Subprocess *process) {
    if (process->pid == 0) return true;
    close_if_open(process->input);
    close_if_open(process->output);
    int status = 0;
    while (waitpid(process->pid, &status, 0) < 0 && errno == EINTR) {
    }
    process->pid = 0;
    return status == 0;
}

// The worker reads all of its input before it writes, so writing first cannot deadlock.
char *worker_run(const char *command, const char *operand, struct iovec input, size_t *size, Error *error) {
    Subprocess worker = {0};
    if (!subprocess_start(&worker, (const char *[]){"latent-worker", command, operand, NULL}, error)) return NULL;
    bool is_sent = descriptor_write(worker.input, input.iov_base, input.iov_len, "to latent-worker", error);
    close(worker.input);
    worker.input = -1;
    char *output = is_sent ? descriptor_read(worker.output, "latent-worker's answer", 64 << 20, size, error) : NULL;
    if (subprocess_wait(&worker) && output) return output;
    free(output);
    fault(error, "`latent-worker %s` failed", command);
    return NULL;
}

cJSON *worker_feed_json(const char *command, const char *argument, struct iovec input, Error *error) {
    size_t size;
    OWNED_TEXT char *text = worker_run(command, argument, input, &size, error);
    return text ? json_parse_object(text, size, "latent-worker's answer", error) : NULL;
}

cJSON *worker_run_json(const char *command, const char *path, Error *error) {
    return worker_feed_json(command, path, (struct iovec){0}, error);
}
