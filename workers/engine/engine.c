#include "workers/engine/engine.h"

#include <assert.h>
#include <stdlib.h>

// A sequence with no more pending tokens than this is decoding, and never waits for prompts.
enum { DECODE_ROWS = 2 };

typedef struct {
    Sequence *sequence;
    int window;       // how many of its last tokens' outputs are wanted
    bool has_guesses; // they have been appended to it
} Waiting;

// One forward pass.
typedef struct {
    Sequence *sequences[MAX_BATCH_SEQUENCES];
    BatchEntry entries[MAX_BATCH_SEQUENCES];
    bool is_prefill[MAX_BATCH_SEQUENCES];
    int count, rows;
    bool has_prefill;
} Batch;

void engine_init(Engine *engine, Ops *ops) {
    *engine = (Engine){.ops = ops};
    prefix_cache_init(&engine->prefixes);
}

void engine_release(Engine *engine) {
    prefix_cache_trim(&engine->prefixes, 0);
}

static CacheScope scope_of(const Sequence *sequence) {
    return (CacheScope){adapter_key(sequence->cache.adapter), sequence->cache_salt};
}

void engine_keep(Engine *engine, const Sequence *sequence) {
    prefix_cache_add(&engine->prefixes, scope_of(sequence), sequence->tokens.ids, &sequence->cache);
}

int request_branches(const Request *request) {
    int count = 0;
    while (count < MAX_BRANCHES && request->branches[count]) count++;
    return count;
}

bool request_serve_early(Request *request) {
    request->is_done = request->speculation && speculation_serve(request->speculation, request->branches,
                                                                 request_branches(request), &request->token);
    return request->is_done;
}

// Adds the guesses of the requests that speculate, and lists every sequence. Returns their number.
static int gather(Engine *engine, Request *const *requests, int count, Waiting *waiting) {
    int sequences = 0;
    for (int i = 0; i < count; i++) sequences += request_branches(requests[i]);
    assert(sequences <= MAX_BATCH_SEQUENCES);
    for (int i = 0; i < count; i++) {
        Request *request = requests[i];
        Speculation *speculation = request->speculation;
        request->window = request->verified = max_int(request->given.count, 1);
        if (speculation) {
            int wanted =
                speculation->window == AUTOMATIC_WINDOW ? tuner_window(&engine->tuner, sequences) : speculation->window;
            request->window = speculation_guess(speculation, request->branches, request_branches(request), wanted);
        }
        for (int branch = 0; branch < request_branches(request); branch++)
            *waiting++ = (Waiting){request->branches[branch], request->window, speculation && request->window > 1};
    }
    return sequences;
}

// The rows of a prompt that go into this pass, out of the `room` that is left for prefill. A long prompt that would not
// get all the room waits for the next pass, by when its prefix may have been computed for another.
static int prefill_rows(int pending, int room) {
    if (room == PREFILL_ROWS) return min_int(pending, room);
    return pending <= room / 4 ? pending : 0;
}

static int by_pending(const void *a, const void *b) {
    return sequence_pending(((const Waiting *)a)->sequence) - sequence_pending(((const Waiting *)b)->sequence);
}

// The last `window` tokens are always run, since their outputs are wanted.
static void reuse_prefix(Engine *engine, Sequence *sequence, int window) {
    int length = sequence->cache.length;
    prefix_cache_find(&engine->prefixes, scope_of(sequence), sequence->tokens.ids, sequence->tokens.count - window,
                      &sequence->cache);
    sequence->cached_tokens += sequence->cache.length - length;
}

