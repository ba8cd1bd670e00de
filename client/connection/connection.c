#include "client/connection/connection.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/terminal/hashing_view.h"
#include "proto/settings/config.h"
#include "proto/settings/environment.h"
#include "proto/util/save.h"
#include "proto/util/text.h"
#include "proto/util/units.h"
#include "proto/wire/link_tcp.h"

enum {
    WAIT_MS = 200,
    RECONNECT_MS = 50,
    HANDSHAKE_MS = 2,
    REMOTE_RETRY_MS = 250,
    TIMEOUT_SECONDS = 30,
    START_MS = 1000
};
enum { PROBE_AFTER_SECONDS = 1, WARN_AFTER_SECONDS = 4 }; // seconds of silence

static char *start_private_daemon(Connection *connection, const PrivateStore *store, ConfigFlags flags, Error *error) {
    Config config; // also loaded here, so that a bad config gives one line and the right exit status
    bool is_valid = config_load(&config, flags, error);
    config_release(&config);
    const char *arguments[11] = {"latentd", "--private", store->name.hex}, **next = arguments + 3;
    if (store->keeps_books) *next++ = "--keep-books";
    const char *const options[][2] = {
        {"--threads", flags.threads}, {"--device", flags.device}, {"--state", connection->destination.state}};
    for (int i = 0; i < COUNT_OF(options); i++) {
        if (!options[i][1]) continue;
        *next++ = options[i][0];
        *next++ = options[i][1];
    }
    if (!is_valid || !subprocess_start(&connection->private_daemon, arguments, error)) return NULL;
    char line[128]; // the socket's address, which is short enough to be written atomically
    ssize_t size;
    while ((size = read(connection->private_daemon.output, line, sizeof line)) < 0 && errno == EINTR) {
    }
    if (size > 0) return must_format("%.*s", (int)size - 1, line);
    // The daemon has already printed the reason. Its exit status says whether the input was at fault.
    siginfo_t end = {0};
    bool is_refused = size == 0 && waitid(P_PID, (id_t)connection->private_daemon.pid, &end, WEXITED | WNOWAIT) == 0 &&
                      end.si_code == CLD_EXITED && end.si_status == ERROR_INPUT;
    error_set(error, is_refused ? ERROR_INPUT : ERROR_FAILED, "the private daemon did not start");
    return NULL;
}

// Call this after spawning the daemon, which must not inherit the signal mask, and before starting ZeroMQ's threads,
// which must.
static bool catch_signals(Connection *connection, Error *error) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    if (sigprocmask(SIG_BLOCK, &signals, NULL) == 0)
        connection->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    return connection->signals >= 0 || fault(error, "cannot catch signals: %s", strerror(errno));
}

static bool wait_for(Connection *connection, int link_count, int milliseconds, Error *error) {
    struct signalfd_siginfo received;
    if (!link_wait(&connection->link, link_count, &connection->signals, 1, milliseconds, error)) return false;
    if (read(connection->signals, &received, sizeof received) > 0) {
        connection->last_signal = (int)received.ssi_signo;
        error_set(error, ERROR_INTERRUPTED, "interrupted");
    }
    return error->kind == ERROR_NONE;
}

static char *daemon_name(const Connection *connection) {
    const Destination *destination = &connection->destination;
    const Endpoint *remote = &destination->invitation.coordinator;
    if (destination->is_remote) return must_format("the daemon at %s:%d", remote->host, remote->port);
    return connection->private_daemon.pid ? must_copy("the private daemon")
                                          : must_format("the daemon on %s", destination->state);
}

// Waits, and adds the time to `silence`. No more than the requested time is added, because this process may itself have
// been suspended.
static bool wait_for_daemon(Connection *connection, int link_count, int milliseconds, Error *error) {
    double start = now_seconds(), before = connection->silence;
    if (!wait_for(connection, link_count, milliseconds, error)) return false;
    connection->silence += fmin(now_seconds() - start, milliseconds / 1e3);
    if (before >= WARN_AFTER_SECONDS || connection->silence < WARN_AFTER_SECONDS) return true;
    OWNED_TEXT char *name = daemon_name(connection);
    if (connection->screen) screen_clear(connection->screen);
    log_line("%s is not answering; waiting for it", name);
    return true;
}

