// The engine on a small random model: batching, chunked prefill and the prefix cache change no byte.
#include <math.h>
#include <stdlib.h>

#include "tests/unit/support.h"
#include "workers/engine/engine.h"

enum { WIDTH = 16, HEAD = 4, KV_WIDTH = 8, HIDDEN = 24, LAYERS = 2, VOCABULARY = 11, MAX_SAMPLES = 32 };

typedef struct {
    Ops *ops;
    Sample samples[MAX_SAMPLES];
    int sample_count;
    TransformerLayer layers[LAYERS];
    LanguageModel model;
    Engine engine;
} Fixture;

static int one_thread(void *context) {
    (void)context;
    return 1;
}

static Tensor weight(Fixture *fixture, int rows, int cols) {
    fixture->samples[fixture->sample_count] = sample_weight(fixture->ops, DTYPE_BF16, rows, cols, 0.5);
    return fixture->samples[fixture->sample_count++].tensor;
}

static int set_up(void **state) {
    Fixture *f = *state = must_alloc(sizeof *f);
    f->ops = ops_open(ops_kernel_set(0), PRECISION_BF16, (OpsHost){.threads = one_thread}, &(Error){0});
    for (int i = 0; i < LAYERS; i++)
        f->layers[i] = (TransformerLayer){
            .attention_norm = {weight(f, 1, WIDTH), .epsilon = 1e-6F, .rms = true},
            .mlp_norm = {weight(f, 1, WIDTH), .epsilon = 1e-6F, .rms = true},
            .query.weight = weight(f, WIDTH, WIDTH),
            .key.weight = weight(f, KV_WIDTH, WIDTH),
            .value.weight = weight(f, KV_WIDTH, WIDTH),
            .output.weight = weight(f, WIDTH, WIDTH),
            .up.weight = weight(f, HIDDEN, WIDTH),
            .down.weight = weight(f, WIDTH, HIDDEN),
        };
    f->model = (LanguageModel){.embeddings = weight(f, VOCABULARY, WIDTH), .head.weight = weight(f, VOCABULARY, WIDTH)};
    f->model.transformer = (Transformer){f->layers, LAYERS, HEAD, .causal = true, .rope.base = 10000};
    engine_init(&f->engine, f->ops);
    return 0;
}

static int tear_down(void **state) {
    Fixture *f = *state;
    engine_release(&f->engine);
    for (int i = 0; i < f->sample_count; i++) sample_free(&f->samples[i]);
    ops_close(&f->ops);
    free(f);
    return 0;
}

static void append_random(Sequence *sequence, int count) {
    for (int i = 0; i < count; i++) sequence_append_token(sequence, next_int(0, VOCABULARY - 1));
}

// Returns the number of steps.
static int prefill(Fixture *f, Sequence *sequence) {
    Request request = {.branches = {sequence}};
    int steps = 0;
    for (; !request.is_done; steps++) engine_step(&f->engine, (Request *[]){&request}, 1);
    return steps;
}

// Against one pass over all of its tokens, outside the engine.
static void assert_output_is_right(Fixture *f, const Sequence *sequence) {
    OWNED_SEQUENCE Sequence alone = sequence_new(f->ops, &f->model);
    sequence_append(&alone, sequence->tokens.ids, sequence->tokens.count);
    OWNED Tensor output = sequences_forward((Sequence *[]){&alone}, &(BatchEntry){alone.tokens.count, .outputs = 1}, 1);
    assert_same_bytes(f->ops, sequence->output, output);
}

static size_t page_bytes(const Fixture *f) {
    return kv_cache_memory(f->ops, &f->model.transformer, 1);
}

static void a_common_prefix_is_shared_and_not_copied(void **state) {
    Fixture *f = *state;
    OWNED_SEQUENCE Sequence first = sequence_new(f->ops, &f->model), second = sequence_new(f->ops, &f->model);
    append_random(&first, 2 * PREFILL_ROWS + 10);
    assert_int_equal(prefill(f, &first), 3);
    int common = 2 * PREFILL_ROWS + 5, whole_pages = common / KV_PAGE_TOKENS;
    sequence_append(&second, first.tokens.ids, common);
    sequence_append_token(&second, (first.tokens.ids[common] + 1) % VOCABULARY);
    assert_int_equal(prefill(f, &second), 1);
    assert_memory_equal(first.cache.pages, second.cache.pages, sizeof(KvPage *) * whole_pages);
    assert_ptr_not_equal(first.cache.pages[whole_pages], second.cache.pages[whole_pages]);
    assert_output_is_right(f, &second);
}

static void change_at_random(Sequence *own, const Sequence *other) {
    if (next_int(0, 3) == 0 && own != other) {
        sequence_free(own);
        sequence_append(own, other->tokens.ids, next_int(other->tokens.count / 2, other->tokens.count));
    }
    if (next_int(0, 3) == 0) sequence_truncate(own, max_int(0, own->tokens.count - next_int(0, 80)));
    append_random(own, next_int(0, 1) ? 1 : next_int(2, 50));
}

