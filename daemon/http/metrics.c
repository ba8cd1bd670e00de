// /healthz, /readyz, and /metrics in Prometheus's text format.
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "daemon/http/routes.h"
#include "daemon/scheduler/memory.h"
#include "daemon/store/files/results.h"
#include "daemon/store/jobs/listing.h"

static void respond_text(Exchange *exchange, int status, const char *text) {
    respond_bytes(&exchange->response, status, "text/plain; charset=utf-8", text, strlen(text));
}

void serve_health(Exchange *exchange, Error *error) {
    (void)error;
    respond_text(exchange, MHD_HTTP_OK, "ok\n");
}

static bool has_a_worker(const Cluster *cluster) {
    const Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list)
        for (int role = 0; role < ROLE_COUNT; role++)
            if (node_worker(node, role) && !node_is_draining(node)) return true;
    return false;
}

// Returns NULL if the daemon is ready.
static const char *why_not_ready(const Http *http) {
    const Scheduler *scheduler = http->requests->scheduler;
    if (http->settings->reach != REACH_AS_BOUND) return "the new settings need a restart\n";
    if (scheduler->store_error.kind != ERROR_NONE) return "the store cannot be written\n";
    if (scheduler->paused) return "the queue is paused\n";
    if (scheduler->draining) return "the queue is draining\n";
    return has_a_worker(scheduler->cluster) ? NULL : "no worker takes jobs\n";
}

void serve_readiness(Exchange *exchange, Error *error) {
    (void)error;
    const char *reason = why_not_ready(exchange->http);
    if (reason)
        respond_text(exchange, MHD_HTTP_SERVICE_UNAVAILABLE, reason);
    else
        respond_text(exchange, MHD_HTTP_OK, "ready\n");
}

// The metric whose samples are being written.
typedef struct {
    FILE *out;
    const char *name;
} Exposition;

static void begin(Exposition *page, const char *name, const char *type, const char *help) {
    page->name = name;
    fprintf(page->out, "# HELP latent_%s %s\n# TYPE latent_%s %s\n", name, help, name, type);
}

// Labels' values are plain names, which need no escaping.
static void add(const Exposition *page, const char *label, const char *value, double number) {
    fprintf(page->out, "latent_%s{%s=\"%s\"} %.15g\n", page->name, label, value, number);
}

static void add_unlabelled(Exposition *page, const char *name, const char *type, const char *help, double number) {
    begin(page, name, type, help);
    fprintf(page->out, "latent_%s %.15g\n", name, number);
}

static void add_by_role(Exposition *page, const char *name, const char *help, const double *numbers) {
    begin(page, name, "counter", help);
    for (int role = 0; role < ROLE_COUNT; role++) add(page, "role", ROLES[role], numbers[role]);
}

static void add_histogram(Exposition *page, const char *name, const char *help, const Histogram *histogram) {
    begin(page, name, "histogram", help);
    for (int i = 0; i < BUCKET_COUNT; i++)
        fprintf(page->out, "latent_%s_bucket{le=\"%g\"} %.0f\n", name, BUCKET_SECONDS[i], histogram->buckets[i]);
    fprintf(page->out, "latent_%s_bucket{le=\"+Inf\"} %.0f\nlatent_%s_sum %.15g\nlatent_%s_count %.0f\n", name,
            histogram->count, name, histogram->sum, name, histogram->count);
}

static void add_jobs(Exposition *page, const Scheduler *scheduler) {
    static const char *const states[] = {"queued", "running", "done", "failed", "cancelled"};
    const SchedulerStats *stats = &scheduler->stats;
    OWNED_JSON cJSON *counts = listing_counts(scheduler->store, EVERY_JOB);
    OWNED_JSON cJSON *oldest = listing_page(scheduler->store, (Listing){EVERY_JOB, "queued", .limit = 1});
    begin(page, "jobs", "gauge", "Jobs in the store. Those that are queued are the depth of the queue.");
    for (int i = 0; i < COUNT_OF(states); i++) add(page, "state", states[i], json_number(counts, states[i], 0));
    double now = wall_seconds();
    add_unlabelled(page, "oldest_queued_seconds", "gauge", "The age of the oldest queued job.",
                   fmax(0, now - json_number(oldest->child, "submitted_at", now)));
    add_histogram(page, "job_wait_seconds", "From a job's submission to its first start.", &stats->waits);
    add_histogram(page, "job_run_seconds", "The time in flight of jobs that are done.", &stats->runs);
    begin(page, "attempts_total", "counter",
          "Attempts that have ended. One that yields is paused, displaced or cancelled, or has lost a node.");
    add(page, "ending", "done", stats->outcomes[OUTCOME_DONE]);
    add(page, "ending", "failed", stats->outcomes[OUTCOME_FAILED]);
    add(page, "ending", "yielded", stats->outcomes[OUTCOME_YIELDED]);
    add(page, "ending", "worker_died", stats->outcomes[OUTCOME_SHARED_DEATH] + stats->outcomes[OUTCOME_LONE_DEATH]);
    add_by_role(page, "role_seconds_total", "Time that each role has spent in the steps of attempts that have ended.",
                stats->role_seconds);
    add_by_role(page, "parcel_bytes_total", "Tensors that each role has sent to others, in attempts that have ended.",
                stats->parcel_bytes);
}

