#include "workers/runtime/run.h"

#include <stdlib.h>

#include "proto/settings/missing_model.h"
#include "workers/job/extras.h"

static void send_about(const Run *run, const char *address, Message *message) {
    const ExecutorHost *host = &run->executor->host;
    message_copy_attempt(message, run->request);
    host->send(host->ops.context, address, &message);
    message_free(&message);
}

void run_tell_daemon(const Run *run, Message *message) {
    send_about(run, NULL, message);
}

void run_settle(Run *run) {
    Error *error = &run->attempt.error;
    if (run->loaded) ops_finish(run->loaded->ops, error);
    if (error->kind == ERROR_NONE || run->state == RUN_OVER) return;
    if (run->loaded) loaded_verify(run->loaded, error); // changed weights may be the true cause
    run->state = RUN_OVER;
    Message *failure = message_from_error(error);
    if (error->retryable) cJSON_AddTrueToObject(failure->header, "may_pass");
    if (!run->task) {
        OWNED_TEXT char *absent = run->loaded ? NULL : model_missing_path(json_text(run->request->header, "model", ""));
        cJSON_AddTrueToObject(failure->header, "unloadable");
        if (run->loaded) cJSON_AddTrueToObject(failure->header, "has_model");
        message_set_text(failure, "absent", absent);
    }
    run_tell_daemon(run, failure);
}

const char *run_role_at(const Run *run, const char *address) {
    const cJSON *route = json_get(run->request->header, "route");
    for (int role = 0; role < ROLE_COUNT; role++)
        if (json_text_is(route, ROLES[role], address)) return ROLES[role];
    return json_text_is(run->request->header, "leader", address) ? ROLES[run->executor->role] : NULL;
}

static void add_to(cJSON *totals, const char *key, double amount) {
    json_set_number(totals, key, json_number(totals, key, 0) + amount);
}

void run_book(Run *run, const char *stage, double seconds, double flops) {
    cJSON *totals = (cJSON *)json_get(run->totals.stages, stage);
    if (!totals) totals = cJSON_AddObjectToObject(run->totals.stages, stage);
    add_to(totals, "seconds", seconds);
    add_to(totals, "flops", flops);
}

void meter_book(Meter *meter, const Ops *ops, Fiber *const *fibers, int count) {
    Meter now = {now_seconds(), ops_flops(ops)};
    for (int i = 0; i < count; i++) {
        Run *run = fibers[i]->run;
        if (run->attempt.stage)
            run_book(run, run->attempt.stage, (now.since - meter->since) / count,
                     (now.flops_before - meter->flops_before) / count);
    }
    *meter = now;
}

// Before its first stage a function only waits for its input, and that time goes to the first stage.
static void end_stage(Attempt *attempt) {
    Executor *executor = ((Run *)attempt)->executor;
    if (executor->step && attempt->stage) meter_book(&executor->step->meter, attempt->ops, &executor->running, 1);
}

static void fiber_main(void *argument) {
    Fiber *fiber = argument;
    Attempt *attempt = &fiber->run->attempt;
    if (!attempt_failed(attempt)) fiber->function(attempt, fiber->context, fiber->index);
}

// NULL means that the attempt has failed.
static Fiber *fiber_new(Run *run, Fiber *parent, ParallelFunction *function, void *context, int index) {
    Fiber *fiber = must_alloc(sizeof *fiber);
    *fiber = (Fiber){.run = run, .function = function, .context = context, .index = index, .parent = parent};
    fiber->coroutine = coroutine_new(fiber_main, fiber, &run->attempt.error);
    if (!fiber->coroutine) {
        free(fiber);
        return NULL;
    }
    if (parent) parent->children++;
    TAILQ_INSERT_TAIL(&run->executor->fibers, fiber, in_queue);
    return fiber;
}

void fiber_resume(Fiber *fiber) {
    Executor *executor = fiber->run->executor;
    Fiber *interrupted = executor->running;
    executor->running = fiber;
    fiber->wait = (Wait){0};
    Ops *ops = fiber->run->attempt.ops;
    const Adapter *interrupted_adapter = ops_adapter(ops);
    ops_set_adapter(ops, fiber->run->adapter);
    bool is_suspended = coroutine_resume(fiber->coroutine);
    ops_set_adapter(ops, interrupted_adapter);
    end_stage(&fiber->run->attempt);
    executor->running = interrupted;
    if (is_suspended) return;
    if (fiber->parent) fiber->parent->children--;
    if (!fiber->parent) loaded_trim_caches(&executor->models, executor->cache_limit);
    TAILQ_REMOVE(&executor->fibers, fiber, in_queue);
    coroutine_free(fiber->coroutine);
    free(fiber);
}

static void suspend(Attempt *attempt, Wait wait) {
    Fiber *fiber = ((Run *)attempt)->executor->running;
    fiber->wait = wait;
    coroutine_suspend(fiber->coroutine);
}

// A fiber with children is not resumed, even when its attempt is dropped, since they use its variables.
static void run_in_parallel(Attempt *attempt, ParallelFunction *function, void *context, int count) {
    Run *run = (Run *)attempt;
    Fiber *parent = run->executor->running;
    for (int index = 0; index < count && !attempt_failed(attempt); index++)
        fiber_new(run, parent, function, context, index);
    if (parent->children > 0) suspend(attempt, (Wait){0});
}

