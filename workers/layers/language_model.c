#include "workers/layers/language_model.h"

#include <string.h>

#include "workers/layers/config.h"

static void refuse_other_architectures(Config config, LanguageKind kind) {
    const char *type = json_text(config.json, "model_type", "qwen2");
    if (kind == LANGUAGE_LLAMA_OR_QWEN2 && strcmp(type, "qwen2") != 0 && strcmp(type, "llama") != 0)
        refuse(config.error, "%smodel_type is %.60s, and only llama and qwen2 are supported", config.name, type);
    static const char *const scalings[] = {"rope_scaling", "rope_parameters"};
    for (int i = 0; i < COUNT_OF(scalings); i++) {
        const cJSON *scaling = json_get(config.json, scalings[i]);
        const char *how = json_text(scaling, "rope_type", json_text(scaling, "type", "default"));
        if (strcmp(how, "default") != 0)
            refuse(config.error, "%s%s scales positions by %.60s, which is not supported", config.name, scalings[i],
                   how);
    }
    if (strcmp(json_text(config.json, "hidden_act", "silu"), "silu") != 0)
        refuse(config.error, "%shidden_act must be silu", config.name);
    if (json_flag(config.json, "use_sliding_window"))
        refuse(config.error, "%suse_sliding_window is not supported", config.name);
    if (cJSON_IsObject(json_get(config.json, "quantization_config")))
        refuse(config.error, "%squantization_config is not supported; use the unquantised model", config.name);
}

typedef struct {
    int width, query_width, key_width, hidden;
    float epsilon;
    bool needs_biases; // on queries, keys and values
} LayerSizes;

// `expert` follows the name of each part.
static void bind_layer(TransformerLayer *layer, Weights *weights, const char *name, const char *expert,
                       LayerSizes size) {
    __auto_type projection = size.needs_biases ? weights_linear : weights_linear_maybe_biased;
    layer->attention_norm = weights_rms_norm(weights, size.width, size.epsilon, "%s.input_layernorm%s", name, expert);
    layer->query = projection(weights, size.query_width, size.width, "%s.self_attn.q_proj%s", name, expert);
    layer->key = projection(weights, size.key_width, size.width, "%s.self_attn.k_proj%s", name, expert);
    layer->value = projection(weights, size.key_width, size.width, "%s.self_attn.v_proj%s", name, expert);
    layer->output =
        weights_linear_maybe_biased(weights, size.width, size.query_width, "%s.self_attn.o_proj%s", name, expert);
    layer->mlp_norm =
        weights_rms_norm(weights, size.width, size.epsilon, "%s.post_attention_layernorm%s", name, expert);
    layer->gate = weights_linear_maybe_biased(weights, size.hidden, size.width, "%s.mlp%s.gate_proj", name, expert);
    layer->up = weights_linear_maybe_biased(weights, size.hidden, size.width, "%s.mlp%s.up_proj", name, expert);
    layer->down = weights_linear_maybe_biased(weights, size.width, size.hidden, "%s.mlp%s.down_proj", name, expert);
}

static Norm bind_head_norm(Weights *weights, int heads, int size, const char *layer, const char *name) {
    Norm norm = {.weight = weights_tensor(weights, SHAPE(ANY, size), "%s.self_attn.%s.weight", layer, name),
                 .epsilon = 1e-5F,
                 .heads = heads};
    norm.bias = weights_tensor(weights, SHAPE(norm.weight.rows, size), "%s.self_attn.%s.bias", layer, name);
    if (heads % norm.weight.rows != 0)
        refuse(&weights->error, "tensor %s.self_attn.%s.weight has %d rows, which %d heads cannot share", layer, name,
               norm.weight.rows, heads);
    return norm;
}

static TransformerLayer *bind_layers(const Transformer *transformer, Weights *weights, const char *prefix,
                                     const char *expert, LayerSizes size, LanguageKind kind) {
    TransformerLayer *layers = must_alloc(sizeof(TransformerLayer) * transformer->layer_count);
    int head = transformer->head_size, query_heads = size.query_width / head, key_heads = size.key_width / head;
    for (int i = 0; i < transformer->layer_count; i++) {
        OWNED_TEXT char *name = must_format("%s.%d", prefix, i);
        TransformerLayer *layer = &layers[i];
        bind_layer(layer, weights, name, expert, size);
        if (kind == LANGUAGE_CHAMELEON) {
            layer->query_norm = bind_head_norm(weights, query_heads, head, name, "q_norm");
            layer->key_norm = bind_head_norm(weights, key_heads, head, name, "k_norm");
        } else if (kind == LANGUAGE_BAGEL) {
            layer->query_norm = weights_rms_norm(weights, head, size.epsilon, "%s.self_attn.q_norm%s", name, expert);
            layer->key_norm = weights_rms_norm(weights, head, size.epsilon, "%s.self_attn.k_norm%s", name, expert);
            layer->query_norm.heads = query_heads;
            layer->key_norm.heads = key_heads;
        }
    }
    return layers;
}

