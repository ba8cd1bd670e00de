#include "daemon/coordinator.h"

#include <string.h>
#include <unistd.h>

#include "daemon/host.h"
#include "daemon/http/routes.h"
#include "daemon/http/server/server.h"
#include "daemon/requests/dispatch.h"
#include "daemon/requests/listener.h"
#include "daemon/state_folder.h"
#include "daemon/store/jobs/queue.h"
#include "daemon/store/jobs/retention.h"
#include "daemon/store/jobs/submissions.h"
#include "proto/util/file.h"

typedef struct {
    Host host;
    StateFolder state;
    Store store;
    Cluster cluster;
    ModelSync model_sync;
    DiskSurveys disk_surveys;
    Membership membership;
    Subscribers subscribers;
    Scheduler scheduler;
    Requests requests;
    Access access;
    Listener listener;
    Http *http; // NULL unless the config says to serve it
    Link *clients;
    LinkWatch watch;
    uv_poll_t parent_pipe;
    Retention retention;
    bool serving;
    bool keeps_books;
} Coordinator;

static bool is_private(const Coordinator *coordinator) {
    return coordinator->host.flags.is_private;
}

static void run_retention_soon(void *context) {
    Coordinator *coordinator = context;
    if (!is_private(coordinator) || coordinator->keeps_books) retention_run_soon(&coordinator->retention);
}

static void reconcile(void *context) {
    scheduler_reconcile(&((Coordinator *)context)->scheduler);
}

static void on_reloaded(void *context) {
    reconcile(context);
    run_retention_soon(context);
}

static void on_stopping(void *context) {
    Coordinator *coordinator = context;
    if (coordinator->http) http_stop(coordinator->http);
    subscribers_clear(&coordinator->subscribers);
    scheduler_stop(&coordinator->scheduler);
    disk_surveys_stop(&coordinator->disk_surveys);
    operations_stop(&coordinator->store.operations);
}

static void on_parent_gone(uv_poll_t *handle, int status, int events) {
    (void)status, (void)events;
    uv_poll_stop(handle);
    host_stop(handle->data);
}

static void watch_parent(Coordinator *coordinator) {
    int status = uv_poll_init(&coordinator->host.loop, &coordinator->parent_pipe, STDIN_FILENO);
    coordinator->parent_pipe.data = &coordinator->host;
    if (status == 0) status = uv_poll_start(&coordinator->parent_pipe, UV_READABLE | UV_DISCONNECT, on_parent_gone);
    if (status != 0)
        refuse(coordinator->host.error, "--private needs a pipe as standard input: %s", uv_strerror(status));
}

static void announce(Coordinator *coordinator) {
    const Host *host = &coordinator->host;
    OWNED_TEXT char *kernels = json_join(host->supervisor.kernel_sets);
    OWNED_TEXT char *capacity = *kernels ? must_format("%d threads (kernels: %s)", host->config.threads, kernels)
                                         : must_copy("no workers of its own");
    log_event("ready on %s with %s%s", coordinator->state.path, capacity,
              coordinator->scheduler.paused ? "; the queue is paused until `latent resume`" : "");
    host_announce(host, "taking jobs");
}

// Requests wait in their sockets until the workers are up, because admission needs to know their kernel sets.
static bool begin_serving(Coordinator *coordinator) {
    Host *host = &coordinator->host;
    coordinator->serving = true;
    if (!link_watch_start(&coordinator->watch, &host->loop, coordinator->clients, dispatch_request,
                          &coordinator->requests, host->error) ||
        !listener_serve(&coordinator->listener, &host->loop, host->error) ||
        (coordinator->http && !http_serve(coordinator->http, host->error)))
        return false;
    scheduler_advance(&coordinator->scheduler);
    run_retention_soon(coordinator);
    if (!is_private(coordinator)) {
        announce(coordinator);
        return true;
    }
    OWNED_TEXT char *line = must_format("%s\n", link_address(coordinator->clients));
    Error client_gone = {0};
    return descriptor_write(STDOUT_FILENO, line, strlen(line), "the address", &client_gone);
}

static void on_report(void *context, Message **message) {
    Coordinator *coordinator = context;
    cluster_handle_message(cluster_local_node(&coordinator->cluster), message);
    if (!coordinator->serving && !coordinator->host.stopping && coordinator->host.supervisor.is_ready &&
        !begin_serving(coordinator))
        host_stop(&coordinator->host);
}

static void advance(void *context) {
    Coordinator *coordinator = context;
    if (coordinator->serving) scheduler_advance(&coordinator->scheduler);
}

