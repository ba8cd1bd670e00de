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

typedef enum { CHILD_DOWN, CHILD_STARTING, CHILD_UP } ChildState;

// A place for a worker, which outlasts the processes that fill it.
typedef struct Child {
    int slot;
    const char *role;
    int device;
    ChildState state;
    Supervisor *supervisor;
    Peer peer;
    uv_process_t process;
    uv_timer_t timer; // until a restart, or the end of its time to stop
    int attempts;     // that it holds
    bool retiring, hung, abandoned;
    int silent_ticks;
    int restarts, quick_deaths, failed_starts;
    double up_since;
    cJSON *hello, *beat; // its last
    double beaten_at, load;
    TAILQ_ENTRY(Child) in_list;
} Child;

char *describe_exit(int64_t status, int signal) {
    if (signal == 0) return must_format("exited with status %" PRId64, status);
    const char *hint = signal == SIGKILL  ? ", perhaps for lack of memory"
                       : signal == SIGBUS ? ", perhaps because a model file shrank"
                                          : "";
    return must_format("was killed by signal %d (%s)%s", signal, strsignal(signal), hint);
}

static void report_machine(const Supervisor *supervisor) {
    OWNED_MESSAGE Message *message = supervisor_describe(supervisor);
    supervisor->events.report(supervisor->events.context, &message);
}

static void report_down(const Child *child, const char *reason) {
    OWNED_MESSAGE Message *message = message_new("down");
    message_set_number(message, "worker", child->process.pid);
    message_set_text(message, "reason", reason);
    child->supervisor->events.report(child->supervisor->events.context, &message);
}

static void signal_child(Child *child, int signal) {
    int status = uv_process_kill(&child->process, signal);
    if (status < 0 && status != UV_ESRCH) log_line("cannot signal the %s worker: %s", child->role, uv_strerror(status));
}

static void on_tick(uv_timer_t *timer) {
    Supervisor *supervisor = timer->data;
    bool any_lease = false;
    Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list) {
        bool is_starting = child->state == CHILD_STARTING;
        if (!is_starting && child->attempts == 0) continue;
        any_lease = true;
        double lease = fmax(supervisor->config->lease, is_starting ? SHORTEST_START_SECONDS : 0);
        if (child->hung || ++child->silent_ticks * (TICK_MS / 1000.0) <= lease) continue;
        child->hung = true;
        signal_child(child, SIGKILL);
    }
    if (!any_lease) uv_timer_stop(timer);
}

static void begin_lease(Child *child) {
    uv_timer_t *ticker = &child->supervisor->ticker;
    child->silent_ticks = 0;
    if (!uv_is_active((uv_handle_t *)ticker)) uv_timer_start(ticker, on_tick, TICK_MS, TICK_MS);
}

static void on_overdue(uv_timer_t *timer) {
    signal_child(timer->data, SIGKILL);
}

static void on_timer_closed(uv_handle_t *handle) {
    Child *child = handle->data;
    TAILQ_REMOVE(&child->supervisor->children, child, in_list);
    cJSON_Delete(child->hello);
    cJSON_Delete(child->beat);
    free(child);
}

static bool is_dismissed(const Child *child) {
    return child->retiring && child->attempts == 0;
}

static void dismiss(Child *child) {
    if (child->state != CHILD_DOWN) {
        signal_child(child, SIGTERM);
        uv_timer_start(&child->timer, on_overdue, STOP_MS, 0);
    } else if (uv_is_active((uv_handle_t *)&child->timer)) { // it awaits its restart, and so its process is closed
        uv_close((uv_handle_t *)&child->timer, on_timer_closed);
    }
}

static void spawn(Child *child);

static void on_backoff_over(uv_timer_t *timer) {
    Child *child = timer->data;
    child->restarts++;
    spawn(child);
}

static void on_process_closed(uv_handle_t *handle) {
    Child *child = handle->data;
    if (child->retiring)
        uv_close((uv_handle_t *)&child->timer, on_timer_closed);
    else
        uv_timer_start(&child->timer, on_backoff_over, FIRST_BACKOFF_MS << min_int(child->quick_deaths, MAX_DOUBLINGS),
                       0);
}

static void went_down(Child *child, const char *how, bool in_good_order) {
    Supervisor *supervisor = child->supervisor;
    OWNED_TEXT char *reason = must_format("the %s worker %s", child->role, how);
    if (child->state == CHILD_UP && now_seconds() - child->up_since > HEALTHY_SECONDS) child->quick_deaths = 0;
    child->quick_deaths++;
    child->state = CHILD_DOWN;
    child->attempts = 0;
    json_free(&child->hello);
    json_free(&child->beat);
    uv_timer_stop(&child->timer);
    uv_close((uv_handle_t *)&child->process, on_process_closed);
    if (child->failed_starts == MAX_FAILED_STARTS && !supervisor->kernel_sets) {
        Error error = {0};
        fault(&error, "%s, %d times in a row; check %s", reason, MAX_FAILED_STARTS, supervisor->program);
        supervisor->events.gave_up(supervisor->events.context, &error);
    }
    if (!in_good_order && (supervisor->is_ready || supervisor->logs_failed_starts))
        log_line("%s; starting another", reason);
    report_down(child, in_good_order ? NULL : reason);
    report_machine(supervisor);
}

