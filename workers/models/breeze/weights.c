// Binds the text encoder, the backbone and the depth decoder.
#include <math.h>
#include <string.h>

#include "workers/formats/tokenizer/vocabulary.h"
#include "workers/layers/binding/rope_config.h"
#include "workers/models/breeze/model.h"

static const Architecture QWEN3 = {.qk_norm = QK_NORM_SHARED};
static const Architecture T5GEMMA = {NORM_RMS_FROM_ONE, SANDWICH_NORM, QK_NORM_SHARED, MLP_GEGLU,
                                     .attention = ATTENTION_BIDIRECTIONAL};

BreezeSizes breeze_sizes(Weights *weights, const Model *model) {
    static const char *const required[][2] = {{"backbone_model_type", "qwen3"}, {"text_encoder_proj_type", "linear"}};
    Config config = model_config(weights, model);
    for (int i = 0; i < COUNT_OF(required); i++)
        if (!json_text_is(config.json, required[i][0], required[i][1]))
            refuse(config.error, "%s%s must be %s", config.name, required[i][0], required[i][1]);
    if (!json_flag(config.json, "tie_codebooks_embeddings"))
        refuse(config.error, "%stie_codebooks_embeddings must be true", config.name);
    BreezeSizes sizes = {.width = weights_size(weights, 0, TEXT_PROJECTION ".weight")};
    agreed_size(config, "audio_embed_size", sizes.width, TEXT_PROJECTION);
    sizes.codebooks = agreed_size(config, "num_codebooks", weights_size(weights, 0, DEPTH_HEADS) + 1, DEPTH_HEADS);
    sizes.vocabulary = agreed_size(config, "vocab_size", weights_size(weights, 2, DEPTH_HEADS), DEPTH_HEADS);
    sizes.codebook_size = config_size(config_section(weights, config, "codec_config"), "codebook_size", 0);
    if (sizes.codebooks > MAX_CODEBOOKS || sizes.codebook_size > sizes.vocabulary) {
        refuse(config.error, "%snum_codebooks may be at most %d, and codec_config.codebook_size at most vocab_size",
               config.name, MAX_CODEBOOKS);
        sizes.codebooks = 2;
    }
    return sizes;
}

static void read_layer_types(TextEncoder *encoder, Weights *weights, Config config) {
    static const char *const names[LAYER_TYPES] = {"sliding_attention", "full_attention"};
    encoder->layer_types = weights_alloc(weights, encoder->transformer.layer_count, sizeof(LayerType));
    for (int i = 0; i < encoder->transformer.layer_count; i++) {
        const char *name = cJSON_GetStringValue(cJSON_GetArrayItem(json_get(config.json, "layer_types"), i));
        LayerType type = name && strcmp(name, names[LAYER_FULL]) == 0 ? LAYER_FULL : LAYER_SLIDING;
        if (!name || strcmp(name, names[type]) != 0)
            refuse(config.error, "%slayer_types must say sliding_attention or full_attention for each layer",
                   config.name);
        encoder->layer_types[i] = type;
        encoder->ropes[type] =
            type == LAYER_FULL ? rope_config_read(config, names[type], 1e6) : rope_config_read_local(config);
    }
}

static TextEncoder bind_text_encoder(Weights *weights, const Model *model) {
    Config config = config_section(weights, model_config(weights, model), "text_encoder_config");
    TextEncoder encoder = {.embeddings = weights_table(weights, ANY, ANY, "text_encoder.embed_tokens")};
    int width = encoder.embeddings.cols;
    encoder.end_of_image = weights_tensor(weights, SHAPE(width), "text_encoder.embed_tokens.eoi_embedding");
    encoder.end_of_image_id = json_int(config.json, "eoi_token_index", 256000);
    encoder.window = config_size(config, "sliding_window", 0);
    encoder.transformer = language_layers_bind(weights, "text_encoder.", config, width, T5GEMMA);
    encoder.transformer.score_scale = (float)(1 / sqrt(config_positive(config, "query_pre_attn_scalar", 0)));
    read_layer_types(&encoder, weights, config);
    encoder.projection = weights_matrix(weights, ANY, width, TEXT_PROJECTION);
    return encoder;
}

static void bind_prompt_encoder(void *self, Weights *weights, const Model *model) {
    PromptEncoder *encoder = self;
    breeze_sizes(weights, model); // a config of another kind is named before any tensor that does not fit
    encoder->audio_id = json_int(model->config, "audio_token_id", -1);
    encoder->audio_eos_id = json_int(model->config, "audio_eos_token_id", -1);
    encoder->text = bind_text_encoder(weights, model);
    vocabulary_exists(model->tokenizer_folder, &weights->error);
    BREEZE_CODEC_ENCODER.bind(&encoder->codec, weights, model);
}

