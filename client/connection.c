#include "client/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "proto/environment.h"

enum { WAIT_MS = 200 };

static bool lock_is_held(int lock) {
    struct flock holder = {.l_type = F_RDLCK};
    return lock >= 0 && fcntl(lock, F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK;
}

// Leaves the descriptors open only if a daemon runs there.
static bool find_running_daemon(Connection *connection, const char *state, Error *error) {
    OWNED_TEXT char *path = state_folder(state);
    if (!path) return true;
    int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int lock = folder < 0 ? -1 : openat(folder, STATE_LOCK_FILE, O_RDONLY | O_CLOEXEC);
    bool was_named = state || environment_setting("LATENT_STATE");
    if (lock < 0 && errno != ENOENT && was_named)
        refuse(error, "cannot look for a daemon in %s: %s", path, strerror(errno));
    if (lock_is_held(lock)) {
        connection->folder = folder;
        connection->lock = lock;
        return true;
    }
    if (lock >= 0) close(lock);
    if (folder >= 0) close(folder);
    return error->kind == ERROR_NONE;
}

static char *start_private_daemon(Child *daemon, const char *threads, Error *error) {
    int count;
    if (!read_thread_count(threads, &count, error)) return NULL;
    if (!child_start(daemon, (const char *[]){"latentd", "--private", threads ? "--threads" : NULL, threads, NULL},
                     error))
        return NULL;
    char line[128]; // written at once, and shorter than a pipe ever splits
    ssize_t size;
    while ((size = read(daemon->output, line, sizeof line)) < 0 && errno == EINTR) {
    }
    if (size > 0) return must_format("%.*s", (int)size - 1, line);
    fault(error, "the private daemon did not start");
    return NULL;
}

// After the daemon is spawned, which would inherit the mask, and before ZeroMQ's threads are, which must.
static bool catch_signals(Connection *connection, Error *error) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    if (sigprocmask(SIG_BLOCK, &signals, NULL) == 0 && signal(SIGPIPE, SIG_IGN) != SIG_ERR)
        connection->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    return connection->signals >= 0 || fault(error, "cannot catch signals: %s", strerror(errno));
}

bool connection_open(Connection *connection, const char *state, const char *threads, Error *error) {
    *connection = (Connection){.folder = -1, .lock = -1, .signals = -1};
    if (!find_running_daemon(connection, state, error)) return false;
    bool running = connection->lock >= 0;
    if (running && threads)
        return refuse(error,
                      "--threads sizes a private daemon, but one is running; give that latentd the option instead");
    OWNED_TEXT char *address = running ? state_socket_address(connection->folder)
                                       : start_private_daemon(&connection->private_daemon, threads, error);
    if (address && catch_signals(connection, error)) connection->link = link_connect(address, error);
    return connection->link != NULL;
}

void connection_close(Connection *connection) {
    link_close(&connection->link);
    child_finish(&connection->private_daemon);
    int descriptors[] = {connection->folder, connection->lock, connection->signals};
    for (int i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0) close(descriptors[i]);
}

static bool daemon_is_alive(const Connection *connection) {
    if (connection->lock >= 0) return lock_is_held(connection->lock);
    return poll(&(struct pollfd){.fd = connection->private_daemon.output}, 1, 0) <= 0; // its end hangs the pipe up
}

bool connection_receive(Connection *connection, Message **message, Error *error) {
    *message = NULL;
    bool was_alive = daemon_is_alive(connection); // asked first, so that its last words are still read
    if (!link_wait(&connection->link, 1, &connection->signals, 1, WAIT_MS, error)) return false;
    struct signalfd_siginfo received;
    if (read(connection->signals, &received, sizeof received) > 0) {
        error_set(error, ERROR_INTERRUPTED, "interrupted");
        return false;
    }
    Error problem = {0};
    LinkResult result = link_receive(connection->link, NULL, message, &problem);
    if (result == LINK_EMPTY)
        return was_alive || fault(error, "the daemon has died, and the job with it; run it again");
    return result == LINK_MESSAGE || fault(error, "%s", problem.text);
}

cJSON *connection_describe(Connection *connection, const char *model, Error *error) {
    OWNED_MESSAGE Message *request = message_new("describe");
    OWNED_MESSAGE Message *answer = NULL;
    message_set_text(request, "model", model);
    if (!link_send(connection->link, NULL, request, error)) return NULL;
    while (!answer)
        if (!connection_receive(connection, &answer, error)) return NULL;
    const cJSON *description = json_get(answer->header, "description");
    if (error_from_json(answer->header, error) || error_from_json(description, error)) return NULL;
    if (!description) fault(error, "the daemon answered with %s, not a description", message_type(answer));
    return cJSON_Duplicate(description, true);
}
