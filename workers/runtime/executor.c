// The messages that a worker takes, and the states of an attempt that permit each.
#include "workers/runtime/executor.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/keys.h"
#include "workers/job/extras.h"
#include "workers/runtime/run.h"

// Until the daemon says how much memory is spare.
enum { DEFAULT_CACHE_LIMIT = 640 << 20 };

Executor *executor_new(Role role, ExecutorHost host) {
    Executor *executor = must_alloc(sizeof *executor);
    *executor = (Executor){.role = role, .host = host, .cache_limit = DEFAULT_CACHE_LIMIT};
    TAILQ_INIT(&executor->models);
    TAILQ_INIT(&executor->runs);
    TAILQ_INIT(&executor->fibers);
    return executor;
}

void executor_free(Executor *executor) {
    for (Run *run = TAILQ_FIRST(&executor->runs), *next; run; run = next) {
        next = TAILQ_NEXT(run, in_list);
        run_free(run);
    }
    loaded_evict(&executor->models, 0);
    free(executor);
}

static Run *find_run(const Executor *executor, const Message *message) {
    Run *run;
    TAILQ_FOREACH (run, &executor->runs, in_list)
        if (message_same_attempt(run->request, message)) break;
    return run;
}

// A message with the attempt that it is about, which may be NULL.
typedef struct {
    Executor *executor;
    Run *run;
    Message **message;
} Delivery;

static void on_prepare(Delivery delivery) {
    Run *run = run_prepare(delivery.executor, delivery.message);
    if (run->state == RUN_OVER || !run->loaded) return;
    Message *ready = message_new(MESSAGE_READY);
    message_set_number(ready, "memory", (double)run->attempt.memory);
    if (run->loaded->instance.component->preview) cJSON_AddTrueToObject(ready->header, "previews");
    if (run->attempt.extras.wanted > 0) message_set_number(ready, "extra_workers", run->attempt.extras.wanted);
    if (run->attempt.extras.are_routes) cJSON_AddTrueToObject(ready->header, "whole_routes");
    run_tell_daemon(run, ready);
}

static void on_start(Delivery delivery) {
    delivery.run->state = RUN_STARTED;
}

static void on_extras(Delivery delivery) {
    extras_update(&delivery.run->attempt, json_get((*delivery.message)->header, "workers"));
}

// Without the count of parcels, a function could take a later one for the last, and finish without the lost one's part.
static void on_parcel(Delivery delivery) {
    Run *run = delivery.run;
    const Message *parcel = *delivery.message;
    if (json_get(parcel->header, "extra")) {
        extras_deliver(&run->attempt, delivery.message);
        run_settle(run);
        return;
    }
    // A node that is lent twice to one attempt may still have parcels of the first time under way.
    if (json_int(parcel->header, "extra_route", 0) != json_int(run->request->header, "extra", 0)) return;
    int from = role_named(json_text(parcel->header, "from", ""), &run->attempt.error);
    run->was_idle = false;
    if (from >= 0 && json_int(parcel->header, "number", 0) > ++run->parcels_received[from]) {
        run->state = RUN_OVER;
        Message *report = message_new(MESSAGE_LOST);
        message_set_text(report, "role", ROLES[from]);
        run_tell_daemon(run, report);
        return;
    }
    inbox_deliver(&run->attempt, parcel);
    run_settle(run);
}

static void on_result(Delivery delivery) {
    message_free(&delivery.run->attempt.stored_piece);
    delivery.run->attempt.stored_piece = message_move(delivery.message);
    delivery.run->was_idle = false;
}

// A preview that cannot be made is answered without a picture, and harms no job.
static void on_preview(Delivery delivery) {
    Run *run = delivery.run;
    const Instance *instance = &run->loaded->instance;
    Error ignored = {0};
    OWNED_PICTURE Picture picture = {0};
    bool is_painted = instance->component->preview &&
                      instance->component->preview(instance->self, &run->attempt, *delivery.message, &picture);
    OWNED_MESSAGE Message *reply = message_new(MESSAGE_PREVIEW);
    if (ops_finish(run->loaded->ops, &ignored) && is_painted) {
        void *rgb = message_add_blob(reply, "rgb", DTYPE_U8, SHAPE(picture.height, picture.width, 3), &ignored);
        if (rgb) memcpy(rgb, picture.rgb, reply->blobs[0].size);
    }
    if (run->state != RUN_OVER) run_tell_daemon(run, message_move(&reply));
}

