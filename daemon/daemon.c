#include "daemon/daemon.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/requests.h"
#include "daemon/state.h"
#include "proto/environment.h"
#include "proto/file.h"

typedef struct {
    DaemonOptions options;
    uv_loop_t loop;
    Supervisor supervisor;
    Inspector inspector;
    Scheduler scheduler;
    Requests requests;
    LinkWatch clients;
    uv_signal_t signals[3];
    uv_poll_t lifeline;
    uv_prepare_t until_stopped;
    bool serving, stopping;
    Error *error;
} Daemon;

static bool is_private(const Daemon *daemon) {
    return !daemon->options.state_folder;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void close_once_children_are_gone(uv_prepare_t *handle) {
    Daemon *daemon = handle->data;
    if (supervisor_count(&daemon->supervisor, WORKER_DOWN) == ROLE_COUNT && daemon->inspector.count == 0)
        uv_walk(&daemon->loop, close_handle, NULL);
}

static void stop(Daemon *daemon) {
    if (daemon->stopping) return;
    daemon->stopping = true;
    Error reason = *daemon->error;
    fault(&reason, "the daemon was stopped");
    scheduler_stop(&daemon->scheduler, &reason);
    supervisor_stop(&daemon->supervisor);
    inspector_stop(&daemon->inspector);
    uv_prepare_start(&daemon->until_stopped, close_once_children_are_gone);
}

static void on_signal(uv_signal_t *handle, int signal) {
    // Ctrl-C reaches a private daemon along with its client, which decides what it means.
    if (signal != SIGINT || !is_private(handle->data)) stop(handle->data);
}

static void on_lifeline_cut(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    uv_poll_stop(handle);
    stop(handle->data);
}

// Requests wait in their socket until then: admitting one needs to know what the workers can run.
static bool begin_serving(Daemon *daemon) {
    daemon->serving = true;
    if (!link_watch_start(&daemon->clients, &daemon->loop, daemon->requests.link, requests_handle, &daemon->requests,
                          daemon->error))
        return false;
    if (!is_private(daemon)) {
        OWNED_TEXT char *kernels = json_join(daemon->supervisor.kernel_sets);
        log_line("ready on %s with %d threads (kernels: %s)", daemon->options.state_folder, daemon->options.cores,
                 kernels);
        return true;
    }
    OWNED_TEXT char *line = must_format("%s\n", link_address(daemon->requests.link));
    Error client_gone = {0};
    return descriptor_write(STDOUT_FILENO, line, strlen(line), "the address", &client_gone);
}

static void on_worker_up(void *context, Worker *worker) {
    (void)worker;
    Daemon *daemon = context;
    if (!daemon->serving && supervisor_count(&daemon->supervisor, WORKER_UP) == ROLE_COUNT && !begin_serving(daemon))
        stop(daemon);
    scheduler_worker_up(&daemon->scheduler);
}

static void on_worker_down(void *context, Worker *worker, const char *reason) {
    Daemon *daemon = context;
    if (!daemon->stopping && !is_private(daemon)) log_line("%s; starting another", reason);
    scheduler_worker_down(&daemon->scheduler, worker, reason);
}

static void on_worker_message(void *context, Worker *worker, Message *message) {
    scheduler_worker_message(&((Daemon *)context)->scheduler, worker, message);
}

static void on_gave_up(void *context, const Error *error) {
    Daemon *daemon = context;
    fault(daemon->error, "%s", error->text);
    stop(daemon);
}

static bool watch_for_the_end(Daemon *daemon) {
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    struct sigaction hangup;
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || sigaction(SIGHUP, NULL, &hangup) != 0)
        return fault(daemon->error, "cannot set up signals: %s", strerror(errno));
    int status = 0;
    for (int i = 0; i < COUNT_OF(numbers) && status == 0; i++) {
        status = uv_signal_init(&daemon->loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        bool under_nohup = numbers[i] == SIGHUP && hangup.sa_handler == SIG_IGN;
        if (status == 0 && !under_nohup) status = uv_signal_start(&daemon->signals[i], on_signal, numbers[i]);
    }
    if (status != 0 || !is_private(daemon))
        return status == 0 || fault(daemon->error, "cannot set up signals: %s", uv_strerror(status));
    status = uv_poll_init(&daemon->loop, &daemon->lifeline, STDIN_FILENO);
    daemon->lifeline.data = daemon;
    if (status == 0) status = uv_poll_start(&daemon->lifeline, UV_READABLE | UV_DISCONNECT, on_lifeline_cut);
    return status == 0 || refuse(daemon->error, "--private needs a pipe as standard input: %s", uv_strerror(status));
}

static void run_loop(Daemon *daemon, Link *clients, const char *worker_program) {
    daemon->requests = (Requests){clients, &daemon->inspector, &daemon->scheduler, daemon->options.models_folder, 0};
    inspector_init(&daemon->inspector, &daemon->loop, worker_program);
    scheduler_init(&daemon->scheduler, &daemon->loop, &daemon->supervisor, clients, !is_private(daemon));
    uv_prepare_init(&daemon->loop, &daemon->until_stopped);
    daemon->until_stopped.data = daemon;
    SupervisorEvents events = {daemon, on_worker_up, on_worker_down, on_worker_message, on_gave_up};
    if (!watch_for_the_end(daemon) || !supervisor_start(&daemon->supervisor, &daemon->loop, worker_program,
                                                        daemon->options.cores, events, daemon->error))
        stop(daemon);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    supervisor_release(&daemon->supervisor);
}

bool daemon_run(DaemonOptions options, Error *error) {
    Daemon daemon = {.options = options, .error = error};
    int status = uv_loop_init(&daemon.loop);
    if (status != 0) return fault(error, "cannot start the event loop: %s", uv_strerror(status));
    State state = {-1, -1};
    OWNED_TEXT char *worker_program = sibling_program("latent-worker", error);
    Link *clients = is_private(&daemon) ? link_listen(NULL, error) : state_open(&state, options.state_folder, error);
    if (clients && worker_program) run_loop(&daemon, clients, worker_program);
    link_close(&clients);
    state_close(&state);
    status = uv_loop_close(&daemon.loop);
    if (status != 0) fault(error, "cannot close the event loop: %s", uv_strerror(status));
    return error->kind == ERROR_NONE;
}
