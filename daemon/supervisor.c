#include "daemon/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/environment.h"

enum { TICK_MS = 250, STOP_MS = 2000, FIRST_BACKOFF_MS = 25, MAX_DOUBLINGS = 8, MAX_FAILED_STARTS = 5 };
enum { SHORTEST_START_SECONDS = 5, HEALTHY_SECONDS = 5 };

char *describe_exit(int64_t status, int signal) {
    if (signal == 0) return must_format("exited with status %" PRId64, status);
    const char *hint = signal == SIGKILL  ? ", perhaps for lack of memory"
                       : signal == SIGBUS ? ", perhaps because a model file shrank"
                                          : "";
    return must_format("was killed by signal %d (%s)%s", signal, strsignal(signal), hint);
}

static void signal_worker(Worker *worker, int signal) {
    int status = uv_process_kill(&worker->process, signal);
    if (status < 0 && status != UV_ESRCH)
        log_line("cannot signal the %s worker: %s", worker->role, uv_strerror(status));
}

static void on_tick(uv_timer_t *timer) {
    Supervisor *supervisor = timer->data;
    bool any_lease = false;
    Worker *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, in_list) {
        bool is_starting = worker->state == WORKER_STARTING;
        if (!is_starting && worker->attempts == 0) continue;
        any_lease = true;
        double lease = fmax(supervisor->config->lease, is_starting ? SHORTEST_START_SECONDS : 0);
        if (worker->hung || ++worker->silent_ticks * (TICK_MS / 1000.0) <= lease) continue;
        worker->hung = true;
        signal_worker(worker, SIGKILL);
    }
    if (!any_lease) uv_timer_stop(timer);
}

static void begin_lease(Worker *worker) {
    uv_timer_t *ticker = &worker->supervisor->ticker;
    worker->silent_ticks = 0;
    if (!uv_is_active((uv_handle_t *)ticker)) uv_timer_start(ticker, on_tick, TICK_MS, TICK_MS);
}

static void on_overdue(uv_timer_t *timer) {
    signal_worker(timer->data, SIGKILL);
}

static void on_timer_closed(uv_handle_t *handle) {
    Worker *worker = handle->data;
    TAILQ_REMOVE(&worker->supervisor->workers, worker, in_list);
    free(worker->address);
    cJSON_Delete(worker->beat);
    free(worker);
}

static void dismiss(Worker *worker) {
    if (worker->state != WORKER_DOWN) {
        signal_worker(worker, SIGTERM);
        uv_timer_start(&worker->timer, on_overdue, STOP_MS, 0);
    } else if (uv_is_active((uv_handle_t *)&worker->timer)) { // it awaits its restart, and so its process is closed
        uv_close((uv_handle_t *)&worker->timer, on_timer_closed);
    }
}

static void spawn(Worker *worker);

static void on_backoff_over(uv_timer_t *timer) {
    Worker *worker = timer->data;
    worker->restarts++;
    spawn(worker);
}

static void on_process_closed(uv_handle_t *handle) {
    Worker *worker = handle->data;
    if (worker->retiring)
        uv_close((uv_handle_t *)&worker->timer, on_timer_closed);
    else
        uv_timer_start(&worker->timer, on_backoff_over,
                       FIRST_BACKOFF_MS << min_int(worker->quick_deaths, MAX_DOUBLINGS), 0);
}

static void went_down(Worker *worker, const char *how, bool in_good_order) {
    Supervisor *supervisor = worker->supervisor;
    OWNED_TEXT char *reason = must_format("the %s worker %s", worker->role, how);
    if (worker->state == WORKER_UP && now_seconds() - worker->up_since > HEALTHY_SECONDS) worker->quick_deaths = 0;
    worker->quick_deaths++;
    worker->state = WORKER_DOWN;
    worker->attempts = 0;
    json_free(&worker->beat);
    uv_timer_stop(&worker->timer);
    uv_close((uv_handle_t *)&worker->process, on_process_closed);
    if (worker->failed_starts == MAX_FAILED_STARTS && !supervisor->kernel_sets) {
        Error error = {0};
        fault(&error, "%s, %d times in a row; check %s", reason, MAX_FAILED_STARTS, supervisor->program);
        supervisor->events.gave_up(supervisor->events.context, &error);
    }
    supervisor->events.down(supervisor->events.context, worker, in_good_order ? NULL : reason);
}

