#include "daemon/daemon.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/requests/requests.h"
#include "daemon/state.h"
#include "daemon/store/queue.h"
#include "daemon/store/retention.h"
#include "proto/environment.h"
#include "proto/file.h"
#include "proto/units.h"

enum { TIDY_SECONDS = 3600, TIDY_SOON_MS = 1000 };

typedef struct {
    DaemonOptions options;
    Config config;
    uv_loop_t loop;
    State state;
    Store store;
    Supervisor supervisor;
    Inspector inspector;
    Followers followers;
    Scheduler scheduler;
    Requests requests;
    LinkWatch clients;
    uv_signal_t signals[3];
    uv_poll_t lifeline;
    uv_timer_t tidier;
    uv_prepare_t until_stopped;
    double swept_at;
    bool serving, stopping;
    Error *error;
} Daemon;

static bool is_private(const Daemon *daemon) {
    return daemon->options.private_name != NULL;
}

static void close_handle(uv_handle_t *handle, void *unused) {
    (void)unused;
    if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void close_once_children_are_gone(uv_prepare_t *handle) {
    Daemon *daemon = handle->data;
    if (TAILQ_EMPTY(&daemon->supervisor.workers) && daemon->inspector.count == 0)
        uv_walk(&daemon->loop, close_handle, NULL);
}

static void stop(Daemon *daemon) {
    if (daemon->stopping) return;
    daemon->stopping = true;
    followers_clear(&daemon->followers);
    scheduler_stop(&daemon->scheduler);
    supervisor_stop(&daemon->supervisor);
    inspector_stop(&daemon->inspector);
    uv_prepare_start(&daemon->until_stopped, close_once_children_are_gone);
}

static void on_tidy(uv_timer_t *timer) {
    Daemon *daemon = timer->data;
    Error error = {0};
    int64_t removed = 0;
    retention_apply(&daemon->store, daemon->config.remove_after, daemon->config.keep_size, &removed, &error);
    if (daemon->swept_at == 0 || now_seconds() - daemon->swept_at >= TIDY_SECONDS) {
        daemon->swept_at = now_seconds();
        retention_sweep(&daemon->store, &error);
    }
    if (removed) log_line("removed %" PRId64 " old job%s", removed, plural((double)removed));
    if (error.kind != ERROR_NONE) log_line("cannot tidy the store: %s", error.text);
    double seconds = removed ? 1 : fmax(1, fmin(daemon->config.remove_after, TIDY_SECONDS));
    uv_timer_start(timer, on_tidy, (uint64_t)(1000 * seconds), 0);
}

static void tidy_soon(void *context) {
    Daemon *daemon = context;
    uv_timer_t *tidier = &daemon->tidier;
    if (!is_private(daemon) && (!uv_is_active((uv_handle_t *)tidier) || uv_timer_get_due_in(tidier) > TIDY_SOON_MS))
        uv_timer_start(tidier, on_tidy, TIDY_SOON_MS, 0);
}

static void reload(Daemon *daemon) {
    Config fresh;
    Error error = {0};
    if (!config_load(&fresh, daemon->options.flags, &error)) {
        log_line("keeping the old settings: %s", error.text);
        config_release(&fresh);
        return;
    }
    config_release(&daemon->config);
    daemon->config = fresh;
    supervisor_configure(&daemon->supervisor);
    scheduler_reconsider(&daemon->scheduler);
    tidy_soon(daemon);
    log_line("reloaded %s", fresh.path ? fresh.path : "the default settings, as there is no config file");
}

// A terminal's signals reach a private daemon along with its client, which decides what they mean.
static void on_signal(uv_signal_t *handle, int signal) {
    Daemon *daemon = handle->data;
    if (daemon->stopping || (is_private(daemon) && signal != SIGTERM)) return;
    (signal == SIGHUP ? reload : stop)(daemon);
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
        log_line("ready on %s with %d threads (kernels: %s)%s", daemon->state.path, daemon->config.threads, kernels,
                 daemon->scheduler.paused ? "; the queue is paused until `latent resume`" : "");
        tidy_soon(daemon);
        return true;
    }
    OWNED_TEXT char *line = must_format("%s\n", link_address(daemon->requests.link));
    Error client_gone = {0};
    return descriptor_write(STDOUT_FILENO, line, strlen(line), "the address", &client_gone);
}

static void reconsider(void *context) {
    scheduler_reconsider(&((Daemon *)context)->scheduler);
}

static void on_worker_up(void *context) {
    Daemon *daemon = context;
    if (!daemon->serving && supervisor_has_every_role(&daemon->supervisor) && !begin_serving(daemon)) stop(daemon);
    reconsider(daemon);
}

static void on_worker_down(void *context, Worker *worker, const char *reason) {
    Daemon *daemon = context;
    if (reason && (daemon->serving || !is_private(daemon))) log_line("%s; starting another", reason);
    scheduler_worker_down(&daemon->scheduler, worker, reason);
}