static void on_worker_down(void *context, const Worker *worker, const char *reason) {
    scheduler_worker_down(&((Coordinator *)context)->scheduler, worker, reason);
}

static void on_worker_report(void *context, const Worker *worker, Message **message) {
    scheduler_worker_report(&((Coordinator *)context)->scheduler, worker, message);
}

static void connect_parts(Coordinator *coordinator) {
    Host *host = &coordinator->host;
    Store *store = &coordinator->store;
    Cluster *cluster = &coordinator->cluster;
    Scheduler *scheduler = &coordinator->scheduler;
    cluster_init(cluster, &host->supervisor, queue_drained_nodes(store),
                 (ClusterEvents){coordinator, advance, on_worker_down, on_worker_report});
    model_sync_init(&coordinator->model_sync, cluster, &host->inspector, &host->config);
    coordinator->disk_surveys = (DiskSurveys){cluster, .state_folder = store->folder};
    disk_surveys_init(&coordinator->disk_surveys, &host->loop);
    membership_init(&coordinator->membership, &host->loop, cluster, &coordinator->model_sync,
                    &coordinator->disk_surveys);
    coordinator->subscribers = (Subscribers){.store = store,
                                             .on_cancelled = reconcile,
                                             .context = coordinator,
                                             .store_error = &scheduler->store_error,
                                             .wait_reasons = &scheduler->wait_reasons};
    subscribers_init(&coordinator->subscribers, &host->loop);
    *scheduler = (Scheduler){store, cluster, &coordinator->model_sync, &coordinator->subscribers,
                             .logs = !is_private(coordinator)};
    scheduler_init(scheduler, &host->loop);
    coordinator->requests = (Requests){.store = store,
                                       .config = &host->config,
                                       .inspector = &host->inspector,
                                       .cluster = cluster,
                                       .membership = &coordinator->membership,
                                       .disk_surveys = &coordinator->disk_surveys,
                                       .access = &coordinator->access,
                                       .scheduler = scheduler,
                                       .subscribers = &coordinator->subscribers,
                                       .on_removable = run_retention_soon,
                                       .context = coordinator};
    store_start(store, &host->loop, (StoreEvents){coordinator, reconcile, advance});
    retention_init(&coordinator->retention, store, &host->config, &host->loop);
}

static void serve(Coordinator *coordinator) {
    Host *host = &coordinator->host;
    connect_parts(coordinator);
    if (access_open(&coordinator->access, &coordinator->store, &host->config, host->error) &&
        listener_open(&coordinator->listener, &coordinator->requests, host->error) && is_private(coordinator))
        watch_parent(coordinator);
    if (host->error->kind == ERROR_NONE && config_serves_http(&host->config))
        coordinator->http = http_open(&coordinator->requests, HTTP_ROUTES, &host->loop, host->error);
    host_run(host, config_listens(&host->config) ? host->config.network.listen.host : NULL);
    http_release(&coordinator->http);
    scheduler_release(&coordinator->scheduler);
    cluster_release(&coordinator->cluster);
    model_sync_release(&coordinator->model_sync);
    disk_surveys_release(&coordinator->disk_surveys);
    listener_close(&coordinator->listener);
    access_release(&coordinator->access);
}

bool coordinator_run(CoordinatorOptions options, Error *error) {
    Coordinator coordinator = {.state = {.folder = -1, .lock = -1}, .keeps_books = options.keeps_books};
    const Config *config = &coordinator.host.config;
    if (host_open(&coordinator.host, options.flags,
                  (HostEvents){&coordinator, on_report, on_reloaded, on_stopping, NULL}, error))
        coordinator.clients =
            is_private(&coordinator)
                ? state_folder_open_private(&coordinator.state, options.state_folder, options.private_name,
                                            config->remove_after, error)
                : state_folder_open(&coordinator.state, options.state_folder, config->network.group, error);
    bool has_store = coordinator.clients && store_open(&coordinator.store, coordinator.state.path, error) &&
                     retention_recover(&coordinator.store, error) && submissions_recover(&coordinator.store, error);
    if (has_store) serve(&coordinator);
    bool is_of_use = has_store && ((options.keeps_books && store_has_segments(&coordinator.store)) ||
                                   retention_has_unfinished_run(&coordinator.store));
    link_close(&coordinator.clients);
    store_close(&coordinator.store);
    state_folder_close(&coordinator.state, is_private(&coordinator) && !is_of_use);
    host_close(&coordinator.host);
    return error->kind == ERROR_NONE;
}
