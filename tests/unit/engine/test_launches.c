// Counts a decoded token's launches and waits on the emulated GPU, for each family's decoder at its published widths.
// Nothing is computed, so every weight is a view of one tensor, and the vocabularies are small.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/unit/support.h"
#include "workers/engine/engine.h"

#define LOG "calls"

enum { MAX_LAYERS = 3, VOCABULARY = 2051, PROMPT_TOKENS = 61, STEPS = 6, WEIGHT_ROWS = 18944, WEIGHT_COLS = 3584 };
enum { LINEARS_IN_A_LAYER = 7, RANK = 16 };

// The embeddings, the final norm, guidance, the head, sampling, and the copies that a sequence keeps.
enum { MAX_OTHER_LAUNCHES = 9 };

typedef struct {
    const char *name;
    int width, hidden, heads, kv_heads, head_size;
    int branches; // of guidance
    bool has_qkv_bias;
    enum { NO_QK_NORM, SHARED_RMS_NORM, LAYER_NORM_FOR_EACH_HEAD } qk_norm;
    RopePairs pairs;
    int embedding_width; // if that is not the width
} Decoder;

static const Decoder DECODERS[] = {
    {"Harmon 0.5B", 896, 4864, 14, 2, 64, 1, .has_qkv_bias = true},
    {"Harmon 1.5B", 1536, 8960, 12, 2, 128, 1, .has_qkv_bias = true},
    {"LlamaGen XL", 1280, 3584, 20, 20, 64, 2, .pairs = ROPE_INTERLEAVED},
    {"Chameleon 7B", 4096, 11008, 32, 32, 128, 3, .qk_norm = LAYER_NORM_FOR_EACH_HEAD},
    {"Breeze's backbone", 2048, 6144, 16, 8, 128, 2, .qk_norm = SHARED_RMS_NORM},
    {"Breeze's depth decoder", 1024, 8192, 8, 2, 128, 2, .embedding_width = 2048},
    {"BAGEL 7B", 3584, 18944, 28, 4, 128, 1, .has_qkv_bias = true, .qk_norm = SHARED_RMS_NORM},
};

static Ops *ops;
static void *zeros;
static Tensor all_weights;
static bool quantises, has_lora;

static Tensor weight(int rows, int cols) {
    Tensor flat = tensor_reshape(all_weights, 1, WEIGHT_ROWS * WEIGHT_COLS);
    return tensor_reshape(tensor_cols(flat, 0, rows * cols), rows, cols);
}

static Linear linear(int outputs, int inputs, bool has_bias) {
    Tensor matrix = quantises ? tensor_quantised(ops, zeros, outputs, inputs, 8) : weight(outputs, inputs);
    return (Linear){matrix, has_bias ? weight(1, outputs) : (Tensor){0}};
}

static Norm rms_norm(int cols, int heads) {
    return (Norm){weight(1, cols), .epsilon = 1e-6F, .rms = true, .heads = heads};
}

static Norm qk_norm(const Decoder *d, int heads) {
    if (d->qk_norm == NO_QK_NORM) return (Norm){0};
    if (d->qk_norm == SHARED_RMS_NORM) return rms_norm(d->head_size, heads);
    return (Norm){weight(heads, d->head_size), weight(heads, d->head_size), 1e-5F, .heads = heads};
}

static LanguageModel model_of(const Decoder *d, TransformerLayer *layers, int count) {
    for (int i = 0; i < count; i++)
        layers[i] = (TransformerLayer){
            .attention_norm = rms_norm(d->width, 0),
            .mlp_norm = rms_norm(d->width, 0),
            .query = linear(d->heads * d->head_size, d->width, d->has_qkv_bias),
            .key = linear(d->kv_heads * d->head_size, d->width, d->has_qkv_bias),
            .value = linear(d->kv_heads * d->head_size, d->width, d->has_qkv_bias),
            .output = linear(d->width, d->heads * d->head_size, false),
            .query_norm = qk_norm(d, d->heads),
            .key_norm = qk_norm(d, d->kv_heads),
            .up = linear(d->hidden, d->width, false),
            .gate = linear(d->hidden, d->width, false),
            .down = linear(d->width, d->hidden, false),
        };
    Linear none = {0};
    return (LanguageModel){
        .embeddings = weight(VOCABULARY, d->embedding_width ? d->embedding_width : d->width),
        .input_projection = d->embedding_width ? linear(d->width, d->embedding_width, false) : none,
        .transformer = {layers, count, d->head_size, .final_norm = rms_norm(d->width, 0), .causal = true,
                        .rope.base = 10000, .rope.pairs = d->pairs, .activation = ACTIVATION_SILU},
        .head = linear(VOCABULARY, d->width, false),
    };
}

static void add_lora(TransformerLayer *layers, int count, WeightChange *changes) {
    int source = 0;
    for (TransformerLayer *l = layers; l < layers + count; l++) {
        Linear *linears[LINEARS_IN_A_LAYER] = {&l->query, &l->key, &l->value, &l->output, &l->up, &l->gate, &l->down};
        for (int i = 0; i < LINEARS_IN_A_LAYER; i++) {
            Tensor *base = &linears[i]->weight;
            changes[source] = (WeightChange){.down = weight(RANK, base->cols), .up = weight(RANK, base->rows)};
            base->source = ++source;
        }
    }
}

typedef struct {
    int launches, waits, replays;
} Counts;