static bool load_prompt_encoder(void *self, const Model *model, Error *error) {
    PromptEncoder *encoder = self;
    const char *folder = model->tokenizer_folder;
    encoder->tokenizer = tokenizer_open_to_encode(folder, error);
    if (!encoder->tokenizer || !tokenizer_fits(encoder->tokenizer, folder, encoder->text.embeddings.rows, error))
        return false;
    encoder->bos_id = tokenizer_added_id(encoder->tokenizer, "<bos>");
    if (encoder->bos_id < 0) return refuse(error, "the tokenizer in %s lacks the added token <bos>", folder);
    for (char tag[] = "[S0]"; tag[2] <= '9'; tag[2]++) // speakers' tags are for users to type
        tokenizer_set_control(encoder->tokenizer, tag, false);
    return BREEZE_CODEC_ENCODER.load(&encoder->codec, model, error);
}

static void release_prompt_encoder(void *self) {
    PromptEncoder *encoder = self;
    tokenizer_close(&encoder->tokenizer);
    BREEZE_CODEC_ENCODER.release(&encoder->codec);
}

const Component BREEZE_PROMPT_ENCODER = {ROLE_VISION, sizeof(PromptEncoder), .bind = bind_prompt_encoder,
                                         .load = load_prompt_encoder, .release = release_prompt_encoder};

static Tensor bind_code_embeddings(Weights *weights, BreezeSizes sizes) {
    return weights_table(weights, sizes.codebooks * sizes.vocabulary, sizes.width, "depth_decoder.model.embed_tokens");
}

static void bind_backbone(void *self, Weights *weights, const Model *model) {
    Backbone *backbone = self;
    BreezeSizes sizes = backbone->sizes = breeze_sizes(weights, model);
    Config config = config_section(weights, model_config(weights, model), "backbone_config");
    backbone->language.embeddings = bind_code_embeddings(weights, sizes);
    backbone->language.transformer = language_layers_bind(weights, "backbone_model.", config, sizes.width, QWEN3);
    backbone->language.head = weights_matrix(weights, sizes.vocabulary + 1, sizes.width, "lm_head");
    language_model_allow_rescaling(weights, &backbone->language);
    backbone->eos_code = json_int(model->config, "codebook_eos_token_id", 0);
    if (backbone->eos_code < 0 || backbone->eos_code >= sizes.vocabulary)
        refuse(&weights->error, "%s: codebook_eos_token_id must be below vocab_size", model->config_path);
    static const char *const unread[] = {"embed_text_tokens.", "codec_model.", "backbone_model.embed_tokens."};
    for (int i = 0; i < COUNT_OF(unread); i++) weights_ignore_all(weights, unread[i]);
}

const Component BREEZE_BACKBONE = {ROLE_TEXT, sizeof(Backbone), .is_memory_bound = true, .prefers_gemv = true,
                                   .bind = bind_backbone};

static void bind_depth_decoder(void *self, Weights *weights, const Model *model) {
    DepthDecoder *decoder = self;
    LanguageModel *language = &decoder->language;
    BreezeSizes sizes = decoder->sizes = breeze_sizes(weights, model);
    Config config = config_section(weights, model_config(weights, model), "depth_decoder_config");
    decoder->ops = weights->ops;
    language->embeddings = bind_code_embeddings(weights, sizes);
    language->input_projection =
        weights_matrix(weights, ANY, sizes.width, "depth_decoder.model.inputs_embeds_projector");
    int width = language->input_projection.weight.rows;
    language->transformer = language_layers_bind(weights, "depth_decoder.model.", config, width, (Architecture){0});
    language_model_allow_rescaling(weights, language);
    decoder->stored_heads = weights_tensor(weights, SHAPE(sizes.codebooks - 1, width, sizes.vocabulary), DEPTH_HEADS);
    weights_mark_rearranged(weights, decoder->stored_heads);
}

// Unlike every other matrix, the heads are stored with a row for each input.
static bool load_heads(void *self, const Model *model, Error *error) {
    (void)model;
    DepthDecoder *decoder = self;
    for (int k = 1, width = decoder->language.input_projection.weight.rows; k < decoder->sizes.codebooks; k++)
        decoder->heads[k].weight =
            tensor_transposed(decoder->ops, tensor_rows(decoder->stored_heads, (k - 1) * width, width));
    return ops_finish(decoder->ops, error);
}

static void release_heads(void *self) {
    for (int k = 0; k < MAX_CODEBOOKS; k++) tensor_free(&((DepthDecoder *)self)->heads[k].weight);
}

const Component BREEZE_DEPTH_DECODER = {
    .role = ROLE_HEAD,
    .self_size = sizeof(DepthDecoder),
    .is_memory_bound = true,
    .prefers_gemv = true,
    .precision_field = "depth_precision",
    .bind = bind_depth_decoder,
    .load = load_heads,
    .release = release_heads,
};
