#include "workers/models/bagel/siglip.h"

#include <math.h>
#include <stdlib.h>

#include "proto/file.h"
#include "workers/layers/config.h"

#define PREFIX "vit_model.vision_model."
#define EMBEDDING PREFIX "embeddings.patch_embedding"
#define NORM_EPSILON 1e-6F

enum { RGB = 3, PUBLISHED_PATCH = 14, MAX_PATCH = 64 };

int siglip_patch(const Checkpoint *checkpoint) {
    const StoredTensor *stored = tensor_index_find(&checkpoint->index, EMBEDDING ".weight");
    if (!stored || stored->shape.rank < 2) return PUBLISHED_PATCH;
    int side = stored->shape.rank == 4 ? stored->shape.sizes[3] : (int)sqrt((double)stored->shape.sizes[1] / RGB);
    return max_int(1, min_int(side, MAX_PATCH));
}

static void bind_layer(TransformerLayer *layer, Weights *weights, int width, int hidden, int index) {
    OWNED_TEXT char *name = must_format(PREFIX "encoder.layers.%d", index);
    layer->attention_norm = weights_norm(weights, width, NORM_EPSILON, "%s.layer_norm1", name);
    layer->query = weights_linear(weights, width, width, "%s.self_attn.q_proj", name);
    layer->key = weights_linear(weights, width, width, "%s.self_attn.k_proj", name);
    layer->value = weights_linear(weights, width, width, "%s.self_attn.v_proj", name);
    layer->output = weights_linear(weights, width, width, "%s.self_attn.out_proj", name);
    layer->mlp_norm = weights_norm(weights, width, NORM_EPSILON, "%s.layer_norm2", name);
    layer->up = weights_linear(weights, hidden, width, "%s.mlp.fc1", name);
    layer->down = weights_linear(weights, width, hidden, "%s.mlp.fc2", name);
}

// The config's number of layers is one more than is stored, so only its heads are taken from it.
static int read_head_size(const Model *model, int width, Error *error) {
    OWNED_TEXT char *folder = folder_of(model->config_path), *path = path_from(folder, "vit_config.json");
    OWNED_TEXT char *name = must_format("%s: ", path);
    if (!file_exists(path)) refuse(error, "%s is missing; copy it from the published model", path);
    OWNED_JSON cJSON *json = json_read_object(path, MAX_CONFIG_BYTES, error);
    int heads = config_size((Config){json, name, error}, "num_attention_heads", 0);
    if (width % heads == 0) return width / heads;
    refuse(error, "%snum_attention_heads (%d) must divide the width (%d)", name, heads, width);
    return width;
}

void siglip_bind(Siglip *siglip, Weights *weights, const Model *model) {
    const StoredTensor *stored = tensor_index_find(&weights->checkpoint->index, EMBEDDING ".weight");
    int patch = siglip->patch = siglip_patch(weights->checkpoint);
    siglip->embeds_by_channel = stored && stored->shape.rank == 4;
    siglip->embedding = siglip->embeds_by_channel ? weights_filter(weights, ANY, RGB, patch, EMBEDDING)
                                                  : weights_linear(weights, ANY, RGB * patch * patch, EMBEDDING);
    int width = siglip->embedding.weight.rows,
        hidden = weights_size(weights, 0, PREFIX "encoder.layers.0.mlp.fc1.weight");
    int text_width = weights_size(weights, 1, "language_model.model.embed_tokens.weight");
    siglip->positions = table_bind(weights, ANY, width, PREFIX "embeddings.position_embedding.weight");
    siglip->backbone_positions = table_bind(weights, siglip->positions.rows.rows, text_width, BAGEL_VIT_POSITIONS);

    Transformer *transformer = &siglip->transformer;
    *transformer = (Transformer){.layer_count = weights_count(weights, PREFIX "encoder.layers"),
                                 .head_size = read_head_size(model, width, &weights->error),
                                 .activation = ACTIVATION_TANH_GELU};
    transformer->layers = must_alloc(sizeof(TransformerLayer) * transformer->layer_count);
    for (int i = 0; i < transformer->layer_count; i++) bind_layer(&transformer->layers[i], weights, width, hidden, i);
    transformer->final_norm = weights_norm(weights, width, NORM_EPSILON, PREFIX "post_layernorm");
    siglip->connector_first = weights_linear(weights, text_width, width, "connector.fc1");
    siglip->connector_second = weights_linear(weights, text_width, text_width, "connector.fc2");
}

static Tensor with_channels_last(Ops *ops, Tensor filter) {
    int count = filter.rows * filter.cols, area = filter.cols / RGB;
    int32_t *from = ops_host_alloc(ops, (size_t)count, sizeof(int32_t));
    for (int i = 0; from && i < count; i++) from[i] = i - i % filter.cols + i % RGB * area + i % filter.cols / RGB;
    OWNED Tensor order = tensor_indices(ops, from, count);
    free(from);
    Tensor weight = tensor_new(ops, filter.rows, filter.cols);
    op_gather(ops, tensor_reshape(weight, count, 1), tensor_reshape(filter, count, 1), order);
    return weight;
}

Tensor siglip_see(const Siglip *siglip, Attempt *attempt, FeatureMap pixels, int number) {
    Ops *ops = attempt->ops;
    PatchGrid grid = {pixels.height / siglip->patch, pixels.width / siglip->patch};
    Tensor stored = siglip->embedding.weight;
    OWNED Tensor weight = siglip->embeds_by_channel ? with_channels_last(ops, stored) : stored;
    OWNED Tensor patches = grid_cut(ops, pixels, siglip->patch), x = tensor_new(ops, patches.rows, weight.rows);
    table_crop(ops, x, siglip->positions, grid);
    op_linear(ops, x, patches, &(Linear){weight, siglip->embedding.bias}, (Epilogue){.residual = x});
    OWNED Tensor out = transformer_run(ops, &siglip->transformer, x, &(Sequence){.rows = x.rows, .outputs = x.rows}, 1);
    attempt_trace_matrix(attempt, "vit_out", number, out);

    OWNED Tensor hidden =
        linear_apply(ops, out, &siglip->connector_first, (Epilogue){.activation = ACTIVATION_TANH_GELU});
    Tensor rows = tensor_new(ops, hidden.rows, hidden.cols);
    table_crop(ops, rows, siglip->backbone_positions, grid);
    op_linear(ops, rows, hidden, &siglip->connector_second, (Epilogue){.residual = rows});
    attempt_trace_matrix(attempt, "vit_embeds", number, rows);
    return rows;
}