static Counts take_counts(void) {
    Counts counts = {0};
    FILE *log = fopen(LOG, "r");
    assert_non_null(log);
    for (char line[80]; fgets(line, sizeof line, log);) {
        const char *wait = strstr(line, " wait ");
        if (wait) counts.launches += (int)strtol(wait + strlen(" wait "), NULL, 10);
        counts.waits += wait != NULL;
        counts.replays += strstr(line, " replay ") != NULL;
    }
    assert_int_equal(fclose(log) | unlink(LOG), 0);
    return counts;
}

// A token for every sequence, as a worker makes it. The last request has the sequences that are left over.
static void decode(Engine *engine, const LanguageModel *model, Sequence *sequences, int count, int branches) {
    static Request requests[MAX_BATCH_SEQUENCES];
    Request *waiting[MAX_BATCH_SEQUENCES];
    OWNED Tensor seen = tensor_indices(engine->ops, sequences->tokens.ids, sequences->tokens.count);
    int left = ceil_div(count, branches);
    for (int i = 0; i < left; i++) {
        static const float WEIGHTS[MAX_BRANCHES] = {3, -1.8F, -0.2F};
        requests[i] = (Request){.guidance = {4, branches == 3 ? WEIGHTS : NULL},
                                .head = &model->head,
                                .sampling = {1, 1.1F, seen, .top_k = 50, .top_p = 0.9F}};
        waiting[i] = &requests[i];
    }
    for (int i = 0; i < count; i++) requests[i / branches].branches[i % branches] = &sequences[i];
    while (left > 0) {
        engine_step(engine, waiting, left);
        assert_true(ops_finish(engine->ops, &(Error){0}));
        for (int i = left - 1; i >= 0; i--)
            if (waiting[i]->is_done) waiting[i] = waiting[--left];
    }
    for (int i = 0; i < count; i++) sequence_append_token(&sequences[i], i);
}

// Every token after the prompt must cost the same, also where it begins a new page.
static Counts count_for_a_token(const Decoder *decoder, int layer_count, int batch) {
    TransformerLayer layers[MAX_LAYERS];
    LanguageModel model = model_of(decoder, layers, layer_count);
    WeightChange changes[MAX_LAYERS * LINEARS_IN_A_LAYER];
    Adapter adapter = {1, .changes = changes};
    if (has_lora) add_lora(layers, layer_count, changes);
    ops_set_adapter(ops, has_lora ? &adapter : NULL);
    Engine engine;
    engine_init(&engine, ops);
    Sequence sequences[MAX_BATCH_SEQUENCES];
    for (int i = 0; i < batch; i++) {
        sequences[i] = sequence_new(ops, &model);
        for (int token = 0; token < (i == 0 ? PROMPT_TOKENS : 1 + i % 5); token++)
            sequence_append_token(&sequences[i], token);
    }
    Counts counts[STEPS];
    for (int step = 0; step < STEPS; step++) {
        decode(&engine, &model, sequences, batch, decoder->branches);
        counts[step] = take_counts();
        if (step > 2) assert_memory_equal(&counts[step], &counts[2], sizeof(Counts));
    }
    for (int i = 0; i < batch; i++) sequence_free(&sequences[i]);
    engine_release(&engine);
    ops_set_adapter(ops, NULL);
    return counts[STEPS - 1];
}

static void check_counts(const Decoder *decoder, int most_in_a_layer) {
    static const int BATCHES[] = {1, 2, 8, MAX_BATCH_SEQUENCES};
    for (const int *batch = BATCHES; batch < BATCHES + COUNT_OF(BATCHES); batch++) {
        Counts two = count_for_a_token(decoder, 2, *batch), three = count_for_a_token(decoder, 3, *batch);
        int in_a_layer = three.launches - two.launches, others = two.launches - 2 * in_a_layer;
        print_message("%-22s batch %2d: %2d launches a layer, %d outside the layers; waits: %d\n", decoder->name,
                      *batch, in_a_layer, others, two.waits);
        assert_in_range(in_a_layer, 1, most_in_a_layer);
        assert_in_range(others, 1, MAX_OTHER_LAUNCHES);
        assert_int_equal(two.waits, 1);
        assert_int_equal(two.replays, 1);
    }
}

static void a_token_takes_seven_launches_a_layer_and_one_wait(void **state) {
    (void)state;
    for (int i = 0; i < COUNT_OF(DECODERS); i++) check_counts(&DECODERS[i], 7);
}

static void lora_adds_a_launch_to_each_product(void **state) {
    (void)state;
    has_lora = true;
    check_counts(DECODERS, 7 + 4);
    has_lora = false;
}

// The norms are part of those launches.
static void quantised_inputs_take_a_launch_for_each_product(void **state) {
    (void)state;
    quantises = true;
    check_counts(DECODERS, 5 + 4);
    quantises = false;
}

int main(void) {
    if (setenv("EMULATED_GPU_LOG", LOG, true) != 0 || setenv("EMULATED_GPU_DRY_RUN", "1", true) != 0)
        return EXIT_FAILURE;
    ops = open_gpu(PRECISION_BF16);
    zeros = must_alloc(sizeof(uint16_t) * WEIGHT_ROWS * WEIGHT_COLS);
    all_weights = tensor_weight(ops, zeros, DTYPE_BF16, WEIGHT_ROWS, WEIGHT_COLS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_token_takes_seven_launches_a_layer_and_one_wait),
        cmocka_unit_test(lora_adds_a_launch_to_each_product),
        cmocka_unit_test(quantised_inputs_take_a_launch_for_each_product),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    ops_close(&ops);
    free(zeros);
    return failures;
}
