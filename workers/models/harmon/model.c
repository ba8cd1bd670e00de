// Harmon: Wu et al., "Harmonizing Visual Representations for Unified Multimodal Understanding and Generation" (2025).
// It builds on MAR: Li et al., "Autoregressive Image Generation without Vector Quantization" (2024).
//
// A picture is a grid of continuous VAE latents, its tokens. A Qwen2.5 language model sits between the encoder and the
// decoder of a masked autoencoder. The encoder sees the known tokens, and the language model reads that encoding after
// a prompt. The decoder, with a mask token at every other position, gives a vector z for each token to be sampled. A
// small MLP, the diffusion head, then denoises that token, conditioned on z through adaLN.
#include <math.h>
#include <stdlib.h>

#include "workers/models/harmon/harmon.h"

Tensor mar_positions(Ops *ops, Tensor table, MarSizes sizes, PatchGrid grid) {
    int side = sizes.native_side, buffer = table.rows - side * side;
    Tensor positions = tensor_new(ops, buffer + grid_count(grid), sizes.width);
    op_copy(ops, tensor_rows(positions, 0, buffer), tensor_rows(table, 0, buffer));
    op_resample(ops, tensor_rows(positions, buffer, grid_count(grid)), tensor_rows(table, buffer, side * side), side,
                grid.rows, grid.cols);
    return positions;
}

static Tensor project(Ops *ops, const MarProjector *projector, Tensor x, Tensor residual) {
    OWNED Tensor hidden = linear_apply(ops, x, &projector->up, (Epilogue){.activation = ACTIVATION_SILU});
    return linear_apply(ops, hidden, &projector->down, (Epilogue){.residual = residual});
}

// A copy with the first `count` rows moved to the end. The buffer rows are first in the MAR, and last in the language
// model, whose attention is causal.
static Tensor rotate_rows(Ops *ops, Tensor x, int count) {
    Tensor rotated = tensor_new(ops, x.rows, x.cols);
    op_copy(ops, tensor_rows(rotated, 0, x.rows - count), tensor_rows(x, count, x.rows - count));
    op_copy(ops, tensor_rows(rotated, x.rows - count, count), tensor_rows(x, 0, count));
    return rotated;
}

Tensor mar_encode(Ops *ops, const MarEncoder *encoder, Tensor positions, Tensor tokens, Tensor known) {
    int buffer = encoder->sizes.buffer_rows;
    OWNED Tensor x = tensor_new(ops, buffer + tokens.rows, positions.cols); // [buffer rows + tokens, width]
    op_add(ops, tensor_rows(x, 0, buffer), tensor_rows(positions, 0, buffer), encoder->buffer_token, ACTIVATION_NONE);
    Tensor token_rows = tensor_rows(x, buffer, tokens.rows);
    Tensor token_positions = tensor_rows(positions, buffer, positions.rows - buffer);
    if (tensor_present(known)) {
        op_gather(ops, token_rows, token_positions, known);
        token_positions = token_rows;
    }
    op_linear(ops, token_rows, tokens, &encoder->embedding, (Epilogue){.residual = token_positions});
    op_norm(ops, x, x, &encoder->input_norm, (Modulation){0});
    return transformer_encode(ops, &encoder->transformer, x);
}

Tensor mar_project_to_text(Ops *ops, const MarEncoder *encoder, Tensor encoding) {
    OWNED Tensor projected = project(ops, &encoder->to_text, encoding, (Tensor){0});
    return rotate_rows(ops, projected, encoder->sizes.buffer_rows);
}

