// One thread does it all. While a step runs, the operations call back every few milliseconds, and that is when the
// daemon's messages are read and the lease is renewed: so a cancelled job stops inside a GEMM, and a worker whose
// work has stalled falls silent. Between operations the step is also paused, to take in new jobs and to run answers,
// so that those never wait for a picture's step to end.
#include "workers/runtime/serve.h"

#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/signalfd.h>
#include <time.h>
#include <unistd.h>
#include <uv.h>

#include "proto/wire/zap.h"
#include "workers/formats/input/stop_check.h"
#include "workers/kernels/ops.h"
#include "workers/runtime/cores.h"
#include "workers/runtime/executor.h"
#include "workers/runtime/peers.h"

#define LISTEN_SECONDS 0.02
#define BEAT_SECONDS 0.25
#define ANSWER_SLICE_SECONDS 0.1

typedef struct {
    Executor *executor;
    Cores cores;
    int memory_bound_cores;
    Link *daemon, *inbound;
    Link *remote_inbound; // may be NULL
    KeyPair keys;         // which live as long as this process
    Peers peers;
    MessageQueue inbox; // the daemon's messages, and parcels for a paused step
    int signals;
    double unload_seconds;
    double listened_at, last_beat_at, handled_at;
    double next_slice_at;      // when answers may next interrupt a step
    const char *sharing_error; // as the daemon last heard it
    bool was_idle, quitting;
    Error *error;
} Worker;

static bool is_over(const Worker *worker) {
    return worker->quitting || worker->error->kind != ERROR_NONE;
}

// A malformed message ends the worker. The job that needed it is then started again, and not left waiting.
static Message *receive(Worker *worker, Link *link, Peer *sender) {
    Message *message;
    link_receive(link, sender, &message, worker->error);
    return message;
}

static void describe_gpu(Worker *worker, Message *message) {
    GpuInfo info = ops_gpu_info();
    if (info.memory == 0) return;
    cJSON *gpu = cJSON_AddObjectToObject(message->header, "gpu");
    json_set_number(gpu, "memory", (double)info.memory);
    json_set_number(gpu, "context", info.context_bytes);
    cJSON_AddBoolToObject(gpu, "exclusive", info.is_exclusive);
    json_set_text(gpu, "sharing_error", info.sharing_error);
    worker->sharing_error = info.sharing_error;
}

static void beat(Worker *worker) {
    OWNED_MESSAGE Message *message = message_new(MESSAGE_BEAT);
    size_t resident;
    if (uv_resident_set_memory(&resident) == 0) message_set_number(message, "memory", (double)resident);
    message_set_number(message, "cpu_seconds", (double)clock() / CLOCKS_PER_SEC);
    json_set(message->header, "models", executor_models(worker->executor));
    describe_gpu(worker, message);
    link_send(worker->daemon, NULL, message, worker->error);
    worker->last_beat_at = now_seconds();
}

static void listen_once(Worker *worker) {
    struct signalfd_siginfo received;
    if (read(worker->signals, &received, sizeof received) > 0) worker->quitting = true;
    for (Message *message; (message = receive(worker, worker->daemon, NULL));) {
        executor_peek(worker->executor, message);
        queue_push(&worker->inbox, &message);
    }
    worker->listened_at = now_seconds();
    if (!executor_is_idle(worker->executor) && worker->listened_at - worker->last_beat_at >= BEAT_SECONDS) beat(worker);
}

static bool should_stop(void *context) {
    Worker *worker = context;
    if (now_seconds() - worker->listened_at > LISTEN_SECONDS) listen_once(worker);
    return is_over(worker) || executor_step_is_abandoned(worker->executor);
}

// A step that is bound by memory holds its whole share, so that the hardware threads which it leaves out stay idle.
static int claim_threads(void *context) {
    Worker *worker = context;
    int held = cores_claim(&worker->cores);
    return executor_step_is_memory_bound(worker->executor) ? min_int(held, worker->memory_bound_cores) : held;
}

// Parcels wait until this worker has given its cores back, so that the next stage finds them all free. A worker that is
// ending says nothing, or the jobs of the step that it cuts short would fail.
static void send_message(void *context, const char *address, Message **message) {
    Worker *worker = context;
    // An attempt that a refusal has failed is retried, and by then the daemon must know not to count on sharing.
    if (ops_gpu_info().sharing_error != worker->sharing_error) beat(worker);
    if (address)
        peers_post(&worker->peers, address, message);
    else if (!is_over(worker))
        link_send(worker->daemon, NULL, *message, worker->error);
}