// Says whether the attempt has been idle here ever since the last probe.
static void on_probe(Delivery delivery) {
    Run *run = delivery.run;
    const ExecutorHost *host = &delivery.executor->host;
    bool is_sending = host->is_sending && host->is_sending(host->ops.context, run->request);
    bool is_idle = !is_sending && (run->state != RUN_STARTED || !run_has_work(run));
    Message *reply = message_new(MESSAGE_PROBED);
    cJSON_AddBoolToObject(reply->header, "idle", run->was_idle && is_idle);
    run->was_idle = is_idle;
    run_tell_daemon(run, reply);
}

// Each message has been checked against the times of the weights' files, which is enough unless those are in memory.
static bool must_verify_at_drop(const Run *run) {
    return run->loaded && weight_files_any_in_memory(run->loaded->model->files);
}

static void confirm_drop(Executor *executor, Run *run, const Message *drop) {
    if (run && run->totals.is_reported) return;
    OWNED_MESSAGE Message *reply = message_new(MESSAGE_DROPPED);
    message_copy_attempt(reply, drop);
    if (run) {
        json_set_copy(reply->header, "stages", run->totals.stages);
        message_set_number(reply, "parcel_bytes", (double)run->totals.parcel_bytes);
        Error error = {0};
        if (must_verify_at_drop(run) && !loaded_verify(run->loaded, &error))
            message_set_text(reply, "weights_error", error.text);
        run->totals.is_reported = true;
    }
    executor->host.send(executor->host.ops.context, NULL, &reply);
}

static void on_drop(Delivery delivery) {
    confirm_drop(delivery.executor, delivery.run, *delivery.message);
    if (delivery.run) run_free(delivery.run);
}

static bool is_running(const Executor *executor, const Loaded *loaded) {
    const Run *run;
    TAILQ_FOREACH (run, &executor->runs, in_list)
        if (run->loaded == loaded && run->state != RUN_PREPARED) return true;
    return false;
}

// A model whose attempts all wait for their start stays loaded, but makes room on the GPU.
static void on_unload(Delivery delivery) {
    loaded_evict(&delivery.executor->models, 0);
    Loaded *loaded;
    TAILQ_FOREACH (loaded, &delivery.executor->models, in_list)
        if (!is_running(delivery.executor, loaded)) ops_evict_weights(loaded->ops);
}

static void on_cache_limit(Delivery delivery) {
    Executor *executor = delivery.executor;
    int64_t bytes = json_whole((*delivery.message)->header, "bytes");
    executor->cache_limit = bytes > 0 ? (size_t)bytes : 0;
    loaded_trim_caches(&executor->models, executor->cache_limit);
}

enum {
    IF_PREPARED = 1 << RUN_PREPARED,
    IF_STARTED = 1 << RUN_STARTED,
    IF_OVER = 1 << RUN_OVER,
    IF_UNKNOWN = IF_OVER << 1, // the worker does not hold the attempt
    ALWAYS = IF_PREPARED | IF_STARTED | IF_OVER | IF_UNKNOWN,
};

static const struct {
    MessageType type;
    unsigned permitted;
    void (*handle)(Delivery delivery);
} HANDLERS[] = {
    {MESSAGE_PREPARE, IF_UNKNOWN, on_prepare},
    {MESSAGE_START, IF_PREPARED, on_start},
    {MESSAGE_PARCEL, IF_PREPARED | IF_STARTED, on_parcel}, // the sender's `start` may have come before this worker's
    {MESSAGE_EXTRAS, IF_STARTED, on_extras},
    {MESSAGE_RESULT, IF_STARTED, on_result},
    {MESSAGE_PREVIEW, IF_PREPARED | IF_STARTED, on_preview},
    {MESSAGE_PROBE, IF_PREPARED | IF_STARTED, on_probe},
    {MESSAGE_DROP, ALWAYS, on_drop},
    {MESSAGE_UNLOAD, ALWAYS, on_unload},
    {MESSAGE_CACHE_LIMIT, ALWAYS, on_cache_limit},
};