typedef enum { WORKER_COUNT, WORKER_LOAD, WORKER_MEMORY, WORKER_RESTARTS } WorkerMetric;

static double measure(const Worker *worker, WorkerMetric metric) {
    switch (metric) {
    case WORKER_LOAD: return worker->info.load;
    case WORKER_MEMORY: return worker->info.memory;
    case WORKER_RESTARTS: return worker->info.restarts;
    default: return worker->takes_work ? 1 : 0;
    }
}

// Adds the metric's sum over the workers of each node and role.
static void add_workers(Exposition *page, const Cluster *cluster, WorkerMetric metric) {
    const Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list) {
        double sums[ROLE_COUNT] = {0};
        bool has_role[ROLE_COUNT] = {0};
        const Worker *worker;
        TAILQ_FOREACH (worker, &node->workers, in_list) {
            has_role[worker->role] = true;
            sums[worker->role] += measure(worker, metric);
        }
        for (int role = 0; role < ROLE_COUNT; role++)
            if (has_role[role])
                fprintf(page->out, "latent_%s{node=\"%s\",role=\"%s\"} %.15g\n", page->name, node->name, ROLES[role],
                        sums[role]);
    }
}

static void add_cluster(Exposition *page, const Scheduler *scheduler) {
    cluster_refresh(scheduler->cluster);
    begin(page, "workers", "gauge", "Workers that take jobs.");
    add_workers(page, scheduler->cluster, WORKER_COUNT);
    begin(page, "worker_load_cores", "gauge", "Cores in use, over about a second.");
    add_workers(page, scheduler->cluster, WORKER_LOAD);
    begin(page, "worker_memory_bytes", "gauge", "Resident memory, with the weights that workers share.");
    add_workers(page, scheduler->cluster, WORKER_MEMORY);
    begin(page, "worker_restarts_total", "counter", "Workers that were replaced.");
    add_workers(page, scheduler->cluster, WORKER_RESTARTS);
    begin(page, "node_reserved_bytes", "gauge", "Memory that a node's running jobs may need.");
    const Node *node;
    TAILQ_FOREACH (node, &scheduler->cluster->nodes, in_list) add(page, "node", node->name, memory_reserved(node));
    add_unlabelled(page, "model_sent_bytes_total", "counter", "Models' files that nodes have fetched.",
                   scheduler->model_sync->sent_bytes);
}

static void add_disk_sample(const Exposition *page, const char *node, const char *kind, double bytes) {
    fprintf(page->out, "latent_%s{node=\"%s\",kind=\"%s\"} %.15g\n", page->name, node, kind, bytes);
}

static void add_disk_samples(const Exposition *page, const cJSON *usage, const char *member) {
    const cJSON *row;
    cJSON_ArrayForEach (row, usage)
        if (json_get(row, member))
            add_disk_sample(page, json_text(row, "node", ""), json_text(row, "kind", ""), json_number(row, member, 0));
}

// A scrape never waits for a disk or a node. It gets the last survey's figures, and starts the next survey.
static void add_disks(Exposition *page, const Requests *requests) {
    const cJSON *usage = disk_surveys_latest(requests->disk_surveys);
    begin(page, "disk_bytes", "gauge", "The size of what is kept on each node's disks.");
    add_disk_sample(page, LOCAL_NODE, "results", results_size(requests->store, 0).bytes);
    add_disk_samples(page, usage, "bytes");
    begin(page, "disk_prunable_bytes", "gauge", "The part of that which `latent prune` would free.");
    add_disk_samples(page, usage, "prunable");
    begin(page, "disk_free_bytes", "gauge", "The free space of the file system that it is on.");
    add_disk_samples(page, usage, "free");
}

static void add_http(Exposition *page, const Http *http) {
    add_unlabelled(page, "http_connections", "gauge", "Open HTTP connections.", http->connections.open_count);
    add_unlabelled(page, "http_received_bytes_total", "counter", "The bodies of HTTP requests.",
                   http->counters.received_bytes);
    add_unlabelled(page, "http_sent_bytes_total", "counter", "The bodies of HTTP responses.",
                   http->counters.sent_bytes);
    begin(page, "http_responses_total", "counter", "HTTP responses.");
    for (int status = 0; status < STATUS_LIMIT; status++) {
        OWNED_TEXT char *code =
            http->counters.responses[status] > 0 || status == MHD_HTTP_OK ? must_format("%d", status) : NULL;
        if (code) add(page, "code", code, http->counters.responses[status]);
    }
}

void serve_metrics(Exchange *exchange, Error *error) {
    const Scheduler *scheduler = exchange->http->requests->scheduler;
    OWNED_TEXT char *text = NULL;
    size_t size;
    Exposition page = {.out = open_memstream(&text, &size)};
    if (page.out) {
        begin(&page, "build_info", "gauge", "The release.");
        add(&page, "version", LATENT_VERSION, 1);
        add_jobs(&page, scheduler);
        add_cluster(&page, scheduler);
        add_disks(&page, exchange->http->requests);
        add_http(&page, exchange->http);
    }
    if (!page.out || fclose(page.out) != 0) fault(error, "cannot write the metrics: %s", strerror(errno));
    if (db_finish(scheduler->store->db, error) && error->kind == ERROR_NONE)
        respond_bytes(&exchange->response, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8", text, size);
}
