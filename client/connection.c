#include "client/connection.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "proto/config.h"
#include "proto/environment.h"
#include "proto/text.h"
#include "proto/units.h"

enum { WAIT_MS = 200, RECONNECT_MS = 50, PATIENCE_SECONDS = 30 };

// 0 if no daemon holds the lock.
static off_t lock_holder(int lock) {
    struct flock holder = {.l_type = F_RDLCK};
    return lock >= 0 && fcntl(lock, F_OFD_GETLK, &holder) == 0 && holder.l_type != F_UNLCK ? holder.l_len : 0;
}

static bool find_running_daemon(Connection *connection, bool was_named, Error *error) {
    if (!connection->state) return true;
    connection->folder = open(connection->state, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (connection->folder >= 0) connection->lock = openat(connection->folder, STATE_LOCK_FILE, O_RDONLY | O_CLOEXEC);
    if (connection->lock < 0 && errno != ENOENT && was_named)
        return refuse(error, "cannot look for a daemon in %s: %s", connection->state, strerror(errno));
    connection->instance = lock_holder(connection->lock);
    return true;
}

static char *start_private_daemon(Connection *connection, const char *name, const char *threads, Error *error) {
    Config config; // read here as well, so that a fault in it is one line and the right exit status
    bool is_valid = config_load(&config, (ConfigFlags){.threads = threads}, error);
    config_release(&config);
    const char *arguments[8] = {"latentd", "--private", name}, **next = arguments + 3;
    if (threads) *next++ = "--threads", *next++ = threads;
    if (connection->state) *next++ = "--state", *next++ = connection->state;
    if (!is_valid || !child_start(&connection->private_daemon, arguments, error)) return NULL;
    char line[128]; // written at once, and shorter than a pipe ever splits
    ssize_t size;
    while ((size = read(connection->private_daemon.output, line, sizeof line)) < 0 && errno == EINTR) {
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
    if (sigprocmask(SIG_BLOCK, &signals, NULL) == 0)
        connection->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    return connection->signals >= 0 || fault(error, "cannot catch signals: %s", strerror(errno));
}

bool connection_open(Connection *connection, const Arguments *arguments, const char *private_name, Error *error) {
    const char *state = arguments->options[OPTION_STATE], *threads = arguments->options[OPTION_THREADS];
    const char *patience = environment_setting("LATENT_RECONNECT");
    *connection = (Connection){
        .state = state_folder(state), .folder = -1, .lock = -1, .signals = -1, .patience = PATIENCE_SECONDS};
    TAILQ_INIT(&connection->events);
    if (patience && !parse_seconds(patience, "LATENT_RECONNECT", &connection->patience, error)) return false;
    if (!find_running_daemon(connection, state || environment_setting("LATENT_STATE"), error)) return false;
    if (!connection->instance && !private_name)
        return fault(error, "no latentd is running on %s; start one with `latentd`, or give its --state",
                     connection->state ? connection->state : "a state folder");
    if (connection->instance && threads)
        return refuse(error,
                      "--threads sizes a private daemon, but one is running; give that latentd the option instead");
    OWNED_TEXT char *address = connection->instance ? state_socket_address(connection->folder)
                                                    : start_private_daemon(connection, private_name, threads, error);
    if (address && catch_signals(connection, error)) connection->link = link_connect(address, error);
    return connection->link != NULL;
}

void connection_close(Connection *connection) {
    link_close(&connection->link);
    child_finish(&connection->private_daemon);
    queue_clear(&connection->events);
    free(connection->state);
    int descriptors[] = {connection->folder, connection->lock, connection->signals};
    for (int i = 0; i < COUNT_OF(descriptors); i++)
        if (descriptors[i] >= 0) close(descriptors[i]);
}

bool converse(Conversation *conversation, const Arguments *arguments, Error *error) {
    Connection connection;
    bool done = connection_open(&connection, arguments, NULL, error) && conversation(&connection, arguments, error);
    connection_close(&connection);
    return done;
}

static bool wait_for(Connection *connection, int link_count, int milliseconds, Error *error) {
    struct signalfd_siginfo received;
    if (!link_wait(&connection->link, link_count, &connection->signals, 1, milliseconds, error)) return false;
    if (read(connection->signals, &received, sizeof received) > 0) error_set(error, ERROR_INTERRUPTED, "interrupted");
    return error->kind == ERROR_NONE;
}

bool connection_sleep(Connection *connection, int milliseconds, Error *error) {
    return wait_for(connection, 0, milliseconds, error);
}

static bool daemon_is_alive(const Connection *connection) {
    if (connection->instance) return lock_holder(connection->lock) == connection->instance;
    return poll(&(struct pollfd){.fd = connection->private_daemon.output}, 1, 0) <= 0; // its end hangs the pipe up
}

static bool reconnect(Connection *connection, Error *error) {
    if (!connection->instance)
        return fault(error, "the private daemon has died; repeat the command to go on from there");
    link_close(&connection->link);
    queue_clear(&connection->events);
    double deadline = now_seconds() + connection->patience;
    while (!(connection->instance = lock_holder(connection->lock))) {
        if (now_seconds() >= deadline)
            return fault(error, "the daemon on %s has gone; its jobs are kept, so start it and repeat the command",
                         connection->state);
        if (!connection_sleep(connection, RECONNECT_MS, error)) return false;
    }
    OWNED_TEXT char *address = state_socket_address(connection->folder);
    connection->reconnections++;
    connection->link = link_connect(address, error);
    return connection->link != NULL;
}

static bool receive(Connection *connection, int milliseconds, Message **message, Error *error) {
    *message = NULL;
    bool was_alive = daemon_is_alive(connection); // asked first, so that its last words are still read
    if (!wait_for(connection, 1, milliseconds, error)) return false;
    Error problem = {0};
    LinkResult result = link_receive(connection->link, NULL, message, &problem);
    if (result == LINK_EMPTY) return was_alive || reconnect(connection, error);
    return result == LINK_MESSAGE || fault(error, "%s", problem.text);
}

bool connection_receive(Connection *connection, int milliseconds, Message **event, Error *error) {
    *event = queue_pop(&connection->events);
    return *event || receive(connection, milliseconds, event, error);
}

Message *connection_ask(Connection *connection, Message *request, Error *error) {
    message_set_number(request, "tag", ++connection->last_tag);
    for (int sent_at = -1;;) {
        if (sent_at != connection->reconnections && !link_send(connection->link, NULL, request, error)) return NULL;
        sent_at = connection->reconnections;
        OWNED_MESSAGE Message *message = NULL;
        if (!receive(connection, WAIT_MS, &message, error)) return NULL;
        if (!message) continue;
        // A request that could not be read is refused without its tag.
        if (message_is(message, "refused") && error_from_json(message->header, error)) return NULL;
        if (json_int(message->header, "tag", 0) == connection->last_tag) return message_move(&message);
        queue_push(&connection->events, &message);
    }
}

Message *connection_ask_once(const Arguments *arguments, Message *request, Error *error) {
    sigset_t usual;
    if (sigprocmask(SIG_BLOCK, NULL, &usual) != 0) fault(error, "cannot set up signals: %s", strerror(errno));
    Connection connection;
    Error problem = {0};
    Message *answer =
        connection_open(&connection, arguments, NULL, &problem) ? connection_ask(&connection, request, error) : NULL;
    if (problem.kind == ERROR_INPUT || (problem.kind && connection.instance)) *error = problem;
    connection_close(&connection);
    if (sigprocmask(SIG_SETMASK, &usual, NULL) != 0) fault(error, "cannot set up signals: %s", strerror(errno));
    return answer;
}

Message *connection_describe(Connection *connection, const char *model, Error *error) {
    if (!utf8_is_valid(model, strlen(model))) {
        refuse(error, "the name %s is not UTF-8; rename the model", model);
        return NULL;
    }
    OWNED_MESSAGE Message *request = message_new("describe");
    message_set_text(request, "model", model);
    return connection_ask(connection, request, error);
}

Message *request_about(const char *type, const char *id) {
    Message *request = message_new(type);
    OWNED_TEXT char *valid = id ? utf8_repair(id, strlen(id), NULL) : NULL;
    message_set_text(request, "id", valid);
    return request;
}

bool connection_collect(Connection *connection, const cJSON *ids, Error *error) {
    if (!ids->child) return true;
    OWNED_MESSAGE Message *request = message_new("collect");
    json_set_copy(request->header, "ids", ids);
    OWNED_MESSAGE Message *answer = connection_ask(connection, request, error);
    return answer != NULL;
}

Message *connection_overview(Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = message_new("status");
    cJSON_AddTrueToObject(request->header, "overview");
    return connection_ask(connection, request, error);
}

Message *connection_ask_result(Connection *connection, const cJSON *id, int number, Error *error) {
    OWNED_MESSAGE Message *request = message_new("get");
    json_set_copy(request->header, "id", id);
    message_set_number(request, "result", number);
    return connection_ask(connection, request, error);
}