static bool is_backed_up(void *context, const Message *about) {
    return peers_hold(&((Worker *)context)->peers, about);
}

static bool is_sending(void *context, const Message *about) {
    return peers_carry(&((Worker *)context)->peers, about);
}

static bool is_on_a_route(const void *context, const char *address) {
    return executor_routes_to(context, address);
}

// Only the workers on its routes may connect. A route's keys are admitted before this worker says that it is ready.
static void update_allowed_keys(const Worker *worker, const Message *prepare) {
    if (!worker->remote_inbound) return;
    OWNED_JSON cJSON *keys = cJSON_CreateObject();
    executor_list_keys(worker->executor, NULL, keys);
    if (prepare) executor_list_keys(worker->executor, prepare, keys);
    zap_set_allowed_keys(keys);
}

static bool may_send(const Worker *worker, const Peer *sender, const Message *parcel) {
    if (parcel->type != MESSAGE_PARCEL) return false;
    if (sender->link == worker->inbound) return true;
    OWNED_JSON cJSON *keys = cJSON_CreateObject();
    executor_list_keys(worker->executor, parcel, keys);
    return json_get(keys, sender->key.hex);
}

static void take_parcels(Worker *worker, Link *link) {
    Peer sender;
    for (Message *parcel; link && (parcel = receive(worker, link, &sender)); message_free(&parcel)) {
        peers_credit(&sender, parcel);
        if (!may_send(worker, &sender, parcel)) continue;
        if (executor_can_handle(worker->executor, parcel))
            executor_handle(worker->executor, &parcel);
        else
            queue_push(&worker->inbox, &parcel);
    }
}

static void send_parcels(Worker *worker) {
    peers_send(&worker->peers, &worker->keys, worker->error);
    for (;;) {
        Error reason;
        OWNED_TEXT char *address = peers_take_lost(&worker->peers, &reason);
        if (!address) return;
        executor_lose_peer(worker->executor, address, reason.text);
    }
}

static Message *next_message(Worker *worker) {
    Message *message;
    TAILQ_FOREACH (message, &worker->inbox, in_queue)
        if (executor_can_handle(worker->executor, message)) break;
    if (message) TAILQ_REMOVE(&worker->inbox, message, in_queue);
    return message;
}

static void handle_messages(Worker *worker) {
    listen_once(worker);
    for (Message *message; (message = next_message(worker)); message_free(&message)) {
        bool drops = message->type == MESSAGE_DROP, lists_extras = message->type == MESSAGE_EXTRAS;
        if (drops) peers_discard(&worker->peers, message);
        if (message->type == MESSAGE_PREPARE) {
            update_allowed_keys(worker, message);
            cores_release(&worker->cores); // a paused step's, as loading may take long
        }
        if (message->type == MESSAGE_CONFIGURE) {
            worker->cores.count = max_int(1, json_int(message->header, "cores", 1));
            worker->memory_bound_cores =
                max_int(1, json_int(message->header, "memory_bound_cores", worker->cores.count));
            worker->unload_seconds = json_number(message->header, "unload_after", 0);
        }
        executor_handle(worker->executor, &message);
        cores_release(&worker->cores);
        if (drops || lists_extras) update_allowed_keys(worker, NULL);
    }
    take_parcels(worker, worker->inbound);
    take_parcels(worker, worker->remote_inbound);
    worker->handled_at = now_seconds();
}

// The paused step then runs for as long as the answers did, so they cannot starve it.
static void run_answers(Worker *worker) {
    double start = now_seconds();
    if (start < worker->next_slice_at) return;
    while (now_seconds() - start < ANSWER_SLICE_SECONDS && !is_over(worker) && executor_step(worker->executor)) {
        send_parcels(worker);
        handle_messages(worker);
    }
    worker->next_slice_at = 2 * now_seconds() - start;
}

static void yield(void *context) {
    Worker *worker = context;
    if (now_seconds() - worker->handled_at < LISTEN_SECONDS || !executor_pause(worker->executor)) return;
    handle_messages(worker);
    run_answers(worker);
    executor_resume(worker->executor);
}

