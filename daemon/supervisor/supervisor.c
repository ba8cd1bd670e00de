#include "daemon/supervisor/supervisor.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/settings/environment.h"

enum { MAX_FAILED_STARTS = 5 };

static void report_machine(const Supervisor *supervisor) {
    OWNED_MESSAGE Message *message = supervisor_describe(supervisor);
    supervisor->events.report(supervisor->events.context, &message);
}

static void send_to_child(Child *child, const Message *message) {
    if (!link_reply(&child->peer, message)) child_signal(child, SIGKILL);
}

static bool has_every_role(const Supervisor *supervisor) {
    for (int i = 0; i < ROLE_COUNT; i++) {
        const Child *child;
        TAILQ_FOREACH (child, &supervisor->pool.children, in_list)
            if (child->role == ROLES[i] && child->state == CHILD_UP) break;
        if (!child && supervisor->config->replicas[i] > 0) return false;
    }
    return true;
}

static void report_change(Supervisor *supervisor) {
    supervisor->is_ready = supervisor->is_ready || has_every_role(supervisor);
    report_machine(supervisor);
}

static void send_configure(Child *child) {
    const Config *config = child->pool->config;
    OWNED_MESSAGE Message *message = message_new(MESSAGE_CONFIGURE);
    message_set_number(message, "cores", config->threads);
    message_set_number(message, "memory_bound_cores", config->memory_bound_threads);
    message_set_number(message, "unload_after", fmin(config->unload_after, 1e12));
    send_to_child(child, message);
}

static void handle_hello(Supervisor *supervisor, const Peer *peer, const cJSON *hello) {
    Child *child;
    TAILQ_FOREACH (child, &supervisor->pool.children, in_list)
        if (child->state == CHILD_STARTING && json_int(hello, "pid", 0) == child->process.pid) break;
    if (!child || child->retiring) return;
    Error error = {0};
    // If it cannot use its device, another process tries when its lease runs out.
    if (error_from_json(hello, &error) || !gpus_admit(child, json_get(hello, "gpu"), &error)) {
        if (supervisor->is_ready)
            log_line("the %s worker %s", child->role, error.text);
        else
            supervisor->events.gave_up(supervisor->events.context, &error);
        return;
    }
    child->state = CHILD_UP;
    child->up_since = now_seconds();
    child->peer = *peer;
    child->hello = cJSON_Duplicate(hello, true);
    gpus_update(&supervisor->gpus, child, json_get(hello, "gpu"));
    if (!supervisor->kernel_sets) {
        supervisor->kernel_sets = cJSON_Duplicate(json_get(hello, "kernels"), true);
        if (config_has_gpu(supervisor->config))
            cJSON_InsertItemInArray(supervisor->kernel_sets, 0, cJSON_CreateString(GPU_KERNELS));
    }
    send_configure(child);
    report_change(supervisor);
}

// The load is in cores, smoothed over about a second.
static void handle_beat(Child *child, const cJSON *beat) {
    double elapsed = now_seconds() - child->beat_at, kept = exp(-elapsed);
    double used = json_number(beat, "cpu_seconds", 0) - json_number(child->beat, "cpu_seconds", 0);
    if (elapsed > 0) child->load = kept * child->load + (1 - kept) * used / elapsed;
    child->beat_at = now_seconds();
    cJSON_Delete(child->beat);
    child->beat = cJSON_Duplicate(beat, true);
}

static void forward_report(Supervisor *supervisor, Child *child, Message **message) {
    if ((*message)->type == MESSAGE_DROPPED && child->attempts > 0) {
        child->quick_deaths = 0; // it has seen an attempt through
        if (--child->attempts == 0 && child->retiring) child_terminate(child);
    }
    message_set_number(*message, "worker", child->process.pid);
    if (!child->abandoned) supervisor->events.report(supervisor->events.context, message);
}

// A starting worker may send only `hello`, and one that is up only `beat` and reports. So a worker cannot speak for
// its supervisor or its node, whose messages take the same way to the coordinator.
static void on_message(void *context, const Peer *peer, Message **message, const Error *malformed) {
    Supervisor *supervisor = context;
    Child *sender;
    TAILQ_FOREACH (sender, &supervisor->pool.children, in_list)
        if (sender->state == CHILD_UP && peer_equal(&sender->peer, peer)) break;
    if (sender) sender->silent_ticks = 0;
    if (!*message) {
        log_line("from a worker: %s", malformed->text);
        if (sender) child_signal(sender, SIGKILL); // its jobs would wait for the lost message
        return;
    }
    MessageType type = (*message)->type;
    if (!sender) { // it is starting, or it has died since it sent this
        if (type == MESSAGE_HELLO) handle_hello(supervisor, peer, (*message)->header);
    } else if (type == MESSAGE_BEAT) {
        handle_beat(sender, (*message)->header);
        if (gpus_update(&supervisor->gpus, sender, json_get(sender->beat, "gpu"))) report_machine(supervisor);
    } else if (message_type_is_report(type)) {
        forward_report(supervisor, sender, message);
    } else if (type != MESSAGE_UNKNOWN) {
        log_line("ignored `%s` from the %s worker, which may not send it", message_type_name(type), sender->role);
    }
}