static void end_silence(Connection *connection) {
    connection->silence = 0;
    link_close(&connection->probe);
}

// Returns once the CURVE handshake has authenticated both sides.
static bool connect_remote(Connection *connection, Error *error) {
    connection->link = link_connect_invited(&connection->destination.invitation, error);
    while (connection->link && link_health(connection->link, error) == LINK_CONNECTING &&
           wait_for_daemon(connection, 0, HANDSHAKE_MS, error)) {
    }
    if (error->kind != ERROR_NONE) link_close(&connection->link);
    return connection->link != NULL;
}

static bool is_running(const Destination *destination) {
    return destination->is_remote || destination->instance;
}

bool connection_open(Connection *connection, const Arguments *arguments, const PrivateStore *store, Error *error) {
    ConfigFlags flags = {
        .threads = arguments->options[OPTION_THREADS], .device = arguments->options[OPTION_DEVICE], .is_private = true};
    const char *timeout = environment_setting("LATENT_RECONNECT");
    *connection = (Connection){.signals = -1, .timeout = TIMEOUT_SECONDS, .is_quiet = arguments->options[OPTION_QUIET]};
    TAILQ_INIT(&connection->events);
    Destination *destination = &connection->destination;
    if (!destination_find(destination, arguments, error) ||
        (timeout && !parse_seconds(timeout, "LATENT_RECONNECT", &connection->timeout, error)))
        return false;
    if (!is_running(destination) && (!store || destination->is_service))
        return destination_fail_not_running(destination, error);
    if (is_running(destination) && (flags.threads || flags.device))
        return refuse(error, "%s a private daemon, but one is running; give that latentd the option instead",
                      flags.threads ? "--threads sizes" : "--device is for");
    if (destination->is_remote) return catch_signals(connection, error) && connect_remote(connection, error);
    OWNED_TEXT char *address = destination->instance ? state_socket_address(destination->folder)
                                                     : start_private_daemon(connection, store, flags, error);
    if (address && catch_signals(connection, error)) connection->link = link_connect(address, error);
    return connection->link != NULL;
}

static bool is_absent(const Arguments *arguments) {
    Destination destination;
    bool absent = destination_find(&destination, arguments, &(Error){0}) && !is_running(&destination);
    destination_release(&destination);
    return absent;
}

bool connection_open_running(Connection *connection, const Arguments *arguments, Error *error) {
    for (int waited = 0; waited < START_MS && is_absent(arguments); waited += RECONNECT_MS) poll(NULL, 0, RECONNECT_MS);
    return connection_open(connection, arguments, NULL, error);
}

void connection_close(Connection *connection) {
    link_close(&connection->probe);
    link_close(&connection->link);
    // A private daemon that is stopped or hung would not notice that its standard input has closed.
    if (connection->private_daemon.pid && connection->silence >= WARN_AFTER_SECONDS &&
        kill(connection->private_daemon.pid, SIGKILL) != 0)
        log_line("cannot end the private daemon: %s", strerror(errno));
    subprocess_wait(&connection->private_daemon);
    queue_clear(&connection->events);
    destination_release(&connection->destination);
    if (connection->signals >= 0) close(connection->signals);
}

bool with_connection(ConnectedCommand *command, const Arguments *arguments, Error *error) {
    Connection connection;
    bool done = connection_open_running(&connection, arguments, error) && command(&connection, arguments, error);
    connection_close(&connection);
    return done;
}

bool connection_sleep(Connection *connection, int milliseconds, Error *error) {
    return wait_for(connection, 0, milliseconds, error);
}

static bool daemon_is_alive(const Connection *connection) {
    const Destination *destination = &connection->destination;
    if (destination->is_remote) return link_health(connection->link, &(Error){0}) == LINK_UP;
    if (destination->instance) return destination_lock_instance(destination) == destination->instance;
    return poll(&(struct pollfd){.fd = connection->private_daemon.output}, 1, 0) <= 0; // its exit closes the pipe
}

static bool reconnect_remote(Connection *connection, double deadline, Error *error) {
    for (Error problem = {0}; !connect_remote(connection, &problem); problem = (Error){0}) {
        if (problem.kind != ERROR_FAILED) error_set(error, problem.kind, "%s", problem.text);
        if (now_seconds() >= deadline)
            fault(error, "the daemon has gone (%s); its jobs are kept, so repeat the command when it is back",
                  problem.text);
        if (error->kind != ERROR_NONE || !wait_for_daemon(connection, 0, REMOTE_RETRY_MS, error)) return false;
    }
    return true;
}

