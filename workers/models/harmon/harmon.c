// What Harmon's stages share.
#include "workers/models/harmon/harmon.h"

#include <math.h>

HarmonSizes harmon_sizes(Weights *weights) {
    int native = weights_size(weights, 1, "mar.diffusion_pos_embed_learned");
    HarmonSizes sizes = {
        .channels = weights_size(weights, 1, "mar.diffloss.net.input_proj.weight"),
        .width = weights_size(weights, 1, "proj_in.0.weight"),
        .text_width = weights_size(weights, 0, "proj_in.2.weight"),
        .native_side = (int)sqrt(native),
    };
    sizes.buffer_rows = max_int(1, weights_size(weights, 1, "mar.encoder_pos_embed_learned") - native);
    // Bound first, so that a fault in them is not blamed on the tensors that they size.
    size_t bytes = weights->bytes, parameters = weights->parameters;
    weights_table(weights, ANY, ANY, "mar.diffloss.net.input_proj");
    weights_table(weights, ANY, ANY, "proj_in.0");
    weights_table(weights, ANY, ANY, "proj_in.2");
    weights_tensor(weights, SHAPE(1, sizes.native_side * sizes.native_side, sizes.width),
                   "mar.diffusion_pos_embed_learned");
    weights_tensor(weights, SHAPE(1, sizes.buffer_rows + native, sizes.width), "mar.encoder_pos_embed_learned");
    weights->bytes = bytes;
    weights->parameters = parameters;
    return sizes;
}

Grid harmon_grid(int height, int width) {
    return (Grid){height / HARMON_PATCH, width / HARMON_PATCH, height / HARMON_PATCH * (width / HARMON_PATCH)};
}

Grid harmon_imagine_grid(const Attempt *attempt) {
    return harmon_grid(json_int(attempt->job, "height", 0), json_int(attempt->job, "width", 0));
}

int harmon_branches(const Attempt *attempt) {
    return json_number(attempt->job, "cfg", 1) == 1 ? 1 : 2;
}

static void bind_block(TransformerLayer *layer, Weights *weights, int width, const char *name) {
    Linear qkv = weights_linear(weights, 3 * width, width, "%s.attn.qkv", name);
    layer->attention_norm = weights_norm(weights, width, HARMON_NORM_EPSILON, "%s.norm1", name);
    layer->query = linear_outputs(&qkv, 0, width);
    layer->key = linear_outputs(&qkv, width, width);
    layer->value = linear_outputs(&qkv, 2 * width, width);
    layer->output = weights_linear(weights, width, width, "%s.attn.proj", name);
    layer->mlp_norm = weights_norm(weights, width, HARMON_NORM_EPSILON, "%s.norm2", name);
    layer->up = weights_linear(weights, 4 * width, width, "%s.mlp.fc1", name);
    layer->down = weights_linear(weights, width, 4 * width, "%s.mlp.fc2", name);
}

void mar_bind(MarHalf *mar, Weights *weights, HarmonSizes sizes, const char *half) {
    int heads = sizes.width % 3 == 0 ? 12 : 16; // upstream's code fixes these, and no file records them
    if (sizes.width % heads != 0)
        refuse(&weights->error, "tensor proj_in.0.weight gives the MAR a width of %d, which does not make %d heads",
               sizes.width, heads);
    Transformer *transformer = &mar->transformer;
    *transformer = (Transformer){.head_size = sizes.width / heads, .activation = ACTIVATION_GELU};
    transformer->layer_count = weights_count(weights, "mar.%s_blocks", half);
    transformer->layers = must_alloc(sizeof(TransformerLayer) * transformer->layer_count);
    for (int i = 0; i < transformer->layer_count; i++) {
        OWNED_TEXT char *name = must_format("mar.%s_blocks.%d", half, i);
        bind_block(&transformer->layers[i], weights, sizes.width, name);
    }
    transformer->final_norm = weights_norm(weights, sizes.width, HARMON_NORM_EPSILON, "mar.%s_norm", half);
    int rows = sizes.buffer_rows + sizes.native_side * sizes.native_side;
    mar->position_table = weights_tensor(weights, SHAPE(1, rows, sizes.width), "mar.%s_pos_embed_learned", half);
}

Tensor mar_positions(Ops *ops, const MarHalf *mar, HarmonSizes sizes, Grid grid) {
    int buffer = sizes.buffer_rows, side = sizes.native_side;
    Tensor positions = tensor_new(ops, buffer + grid.count, sizes.width);
    op_copy(ops, tensor_rows(positions, 0, buffer), tensor_rows(mar->position_table, 0, buffer));
    op_resample(ops, tensor_rows(positions, buffer, grid.count), tensor_rows(mar->position_table, buffer, side * side),
                side, grid.rows, grid.cols);
    return positions;
}

Projector projector_bind(Weights *weights, int outputs, int inputs, const char *name) {
    Projector projector = {.first = weights_linear(weights, ANY, inputs, "%s.0", name)};
    projector.second = weights_linear(weights, outputs, projector.first.weight.rows, "%s.2", name);
    return projector;
}

Tensor projector_apply(Ops *ops, const Projector *projector, Tensor x, Tensor residual) {
    OWNED Tensor hidden = linear_apply(ops, x, &projector->first, (Epilogue){.activation = ACTIVATION_SILU});
    return linear_apply(ops, hidden, &projector->second, (Epilogue){.residual = residual});
}

Tensor rotate_rows(Ops *ops, Tensor x, int count) {
    Tensor rotated = tensor_new(ops, x.rows, x.cols);
    op_copy(ops, tensor_rows(rotated, 0, x.rows - count), tensor_rows(x, count, x.rows - count));
    op_copy(ops, tensor_rows(rotated, x.rows - count, count), tensor_rows(x, 0, count));
    return rotated;
}

void harmon_trace_round(Attempt *attempt, const char *name, int round, Tensor tensor) {
    if (round < HARMON_TRACED_ROUNDS) attempt_trace_matrix(attempt, name, round, tensor);
}