void executor_handle(Executor *executor, Message **message) {
    Run *run = find_run(executor, *message);
    unsigned state = run ? 1U << run->state : IF_UNKNOWN;
    for (int i = 0; i < COUNT_OF(HANDLERS); i++) {
        if (HANDLERS[i].type != (*message)->type) continue;
        if (HANDLERS[i].permitted & state) HANDLERS[i].handle((Delivery){executor, run, message});
        return;
    }
}

bool executor_can_handle(const Executor *executor, const Message *message) {
    if (!executor->paused) return true;
    const Run *run = find_run(executor, message);
    return message->type != MESSAGE_PREVIEW && !(run && run->activity == PAUSED);
}

// An attempt outside the work in hand will say no more, so its job need not wait for another's step to end.
void executor_peek(Executor *executor, const Message *message) {
    Run *run = message->type == MESSAGE_DROP ? find_run(executor, message) : NULL;
    if (!run) return;
    run->state = RUN_OVER;
    if (must_verify_at_drop(run)) return; // hashing is too slow for the middle of an operation
    if (run->activity == PAUSED || (run->activity == WAITING && executor->is_working))
        confirm_drop(executor, run, message);
}

bool executor_is_idle(const Executor *executor) {
    return TAILQ_EMPTY(&executor->runs);
}

bool executor_routes_to(const Executor *executor, const char *address) {
    const Run *run;
    TAILQ_FOREACH (run, &executor->runs, in_list)
        if (run_role_at(run, address) || extras_find_at(&run->attempt, address)) return true;
    return false;
}

static void list_key(const char *address, cJSON *keys) {
    const char *key = address ? tcp_address_key(address) : NULL;
    if (key) json_set(keys, key, cJSON_CreateTrue());
}

static void list_route_keys(const Message *request, cJSON *keys) {
    for (int role = 0; role < ROLE_COUNT; role++)
        list_key(json_text(json_get(request->header, "route"), ROLES[role], NULL), keys);
    list_key(json_text(request->header, "leader", NULL), keys);
}

void executor_list_keys(const Executor *executor, const Message *about, cJSON *keys) {
    if (about && about->type == MESSAGE_PREPARE) list_route_keys(about, keys);
    const Run *run;
    TAILQ_FOREACH (run, &executor->runs, in_list) {
        if (about && !message_same_attempt(run->request, about)) continue;
        list_route_keys(run->request, keys);
        for (int i = 0; i < MAX_EXTRA_WORKERS; i++) list_key(run->attempt.extras.workers[i].address, keys);
    }
}

void executor_lose_peer(Executor *executor, const char *address, const char *reason) {
    Run *run;
    TAILQ_FOREACH (run, &executor->runs, in_list) {
        extras_lose(&run->attempt, address);
        if (run->state == RUN_OVER || !run_role_at(run, address)) continue;
        run->state = RUN_OVER;
        Message *report = message_new(MESSAGE_UNREACHABLE);
        message_set_text(report, "role", run_role_at(run, address));
        message_set_text(report, "reason", reason);
        run_tell_daemon(run, report);
    }
}

cJSON *executor_models(const Executor *executor) {
    cJSON *folders = cJSON_CreateArray();
    const Loaded *loaded;
    TAILQ_FOREACH (loaded, &executor->models, in_list)
        if (!json_lists(folders, loaded->model->files->path))
            cJSON_AddItemToArray(folders, cJSON_CreateString(loaded->model->files->path));
    return folders;
}

double executor_unload_idle(Executor *executor, double seconds, int *unloaded) {
    *unloaded = loaded_evict(&executor->models, seconds);
    return fmax(0, loaded_idle_since(&executor->models) + seconds - now_seconds());
}