// Sleeps until there is a message, a beat is due or a model has been idle for long enough.
static void sleep_until_needed(Worker *worker) {
    int unloaded;
    double seconds = executor_unload_idle(worker->executor, worker->unload_seconds, &unloaded);
    bool is_idle = executor_is_idle(worker->executor);
    if (unloaded > 0 || (is_idle && !worker->was_idle)) {
        malloc_trim(0); // the last job's messages outlive its tensors
        beat(worker);
    }
    worker->was_idle = is_idle;
    if (!is_idle) seconds = BEAT_SECONDS;
    Link *links[MAX_WAITED - 1] = {worker->daemon, worker->inbound, worker->remote_inbound};
    int count = worker->remote_inbound ? 3 : 2;
    count += peers_blocked(&worker->peers, links + count, COUNT_OF(links) - count);
    link_wait(links, count, &worker->signals, 1, isinf(seconds) ? -1 : (int)ceil(1000 * fmin(seconds, 86400)),
              worker->error);
}

static void run(Worker *worker) {
    beat(worker);
    while (!is_over(worker)) {
        handle_messages(worker);
        send_parcels(worker);
        bool worked = executor_step(worker->executor);
        cores_release(&worker->cores);
        peers_forget(&worker->peers, is_on_a_route, worker->executor);
        if (worked) send_parcels(worker);
        worker->was_idle &= executor_is_idle(worker->executor);
        if (!worked && !is_over(worker)) sleep_until_needed(worker);
    }
}

// Before any thread exists, so that they all inherit the mask.
static int catch_termination(Error *error) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    int descriptor =
        sigprocmask(SIG_BLOCK, &signals, NULL) == 0 ? signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC) : -1;
    if (descriptor < 0) fault(error, "cannot catch signals: %s", strerror(errno));
    return descriptor;
}

static bool say_hello(Worker *worker, int device) {
    OWNED_MESSAGE Message *hello = message_new(MESSAGE_HELLO);
    Error device_error = {0};
    if (!ops_select_device(device, &device_error)) error_to_json(&device_error, hello->header);
    describe_gpu(worker, hello);
    message_set_number(hello, "pid", getpid());
    message_set_text(hello, "address", link_address(worker->inbound));
    if (worker->remote_inbound) {
        message_set_number(hello, "port", link_port(worker->remote_inbound));
        message_set_text(hello, "key", worker->keys.public.hex);
    }
    cJSON *kernels = cJSON_AddArrayToObject(hello->header, "kernels");
    for (int i = 0; ops_kernel_set(i); i++) cJSON_AddItemToArray(kernels, cJSON_CreateString(ops_kernel_set(i)));
    return link_send(worker->daemon, NULL, hello, worker->error);
}

bool serve(ServeOptions options, Error *error) {
    Worker worker = {.keys = key_pair_of(digest_random()), .memory_bound_cores = 1, .error = error};
    worker.cores =
        (Cores){.descriptor = options.cores_descriptor, .count = 1, .should_stop = should_stop, .context = &worker};
    TAILQ_INIT(&worker.peers);
    TAILQ_INIT(&worker.inbox);
    worker.signals = cores_set_up(error) ? catch_termination(error) : -1;
    if (worker.signals < 0) return false;
    OpsHost ops_host = {&worker, claim_threads, should_stop, yield};
    worker.executor = executor_new(options.role, (ExecutorHost){ops_host, send_message, is_backed_up, is_sending});
    worker.inbound = link_listen(NULL, error);
    worker.daemon = link_connect(options.daemon_address, error);
    if (options.host)
        worker.remote_inbound =
            link_listen_tcp(options.host, options.first_port, options.last_port, &worker.keys, error);
    stop_check_install(should_stop, &worker);
    if (error->kind == ERROR_NONE && say_hello(&worker, options.device)) run(&worker);
    stop_check_install(NULL, NULL);
    executor_free(worker.executor);
    queue_clear(&worker.inbox);
    peers_forget(&worker.peers, NULL, NULL);
    link_close(&worker.daemon);
    link_close(&worker.inbound);
    link_close(&worker.remote_inbound);
    close(worker.signals);
    return error->kind == ERROR_NONE;
}
