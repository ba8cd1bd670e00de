#include "workers/formats/input/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "workers/formats/input/stop_check.h"

enum { MAX_OUTPUT_BYTES = 1 << 30, MAX_NAME_BYTES = 512 };

// Decoding libraries write warnings to standard error, so that stream is discarded.
static int spawn(char *const *command, int input, int output, pid_t *process) {
    posix_spawn_file_actions_t actions;
    int code = posix_spawn_file_actions_init(&actions);
    if (code != 0) return code;
    code = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (code == 0) code = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (code == 0) code = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    if (code == 0) code = posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
    if (code == 0) code = posix_spawn(process, command[0], &actions, NULL, command, environ);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

// A reader may take many seconds. One whose work is no longer wanted is killed.
static bool wait_for(pid_t process, const char *program, int *status, Error *error) {
    enum { POLL_MICROSECONDS = 1000 };
    for (int options = WNOHANG;; usleep(POLL_MICROSECONDS)) {
        pid_t ended = waitpid(process, status, options);
        if (ended > 0) return options == WNOHANG;
        if (ended < 0 && errno != EINTR) return fault(error, "cannot wait for %s: %s", program, strerror(errno));
        if (should_continue(error)) continue;
        (void)kill(process, SIGKILL); // it is our child, and has not been reaped
        options = 0;
    }
}

static bool run(char *const *command, int input, int output, int *status, Error *error) {
    pid_t process;
    int code = spawn(command, input, output, &process);
    if (code != 0) return fault(error, "cannot start %s: %s; install latentd again", command[0], strerror(code));
    return wait_for(process, command[0], status, error);
}

static bool check_status(int status, const char *program, const char *name, const char *printed, Error *error) {
    if (status == 0) return true;
    if (WIFEXITED(status) && WEXITSTATUS(status) == ERROR_INPUT) return refuse(error, "%s", printed);
    if (WIFEXITED(status) && WEXITSTATUS(status) == ERROR_FAILED && *printed) return fault(error, "%s", printed);
    if (WIFEXITED(status))
        return fault(error, "cannot read %s: %s ended with status %d; run it to see whether it lacks a library", name,
                     program, WEXITSTATUS(status));
    switch (WTERMSIG(status)) {
    case SIGXCPU: return refuse(error, "%s takes too long to decode for a file of its size; export it again", name);
    case SIGABRT:
    case SIGFPE:
    case SIGSEGV:
        return refuse(error, "%s is damaged, or takes too much memory for a file of its size; export it again", name);
    default: return fault(error, "cannot read %s: %s was ended: %s", name, program, strsignal(WTERMSIG(status)));
    }
}

static char *read_output(int output, const char *name, size_t *size, Error *error) {
    if (lseek(output, 0, SEEK_SET) == 0) return descriptor_read(output, name, MAX_OUTPUT_BYTES, size, error);
    fault(error, "cannot read %s: %s", name, strerror(errno));
    return NULL;
}

char *reader_run_on_descriptor(const char *format, int input, const char *file_name, const char *argument, size_t *size,
                               Error *error) {
    OWNED_TEXT char *path = must_format("../lib/latentd/read-%s", format), *program = sibling_program(path, error),
                    *name = must_format("%.*s", MAX_NAME_BYTES, file_name);
    if (!program) return NULL;
    int output = memfd_create("output", MFD_CLOEXEC), status = 0;
    bool has_run = (output >= 0 || fault(error, "cannot read %s: %s", name, strerror(errno))) &&
                   run((char *[]){program, name, (char *)argument, NULL}, input, output, &status, error);
    char *printed = has_run ? read_output(output, name, size, error) : NULL;
    if (output >= 0) close(output);
    if (printed && check_status(status, program, name, printed, error)) return printed;
    free(printed);
    return NULL;
}

char *reader_run(const char *format, InputFile file, const char *argument, size_t *size, Error *error) {
    int input = memfd_create("input", MFD_CLOEXEC);
    bool is_copied = (input >= 0 || fault(error, "cannot read %s: %s", file.name, strerror(errno))) &&
                     descriptor_write(input, file.bytes, file.size, file.name, error);
    char *printed = is_copied ? reader_run_on_descriptor(format, input, file.name, argument, size, error) : NULL;
    if (input >= 0) close(input);
    return printed;
}