// Chooses the rows of the next forward pass, short prompts first.
static void schedule(Engine *engine, Waiting *waiting, int count, Batch *batch) {
    qsort(waiting, (size_t)count, sizeof *waiting, by_pending);
    int room = PREFILL_ROWS;
    for (int i = 0; i < count; i++) {
        Sequence *sequence = waiting[i].sequence;
        bool is_prefill = !waiting[i].has_guesses && sequence_pending(sequence) > DECODE_ROWS;
        if (is_prefill) reuse_prefix(engine, sequence, waiting[i].window);
        int pending = sequence_pending(sequence), rows = pending;
        if (is_prefill && pending > DECODE_ROWS) {
            rows = prefill_rows(pending, room);
            room -= rows;
        }
        if (rows == 0) continue;
        batch->sequences[batch->count] = sequence;
        batch->entries[batch->count] = (BatchEntry){.rows = rows, .outputs = rows == pending ? waiting[i].window : 0};
        batch->is_prefill[batch->count++] = is_prefill;
        batch->has_prefill |= is_prefill;
        batch->rows += rows;
    }
}

static void forward(Engine *engine, Batch *batch) {
    if (batch->count == 0) return;
    ops_set_prefill(engine->ops, batch->has_prefill);
    OWNED Tensor outputs = sequences_forward(batch->sequences, batch->entries, batch->count);
    ops_set_prefill(engine->ops, false);
    ops_begin_group(engine->ops);
    for (int i = 0, row = 0; i < batch->count && !ops_failed(engine->ops); row += batch->entries[i++].outputs) {
        int window = batch->entries[i].outputs;
        if (window > 1)
            tensor_replace(&batch->sequences[i]->output, tensor_copy(engine->ops, tensor_rows(outputs, row, window)));
    }
    ops_end_group(engine->ops);
    for (int i = 0; i < batch->count && !ops_failed(engine->ops); i++)
        if (batch->is_prefill[i]) engine_keep(engine, batch->sequences[i]);
}

static bool has_pending(const Request *request) {
    for (int branch = 0; branch < request_branches(request); branch++)
        if (sequence_pending(request->branches[branch]) > 0) return true;
    return false;
}

// Mixes each request's branches into its window's rows of `hidden`.
static void guide(Ops *ops, Tensor hidden, Request *const *requests, int count) {
    for (int step = 0; step < MAX_BRANCHES; step++) {
        ops_begin_group(ops);
        for (int i = 0, row = 0; i < count; row += requests[i++]->window) {
            const Request *request = requests[i];
            int branches = request_branches(request);
            if (step >= branches) continue;
            Tensor outputs[MAX_BRANCHES];
            for (int branch = 0; branch < branches; branch++) outputs[branch] = request->branches[branch]->output;
            guidance_mix(ops, tensor_rows(hidden, row, request->window), outputs, branches, request->guidance, step);
        }
        ops_end_group(ops);
    }
}

// The logits, [rows, vocabulary], for the hidden states of requests that have one head. Of several requests, each has
// its window's rows.
static Tensor apply_head(Ops *ops, Tensor hidden, Request *const *requests, int count) {
    assert(requests[0]->head == requests[count - 1]->head);
    BatchAdapters adapters = {0};
    for (int i = 0; i < count; i++)
        batch_adapters_add(&adapters, requests[i]->branches[0]->cache.adapter,
                           count == 1 ? hidden.rows : requests[i]->window);
    return linear_apply_to_batch(ops, hidden, requests[0]->head, &adapters);
}

// Adds the logprobs of the tokens that follow the first branch's outputs, from number `first` on.
static bool add_conditional_logprobs(Ops *ops, Request *request, int first, const int32_t *tokens, int count) {
    OWNED Tensor logits = apply_head(ops, tensor_rows(request->branches[0]->output, first, count), &request, 1);
    return logprobs_add(ops, request->logprobs, logits, tokens, request->first_id);
}

// `logits` are those that the request's window was sampled from. They are the conditional ones unless it is guided.
static void add_sampled_logprobs(Ops *ops, Request *request, Tensor logits, const int32_t *sampled) {
    int32_t tokens[MAX_WINDOW];
    int count = 0;
    for (; count < request->verified && sampled[count] != NO_TOKEN; count++)
        tokens[count] = request->first_id + sampled[count];
    if (count == 0 || ops_failed(ops)) return;
    bool are_finite =
        request_branches(request) > 1
            ? add_conditional_logprobs(ops, request, 0, tokens, count)
            : logprobs_add(ops, request->logprobs, tensor_rows(logits, 0, count), tokens, request->first_id);
    if (!are_finite) request->token = NO_TOKEN;
}

