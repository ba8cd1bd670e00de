#include "daemon/supervisor.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/environment.h"

enum { START_MS = 60000, STOP_MS = 2000, FIRST_BACKOFF_MS = 50, MAX_FAILED_STARTS = 5 };

static const char *const ROLES[ROLE_COUNT] = {"vision", "text", "head", "vae"};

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

static void on_overdue(uv_timer_t *timer) {
    signal_worker(timer->data, SIGKILL);
}

static void spawn(Worker *worker);

static void on_backoff_over(uv_timer_t *timer) {
    spawn(timer->data);
}

static void on_process_closed(uv_handle_t *handle) {
    Worker *worker = handle->data;
    if (!worker->supervisor->stopping)
        uv_timer_start(&worker->timer, on_backoff_over, (uint64_t)FIRST_BACKOFF_MS << worker->failed_starts, 0);
}

static void went_down(Worker *worker, const char *how) {
    Supervisor *supervisor = worker->supervisor;
    OWNED_TEXT char *reason = must_format("the %s worker %s", worker->role, how);
    worker->failed_starts = worker->state == WORKER_UP ? 0 : worker->failed_starts + 1;
    worker->state = WORKER_DOWN;
    uv_timer_stop(&worker->timer);
    uv_close((uv_handle_t *)&worker->process, on_process_closed);
    if (worker->failed_starts == MAX_FAILED_STARTS) {
        Error error = {0};
        fault(&error, "%s, %d times in a row; check %s", reason, MAX_FAILED_STARTS, supervisor->program);
        supervisor->events.gave_up(supervisor->events.context, &error);
    }
    supervisor->events.down(supervisor->events.context, worker, reason);
}

static void on_worker_exit(uv_process_t *process, int64_t status, int signal) {
    OWNED_TEXT char *how = describe_exit(status, signal);
    went_down(process->data, how);
}

static void spawn(Worker *worker) {
    Supervisor *supervisor = worker->supervisor;
    OWNED_TEXT char *parent = must_format("%d", getpid());
    OWNED_TEXT char *cores = must_format("%d", supervisor->cores);
    const char *arguments[] = {supervisor->program, worker->role, link_address(supervisor->link), parent, cores, NULL};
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
    int status = uv_spawn(supervisor->loop, &worker->process, &options);
    worker->process.data = worker;
    if (status == 0) {
        uv_timer_start(&worker->timer, on_overdue, START_MS, 0);
        return;
    }
    OWNED_TEXT char *how = must_format("could not be started (%s)", uv_strerror(status));
    went_down(worker, how);
}

static void welcome(Supervisor *supervisor, const Peer *peer, const cJSON *hello) {
    Worker *worker = supervisor_worker(supervisor, json_text(hello, "role", ""));
    if (supervisor->stopping || !worker || worker->state != WORKER_STARTING ||
        json_int(hello, "pid", 0) != worker->process.pid)
        return;
    uv_timer_stop(&worker->timer);
    worker->state = WORKER_UP;
    worker->peer = *peer;
    free(worker->address);
    worker->address = must_copy(json_text(hello, "address", ""));
    if (!supervisor->kernel_sets) supervisor->kernel_sets = cJSON_Duplicate(json_get(hello, "kernels"), true);
    supervisor->events.up(supervisor->events.context, worker);
}

static void on_message(void *context, const Peer *peer, Message **message, const Error *malformed) {
    Supervisor *supervisor = context;
    Worker *sender = NULL;
    for (Worker *worker = supervisor->workers; worker < supervisor->workers + ROLE_COUNT; worker++)
        if (worker->state == WORKER_UP && peer_equal(&worker->peer, peer)) sender = worker;
    if (!*message) {
        log_line("from a worker: %s", malformed->text);
        if (sender) signal_worker(sender, SIGTERM); // fails the jobs that would wait for the lost message
    } else if (sender) {
        supervisor->events.message(supervisor->events.context, sender, *message);
    } else if (message_is(*message, "hello")) {
        welcome(supervisor, peer, (*message)->header);
    }
}

bool supervisor_start(Supervisor *supervisor, uv_loop_t *loop, const char *program, int cores, SupervisorEvents events,
                      Error *error) {
    *supervisor = (Supervisor){.loop = loop, .events = events, .program = program, .cores = cores};
    supervisor->cores_file = memfd_create("latentd-cores", MFD_CLOEXEC);
    if (supervisor->cores_file < 0)
        return fault(error, "cannot make the file that shares the cores: %s", strerror(errno));
    // OpenBLAS would start a pool of its own in every worker, as it loads.
    if (setenv("OPENBLAS_NUM_THREADS", "1", true) != 0)
        return fault(error, "cannot set the environment: %s", strerror(errno));
    supervisor->link = link_listen(NULL, error);
    if (!supervisor->link ||
        !link_watch_start(&supervisor->watch, loop, supervisor->link, on_message, supervisor, error))
        return false;
    for (int i = 0; i < ROLE_COUNT; i++) {
        Worker *worker = &supervisor->workers[i];
        *worker = (Worker){.role = ROLES[i], .supervisor = supervisor};
        uv_timer_init(loop, &worker->timer);
        worker->timer.data = worker;
        spawn(worker);
    }
    return true;
}

void supervisor_stop(Supervisor *supervisor) {
    supervisor->stopping = true;
    for (Worker *worker = supervisor->workers; worker < supervisor->workers + ROLE_COUNT && worker->role; worker++) {
        uv_timer_stop(&worker->timer);
        if (worker->state == WORKER_DOWN) continue;
        signal_worker(worker, SIGTERM);
        uv_timer_start(&worker->timer, on_overdue, STOP_MS, 0);
    }
}

void supervisor_release(Supervisor *supervisor) {
    for (int i = 0; i < ROLE_COUNT; i++) free(supervisor->workers[i].address);
    json_free(&supervisor->kernel_sets);
    link_close(&supervisor->link);
    if (supervisor->cores_file > 0) close(supervisor->cores_file);
}

int supervisor_count(const Supervisor *supervisor, WorkerState state) {
    int count = 0;
    for (int i = 0; i < ROLE_COUNT; i++) count += supervisor->workers[i].state == state;
    return count;
}

Worker *supervisor_worker(Supervisor *supervisor, const char *role) {
    for (int i = 0; i < ROLE_COUNT; i++)
        if (strcmp(ROLES[i], role) == 0) return &supervisor->workers[i];
    return NULL;
}

bool supervisor_send(Worker *worker, const Message *message, Error *error) {
    return link_send(worker->supervisor->link, &worker->peer, message, error);
}
