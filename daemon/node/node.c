#include "daemon/node/node.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/host.h"
#include "daemon/node/disk_report.h"
#include "daemon/node/model_cache.h"
#include "proto/settings/environment.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/text.h"

enum { TICK_MS = 1000 };

typedef struct {
    Host host;
    Uplink uplink;
    ModelCache model_cache;
    DiskReport disk_report;
    uv_timer_t ticker;
    char *health_file; // for the liveness probes of Kubernetes and the like; NULL without a state folder
    bool is_started, is_leaving;
} NodeDaemon;

static void write_health(const NodeDaemon *node) {
    char *word = node->uplink.is_joined ? "joined\n" : "joining\n";
    Error error = {0};
    if (node->health_file && !save_file(node->health_file, &(struct iovec){word, strlen(word)}, 1, &error))
        log_line("%s", error.text);
}

static void show_state(const NodeDaemon *node) {
    const Endpoint *coordinator = &node->uplink.invitation->coordinator;
    OWNED_TEXT char *status =
        must_format("%s %s:%d", node->uplink.is_joined ? "joined" : "joining", coordinator->host, coordinator->port);
    write_health(node);
    host_announce(&node->host, status);
}

static void send_report(NodeDaemon *node) {
    OWNED_MESSAGE Message *report = supervisor_describe(&node->host.supervisor);
    if (node->is_leaving) cJSON_AddTrueToObject(report->header, "leaving");
    uplink_send(&node->uplink, report);
}

static void on_tick(uv_timer_t *timer) {
    NodeDaemon *node = timer->data;
    send_report(node);
    model_cache_tick(&node->model_cache);
    disk_report_tick(&node->disk_report);
    if (node->health_file && utimensat(AT_FDCWD, node->health_file, NULL, 0) != 0 && errno == ENOENT)
        write_health(node);
}

static void start(NodeDaemon *node) {
    const Host *host = &node->host;
    node->is_started = true;
    OWNED_TEXT char *kernels = json_join(host->supervisor.kernel_sets);
    log_event("ready to join with %d threads (kernels: %s)", host->config.threads, kernels);
    uv_timer_start(&node->ticker, on_tick, TICK_MS, TICK_MS);
    show_state(node);
    uplink_start(&node->uplink);
}

static void on_report(void *context, Message **message) {
    NodeDaemon *node = context;
    if (!node->is_started && !node->host.stopping && node->host.supervisor.is_ready) start(node);
    if ((*message)->type == MESSAGE_MACHINE)
        send_report(node);
    else
        uplink_send(&node->uplink, *message);
}

static void on_joined(void *context) {
    send_report(context);
    show_state(context);
}

static void on_lost(void *context) {
    NodeDaemon *node = context;
    supervisor_abandon(&node->host.supervisor);
    model_cache_stop_fetching(&node->model_cache);
    show_state(node);
    if (node->is_leaving) host_stop(&node->host);
}

static void on_refused(void *context, const Error *error) {
    NodeDaemon *node = context;
    error_forward(node->host.error, error);
    host_stop(&node->host);
}

static void on_message(void *context, const Message *message) {
    NodeDaemon *node = context;
    model_cache_handle_message(&node->model_cache, message);
    if (json_get(message->header, "worker"))
        supervisor_send(&node->host.supervisor, json_int(message->header, "worker", 0), message);
    else if (message->type == MESSAGE_DISK)
        disk_report_handle_request(&node->disk_report, message->header);
    else if (message->type == MESSAGE_FAREWELL)
        host_stop(&node->host);
}

static void on_reloaded(void *context) {
    send_report(context);
}

static void on_stopping(void *context) {
    NodeDaemon *node = context;
    uv_timer_stop(&node->ticker);
    model_cache_stop_fetching(&node->model_cache);
    uplink_leave(&node->uplink);
}

static void on_draining(void *context) {
    NodeDaemon *node = context;
    node->is_leaving = true;
    log_event("leaving once its jobs have finished");
    send_report(node);
    if (!node->uplink.is_joined) host_stop(&node->host);
}

static cJSON *join_members(const Config *config, const Invitation *invitation) {
    const Network *network = &config->network;
    char machine[UV_MAXHOSTNAMESIZE];
    bool has_name = uv_os_gethostname(machine, &(size_t){sizeof machine}) == 0 && is_plain_name(machine);
    cJSON *header = cJSON_CreateObject();
    const char *default_name = has_name ? machine : "node";
    json_set_text(header, "name", *network->name ? network->name : default_name);
    json_set_text(header, "instance", digest_random().hex);
    json_set_text(header, "release", LATENT_VERSION);
    json_set(header, "capabilities", cJSON_CreateStringArray((const char *[]){FULL_FINGERPRINT}, 1));
    json_set_text(header, "via", invitation->coordinator.host);
    if (*network->advertise.host) json_set_text(header, "advertise", network->advertise.host);
    return header;
}

static void serve(NodeDaemon *node, const Invitation *invitation, const char *folder) {
    Host *host = &node->host;
    OWNED_JSON cJSON *join = join_members(&host->config, invitation);
    OWNED_TEXT char *cache = path_from(folder, "fetched");
    node->uplink = (Uplink){invitation, join, .events = {node, on_joined, on_lost, on_refused, on_message}};
    uplink_init(&node->uplink, &host->loop);
    node->model_cache = (ModelCache){&node->uplink, &host->inspector, &host->config, .folder = cache};
    model_cache_init(&node->model_cache);
    node->disk_report = (DiskReport){&node->model_cache, .supervisor = &host->supervisor};
    uv_timer_init(&host->loop, &node->ticker);
    node->ticker.data = node;
    bool is_ipv6 = *invitation->coordinator.host == '[' || *host->config.network.advertise.host == '[';
    host_run(host, is_ipv6 ? "[::]" : "*");
    disk_report_release(&node->disk_report);
    model_cache_release(&node->model_cache);
    uplink_release(&node->uplink);
}

// The folder's path is made absolute, because workers and the coordinator are given paths in it.
static char *find_folder(const char *state_folder, Error *error) {
    OWNED_TEXT char *folder = state_folder ? must_copy(state_folder) : user_path("XDG_CACHE_HOME", ".cache", "latentd");
    if (!folder) refuse(error, "there is no home folder for the models that a node fetches; give --state DIR");
    char *real = folder && folder_make(folder, 0700, error) ? realpath(folder, NULL) : NULL;
    if (folder && !real) refuse(error, "cannot use the folder %s: %s", folder, strerror(errno));
    return real;
}

bool node_run(const Invitation *invitation, const char *state_folder, ConfigFlags flags, Error *error) {
    NodeDaemon node = {0};
    HostEvents events = {&node, on_report, on_reloaded, on_stopping, on_draining};
    OWNED_TEXT char *folder = host_open(&node.host, flags, events, error) ? find_folder(state_folder, error) : NULL;
    OWNED_TEXT char *health_file = folder && state_folder ? path_from(folder, "health") : NULL;
    node.health_file = health_file;
    if (folder) serve(&node, invitation, folder);
    if (health_file && unlink(health_file) != 0 && errno != ENOENT)
        log_line("cannot remove %s: %s", health_file, strerror(errno));
    host_close(&node.host);
    return error->kind == ERROR_NONE;
}
