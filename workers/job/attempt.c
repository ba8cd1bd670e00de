#include "workers/job/attempt.h"

bool attempt_failed(const Attempt *attempt) {
    return attempt->is_dropped || attempt->error.kind != ERROR_NONE || (attempt->ops && ops_failed(attempt->ops));
}

static bool suspend(Attempt *attempt, Wait wait) {
    if (!attempt_failed(attempt)) attempt->host->suspend(attempt, wait);
    return !attempt_failed(attempt);
}

bool attempt_admit(Attempt *attempt, size_t memory) {
    attempt->memory += memory;
    return attempt_yield(attempt);
}

bool attempt_yield(Attempt *attempt) {
    return suspend(attempt, (Wait){0});
}

bool attempt_wait(Attempt *attempt, Condition *condition, const void *context) {
    if (condition(attempt, context)) return !attempt_failed(attempt);
    return suspend(attempt, (Wait){.condition = condition, .context = context});
}

bool attempt_wait_timed(Attempt *attempt, Condition *condition, const void *context) {
    if (condition(attempt, context)) return !attempt_failed(attempt);
    return suspend(attempt, (Wait){.condition = condition, .context = context, .is_timed = true});
}

bool attempt_run(Attempt *attempt, Request *request) {
    for (int branch = 0; branch < request_branches(request); branch++)
        request->branches[branch]->cache_salt = attempt->cache_scope.salt;
    if (!attempt_failed(attempt) && !request_serve_early(request)) suspend(attempt, (Wait){.request = request});
    if (attempt_failed(attempt)) return false;
    if (!request->head || request->token != NO_TOKEN) return true;
    return fault(&attempt->error,
                 "the model's logits are not finite; the job's noise may be too large, or the checkpoint damaged");
}

bool attempt_in_parallel(Attempt *attempt, ParallelFunction *function, void *context, int count) {
    if (!attempt_failed(attempt)) attempt->host->run_in_parallel(attempt, function, context, count);
    return !attempt_failed(attempt);
}

void attempt_keep(Attempt *attempt, const Sequence *sequence) {
    if (attempt->error.kind != ERROR_NONE || !ops_wait(attempt->ops)) return;
    engine_keep(attempt->engine, sequence);
    ops_finish(attempt->ops, &(Error){0}); // failing to keep it costs only time
}

Tensor attempt_find_encoded(Attempt *attempt, Digest key, PatchGrid *grid) {
    return encoder_cache_find(attempt->encoder_cache, attempt->ops, attempt->cache_scope, key, grid);
}

void attempt_keep_encoded(Attempt *attempt, EncoderOutput entry) {
    entry.scope = attempt->cache_scope;
    if (!attempt_failed(attempt)) encoder_cache_add(attempt->encoder_cache, attempt->ops, entry);
}

void attempt_emit(Attempt *attempt, const Role *to, Message *message) {
    if (attempt->texts) message_set_number(message, "after_texts", attempt->texts);
    if (!attempt_failed(attempt)) attempt->host->send(attempt, to, &message);
    message_free(&message);
}

void attempt_add_blob(Attempt *attempt, Message *message, const char *name, Tensor tensor, Shape shape) {
    if (attempt_failed(attempt)) return;
    void *values = message_add_blob(message, name, tensor.type, shape, &attempt->error);
    if (values) tensor_download(attempt->ops, tensor, values);
}

char *numbered_name(const char *name, int number) {
    return number == UNNUMBERED ? must_copy(name) : must_format("%s.%d", name, number);
}