static void on_worker_message(void *context, Worker *worker, Message **message) {
    scheduler_worker_message(&((Daemon *)context)->scheduler, worker, message);
}

static void on_gave_up(void *context, const Error *error) {
    Daemon *daemon = context;
    fault(daemon->error, "%s", error->text);
    stop(daemon);
}

static bool watch_for_the_end(Daemon *daemon) {
    static const int numbers[] = {SIGTERM, SIGINT, SIGHUP};
    int status = 0;
    for (int i = 0; i < COUNT_OF(numbers) && status == 0; i++) {
        status = uv_signal_init(&daemon->loop, &daemon->signals[i]);
        daemon->signals[i].data = daemon;
        if (status == 0) status = uv_signal_start(&daemon->signals[i], on_signal, numbers[i]);
    }
    if (status != 0 || !is_private(daemon))
        return status == 0 || fault(daemon->error, "cannot set up signals: %s", uv_strerror(status));
    status = uv_poll_init(&daemon->loop, &daemon->lifeline, STDIN_FILENO);
    daemon->lifeline.data = daemon;
    if (status == 0) status = uv_poll_start(&daemon->lifeline, UV_READABLE | UV_DISCONNECT, on_lifeline_cut);
    return status == 0 || refuse(daemon->error, "--private needs a pipe as standard input: %s", uv_strerror(status));
}

static void connect_parts(Daemon *daemon, Link *clients, const char *worker_program) {
    uv_loop_t *loop = &daemon->loop;
    supervisor_init(&daemon->supervisor, loop, worker_program, &daemon->config,
                    (SupervisorEvents){daemon, on_worker_up, on_worker_down, on_worker_message, on_gave_up});
    inspector_init(&daemon->inspector, loop, worker_program);
    daemon->followers = (Followers){clients, &daemon->store, reconsider, &daemon->scheduler.trouble, .context = daemon};
    followers_init(&daemon->followers, loop);
    daemon->scheduler = (Scheduler){&daemon->store, &daemon->supervisor, &daemon->followers, &daemon->config,
                                    .logs = !is_private(daemon)};
    scheduler_init(&daemon->scheduler, loop);
    daemon->requests = (Requests){clients,
                                  &daemon->store,
                                  &daemon->config,
                                  &daemon->inspector,
                                  &daemon->supervisor,
                                  &daemon->scheduler,
                                  &daemon->followers,
                                  tidy_soon,
                                  .context = daemon};
    uv_timer_init(loop, &daemon->tidier);
    uv_prepare_init(loop, &daemon->until_stopped);
    daemon->tidier.data = daemon->until_stopped.data = daemon;
}

static void run_loop(Daemon *daemon, Link *clients) {
    OWNED_TEXT char *worker_program = sibling_program("latent-worker", daemon->error);
    int status = worker_program ? uv_loop_init(&daemon->loop) : UV_ENOENT;
    if (status != 0) {
        fault(daemon->error, "cannot start the event loop: %s", uv_strerror(status));
        return;
    }
    connect_parts(daemon, clients, worker_program);
    if (!watch_for_the_end(daemon) || !supervisor_start(&daemon->supervisor, daemon->error)) stop(daemon);
    uv_run(&daemon->loop, UV_RUN_DEFAULT);
    scheduler_release(&daemon->scheduler);
    supervisor_release(&daemon->supervisor);
    status = uv_loop_close(&daemon->loop);
    if (status != 0) fault(daemon->error, "cannot close the event loop: %s", uv_strerror(status));
}

bool daemon_run(DaemonOptions options, Error *error) {
    Daemon daemon = {.options = options, .state = {.folder = -1, .lock = -1}, .error = error};
    umask(S_IRWXG | S_IRWXO); // prompts and pictures are the user's own
    // A limit on file sizes is to look like a full disk, and not to end the process.
    if (signal(SIGPIPE, SIG_IGN) == SIG_ERR || signal(SIGXFSZ, SIG_IGN) == SIG_ERR)
        return fault(error, "cannot set up signals: %s", strerror(errno));
    Link *clients = NULL;
    if (config_load(&daemon.config, options.flags, error))
        clients = is_private(&daemon) ? state_open_private(&daemon.state, options.state_folder, options.private_name,
                                                           daemon.config.remove_after, error)
                                      : state_open(&daemon.state, options.state_folder, error);
    bool has_store =
        clients && store_open(&daemon.store, daemon.state.path, error) && queue_recover(&daemon.store, error);
    if (has_store) run_loop(&daemon, clients);
    bool discard = is_private(&daemon) && !(has_store && retention_has_unfinished_run(&daemon.store));
    link_close(&clients);
    store_close(&daemon.store);
    state_close(&daemon.state, discard);
    config_release(&daemon.config);
    return error->kind == ERROR_NONE;
}