// Returns the head size.
static int read_heads(Config config, LayerSizes *size, int usual_heads) {
    int heads = config_size(config, "num_attention_heads", usual_heads),
        key_heads = config_size(config, "num_key_value_heads", heads);
    bool is_stated = cJSON_IsNumber(json_get(config.json, "head_dim"));
    int head_size = is_stated ? config_size(config, "head_dim", 0) : size->width / heads;
    if ((!is_stated && size->width % heads != 0) || head_size % 2 != 0 || heads % key_heads != 0 ||
        head_size > MAX_CONFIG_SIZE / heads) {
        refuse(config.error,
               "%snum_attention_heads (%d) must cut the width (%d) into heads of an even size, and be a "
               "multiple of num_key_value_heads (%d)",
               config.name, heads, size->width, key_heads);
        head_size = heads = key_heads = 1;
    }
    size->query_width = head_size * heads;
    size->key_width = head_size * key_heads;
    return head_size;
}

// A fine-tune with embeddings of its own and no head has tied the two, whatever its base holds.
static void bind_head(LanguageModel *model, Weights *weights, const char *prefix, const char *embeddings) {
    OWNED_TEXT char *name = must_format("%slm_head.weight", prefix);
    model->head = (Linear){.weight = model->embeddings};
    if (weights_borrows(weights, name) && !weights_borrows(weights, embeddings)) return;
    if (weights_has(weights, "%s", name))
        model->head =
            weights_linear_maybe_biased(weights, model->embeddings.rows, model->embeddings.cols, "%slm_head", prefix);
}

void language_model_bind(LanguageModel *model, Weights *weights, const char *prefix, const cJSON *json,
                         const char *config_name, LanguageKind kind) {
    Config config = {json, config_name, &weights->error};
    OWNED_TEXT char *embeddings = must_format("%smodel.embed_tokens.weight", prefix);
    OWNED_TEXT char *layers = must_format("%smodel.layers", prefix);
    OWNED_TEXT char *first_up = must_format("%s.0.mlp.up_proj.weight", layers);
    bool is_chameleon = kind == LANGUAGE_CHAMELEON;
    refuse_other_architectures(config, kind);
    model->embeddings = weights_tensor(weights, SHAPE(ANY, ANY), "%s", embeddings);
    model->context = config_size(config, "max_position_embeddings", is_chameleon ? 4096 : 32768);
    agreed_size(config, "vocab_size", model->embeddings.rows, embeddings);
    LayerSizes size = {.width = agreed_size(config, "hidden_size", model->embeddings.cols, embeddings)};
    size.hidden = config_size(config, "intermediate_size", weights_size(weights, 0, first_up));
    size.needs_biases = json && !is_chameleon && !json_text_is(json, "model_type", "llama");
    size.epsilon = (float)config_positive(config, "rms_norm_eps", is_chameleon ? 1e-5 : 1e-6);

    Transformer *transformer = &model->transformer;
    *transformer = (Transformer){
        .causal = true, .norms_after = is_chameleon && json_flag(json, "swin_norm"), .activation = ACTIVATION_SILU};
    transformer->head_size = read_heads(config, &size, is_chameleon ? 32 : 0);
    transformer->rope_base =
        config_positive(config, "rope_theta", json_number(json_get(json, "rope_parameters"), "rope_theta", 10000));
    transformer->layer_count = agreed_size(config, "num_hidden_layers", weights_count(weights, "%s", layers), layers);
    transformer->layers = bind_layers(transformer, weights, layers, "", size, kind);
    transformer->final_norm = weights_rms_norm(weights, size.width, size.epsilon, "%smodel.norm", prefix);
    if (kind != LANGUAGE_BAGEL) {
        bind_head(model, weights, prefix, embeddings);
        return;
    }
    transformer->inner_layers = bind_layers(transformer, weights, layers, BAGEL_EXPERT, size, kind);
    transformer->inner_final_norm =
        weights_rms_norm(weights, size.width, size.epsilon, "%smodel.norm" BAGEL_EXPERT, prefix);
    model->head = weights_matrix(weights, model->embeddings.rows, size.width, "%slm_head", prefix);
    model->context = MAX_CONFIG_SIZE; // it has no limit of its own
}