// Sequences start from one another's prefixes, grow, are cut short and end, while the cache is trimmed at random.
static void no_history_of_sharing_changes_an_output(void **state) {
    Fixture *f = *state;
    enum { COUNT = 5, ROUNDS = 60 };
    Sequence sequences[COUNT];
    for (int i = 0; i < COUNT; i++) sequences[i] = sequence_new(f->ops, &f->model);
    for (int round = 0; round < ROUNDS; round++) {
        Request requests[COUNT], *waiting[COUNT];
        for (int i = 0; i < COUNT; i++) {
            change_at_random(&sequences[i], &sequences[next_int(0, COUNT - 1)]);
            requests[i] = (Request){{&sequences[i]}, .head = &f->model.head};
        }
        for (int count = COUNT; count > 0;) {
            count = 0;
            for (int i = 0; i < COUNT; i++)
                if (!requests[i].is_done) waiting[count++] = &requests[i];
            engine_step(&f->engine, waiting, count);
            if (next_int(0, 4) == 0) prefix_cache_trim(&f->engine.prefixes, next_int(0, 6) * page_bytes(f));
        }
        assert_output_is_right(f, &sequences[round % COUNT]);
        if (next_int(0, 1)) engine_keep(&f->engine, &sequences[next_int(0, COUNT - 1)]);
    }
    for (int i = 0; i < COUNT; i++) sequence_free(&sequences[i]);
}

static int cached_length(Fixture *f, const TokenIds *tokens) {
    OWNED_KV_CACHE KvCache cache = kv_cache_new(f->ops, &f->model.transformer);
    prefix_cache_find(&f->engine.prefixes, (CacheScope){0}, tokens->ids, tokens->count, &cache);
    return cache.length;
}

static void the_cache_is_bounded_by_bytes_and_the_least_recently_used_ends_go_first(void **state) {
    Fixture *f = *state;
    TokenIds prompts[3] = {0};
    for (int i = 0; i < COUNT_OF(prompts); i++) {
        OWNED_SEQUENCE Sequence sequence = sequence_new(f->ops, &f->model);
        sequence_append_token(&sequence, i);
        append_random(&sequence, 2 * KV_PAGE_TOKENS - 1);
        prefill(f, &sequence);
        assert_int_equal(prefix_cache_trim(&f->engine.prefixes, SIZE_MAX), 2 * i * page_bytes(f));
        token_ids_append(&prompts[i], sequence.tokens.ids, sequence.tokens.count);
    }
    assert_int_equal(cached_length(f, &prompts[0]), 2 * KV_PAGE_TOKENS);
    assert_int_equal(prefix_cache_trim(&f->engine.prefixes, 4 * page_bytes(f) - 1), 3 * page_bytes(f));
    const int expected[] = {2 * KV_PAGE_TOKENS, 0, KV_PAGE_TOKENS};
    for (int i = 0; i < COUNT_OF(prompts); i++) {
        assert_int_equal(cached_length(f, &prompts[i]), expected[i]);
        token_ids_clear(&prompts[i]);
    }
}

static void a_prefix_that_is_not_finite_is_not_shared(void **state) {
    Fixture *f = *state;
    OWNED Tensor spoilt = tensor_upload(f->ops, (float[WIDTH]){NAN}, DTYPE_F32, 1, WIDTH);
    OWNED_SEQUENCE Sequence sequence = sequence_new(f->ops, &f->model);
    append_random(&sequence, 20);
    sequence_append_prompt(&sequence, NULL, spoilt);
    Request request = {{&sequence}, .head = &f->model.head};
    engine_step(&f->engine, (Request *[]){&request}, 1);
    assert_true(request.is_done && request.token == NO_TOKEN);
    assert_int_equal(cached_length(f, &sequence.tokens), 0);
}

static void a_long_prompt_does_not_hold_up_decoding(void **state) {
    Fixture *f = *state;
    OWNED_SEQUENCE Sequence prompt = sequence_new(f->ops, &f->model), answer = sequence_new(f->ops, &f->model);
    append_random(&prompt, 3 * PREFILL_ROWS);
    append_random(&answer, 1);
    Request prefilling = {.branches = {&prompt}}, decoding = {{&answer}, .head = &f->model.head};
    engine_step(&f->engine, (Request *[]){&prefilling, &decoding}, 2);
    assert_true(decoding.is_done && !prefilling.is_done);
    assert_int_equal(prompt.cache.length, PREFILL_ROWS);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_common_prefix_is_shared_and_not_copied),
        TEST(no_history_of_sharing_changes_an_output),
        TEST(the_cache_is_bounded_by_bytes_and_the_least_recently_used_ends_go_first),
        TEST(a_prefix_that_is_not_finite_is_not_shared),
        TEST(a_long_prompt_does_not_hold_up_decoding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