static void on_child_exit(uv_process_t *process, int64_t status, int signal) {
    Child *child = process->data;
    child->failed_starts += child->state == CHILD_STARTING;
    OWNED_TEXT char *how = child->hung ? must_format("made no progress for %g s, its lease, and was killed",
                                                     child->supervisor->config->lease)
                                       : describe_exit(status, signal);
    bool was_dismissed = child->abandoned || is_dismissed(child);
    went_down(child, how, was_dismissed || child->supervisor->stopping || (status == 0 && signal == 0));
}

static void spawn(Child *child) {
    Supervisor *supervisor = child->supervisor;
    OWNED_TEXT char *parent = must_format("%d", getpid());
    const Network *network = &supervisor->config->network;
    OWNED_TEXT char *first_port = must_format("%d", network->first_port);
    OWNED_TEXT char *last_port = must_format("%d", network->last_port);
    OWNED_TEXT char *device = device_name(child->device);
    OWNED_TEXT char *role = must_format(child->device == DEVICE_CPU ? "%s" : "%s@%s", child->role, device);
    const char *arguments[] = {
        supervisor->program, role, link_address(supervisor->link), parent, supervisor->parcel_host, first_port,
        last_port,           NULL};
    uv_stdio_container_t descriptors[] = {
        [STDERR_FILENO] = {UV_INHERIT_FD, .data.fd = STDERR_FILENO},
        [CORES_DESCRIPTOR] = {UV_INHERIT_FD, .data.fd = supervisor->cores_file},
    };
    uv_process_options_t options = {.exit_cb = on_child_exit,
                                    .file = supervisor->program,
                                    .args = (char **)arguments,
                                    .stdio_count = COUNT_OF(descriptors),
                                    .stdio = descriptors};
    child->state = CHILD_STARTING;
    child->hung = child->abandoned = false;
    begin_lease(child);
    int status = uv_spawn(supervisor->loop, &child->process, &options);
    child->process.data = child;
    if (status == 0) return;
    OWNED_TEXT char *how = must_format("could not be started (%s)", uv_strerror(status));
    child->failed_starts++;
    went_down(child, how, false);
}

static void tell(Child *child, const Message *message) {
    if (!link_reply(&child->peer, message)) signal_child(child, SIGKILL);
}

static bool has_every_role(const Supervisor *supervisor) {
    for (int i = 0; i < ROLE_COUNT; i++) {
        const Child *child;
        TAILQ_FOREACH (child, &supervisor->children, in_list)
            if (child->role == ROLES[i] && child->state == CHILD_UP) break;
        if (!child && supervisor->config->replicas[i] > 0) return false;
    }
    return true;
}

static void report_change(Supervisor *supervisor) {
    supervisor->is_ready = supervisor->is_ready || has_every_role(supervisor);
    report_machine(supervisor);
}

static void tell_settings(Child *child) {
    const Config *config = child->supervisor->config;
    OWNED_MESSAGE Message *message = message_new("configure");
    message_set_number(message, "cores", config->threads);
    message_set_number(message, "unload_after", fmin(config->unload_after, 1e12));
    tell(child, message);
}

static void welcome(Supervisor *supervisor, const Peer *peer, const cJSON *hello) {
    Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list)
        if (child->state == CHILD_STARTING && json_int(hello, "pid", 0) == child->process.pid) break;
    if (!child || child->retiring) return;
    Error lack = {0};
    if (error_from_json(hello, &lack)) { // of its GPU. Once its lease is over, another will try.
        if (supervisor->is_ready)
            log_line("the %s worker %s", child->role, lack.text);
        else
            supervisor->events.gave_up(supervisor->events.context, &lack);
        return;
    }
    child->state = CHILD_UP;
    child->up_since = now_seconds();
    child->peer = *peer;
    child->hello = cJSON_Duplicate(hello, true);
    if (!supervisor->kernel_sets) {
        supervisor->kernel_sets = cJSON_Duplicate(json_get(hello, "kernels"), true);
        if (config_has_gpu(supervisor->config))
            cJSON_InsertItemInArray(supervisor->kernel_sets, 0, cJSON_CreateString(GPU_KERNELS));
    }
    tell_settings(child);
    report_change(supervisor);
}

// The load is in cores, smoothed over about a second.
static void note_beat(Child *child, const cJSON *beat) {
    double elapsed = now_seconds() - child->beaten_at, kept = exp(-elapsed);
    double used = json_number(beat, "cpu_seconds", 0) - json_number(child->beat, "cpu_seconds", 0);
    if (elapsed > 0) child->load = kept * child->load + (1 - kept) * used / elapsed;
    child->beaten_at = now_seconds();
    cJSON_Delete(child->beat);
    child->beat = cJSON_Duplicate(beat, true);
}

static void pass_on(Child *child, Message **message) {
    if (message_is(*message, "dropped")) {
        child->quick_deaths = 0; // it has seen an attempt through
        if (--child->attempts == 0 && child->retiring) dismiss(child);
    }
    message_set_number(*message, "worker", child->process.pid);
    if (!child->abandoned) child->supervisor->events.report(child->supervisor->events.context, message);
}