// A checkpoint may follow every token, which is too often to hash weights in memory. So most are then dropped, and the
// hashing for all of a model's jobs takes a twentieth of the time.
static bool verify_checkpoint(Run *run) {
    enum { INTERVAL_PER_HASHING = 20 };
    Loaded *loaded = run->loaded;
    double start = now_seconds();
    if (start < run->checkpoint_due_at || !loaded_verify(loaded, &run->attempt.error)) return false;
    if (weight_files_any_in_memory(loaded->model->files))
        run->checkpoint_due_at = start + (now_seconds() - start) * INTERVAL_PER_HASHING * loaded->users;
    return true;
}

static bool may_send(Run *run, const Message *message) {
    if (message->type == MESSAGE_CHECKPOINT) return verify_checkpoint(run);
    // The check at `drop` is not enough, because the daemon stores the result if this worker dies before answering.
    if (message->type == MESSAGE_FINISHED) return loaded_verify(run->loaded, &run->attempt.error);
    return loaded_check(run->loaded, &run->attempt.error);
}

static void send(Attempt *attempt, const Role *to, Message **message) {
    Run *run = (Run *)attempt;
    if (run->loaded && !may_send(run, *message)) return;
    // A role that names no stage, as when all its work was cached, still shows in the job's report.
    if (!attempt->stage && (to || (*message)->type == MESSAGE_FINISHED)) attempt->stage = ROLES[run->executor->role];
    const char *address = NULL;
    if (to) {
        address = json_text(json_get(run->request->header, "route"), ROLES[*to], NULL);
        if (!address) {
            fault(&attempt->error, "the job's route has no %s worker", ROLES[*to]);
            return;
        }
        run->totals.parcel_bytes += message_blob_bytes(*message);
        message_set_text(*message, "from", ROLES[run->executor->role]);
        json_set_copy((*message)->header, "extra_route", json_get(run->request->header, "extra"));
        message_set_number(*message, "number", ++run->parcels_sent[*to]);
    }
    if (run->state != RUN_OVER) send_about(run, address, message_move(message));
}

// Nobody waits for an extra worker's `dropped`, so it verifies its weights before each reply.
static void send_to(Attempt *attempt, const char *address, Message **parcel) {
    Run *run = (Run *)attempt;
    Error *error = &attempt->error;
    bool is_unchanged =
        attempt_is_extra(attempt) ? loaded_verify(run->loaded, error) : loaded_check(run->loaded, error);
    if (!is_unchanged || run->state == RUN_OVER) return;
    run->totals.parcel_bytes += message_blob_bytes(*parcel);
    send_about(run, address, message_move(parcel));
}

static const AttemptHost ATTEMPT_HOST = {send, suspend, run_in_parallel, end_stage, send_to};

static void run_task(Attempt *attempt, void *self, int index) {
    (void)index;
    const Run *run = (Run *)attempt;
    task_part(run->task, run->executor->role)->function(attempt, self);
}

static void begin_task(Run *run) {
    Attempt *attempt = &run->attempt;
    Instance *instance = &run->loaded->instance;
    run->task = family_task(run->loaded->model->family, json_text(json_get(run->request->header, "job"), "task", ""));
    run->job = job_read(run->request, run->task->fields, run->task->params_size, &run->arena);
    attempt->job = &run->job;
    attempt->ops = run->loaded->ops;
    attempt->engine = &instance->engine;
    attempt->encoder_cache = &instance->encoder_cache;
    attempt->cache_scope = (CacheScope){adapter_key(run->adapter), json_whole(run->request->header, "cache_salt")};
    attempt->stage = NULL; // loading may have named one
    Fiber *fiber = fiber_new(run, NULL, run_task, instance->self, 0);
    if (fiber) fiber_resume(fiber);
}

Run *run_prepare(Executor *executor, Message **prepare) {
    Run *run = must_alloc(sizeof *run);
    *run = (Run){.executor = executor, .request = message_move(prepare), .totals.stages = cJSON_CreateObject()};
    run->attempt =
        (Attempt){.host = &ATTEMPT_HOST, .request = run->request, .memory = message_blob_bytes(run->request)};
    TAILQ_INSERT_TAIL(&executor->runs, run, in_list);
    run->activity = ACTIVE;
    executor->is_working = true; // converting weights may take minutes, and is cut short as a step is
    run->loaded = loaded_acquire(&executor->models, executor->role, &run->attempt, executor->host.ops);
    if (run->loaded) run->adapter = loaded_acquire_adapter(run->loaded, &run->attempt, executor->host.ops);
    executor->is_working = false;
    run->activity = WAITING;
    if (run->loaded && !attempt_failed(&run->attempt)) begin_task(run);
    run_settle(run);
    return run;
}

// Resumes each of the run's fibers that has no children, and so ends it. False if there was none.
static bool unwind_childless(const Run *run) {
    bool has_any = false;
    for (Fiber *fiber = TAILQ_FIRST(&run->executor->fibers), *next; fiber; fiber = next) {
        next = TAILQ_NEXT(fiber, in_queue);
        if (fiber->run != run || fiber->children > 0) continue;
        fiber_resume(fiber);
        has_any = true;
    }
    return has_any;
}

void run_free(Run *run) {
    run->state = RUN_OVER;
    run->attempt.is_dropped = true;
    while (unwind_childless(run)) continue;
    inbox_clear(&run->attempt);
    extras_update(&run->attempt, NULL);
    message_free(&run->attempt.stored_piece);
    TAILQ_REMOVE(&run->executor->runs, run, in_list);
    if (run->loaded) {
        ops_finish(run->loaded->ops, &(Error){0}); // nobody is left to hear of a failure
        adapter_cache_release(&run->loaded->adapters, run->adapter);
        loaded_release(run->loaded);
    }
    arena_clear(&run->arena);
    message_free(&run->request);
    cJSON_Delete(run->totals.stages);
    free(run);
}