static void on_worker_exit(uv_process_t *process, int64_t status, int signal) {
    Worker *worker = process->data;
    worker->failed_starts += worker->state == WORKER_STARTING;
    OWNED_TEXT char *how = worker->hung ? must_format("made no progress for %g s, its lease, and was killed",
                                                      worker->supervisor->config->lease)
                                        : describe_exit(status, signal);
    bool was_dismissed = worker->retiring && worker->attempts == 0;
    went_down(worker, how, was_dismissed || worker->supervisor->stopping || (status == 0 && signal == 0));
}

static void spawn(Worker *worker) {
    Supervisor *supervisor = worker->supervisor;
    OWNED_TEXT char *parent = must_format("%d", getpid());
    const char *arguments[] = {supervisor->program, worker->role, link_address(supervisor->link), parent, NULL};
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [CORES_DESCRIPTOR] = {UV_INHERIT_FD, .data.fd = supervisor->cores_file},
    };
    uv_process_options_t options = {.exit_cb = on_worker_exit,
                                    .file = supervisor->program,
                                    .args = (char **)arguments,
                                    .stdio_count = COUNT_OF(descriptors),
                                    .stdio = descriptors};
    worker->state = WORKER_STARTING;
    worker->hung = false;
    begin_lease(worker);
    int status = uv_spawn(supervisor->loop, &worker->process, &options);
    worker->process.data = worker;
    if (status == 0) return;
    OWNED_TEXT char *how = must_format("could not be started (%s)", uv_strerror(status));
    worker->failed_starts++;
    went_down(worker, how, false);
}

static void tell_settings(Worker *worker) {
    const Config *config = worker->supervisor->config;
    OWNED_MESSAGE Message *message = message_new("configure");
    message_set_number(message, "cores", config->threads);
    message_set_number(message, "unload_after", fmin(config->unload_after, 1e12));
    supervisor_send(worker, message);
}

static void welcome(Supervisor *supervisor, const Peer *peer, const cJSON *hello) {
    Worker *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, in_list)
        if (worker->state == WORKER_STARTING && json_int(hello, "pid", 0) == worker->process.pid) break;
    if (!worker || worker->retiring) return;
    worker->state = WORKER_UP;
    worker->up_since = now_seconds();
    worker->peer = *peer;
    free(worker->address);
    worker->address = must_copy(json_text(hello, "address", ""));
    if (!supervisor->kernel_sets) supervisor->kernel_sets = cJSON_Duplicate(json_get(hello, "kernels"), true);
    tell_settings(worker);
    supervisor->events.up(supervisor->events.context);
}

// The load is in cores, smoothed over about a second.
static void note_beat(Worker *worker, const cJSON *beat) {
    double elapsed = now_seconds() - worker->beaten_at, kept = exp(-elapsed);
    double used = json_number(beat, "cpu_seconds", 0) - json_number(worker->beat, "cpu_seconds", 0);
    if (elapsed > 0) worker->load = kept * worker->load + (1 - kept) * used / elapsed;
    worker->beaten_at = now_seconds();
    cJSON_Delete(worker->beat);
    worker->beat = cJSON_Duplicate(beat, true);
}

static void on_message(void *context, const Peer *peer, Message **message, const Error *malformed) {
    Supervisor *supervisor = context;
    Worker *sender;
    TAILQ_FOREACH (sender, &supervisor->workers, in_list)
        if (sender->state == WORKER_UP && peer_equal(&sender->peer, peer)) break;
    if (sender) sender->silent_ticks = 0;
    if (!*message) {
        log_line("from a worker: %s", malformed->text);
        if (sender) signal_worker(sender, SIGKILL); // its jobs would wait for the lost message
    } else if (!sender) {
        if (message_is(*message, "hello")) welcome(supervisor, peer, (*message)->header);
    } else if (message_is(*message, "beat")) {
        note_beat(sender, (*message)->header);
    } else {
        if (message_is(*message, "dropped")) sender->quick_deaths = 0; // it has seen an attempt through
        supervisor->events.message(supervisor->events.context, sender, message);
    }
}

void supervisor_init(Supervisor *supervisor, uv_loop_t *loop, const char *program, const Config *config,
                     SupervisorEvents events) {
    *supervisor = (Supervisor){.loop = loop, .events = events, .program = program, .config = config, .cores_file = -1};
    TAILQ_INIT(&supervisor->workers);
    uv_timer_init(loop, &supervisor->ticker);
    supervisor->ticker.data = supervisor;
}