static void score(Ops *ops, Request *request) {
    GivenTokens given = request->given;
    request->token = given.tokens[given.count - 1] - request->first_id;
    for (int first = 0; first < given.count && request->token != NO_TOKEN; first += SCORED_LOGIT_ROWS)
        if (!add_conditional_logprobs(ops, request, first, given.tokens + first,
                                      min_int(given.count - first, SCORED_LOGIT_ROWS)))
            request->token = NO_TOKEN;
    request->is_done = true;
}

// Samples for requests that have one head, with one pass over its weights and one download.
static void sample(Ops *ops, Request *const *requests, int count) {
    const Linear *head = requests[0]->head;
    int rows = 0;
    for (int i = 0; i < count; i++) rows += requests[i]->window;
    OWNED Tensor hidden = tensor_new(ops, rows, head->weight.cols); // [rows, width]
    guide(ops, hidden, requests, count);
    OWNED Tensor logits = apply_head(ops, hidden, requests, count);
    OWNED Tensor sampled = tensor_new_typed(ops, DTYPE_I32, rows, 1);
    ops_begin_group(ops);
    for (int i = 0, row = 0; i < count; row += requests[i++]->window)
        tensor_replace(&requests[i]->branches[0]->logits, tensor_copy(ops, tensor_rows(logits, row, 1)));
    for (int i = 0, row = 0; i < count; i++) {
        Sampling sampling = requests[i]->sampling;
        for (int end = row + requests[i]->window; row < end; row++, sampling.position++)
            op_sample_token(ops, tensor_rows(sampled, row, 1), tensor_rows(logits, row, 1), sampling);
    }
    ops_end_group(ops);
    int32_t tokens[MAX_BATCH_SEQUENCES * MAX_WINDOW];
    tensor_download(ops, sampled, tokens);
    for (int i = 0, row = 0; i < count; row += requests[i++]->window) {
        Request *request = requests[i];
        request->token = tokens[row];
        if (request->speculation)
            request->verified = speculation_verify(request->speculation, request->branches, request_branches(request),
                                                   tokens + row, request->window);
        if (request->logprobs && request->logprobs->is_wanted)
            add_sampled_logprobs(ops, request, tensor_rows(logits, row, request->window), tokens + row);
    }
}

// Ends the requests that have nothing pending.
static void finish(Ops *ops, Request *const *requests, int count) {
    for (int i = 0; i < count && !ops_failed(ops); i++)
        if (requests[i]->given.count > 0 && !has_pending(requests[i])) score(ops, requests[i]);
    for (int first = 0; first < count && !ops_failed(ops); first++) {
        Request *same_head[MAX_BATCH_SEQUENCES];
        int ready = 0;
        for (int i = first; i < count; i++)
            if (requests[i]->head == requests[first]->head && !requests[i]->is_done && !has_pending(requests[i]))
                same_head[ready++] = requests[i];
        if (ready > 0 && requests[first]->head) sample(ops, same_head, ready);
        for (int i = 0; i < ready; i++) same_head[i]->is_done = true;
    }
}

static void tune(Engine *engine, Request *const *requests, int count, double seconds) {
    int verified = 0, windows = 0;
    for (int i = 0; i < count; i++) {
        if (!requests[i]->speculation || requests[i]->speculation->window != AUTOMATIC_WINDOW) continue;
        verified += requests[i]->verified;
        windows++;
    }
    if (windows > 0) tuner_record(&engine->tuner, seconds, verified, windows);
}

int engine_step(Engine *engine, Request *const *requests, int count) {
    double start = now_seconds();
    Waiting waiting[MAX_BATCH_SEQUENCES];
    Batch batch = {0};
    schedule(engine, waiting, gather(engine, requests, count, waiting), &batch);
    forward(engine, &batch);
    finish(engine->ops, requests, count);
    if (!batch.has_prefill && !ops_failed(engine->ops)) tune(engine, requests, count, now_seconds() - start);
    return batch.rows;
}
