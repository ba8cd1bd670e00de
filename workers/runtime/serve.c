// One thread does it all. While a step runs, the operations call back every few milliseconds, and that is when the
// daemon's messages are read: so a cancelled job stops inside a product, however long the step would have been.
#include "workers/runtime/serve.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "proto/link.h"
#include "workers/runtime/cores.h"
#include "workers/runtime/role.h"

#define LISTEN_SECONDS 0.02

// Another worker, and the parcels that wait for it.
typedef struct Neighbour {
    char *address;
    Link *link;
    MessageQueue parcels;
    TAILQ_ENTRY(Neighbour) in_list;
} Neighbour;

typedef struct {
    Role *role;
    Cores cores;
    Link *daemon, *inbound;
    TAILQ_HEAD(, Neighbour) neighbours;
    MessageQueue inbox;
    int signals;
    double listened_at;
    bool quitting;
    Error *error;
} Worker;

static bool is_over(const Worker *worker) {
    return worker->quitting || worker->error->kind != ERROR_NONE;
}

static void drain(Worker *worker, Link *link) {
    for (;;) {
        Error error = {0};
        Message *message;
        switch (link_receive(link, NULL, &message, &error)) {
        case LINK_EMPTY: return;
        case LINK_MESSAGE:
            role_preview(worker->role, message);
            queue_push(&worker->inbox, &message);
            break;
        default:
            // Some job needed that message. Ending lets the daemon fail it, where going on would leave it waiting.
            fault(worker->error, "%s", error.text);
            return;
        }
    }
}

static void listen_once(Worker *worker) {
    struct signalfd_siginfo received;
    if (read(worker->signals, &received, sizeof received) > 0) worker->quitting = true;
    drain(worker, worker->daemon);
    drain(worker, worker->inbound);
    worker->listened_at = now_seconds();
}

static bool should_stop(void *context) {
    Worker *worker = context;
    if (now_seconds() - worker->listened_at > LISTEN_SECONDS) listen_once(worker);
    return is_over(worker) || role_step_is_abandoned(worker->role);
}

static int claim_threads(void *context) {
    return cores_claim(&((Worker *)context)->cores);
}

static Neighbour *neighbour_at(Worker *worker, const char *address) {
    Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, &worker->neighbours, in_list)
        if (strcmp(neighbour->address, address) == 0) return neighbour;
    neighbour = must_alloc(sizeof *neighbour);
    neighbour->address = must_copy(address);
    TAILQ_INIT(&neighbour->parcels);
    TAILQ_INSERT_TAIL(&worker->neighbours, neighbour, in_list);
    return neighbour;
}

// Parcels wait until this worker has given its cores back, so that the next stage finds them all free.
static void send_message(void *context, const char *address, Message **message) {
    Worker *worker = context;
    if (address)
        queue_push(&neighbour_at(worker, address)->parcels, message);
    else if (!worker->quitting)
        link_send(worker->daemon, NULL, *message, worker->error);
}

static void send_parcels(Worker *worker) {
    Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, &worker->neighbours, in_list)
        for (Message *parcel; (parcel = queue_pop(&neighbour->parcels)); message_free(&parcel)) {
            Error error = {0};
            if (!neighbour->link) neighbour->link = link_connect(neighbour->address, &error);
            if (!neighbour->link || !link_send(neighbour->link, NULL, parcel, &error))
                role_report_unsent(worker->role, parcel, &error);
        }
}

// A link to a worker that has died would retry for ever.
static void forget_neighbours(Worker *worker) {
    for (Neighbour *neighbour = TAILQ_FIRST(&worker->neighbours), *next; neighbour; neighbour = next) {
        next = TAILQ_NEXT(neighbour, in_list);
        queue_clear(&neighbour->parcels);
        link_close(&neighbour->link);
        free(neighbour->address);
        free(neighbour);
    }
    TAILQ_INIT(&worker->neighbours);
}

static void run(Worker *worker) {
    while (!is_over(worker)) {
        listen_once(worker);
        for (Message *message; (message = queue_pop(&worker->inbox)); message_free(&message))
            role_handle(worker->role, &message);
        bool worked = role_step(worker->role);
        cores_release(&worker->cores);
        send_parcels(worker);
        if (role_is_idle(worker->role)) forget_neighbours(worker);
        if (!worked && !is_over(worker))
            link_wait((Link *[]){worker->daemon, worker->inbound}, 2, &worker->signals, 1, -1, worker->error);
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

static bool say_hello(Worker *worker, const char *role) {
    OWNED_MESSAGE Message *hello = message_new("hello");
    message_set_text(hello, "role", role);
    message_set_number(hello, "pid", getpid());
    message_set_text(hello, "address", link_address(worker->inbound));
    cJSON *kernels = cJSON_AddArrayToObject(hello->header, "kernels");
    for (int i = 0; ops_kernel_set(i); i++) cJSON_AddItemToArray(kernels, cJSON_CreateString(ops_kernel_set(i)));
    return link_send(worker->daemon, NULL, hello, worker->error);
}

bool serve(ServeOptions options, Error *error) {
    Worker worker = {.cores = {.descriptor = options.cores_descriptor, .count = options.cores}, .error = error};
    TAILQ_INIT(&worker.neighbours);
    TAILQ_INIT(&worker.inbox);
    worker.signals = catch_termination(error);
    if (worker.signals < 0) return false;
    worker.role = role_new(options.role, (RoleHost){{&worker, claim_threads, should_stop}, send_message});
    worker.inbound = link_listen(NULL, error);
    worker.daemon = link_connect(options.daemon_address, error);
    if (worker.inbound && worker.daemon && say_hello(&worker, options.role)) run(&worker);
    role_free(worker.role);
    queue_clear(&worker.inbox);
    forget_neighbours(&worker);
    link_close(&worker.daemon);
    link_close(&worker.inbound);
    close(worker.signals);
    return error->kind == ERROR_NONE;
}
