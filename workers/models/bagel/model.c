// BAGEL: Deng et al., "Emerging Properties in Unified Multimodal Pretraining" (2025).
//
// The backbone is a Mixture of Transformers (MoT): two sets of Qwen2 layers, with one attention over one KV cache. The
// understanding expert takes text and SigLIP's patches, and is an ordinary language model. The generation expert takes
// the tokens of FLUX's VAE, and predicts the velocity of a rectified flow from noise at time 1 to a picture at time 0.
//
// A picture enters as a *block*: its rows between two marker tokens. A block's rows attend to each other and to the
// whole cache, and all take one position. The markers always belong to the understanding expert.
#include "workers/models/bagel/model.h"

#include <math.h>

Tensor bagel_connect(Ops *ops, const Connector *connector, Tensor outputs, PatchGrid grid) {
    OWNED Tensor hidden = linear_apply(ops, outputs, &connector->first, (Epilogue){.activation = ACTIVATION_TANH_GELU});
    Tensor rows = tensor_new(ops, hidden.rows, hidden.cols); // [patches, width]
    table_crop(ops, rows, connector->positions, grid);
    op_linear(ops, rows, hidden, &connector->second, (Epilogue){.residual = rows});
    return rows;
}

static void shift_latent(Ops *ops, Tensor latent, float sign) {
    float shifts[LATENT_CHANNELS];
    for (int i = 0; i < LATENT_CHANNELS; i++) shifts[i] = LATENT_SHIFT;
    OWNED Tensor row = tensor_upload(ops, shifts, DTYPE_F32, 1, LATENT_CHANNELS);
    op_axpy(ops, latent, latent, row, sign);
}

Tensor bagel_sample_latent(Ops *ops, Tensor moments, Tensor noise) {
    Tensor latent = tensor_new(ops, noise.rows, LATENT_CHANNELS); // [height * width, LATENT_CHANNELS]
    op_sample_gaussian(ops, latent, moments, noise);
    shift_latent(ops, latent, -1);
    op_scale(ops, latent, latent, LATENT_SCALE);
    return latent;
}

void bagel_unscale_latent(Ops *ops, Tensor latent) {
    op_scale(ops, latent, latent, 1 / LATENT_SCALE);
    shift_latent(ops, latent, 1);
}

static Tensor between_markers(Tensor block) {
    return tensor_rows(block, 1, block.rows - MARKERS);
}

// The caller fills in the rows between the markers.
static Tensor new_block(Ops *ops, const Mot *mot, int rows) {
    Tensor block = tensor_new(ops, MARKERS + rows, mot->understanding->embeddings.cols);
    OWNED Tensor markers = tensor_indices(ops, mot->markers, MARKERS);
    op_gather(ops, tensor_ends(block), mot->understanding->embeddings, markers);
    return block;
}

Tensor bagel_embed_patches(Ops *ops, const Mot *mot, Tensor rows) {
    Tensor block = new_block(ops, mot, rows.rows);
    op_copy(ops, between_markers(block), rows);
    return block;
}

static Tensor embed_time(Ops *ops, const Mot *mot, double time) {
    float sinusoids[2 * TIME_FREQUENCIES];
    for (int i = 0; i < TIME_FREQUENCIES; i++) {
        double angle = time * pow(10000, -(double)i / TIME_FREQUENCIES);
        sinusoids[i] = (float)cos(angle);
        sinusoids[TIME_FREQUENCIES + i] = (float)sin(angle);
    }
    OWNED Tensor row = tensor_upload(ops, sinusoids, DTYPE_F32, 1, COUNT_OF(sinusoids));
    OWNED Tensor hidden =
        linear_apply(ops, row, &mot->time_first, (Epilogue){.activation = ACTIVATION_SILU}); // [1, width]
    return linear_apply(ops, hidden, &mot->time_second, (Epilogue){0});
}

Tensor bagel_embed_latent(Ops *ops, const Mot *mot, FeatureMap tokens, double time) {
    Tensor block = new_block(ops, mot, tokens.values.rows), rows = between_markers(block);
    OWNED Tensor time_row = embed_time(ops, mot, time);
    table_crop(ops, rows, mot->latent_positions, (PatchGrid){tokens.height, tokens.width});
    op_add(ops, rows, rows, time_row, ACTIVATION_NONE);
    op_linear(ops, rows, tokens.values, &mot->from_latent, (Epilogue){.residual = rows});
    return block;
}

typedef struct {
    Tensor x, normed;         // [rows, width]; x is the residual stream
    Tensor rope;              // [rows, head_size]
    Tensor queries, attended; // [rows, heads * head_size]
    Tensor kv;                // [rows, 2 * kv_heads * head_size]: keys, then values
    Tensor hidden;            // [rows, hidden]
} Buffers;

// Views of the rows that one expert takes.
static Buffers route(const Buffers *all, Tensor (*rows_of)(Tensor)) {
    return (Buffers){rows_of(all->x),        rows_of(all->normed), rows_of(all->rope),  rows_of(all->queries),
                     rows_of(all->attended), rows_of(all->kv),     rows_of(all->hidden)};
}