static bool reconnect_local(Connection *connection, double deadline, Error *error) {
    Destination *destination = &connection->destination;
    while (!(destination->instance = destination_lock_instance(destination))) {
        if (now_seconds() >= deadline)
            return fault(error, "the daemon on %s has gone; its jobs are kept, so start it and repeat the command",
                         destination->state);
        if (!wait_for_daemon(connection, 0, RECONNECT_MS, error)) return false;
    }
    OWNED_TEXT char *address = state_socket_address(destination->folder);
    connection->link = link_connect(address, error);
    return connection->link != NULL;
}

static bool reconnect(Connection *connection, Error *error) {
    if (!is_running(&connection->destination))
        return fault(error, "the private daemon has died; repeat the command to go on from there");
    link_close(&connection->link);
    queue_clear(&connection->events);
    connection->reconnections++;
    double deadline = now_seconds() + connection->timeout;
    bool is_connected = connection->destination.is_remote ? reconnect_remote(connection, deadline, error)
                                                          : reconnect_local(connection, deadline, error);
    if (!is_connected) return false;
    end_silence(connection);
    return true;
}

bool connection_renew(Connection *connection, Error *error) {
    if (!connection->link) return fault(error, "the daemon has gone");
    Error problem = {0};
    if (connection->private_daemon.pid && daemon_is_alive(connection)) {
        OWNED_TEXT char *address = must_copy(link_address(connection->link));
        link_close(&connection->link);
        queue_clear(&connection->events);
        connection->link = link_connect(address, &problem);
    } else {
        reconnect(connection, &problem);
    }
    error_forward(error, &problem);
    return problem.kind == ERROR_NONE;
}

// Sending fails on a remote link that is down. That failure is ignored, because the next receive detects it and
// reconnects.
static bool send_request(Connection *connection, const Message *request, Error *error) {
    Error problem = {0};
    if (link_send(connection->link, NULL, request, &problem) ||
        (connection->destination.is_remote && problem.kind == ERROR_FAILED))
        return true;
    error_set(error, problem.kind, "%s", problem.text);
    return false;
}

// The probe has its own link, so that it does not queue behind a large request or answer. A probe that cannot be sent,
// or whose link drops, counts as unanswered, and the next call tries again.
static bool answers_probe(Connection *connection) {
    const Destination *destination = &connection->destination;
    Error ignored = {0};
    if (connection->probe && link_health(connection->probe, &ignored) >= LINK_DOWN) link_close(&connection->probe);
    if (!connection->probe) {
        connection->probe = destination->is_remote ? link_connect_invited(&destination->invitation, &ignored)
                                                   : link_connect(link_address(connection->link), &ignored);
        OWNED_MESSAGE Message *request = message_new(MESSAGE_STATUS);
        if (connection->probe && !link_send(connection->probe, NULL, request, &ignored)) link_close(&connection->probe);
    }
    return connection->probe && link_has_input(connection->probe);
}

static bool check_silence(Connection *connection, Error *error) {
    if (connection->silence >= PROBE_AFTER_SECONDS && answers_probe(connection)) end_silence(connection);
    if (connection->silence < WARN_AFTER_SECONDS + connection->timeout) return true;
    OWNED_TEXT char *name = daemon_name(connection), *duration = duration_text(connection->silence);
    if (connection->private_daemon.pid)
        return fault(error, "%s has not answered for %s; repeat the command to go on from there", name, duration);
    return fault(
        error,
        "%s has not answered for %s, so it is stopped or hung; restart it, or raise LATENT_RECONNECT. Its jobs "
        "are kept, and it may yet carry out this request",
        name, duration);
}

static bool receive(Connection *connection, int milliseconds, Message **message, Error *error) {
    *message = NULL;
    bool was_alive = daemon_is_alive(connection); // checked first, so that the daemon's last messages are still read
    if (!wait_for_daemon(connection, 1, milliseconds, error)) return false;
    Error problem = {0};
    LinkResult result = link_receive(connection->link, NULL, message, &problem);
    if (result == LINK_EMPTY) return was_alive ? check_silence(connection, error) : reconnect(connection, error);
    end_silence(connection);
    return result == LINK_MESSAGE || fault(error, "%s", problem.text);
}