bool supervisor_start(Supervisor *supervisor, Error *error) {
    supervisor->cores_file = memfd_create("latentd-cores", MFD_CLOEXEC);
    if (supervisor->cores_file < 0)
        return fault(error, "cannot make the file that shares the cores: %s", strerror(errno));
    // OpenBLAS would start a pool of its own in every worker, as it loads.
    if (setenv("OPENBLAS_NUM_THREADS", "1", true) != 0)
        return fault(error, "cannot set the environment: %s", strerror(errno));
    supervisor->link = link_listen(NULL, error);
    if (!supervisor->link ||
        !link_watch_start(&supervisor->watch, supervisor->loop, supervisor->link, on_message, supervisor, error))
        return false;
    supervisor_configure(supervisor);
    return true;
}

static void retire(Worker *worker) {
    worker->retiring = true;
    if (worker->attempts == 0) dismiss(worker);
}

static void scale_role(Supervisor *supervisor, const char *role, int wanted) {
    int count = 0;
    Worker *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, in_list)
        if (worker->role == role && !worker->retiring && ++count > wanted) retire(worker);
    for (; count < wanted; count++) {
        worker = must_alloc(sizeof *worker);
        *worker = (Worker){.id = ++supervisor->last_id, .role = role, .supervisor = supervisor};
        uv_timer_init(supervisor->loop, &worker->timer);
        worker->timer.data = worker;
        TAILQ_INSERT_TAIL(&supervisor->workers, worker, in_list);
        spawn(worker);
    }
}

void supervisor_configure(Supervisor *supervisor) {
    for (int i = 0; i < ROLE_COUNT && !supervisor->stopping; i++)
        scale_role(supervisor, ROLES[i], supervisor->config->replicas[i]);
    Worker *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, in_list)
        if (worker->state == WORKER_UP) tell_settings(worker);
}

void supervisor_stop(Supervisor *supervisor) {
    supervisor->stopping = true;
    Worker *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, in_list) {
        worker->retiring = true;
        dismiss(worker);
    }
}

void supervisor_release(Supervisor *supervisor) {
    json_free(&supervisor->kernel_sets);
    link_close(&supervisor->link);
    if (supervisor->cores_file >= 0) close(supervisor->cores_file);
}

Worker *supervisor_pick(const Supervisor *supervisor, const char *role) {
    Worker *best = NULL, *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, in_list)
        if (worker->state == WORKER_UP && !worker->retiring && !worker->hung && strcmp(worker->role, role) == 0 &&
            (!best || worker->attempts < best->attempts))
            best = worker;
    return best;
}

bool supervisor_has_every_role(const Supervisor *supervisor) {
    for (int i = 0; i < ROLE_COUNT; i++)
        if (!supervisor_pick(supervisor, ROLES[i])) return false;
    return true;
}

void supervisor_hold(Worker *worker, int change) {
    if (worker->attempts == 0) begin_lease(worker);
    worker->attempts += change;
    if (worker->attempts == 0 && worker->retiring) dismiss(worker);
}

void supervisor_send(Worker *worker, const Message *message) {
    Error error = {0};
    if (!link_send(worker->supervisor->link, &worker->peer, message, &error)) signal_worker(worker, SIGKILL);
}

static const char *state_name(const Worker *worker) {
    if (worker->retiring) return "retiring";
    if (worker->state != WORKER_UP) return worker->state == WORKER_DOWN ? "down" : "starting";
    return worker->attempts > 0 ? "busy" : "idle";
}

cJSON *supervisor_list(const Supervisor *supervisor) {
    cJSON *list = cJSON_CreateArray();
    const Worker *worker;
    TAILQ_FOREACH (worker, &supervisor->workers, in_list) {
        if (worker->retiring && worker->state == WORKER_DOWN) continue;
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddItemToArray(list, entry);
        json_set_number(entry, "id", worker->id);
        json_set_text(entry, "role", worker->role);
        json_set_text(entry, "node", "local");
        json_set(entry, "pid",
                 worker->state == WORKER_DOWN ? cJSON_CreateNull() : cJSON_CreateNumber(worker->process.pid));
        json_set_text(entry, "state", state_name(worker));
        json_set_number(entry, "jobs", worker->attempts);
        json_set_number(entry, "load",
                        round(100 * worker->load * exp(fmin(0, 0.5 + worker->beaten_at - now_seconds()))) / 100);
        json_set_number(entry, "memory", json_number(worker->beat, "memory", 0));
        json_set_number(entry, "restarts", worker->restarts);
        json_set(entry, "models",
                 worker->beat ? cJSON_Duplicate(json_get(worker->beat, "models"), true) : cJSON_CreateArray());
    }
    return list;
}
