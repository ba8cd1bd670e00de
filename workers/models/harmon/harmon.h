// Harmon's components. model.c describes the architecture.
//
//     imagine       head --tokens, positions--> vision --llm_in--> text --llm_out--> head   in each round,
//                                               vision ----------enc---------------> head   and then head --latent-->
//                                               vae
//     edit          vision --start, kept--> head, and then as `imagine`, with the kept tokens known from the start
//     ask           vision --llm_in--> text
//     reconstruct   vision --latent--> vae
//
// A checkpoint of `imagine` or `edit` is the next `round`, with the `tokens` known before it and their `positions`.
#pragma once

#include "workers/layers/ddpm.h"
#include "workers/models/common/image/inpainting.h"
#include "workers/models/common/text/answer.h"

// Upstream's code fixes these, and no file of a checkpoint records them.
enum { HARMON_PATCH = 16, HARMON_VAE_LEVELS = 5, HARMON_TIME_FREQUENCIES = 128 };
#define HARMON_LATENT_SCALE 0.2325F
#define HARMON_NORM_EPSILON 1e-6F
#define HARMON_DEFAULT_NEGATIVE "Generate an image."

typedef struct {
    int channels;    // of a latent token
    int width;       // of the MAR
    int text_width;  // of the language model
    int buffer_rows; // learnt rows that the MAR puts before the tokens
    int native_side; // of the grid that the position tables were learnt on
} MarSizes;

// The two-layer MLP between the MAR and the language model, in either direction.
typedef struct {
    Linear up, down;
} MarProjector;

typedef struct {
    MarSizes sizes;
    Tensor buffer_token;   // [1, width]
    Linear embedding;      // [width, channels]
    Tensor position_table; // [buffer rows + native grid, width]
    Norm input_norm;
    Transformer transformer;
    MarProjector to_text;
} MarEncoder;

typedef struct {
    MarSizes sizes;
    MarProjector from_text;
    Linear embedding;      // [width, width]
    Tensor mask_token;     // [1, width]
    Tensor position_table; // [buffer rows + native grid, width]
    Transformer transformer;
    Tensor output_position_table; // [native grid, width]
} MarDecoder;

typedef struct {
    Linear modulation; // adaLN's shift, scale and gate
    Norm norm;
    Linear up, down;
} DiffusionBlock;

typedef struct {
    Linear time_up, time_down, condition, input;
    DiffusionBlock *blocks, *unquantised_blocks; // the same, except at int8 and int4
    int block_count;
    Linear final_modulation; // shift and scale
    Linear output;           // epsilon, and v for the learnt variance
} DiffusionHead;

// Resamples a position table to another grid. Its buffer rows, if it has any, stay as they are.
Tensor mar_positions(Ops *ops, Tensor table, MarSizes sizes, PatchGrid grid);

// Encodes tokens that are at the grid positions `known`, or without those are the whole grid. `positions` is the
// encoder's table for that grid. Returns [buffer rows + tokens, width].
Tensor mar_encode(Ops *ops, const MarEncoder *encoder, Tensor positions, Tensor tokens, Tensor known);

// An encoding as the language model's input embeddings: [tokens + buffer rows, text width].
Tensor mar_project_to_text(Ops *ops, const MarEncoder *encoder, Tensor encoding);

typedef struct {
    Tensor encoding;                    // [buffer rows + known, width]
    Tensor llm_out;                     // [branches * (known + buffer rows), text width]
    Tensor known, sampled;              // grid positions: of the earlier rounds' tokens, and of this round's
    Tensor sampled_rows;                // `sampled` plus the number of buffer rows
    Tensor positions, output_positions; // the decoder's two tables, for the grid
} MarDecoderInput;

// Returns z, which conditions the diffusion head: [branches * sampled, width]. Unless `fused` is NULL, it receives the
// sum of the encoding and the first branch's projected output.
Tensor mar_decode(Ops *ops, const MarDecoder *decoder, MarDecoderInput input, Tensor *fused);

// A step from above this timestep can magnify the head's errors, rounding included, hundreds of times. So annealing
// starts no higher, and those steps are never quantised.
enum { TIMESTEP_CAP = 950 };

// The embedding of each of the schedule's timesteps: [steps, head's width].
Tensor mar_embed_times(Ops *ops, const DiffusionHead *head, const DdpmSchedule *schedule);

typedef struct {
    const DdpmSchedule *schedule;
    Tensor times; // from mar_embed_times
    Tensor noise; // [tokens, steps * channels]
    float guidance, temperature;
} DiffusionSampling;

// Samples [tokens, channels]. Unless `predictions` is NULL, it receives the guided prediction of every step.
Tensor mar_sample(Ops *ops, const DiffusionHead *head, Tensor z, DiffusionSampling sampling, Tensor *predictions);

// Its working memory, in bytes, for a z of so many rows.
size_t mar_sample_memory(const DiffusionHead *head, int rows, int steps);

typedef struct {
    enum { CFG_CONSTANT, CFG_LINEAR } cfg_schedule;
    int diffusion_steps;
    Numbers diffusion_timesteps;
    bool step_annealing;
    enum { ORDER_RANDOM, ORDER_STAGED } order;
} ImagineParams;

typedef struct {
    Autoencoder vae;
    MarEncoder encoder;
} HarmonVision;

typedef struct {
    TextModel model;
    MarSizes sizes;
} HarmonText;

// The parameters that a row passes through in each network, for estimating the time left.
typedef struct {
    double encoder, text, decoder, diffusion, vae;
} RowCosts;

typedef struct {
    MarDecoder decoder;
    DiffusionHead diffusion;
    size_t unquantised_bytes; // of its unquantised blocks, if the role's weights do not count them
    RowCosts costs;
} HarmonHead;

typedef struct {
    Autoencoder decoder;
    int channels;
} HarmonVae;

static inline PatchGrid harmon_grid(int height, int width) {
    return (PatchGrid){height / HARMON_PATCH, width / HARMON_PATCH};
}

// The grid that `imagine` or `edit` draws on.
static inline PatchGrid harmon_canvas(const Job *job) {
    return job_inpaints(job) ? harmon_grid(job->image_size, job->image_size) : harmon_grid(job->height, job->width);
}

// With guidance, the prompt's branch comes before the negative prompt's.
static inline int harmon_branches(const Job *job) {
    return job->cfg == 1 ? 1 : 2;
}

// A trace has the tensors of the first two rounds only, as NAME.ROUND.
static inline bool harmon_traces_round(const Attempt *attempt) {
    return attempt->round < 2 && attempt_is_traced(attempt);
}

static inline void harmon_trace_round(Attempt *attempt, const char *name, Tensor tensor) {
    if (harmon_traces_round(attempt)) trace_matrix(attempt, name, attempt->round, tensor);
}

extern const Component HARMON_VISION, HARMON_TEXT, HARMON_HEAD, HARMON_VAE;
void harmon_describe_work(const Model *model, cJSON *description);
AutoencoderLayout harmon_vae_layout(Weights *weights, const Model *model);

TaskFunction harmon_imagine_head, harmon_imagine_vision, harmon_imagine_text, harmon_edit_vision, harmon_ask_vision,
    harmon_ask_text, harmon_reconstruct_vision, harmon_decode_latent;
bool harmon_preview(void *self, const Attempt *attempt, const Message *checkpoint, Picture *picture);