bool connection_receive(Connection *connection, int milliseconds, Message **event, Error *error) {
    *event = queue_pop(&connection->events);
    return *event || receive(connection, milliseconds, event, error);
}

Message *connection_request(Connection *connection, Message *request, Error *error) {
    message_set_number(request, "tag", ++connection->last_tag);
    OWNED_HASHING_VIEW HashingView hashing = hashing_view_open(connection->is_quiet);
    for (int sent_at = -1;;) {
        if (sent_at != connection->reconnections && !send_request(connection, request, error)) return NULL;
        sent_at = connection->reconnections;
        OWNED_MESSAGE Message *message = NULL;
        if (!receive(connection, WAIT_MS, &message, error)) return NULL;
        if (!message) continue;
        // A request that could not be read is refused without its tag.
        if (message->type == MESSAGE_REFUSED && error_from_json(message->header, error)) return NULL;
        if (json_int(message->header, "tag", 0) == connection->last_tag) return message_move(&message);
        if (message->type == MESSAGE_HASHING)
            hashing_view_update(&hashing, message->header);
        else
            queue_push(&connection->events, &message);
    }
}

Message *connection_request_once(const Arguments *arguments, Message *request, Error *error) {
    sigset_t usual;
    if (sigprocmask(SIG_BLOCK, NULL, &usual) != 0) fault(error, "cannot set up signals: %s", strerror(errno));
    Connection connection;
    Error problem = {0};
    Message *answer = connection_open(&connection, arguments, NULL, &problem)
                          ? connection_request(&connection, request, error)
                          : NULL;
    bool is_expected = is_running(&connection.destination) || connection.destination.is_service;
    if (problem.kind == ERROR_INPUT || (problem.kind && is_expected)) *error = problem;
    connection_close(&connection);
    if (sigprocmask(SIG_SETMASK, &usual, NULL) != 0) fault(error, "cannot set up signals: %s", strerror(errno));
    return answer;
}

Message *request_to_describe(const char *model, Error *error) {
    if (!utf8_is_valid(model, strlen(model))) {
        refuse(error, "the name %s is not UTF-8; rename the model", model);
        return NULL;
    }
    Message *request = message_new(MESSAGE_DESCRIBE);
    message_set_text(request, "model", model);
    return request;
}

Message *connection_describe(Connection *connection, const char *model, Error *error) {
    OWNED_MESSAGE Message *request = request_to_describe(model, error);
    return request ? connection_request(connection, request, error) : NULL;
}

Message *request_for_id(MessageType type, const char *id) {
    Message *request = message_new(type);
    message_set_user_text(request, "id", id);
    return request;
}

bool connection_collect(Connection *connection, const cJSON *ids, Error *error) {
    if (!ids->child) return true;
    if (!save_standard_output(error)) return false; // which may soon hold the only copy
    OWNED_MESSAGE Message *request = message_new(MESSAGE_COLLECT);
    json_set_copy(request->header, "ids", ids);
    OWNED_MESSAGE Message *answer = connection_request(connection, request, error);
    return answer != NULL;
}

bool connection_collect_job(Connection *connection, int64_t id, Error *error) {
    OWNED_JSON cJSON *ids = cJSON_CreateDoubleArray(&(double){(double)id}, 1);
    return connection_collect(connection, ids, error);
}

Message *connection_overview(Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_STATUS);
    cJSON_AddTrueToObject(request->header, "overview");
    return connection_request(connection, request, error);
}

cJSON *connection_list(Connection *connection, MessageType type, Error *error) {
    OWNED_MESSAGE Message *request = message_new(type), *answer = connection_request(connection, request, error);
    cJSON *list = answer ? message_json(answer, message_type_name(type)) : NULL;
    if (!list) fault(error, "the daemon's answer holds no list of %s", message_type_name(type));
    return list;
}

Message *connection_get_result(Connection *connection, int64_t id, int number, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_GET);
    message_set_number(request, "id", (double)id);
    message_set_number(request, "result", number);
    return connection_request(connection, request, error);
}