Tensor mar_decode(Ops *ops, const MarDecoder *decoder, MarDecoderInput input, Tensor *fused) {
    int buffer = decoder->sizes.buffer_rows, width = decoder->sizes.width, rows = input.positions.rows;
    int encoded = input.encoding.rows, branches = input.llm_out.rows / encoded;
    OWNED Tensor x = tensor_new(ops, branches * rows, width); // [branches * (buffer rows + grid), width]
    for (int branch = 0; branch < branches; branch++) {
        OWNED Tensor output = rotate_rows(ops, tensor_rows(input.llm_out, branch * encoded, encoded), input.known.rows);
        OWNED Tensor sum = project(ops, &decoder->from_text, output, input.encoding); // [buffer rows + known, width]
        if (fused && branch == 0) *fused = tensor_copy(ops, sum);
        OWNED Tensor embedded = linear_apply(ops, sum, &decoder->embedding, (Epilogue){0});
        Tensor sequence = tensor_rows(x, branch * rows, rows), grid = tensor_rows(sequence, buffer, rows - buffer);
        op_copy(ops, tensor_rows(sequence, 0, buffer), tensor_rows(embedded, 0, buffer));
        op_copy(ops, grid, decoder->mask_token);
        op_scatter(ops, grid, tensor_rows(embedded, buffer, input.known.rows), input.known);
        op_add(ops, sequence, sequence, input.positions, ACTIVATION_NONE);
    }

    // The branches share one pass, whose last layer computes only the rows of the tokens to be sampled.
    BatchEntry entry = {.rows = rows, .outputs = input.sampled.rows, .output_rows = input.sampled_rows};
    Tensor z = transformer_forward(ops, &decoder->transformer, x, (BatchEntry[]){entry, entry}, branches);
    OWNED Tensor positions = tensor_new(ops, input.sampled.rows, width); // [sampled, width]
    op_gather(ops, positions, input.output_positions, input.sampled);
    for (int branch = 0; branch < branches; branch++) {
        Tensor branch_z = tensor_rows(z, branch * positions.rows, positions.rows);
        op_add(ops, branch_z, branch_z, positions, ACTIVATION_NONE);
    }
    return z;
}

Tensor mar_embed_times(Ops *ops, const DiffusionHead *head, const DdpmSchedule *schedule) {
    float(*sinusoids)[2 * HARMON_TIME_FREQUENCIES] = ops_host_alloc(ops, (size_t)schedule->count, sizeof *sinusoids);
    for (int i = 0; sinusoids && i < schedule->count; i++)
        for (int j = 0; j < HARMON_TIME_FREQUENCIES; j++) {
            double angle = schedule->timesteps[i] * exp(-log(10000) * j / HARMON_TIME_FREQUENCIES);
            sinusoids[i][j] = (float)cos(angle);
            sinusoids[i][HARMON_TIME_FREQUENCIES + j] = (float)sin(angle);
        }
    OWNED Tensor uploaded = tensor_upload(ops, sinusoids, DTYPE_F32, schedule->count, 2 * HARMON_TIME_FREQUENCIES);
    free(sinusoids);
    OWNED Tensor hidden = linear_apply(ops, uploaded, &head->time_up, (Epilogue){.activation = ACTIVATION_SILU});
    return linear_apply(ops, hidden, &head->time_down, (Epilogue){0});
}

// Sampling is a long chain of dependent steps over few rows. But the modulations, which hold most of the weights, do
// not depend on x. So they are computed for a chunk of steps at a time, at the speed of a large GEMM.
static int steps_per_chunk(int rows, int steps) {
    enum { CHUNK_ROWS = 1024 };
    return ceil_div(steps, ceil_div(steps * rows, CHUNK_ROWS));
}

size_t mar_sample_memory(const DiffusionHead *head, int rows, int steps) {
    size_t modulated = (size_t)steps_per_chunk(rows, steps) * (3 * head->block_count + 4);
    return sizeof(float) * rows * (head->input.weight.rows * (modulated + 4) + (size_t)steps * head->input.weight.cols);
}

// The head's buffers, where rows are branches * tokens.
typedef struct {
    Tensor condition;         // [rows, width]
    Tensor timed;             // [chunk * rows, width]: the condition plus each step's time embedding
    Tensor modulations;       // [(blocks + 1) * chunk * rows, 3 * width]
    Tensor h, normed, hidden; // [rows, width]
} Buffers;

// Computes the modulations of so many steps, from step `last` downwards.
static void modulate(Ops *ops, const DiffusionHead *head, const Buffers *buffers, Tensor times, int last, int steps) {
    int rows = buffers->condition.rows;
    Tensor timed = tensor_rows(buffers->timed, 0, steps * rows);
    for (int i = 0; i < steps; i++)
        op_add(ops, tensor_rows(timed, i * rows, rows), buffers->condition, tensor_rows(times, last - i, 1),
               ACTIVATION_SILU);
    for (int block = 0; block <= head->block_count; block++) {
        const Linear *linear = block < head->block_count ? &head->blocks[block].modulation : &head->final_modulation;
        Tensor out = tensor_rows(buffers->modulations, block * buffers->timed.rows, timed.rows);
        op_linear(ops, tensor_cols(out, 0, linear->weight.rows), timed, linear, (Epilogue){0});
    }
}

