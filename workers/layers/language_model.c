#include "workers/layers/language_model.h"

#include <string.h>

#include "workers/formats/weights/fp8.h"

enum { QWEN2_CONTEXT = 32768 };

#define TIE_KEY "tie_word_embeddings"

Architecture llama_architecture(Config config) {
    const char *type = json_text(config.json, "model_type", "qwen2");
    if (strcmp(type, "qwen2") != 0 && strcmp(type, "llama") != 0)
        refuse(config.error, "%smodel_type is %.60s, and only llama and qwen2 are supported", config.name, type);
    return (Architecture){.has_qkv_bias = strcmp(type, "llama") != 0};
}

void language_model_allow_rescaling(Weights *weights, const LanguageModel *model) {
    calibration_set_experts(
        weights, &(Expert){model->transformer, model->embeddings, .input_projection = model->input_projection}, 1);
}

LanguageModel language_model_bind_body(Weights *weights, const char *prefix, Config config, Architecture architecture) {
    const cJSON *quantization = json_get(config.json, "quantization_config");
    if (cJSON_IsObject(quantization) && !json_get(config.json, "quantization") && !fp8_is_described(quantization))
        refuse(config.error,
               "%squantization_config (%.60s) is not supported; use the unquantised model, or its fp8 or MLX version",
               config.name, json_text(quantization, "format", json_text(quantization, "quant_method", "unnamed")));
    OWNED_TEXT char *embeddings = must_format("%sembed_tokens.weight", prefix);
    LanguageModel model = {.embeddings = weights_table(weights, ANY, ANY, "%sembed_tokens", prefix)};
    model.context = config_size(config, "max_position_embeddings", QWEN2_CONTEXT);
    // Fine-tuning resizes vocabularies, so the config's vocab_size is not checked. The tokenizer must fit the table.
    int width = agreed_size(config, "hidden_size", model.embeddings.cols, embeddings);
    model.transformer = language_layers_bind(weights, prefix, config, width, architecture);
    language_model_allow_rescaling(weights, &model);
    return model;
}

// A fine-tune with embeddings of its own and no head has tied the two, whatever its base holds. If it has resized
// them, the config must say so, as it may have left out a head that it did not train.
static Linear bind_head(Weights *weights, const char *prefix, const char *body, Tensor table, bool is_tied) {
    OWNED_TEXT char *head = must_format("%slm_head.weight", prefix);
    OWNED_TEXT char *embeddings = must_format("%sembed_tokens.weight", body);
    bool is_superseded = weights_inherits(weights, head) && !weights_inherits(weights, embeddings);
    if (is_superseded && !is_tied && weights_size(weights, 0, head) != table.rows)
        refuse(&weights->error,
               "%s has %d rows in %s, and would borrow a %s of %d; save the resized head too, or set "
               "tie_word_embeddings in its config if the two were tied",
               weights->files->path, table.rows, embeddings, head, weights_size(weights, 0, head));
    if (is_superseded || !weights_has(weights, "%s", head)) return weights_tied(weights, embeddings);
    return weights_linear_maybe_biased(weights, table.rows, table.cols, "%slm_head", prefix);
}

LanguageModel language_model_bind(Weights *weights, const char *prefix, Config config, Architecture architecture) {
    OWNED_TEXT char *body = must_format("%smodel.", prefix);
    LanguageModel model = language_model_bind_body(weights, body, config, architecture);
    model.head = bind_head(weights, prefix, body, model.embeddings, json_flag(config.json, TIE_KEY));
    return model;
}

LanguageModel language_model_bind_text_model(Weights *weights, Config config) {
    static const char BODY[] = "model.text_model.";
    Config text = config_section(weights, config, "text_config");
    if (!cJSON_IsObject(text.json))
        refuse(config.error, "%s has no text_config; copy it from the published model", config.path);
    // The tensors settle the other sizes.
    text = config_with_defaults(
        weights, text, "{\"model_type\": \"llama\", \"num_attention_heads\": 32, \"max_position_embeddings\": 2048}");
    LanguageModel model = language_model_bind_body(weights, BODY, text, llama_architecture(text));
    model.head = bind_head(weights, "", BODY, model.embeddings,
                           json_flag(config.json, TIE_KEY) || json_flag(text.json, TIE_KEY));
    language_model_check_tying(weights, config);
    return model;
}

void language_model_check_tying(Weights *weights, Config config) {
    if (cJSON_IsFalse(json_get(config.json, TIE_KEY)) && !json_flag(json_get(config.json, "text_config"), TIE_KEY) &&
        !weights_has(weights, "lm_head.weight"))
        refuse(config.error,
               "%s%s is false, but there is no tensor lm_head.weight; use the config that came with the weights",
               config.name, TIE_KEY);
}