static void mot_layer(Ops *ops, const Mot *mot, int index, const Buffers *all, const BatchEntry *entry) {
    const Transformer *generation = &mot->generation;
    const TransformerLayer *layers[] = {&generation->layers[index], &mot->understanding->transformer.layers[index]};
    const Buffers routed[] = {route(all, between_markers), route(all, tensor_ends)};
    int head_size = generation->head_size, kv_width = transformer_kv_width(generation);

    // The last layer needs every row's keys and values, but the rest only for the wanted rows, which are no markers.
    int querying_experts = COUNT_OF(layers);
    Tensor queries = all->queries, attended = all->attended;
    if (index == generation->layer_count - 1) {
        querying_experts = entry->outputs > 0 ? 1 : 0;
        queries = tensor_rows(queries, 1, entry->outputs);
        attended = tensor_rows(attended, 1, entry->outputs);
    }

    // Norm, QKV, QK-norm and RoPE, with each expert's own weights.
    for (int expert = 0; expert < COUNT_OF(layers); expert++) {
        const TransformerLayer *layer = layers[expert];
        const Buffers *rows = &routed[expert];
        Tensor keys = tensor_cols(rows->kv, 0, kv_width), values = tensor_cols(rows->kv, kv_width, kv_width);
        Projection kvq[] = {{keys, &layer->key}, {values, &layer->value}, {rows->queries, &layer->query}};
        op_norm_project(ops, rows->x, (PreNorm){&layer->attention_norm, rows->normed}, kvq,
                        expert < querying_experts ? 3 : 2);
        op_norm(ops, keys, keys, &layer->key_norm, (Modulation){0});
        op_rope(ops, keys, rows->rope, generation->rope.pairs);
        if (expert >= querying_experts) continue;
        op_norm(ops, rows->queries, rows->queries, &layer->query_norm, (Modulation){0});
        op_rope(ops, rows->queries, rows->rope, generation->rope.pairs);
    }

    // One attention for both experts, which also adds to the KV cache.
    PagedSequence sequence = {entry->pages, entry->cached, entry->rows, queries.rows, .causal = false};
    if (entry->pages)
        op_paged_attention(ops, attended, queries, all->kv, &sequence, 1,
                           (PagedOptions){index, .head_size = head_size});
    else
        op_attention(ops, attended, queries, tensor_cols(all->kv, 0, kv_width),
                     tensor_cols(all->kv, kv_width, kv_width), (AttentionOptions){.head_size = head_size});

    // The attention's residual, and then norm, SwiGLU and residual, again with each expert's own weights.
    for (int expert = 0; expert < querying_experts; expert++) {
        const TransformerLayer *layer = layers[expert];
        const Buffers *rows = &routed[expert];
        op_linear(ops, rows->x, rows->attended, &layer->output, (Epilogue){.residual = rows->x});
        op_norm_linear(ops, rows->hidden, rows->x, (PreNorm){&layer->mlp_norm, rows->normed}, &layer->up,
                       (Epilogue){ACTIVATION_SILU, .gate = &layer->gate});
        op_linear(ops, rows->x, rows->hidden, &layer->down, (Epilogue){.residual = rows->x});
    }
}

Tensor bagel_mot_forward(Ops *ops, const Mot *mot, Tensor block, const BatchEntry *entry) {
    const Transformer *generation = &mot->generation;
    DType gemm_input = ops_gemm_input_type(ops);
    OWNED Tensor normed = tensor_new_typed(ops, gemm_input, block.rows, block.cols);
    OWNED Tensor rope = transformer_rope_table(ops, generation, entry, 1);
    OWNED Tensor queries = tensor_new(ops, block.rows, generation->layers->query.weight.rows);
    OWNED Tensor attended = tensor_new_typed(ops, gemm_input, block.rows, queries.cols);
    OWNED Tensor kv = tensor_new(ops, block.rows, 2 * transformer_kv_width(generation));
    OWNED Tensor hidden = tensor_new_typed(ops, gemm_input, block.rows, generation->layers->up.weight.rows);
    Buffers buffers = {block, normed, rope, queries, attended, kv, hidden};
    for (int layer = 0; layer < generation->layer_count; layer++) mot_layer(ops, mot, layer, &buffers, entry);
    return entry->outputs > 0 ? between_markers(block) : (Tensor){0};
}

Tensor bagel_velocity(Ops *ops, const Mot *mot, Tensor features) {
    op_norm(ops, features, features, &mot->generation.final_norm, (Modulation){0});
    return linear_apply(ops, features, &mot->to_latent, (Epilogue){0});
}

// x = from + scale * (x - from). guidance_mix may fuse the last two operations, which would round differently.
static void extrapolate(Ops *ops, Tensor x, Tensor from, float scale) {
    op_axpy(ops, x, x, from, -1);
    op_scale(ops, x, x, scale);
    op_add(ops, x, x, from, ACTIVATION_NONE);
}

// CFG away from the branch without text, and then from the one without pictures. Renormalisation keeps the result from
// being longer than the full branch's velocity.
Tensor bagel_guide(Ops *ops, const Tensor *velocities, int count, FlowGuidance guidance) {
    Tensor full = velocities[BRANCH_FULL], guided = tensor_copy(ops, full);
    if (count == 1) return guided;
    extrapolate(ops, guided, velocities[BRANCH_NO_TEXT], guidance.text_scale);
    if (guidance.renorm == RENORM_TEXT_CHANNEL) op_clip_norm(ops, guided, full, true, guidance.renorm_min);
    if (count > BRANCH_NO_IMAGE) extrapolate(ops, guided, velocities[BRANCH_NO_IMAGE], guidance.image_scale);
    if (guidance.renorm != RENORM_TEXT_CHANNEL)
        op_clip_norm(ops, guided, full, guidance.renorm == RENORM_CHANNEL, guidance.renorm_min);
    return guided;
}
