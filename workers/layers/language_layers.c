#include "workers/layers/language_layers.h"

#include <string.h>

typedef struct {
    int width, query_width, key_width, hidden;
    float epsilon;
    bool needs_biases; // on queries, keys and values
} LayerSizes;

// `expert` follows the name of each part.
static Norm bind_norm(Weights *weights, int channels, LayerSizes size, LanguageKind kind, const char *prefix,
                      const char *name, const char *expert) {
    Norm norm = (kind == LANGUAGE_MIMI ? weights_norm : weights_rms_norm)(weights, channels, size.epsilon, "%s%s%s",
                                                                          prefix, name, expert);
    norm.from_one = kind == LANGUAGE_GEMMA;
    return norm;
}

static void bind_norms(TransformerLayer *layer, Weights *weights, const char *name, const char *expert, LayerSizes size,
                       LanguageKind kind) {
    bool is_gemma = kind == LANGUAGE_GEMMA;
    layer->attention_norm = bind_norm(weights, size.width, size, kind, name,
                                      is_gemma ? ".pre_self_attn_layernorm" : ".input_layernorm", expert);
    layer->mlp_norm = bind_norm(weights, size.width, size, kind, name,
                                is_gemma ? ".pre_feedforward_layernorm" : ".post_attention_layernorm", expert);
    if (!is_gemma) return;
    layer->attention_out_norm = bind_norm(weights, size.width, size, kind, name, ".post_self_attn_layernorm", expert);
    layer->mlp_out_norm = bind_norm(weights, size.width, size, kind, name, ".post_feedforward_layernorm", expert);
}

static void bind_products(TransformerLayer *layer, Weights *weights, const char *name, const char *expert,
                          LayerSizes size, LanguageKind kind) {
    __auto_type projection = size.needs_biases ? weights_linear : weights_linear_maybe_biased;
    layer->query = projection(weights, size.query_width, size.width, "%s.self_attn.q_proj%s", name, expert);
    layer->key = projection(weights, size.key_width, size.width, "%s.self_attn.k_proj%s", name, expert);
    layer->value = projection(weights, size.key_width, size.width, "%s.self_attn.v_proj%s", name, expert);
    layer->output =
        weights_linear_maybe_biased(weights, size.width, size.query_width, "%s.self_attn.o_proj%s", name, expert);
    bool is_gated = kind != LANGUAGE_MIMI;
    if (is_gated)
        layer->gate = weights_linear_maybe_biased(weights, size.hidden, size.width, "%s.mlp%s.gate_proj", name, expert);
    layer->up = weights_linear_maybe_biased(weights, size.hidden, size.width, "%s.mlp%s.%s", name, expert,
                                            is_gated ? "up_proj" : "fc1");
    layer->down = weights_linear_maybe_biased(weights, size.width, size.hidden, "%s.mlp%s.%s", name, expert,
                                              is_gated ? "down_proj" : "fc2");
}

static Tensor bind_scale(Weights *weights, int width, const char *layer, const char *block) {
    Tensor scale = weights_tensor(weights, SHAPE(width), "%s.%s_layer_scale.scale", layer, block);
    if (scale.type != DTYPE_F32)
        refuse(&weights->error, "tensor %s.%s_layer_scale.scale must be F32, as it was published", layer, block);
    return scale;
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
        bind_norms(layer, weights, name, expert, size, kind);
        bind_products(layer, weights, name, expert, size, kind);
        if (kind == LANGUAGE_CHAMELEON) {
            layer->query_norm = bind_head_norm(weights, query_heads, head, name, "q_norm");
            layer->key_norm = bind_head_norm(weights, key_heads, head, name, "k_norm");
        } else if (kind == LANGUAGE_MIMI || kind == LANGUAGE_SCALED_LLAMA) {
            layer->attention_scale = bind_scale(weights, size.width, name, "self_attn");
            layer->mlp_scale = bind_scale(weights, size.width, name, "mlp");
        } else if (kind == LANGUAGE_BAGEL || kind == LANGUAGE_QWEN3 || kind == LANGUAGE_GEMMA) {
            layer->query_norm = bind_norm(weights, head, size, kind, name, ".self_attn.q_norm", expert);
            layer->key_norm = bind_norm(weights, head, size, kind, name, ".self_attn.k_norm", expert);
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

void language_layers_bind(Transformer *transformer, Weights *weights, const char *prefix, Config config, int width,
                          LanguageKind kind) {
    OWNED_TEXT char *layers = must_format("%slayers", prefix),
                    *first_up = must_format("%s.0.mlp.up_proj.weight", layers);
    bool is_chameleon = kind == LANGUAGE_CHAMELEON;
    LayerSizes size = {.width = width};
    size.hidden = config_size(config, "intermediate_size", weights_size(weights, 0, first_up));
    size.needs_biases = config.json && (kind == LANGUAGE_LLAMA_OR_QWEN2 || kind == LANGUAGE_BAGEL) &&
                        !json_text_is(config.json, "model_type", "llama");
    size.epsilon =
        (float)config_positive(config, kind == LANGUAGE_MIMI ? "norm_eps" : "rms_norm_eps", is_chameleon ? 1e-5 : 1e-6);
    *transformer = (Transformer){.causal = kind != LANGUAGE_GEMMA,
                                 .norms_after = is_chameleon && json_flag(config.json, "swin_norm"),
                                 .activation = kind == LANGUAGE_GEMMA  ? ACTIVATION_TANH_GELU
                                               : kind == LANGUAGE_MIMI ? ACTIVATION_GELU
                                                                       : ACTIVATION_SILU};
    transformer->head_size = read_heads(config, &size, is_chameleon ? 32 : 0);
    transformer->rope_base = config_positive(
        config, "rope_theta", json_number(json_get(config.json, "rope_parameters"), "rope_theta", 10000));
    transformer->layer_count = agreed_size(config, "num_hidden_layers", weights_count(weights, "%s", layers), layers);
    transformer->layers = bind_layers(transformer, weights, layers, "", size, kind);
    if (kind != LANGUAGE_MIMI) transformer->final_norm = bind_norm(weights, size.width, size, kind, prefix, "norm", "");
    if (kind != LANGUAGE_BAGEL) return;
    transformer->inner_layers = bind_layers(transformer, weights, layers, BAGEL_EXPERT, size, kind);
    transformer->inner_final_norm = bind_norm(weights, size.width, size, kind, prefix, "norm", BAGEL_EXPERT);
}

RopeScaling rope_scaling_read(Config config) {
    const char *type = json_text(config.json, "rope_type", "default");
    if (strcmp(type, "default") == 0) return (RopeScaling){0};
    RopeScaling scaling = {.factor = config_positive(config, "factor", 0)};
    if (strcmp(type, "linear") == 0) return scaling;
    if (strcmp(type, "llama3") != 0) refuse(config.error, "%srope_type must be default, linear or llama3", config.name);
    scaling.context = config_positive(config, "original_max_position_embeddings", 0);
    scaling.low = config_positive(config, "low_freq_factor", 0);
    scaling.high = config_positive(config, "high_freq_factor", 0);
    return scaling;
}