static void on_message(void *context, const Peer *peer, Message **message, const Error *malformed) {
    Supervisor *supervisor = context;
    Child *sender;
    TAILQ_FOREACH (sender, &supervisor->children, in_list)
        if (sender->state == CHILD_UP && peer_equal(&sender->peer, peer)) break;
    if (sender) sender->silent_ticks = 0;
    if (!*message) {
        log_line("from a worker: %s", malformed->text);
        if (sender) signal_child(sender, SIGKILL); // its jobs would wait for the lost message
    } else if (!sender) {
        if (message_is(*message, "hello")) welcome(supervisor, peer, (*message)->header);
    } else if (message_is(*message, "beat")) {
        note_beat(sender, (*message)->header);
    } else {
        pass_on(sender, message);
    }
}

void supervisor_init(Supervisor *supervisor, uv_loop_t *loop, const char *program, const Config *config,
                     SupervisorEvents events) {
    *supervisor = (Supervisor){.loop = loop, .events = events, .program = program, .config = config, .cores_file = -1};
    TAILQ_INIT(&supervisor->children);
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

static void retire(Child *child) {
    child->retiring = true;
    if (child->attempts == 0) dismiss(child);
}

static void scale_role(Supervisor *supervisor, const char *role, int wanted, int device) {
    int count = 0;
    Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list)
        if (child->role == role && !child->retiring && ++count > wanted) retire(child);
    for (; count < wanted; count++) {
        child = must_alloc(sizeof *child);
        *child = (Child){.slot = ++supervisor->last_slot, .role = role, .device = device, .supervisor = supervisor};
        uv_timer_init(supervisor->loop, &child->timer);
        child->timer.data = child;
        TAILQ_INSERT_TAIL(&supervisor->children, child, in_list);
        spawn(child);
    }
}

void supervisor_configure(Supervisor *supervisor) {
    for (int i = 0; i < ROLE_COUNT && !supervisor->stopping; i++)
        scale_role(supervisor, ROLES[i], supervisor->config->replicas[i], supervisor->config->devices[i]);
    Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list)
        if (child->state == CHILD_UP && !is_dismissed(child)) tell_settings(child);
    report_change(supervisor);
}

void supervisor_abandon(Supervisor *supervisor) {
    Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list) {
        if (child->attempts == 0) continue;
        child->abandoned = true;
        signal_child(child, SIGKILL);
    }
}

void supervisor_stop(Supervisor *supervisor) {
    supervisor->stopping = true;
    Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list) {
        child->retiring = true;
        dismiss(child);
    }
}

void supervisor_release(Supervisor *supervisor) {
    json_free(&supervisor->kernel_sets);
    link_close(&supervisor->link);
    if (supervisor->cores_file >= 0) close(supervisor->cores_file);
}

void supervisor_send(Supervisor *supervisor, int worker, const Message *message) {
    Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list)
        if (child->state == CHILD_UP && child->process.pid == worker) break;
    if (!child) return;
    if (message_is(message, "prepare") && child->attempts++ == 0) begin_lease(child);
    tell(child, message);
}

static const char *state_name(const Child *child) {
    if (child->retiring) return "retiring";
    if (child->state == CHILD_DOWN || child->hung || child->abandoned) return "down";
    return child->state == CHILD_UP ? "up" : "starting";
}

static cJSON *describe_child(const Child *child) {
    cJSON *entry = cJSON_CreateObject();
    json_set_number(entry, "slot", child->slot);
    json_set_text(entry, "role", child->role);
    json_set_text(entry, "state", state_name(child));
    OWNED_TEXT char *device = device_name(child->device);
    json_set_text(entry, "device", device);
    if (child->state != CHILD_DOWN) json_set_number(entry, "pid", child->process.pid);
    json_set_number(entry, "load",
                    round(100 * child->load * exp(fmin(0, 0.5 + child->beaten_at - now_seconds()))) / 100);
    json_set_number(entry, "restarts", child->restarts);
    json_set_copy(entry, "memory", json_get(child->beat, "memory"));
    json_set_copy(entry, "models", json_get(child->beat, "models"));
    static const char *const copied[] = {"address", "port", "key"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(entry, copied[i], json_get(child->hello, copied[i]));
    return entry;
}

Message *supervisor_describe(const Supervisor *supervisor) {
    const Config *config = supervisor->config;
    Message *message = message_new("machine");
    message_set_number(message, "threads", config->threads);
    message_set_number(message, "jobs_at_once", config->jobs_at_once);
    if (isfinite(config->memory)) message_set_number(message, "memory", config->memory);
    json_set_copy(message->header, "kernels", supervisor->kernel_sets);
    cJSON *workers = cJSON_AddArrayToObject(message->header, "workers");
    const Child *child;
    TAILQ_FOREACH (child, &supervisor->children, in_list)
        if (!child->retiring || child->state != CHILD_DOWN) cJSON_AddItemToArray(workers, describe_child(child));
    return message;
}