// adaLN from `h` into `normed`, at step number `slot` of the chunk. Returns the block's gate.
static Tensor adaptive_norm(Ops *ops, const Buffers *buffers, const Norm *norm, int block, int slot) {
    int rows = buffers->h.rows, width = buffers->h.cols;
    Tensor thirds = tensor_rows(buffers->modulations, block * buffers->timed.rows + slot * rows, rows);
    op_norm(ops, buffers->normed, buffers->h, norm,
            (Modulation){tensor_cols(thirds, 0, width), tensor_cols(thirds, width, width)});
    return tensor_cols(thirds, 2 * width, width);
}

static void predict(Ops *ops, const DiffusionHead *head, const Buffers *buffers, Tensor out, Tensor x, int slot) {
    // The branches have the same x, so they share its projection.
    Tensor h = buffers->h, first_branch = tensor_rows(h, 0, x.rows);
    op_linear(ops, first_branch, x, &head->input, (Epilogue){0});
    if (h.rows > x.rows) op_copy(ops, tensor_rows(h, x.rows, x.rows), first_branch);
    for (int i = 0; i < head->block_count; i++) {
        const DiffusionBlock *block = &head->blocks[i];
        Tensor gate = adaptive_norm(ops, buffers, &block->norm, i, slot);
        op_linear(ops, buffers->hidden, buffers->normed, &block->up, (Epilogue){.activation = ACTIVATION_SILU});
        op_linear(ops, h, buffers->hidden, &block->down, (Epilogue){.scale = gate, .residual = h});
    }
    adaptive_norm(ops, buffers, &(Norm){.epsilon = HARMON_NORM_EPSILON}, head->block_count, slot);
    op_linear(ops, out, buffers->normed, &head->output, (Epilogue){0});
}

static int steps_above_cap(const DdpmSchedule *schedule) {
    int count = 0;
    for (int i = 0; i < schedule->count; i++) count += schedule->timesteps[i] > TIMESTEP_CAP;
    return count;
}

Tensor mar_sample(Ops *ops, const DiffusionHead *head, Tensor z, DiffusionSampling sampling, Tensor *predictions) {
    int rows = z.rows, tokens = sampling.noise.rows, width = head->input.weight.rows,
        channels = head->input.weight.cols;
    int steps = sampling.schedule->count, chunk = steps_per_chunk(rows, steps);
    OWNED Tensor condition = linear_apply(ops, z, &head->condition, (Epilogue){0}); // once for all the steps
    DType gemm_input = ops_gemm_input_type(ops);
    OWNED Tensor timed = tensor_new_typed(ops, gemm_input, chunk * rows, width);
    OWNED Tensor modulations = tensor_new(ops, (head->block_count + 1) * chunk * rows, 3 * width);
    OWNED Tensor h = tensor_new(ops, rows, width), normed = tensor_new_typed(ops, gemm_input, rows, width);
    OWNED Tensor hidden = tensor_new_typed(ops, gemm_input, rows, width);
    OWNED Tensor prediction = tensor_new(ops, rows, 2 * channels);
    Buffers buffers = {condition, timed, modulations, h, normed, hidden};
    Tensor conditional = tensor_rows(prediction, 0, tokens), absent = {0};
    Tensor unconditional = rows > tokens ? tensor_rows(prediction, tokens, tokens) : absent;

    Tensor x = tensor_copy(ops, tensor_cols(sampling.noise, 0, channels)); // [tokens, channels]
    DiffusionHead now = *head;
    for (int done = 0, slot = 0, slots = 0; done < steps; done++) {
        int index = steps - 1 - done;
        if (slot == slots) {
            int above_cap = steps_above_cap(sampling.schedule) - done;
            now.blocks = above_cap > 0 ? head->unquantised_blocks : head->blocks;
            slot = 0;
            slots = min_int(chunk, above_cap > 0 ? above_cap : steps - done);
            modulate(ops, &now, &buffers, sampling.times, index, slots);
        }
        predict(ops, &now, &buffers, prediction, x, slot++);
        DdpmStep step = sampling.schedule->steps[index];
        Tensor noise = index > 0 ? tensor_cols(sampling.noise, (done + 1) * channels, channels) : absent;
        op_denoise(ops, x, conditional, unconditional, noise,
                   (DenoiseStep){(float)step.a, (float)step.b, (float)log(step.beta), (float)log(step.beta_low),
                                 sampling.guidance, sampling.temperature});
        if (predictions) tensor_append_rows(ops, predictions, conditional);
    }
    return x;
}