static void on_child_exit(void *context, const Child *child, const char *reason, bool is_expected) {
    Supervisor *supervisor = context;
    bool has_died = !is_expected && !supervisor->stopping;
    if (child->failed_starts == MAX_FAILED_STARTS && !supervisor->kernel_sets) {
        Error error = {0};
        fault(&error, "%s, %d times in a row; check %s", reason, MAX_FAILED_STARTS, supervisor->pool.program);
        supervisor->events.gave_up(supervisor->events.context, &error);
    }
    if (has_died && (supervisor->is_ready || supervisor->logs_failed_starts)) log_line("%s; starting another", reason);
    OWNED_MESSAGE Message *down = message_new(MESSAGE_DOWN);
    message_set_number(down, "worker", child->process.pid);
    if (has_died) message_set_text(down, "reason", reason);
    supervisor->events.report(supervisor->events.context, &down);
    report_machine(supervisor);
}

void supervisor_init(Supervisor *supervisor, uv_loop_t *loop, const char *program, const Config *config,
                     SupervisorEvents events) {
    *supervisor = (Supervisor){.events = events, .config = config};
    supervisor->pool =
        (ChildPool){loop, program, config, .cores_file = -1, .on_exit = on_child_exit, .context = supervisor};
    child_pool_init(&supervisor->pool);
}

bool supervisor_start(Supervisor *supervisor, const char *parcel_host, Error *error) {
    supervisor->pool.parcel_host = parcel_host;
    supervisor->pool.cores_file = memfd_create("latentd-cores", MFD_CLOEXEC);
    if (supervisor->pool.cores_file < 0)
        return fault(error, "cannot make the file that shares the cores: %s", strerror(errno));
    if (!set_worker_environment(error)) return false;
    supervisor->link = link_listen(NULL, error);
    if (!supervisor->link ||
        !link_watch_start(&supervisor->watch, supervisor->pool.loop, supervisor->link, on_message, supervisor, error))
        return false;
    supervisor->pool.address = link_address(supervisor->link);
    supervisor_configure(supervisor);
    return true;
}

static void retire(Child *child) {
    child->retiring = true;
    if (child->attempts == 0) child_terminate(child);
}

static void scale_role(Supervisor *supervisor, const char *role, int wanted, int device) {
    int count = 0;
    Child *child;
    TAILQ_FOREACH (child, &supervisor->pool.children, in_list)
        if (child->role == role && !child->retiring && ++count > wanted) retire(child);
    for (; count < wanted; count++) child_add(&supervisor->pool, role, device);
}

void supervisor_configure(Supervisor *supervisor) {
    for (int i = 0; i < ROLE_COUNT && !supervisor->stopping; i++)
        scale_role(supervisor, ROLES[i], supervisor->config->replicas[i], supervisor->config->devices[i]);
    Child *child;
    TAILQ_FOREACH (child, &supervisor->pool.children, in_list)
        if (child->state == CHILD_UP && !child_is_terminating(child)) send_configure(child);
    report_change(supervisor);
}

void supervisor_abandon(Supervisor *supervisor) {
    Child *child;
    TAILQ_FOREACH (child, &supervisor->pool.children, in_list) {
        if (child->attempts == 0) continue;
        child->abandoned = true;
        child_signal(child, SIGKILL);
    }
}

void supervisor_stop(Supervisor *supervisor) {
    supervisor->stopping = true;
    Child *child;
    TAILQ_FOREACH (child, &supervisor->pool.children, in_list) {
        child->retiring = true;
        child_terminate(child);
    }
}

bool supervisor_has_children(const Supervisor *supervisor) {
    return !TAILQ_EMPTY(&supervisor->pool.children);
}

void supervisor_release(Supervisor *supervisor) {
    json_free(&supervisor->kernel_sets);
    link_close(&supervisor->link);
    if (supervisor->pool.cores_file >= 0) close(supervisor->pool.cores_file);
}

void supervisor_send(Supervisor *supervisor, int worker, const Message *message) {
    Child *child;
    TAILQ_FOREACH (child, &supervisor->pool.children, in_list)
        if (child->state == CHILD_UP && child->process.pid == worker) break;
    if (!child) return;
    if (message->type == MESSAGE_PREPARE && child->attempts++ == 0) child_begin_lease(child);
    send_to_child(child, message);
}

Message *supervisor_describe(const Supervisor *supervisor) {
    const Config *config = supervisor->config;
    Message *message = message_new(MESSAGE_MACHINE);
    message_set_number(message, "threads", config->threads);
    message_set_number(message, "cpus", fmax((double)sysconf(_SC_NPROCESSORS_ONLN), config->threads));
    message_set_number(message, "jobs_at_once", config->jobs_at_once);
    if (isfinite(config->memory)) message_set_number(message, "memory", config->memory);
    json_set_copy(message->header, "kernels", supervisor->kernel_sets);
    cJSON *workers = cJSON_AddArrayToObject(message->header, "workers");
    const Child *child;
    TAILQ_FOREACH (child, &supervisor->pool.children, in_list) {
        if (child->retiring && child->state == CHILD_DOWN) continue;
        cJSON *entry = child_describe(child);
        gpus_describe(&supervisor->gpus, child, entry);
        cJSON_AddItemToArray(workers, entry);
    }
    return message;
}
