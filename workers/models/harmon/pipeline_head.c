// The head role's part of `imagine` and `edit`: masked autoregression. The grid is filled a few tokens at a time, in
// the rounds that rounds.h plans.
#include <math.h>
#include <stdlib.h>

#include "workers/models/common/noise.h"
#include "workers/models/harmon/rounds.h"

// What a job's rounds share.
typedef struct {
    const HarmonHead *head;
    int branches;
    Rounds rounds;
    const void *file_noise; // if the job came with a noise file

    // These are computed once for the job.
    Tensor positions, output_positions; // the decoder's tables for the grid
    Tensor noise;                       // `file_noise`, as [grid, first round's diffusion steps * channels]

    // These are computed again for a round that asks for another number of steps.
    int diffusion_steps;
    DdpmSchedule ddpm;
    Tensor times; // [the schedule's steps, head's width]
} Plan;

#define OWNED_PLAN __attribute__((cleanup(plan_free)))
static void plan_free(Plan *plan) {
    rounds_free(&plan->rounds);
    tensor_free(&plan->positions);
    tensor_free(&plan->output_positions);
    tensor_free(&plan->noise);
    tensor_free(&plan->times);
}

// The positions that rounds [first, end) sample, in ascending order, each plus `offset`.
static Tensor positions_of(Ops *ops, const Plan *plan, int first, int end, int offset) {
    OWNED_IDS TokenIds positions = {0};
    for (int at = 0; at < plan->rounds.size; at++)
        if (plan->rounds.round_of[at] >= first && plan->rounds.round_of[at] < end)
            token_ids_add(&positions, at + offset);
    return tensor_indices(ops, positions.ids, positions.count);
}

// The share of the job's time that comes before a round.
static double fraction_before(const Plan *plan, int next) {
    const Rounds *rounds = &plan->rounds;
    RowCosts costs = plan->head->costs;
    int rows = plan->head->decoder.sizes.buffer_rows + rounds->size;
    double done = 0, total = rounds->size * costs.vae;
    for (int round = rounds_next(rounds, 0); round < rounds->count; round = rounds_next(rounds, round + 1)) {
        int predictions = rounds_sampled(rounds, round) * rounds_diffusion_steps(rounds, round);
        double cost = (rows - rounds->masked[round]) * (costs.encoder + plan->branches * costs.text) +
                      plan->branches * (rows * costs.decoder + predictions * costs.diffusion);
        total += cost;
        if (round < next) done += cost;
    }
    return done / total;
}

// A fault in the job's noise file fails the attempt.
static Plan plan_new(Attempt *attempt, const HarmonHead *head) {
    const Job *job = attempt->job;
    Plan plan = {head, harmon_branches(job), .rounds = rounds_plan(attempt)};
    Shape noise = SHAPE(plan.rounds.size, rounds_diffusion_steps(&plan.rounds, 0), head->decoder.sizes.channels);
    if (noise_file_exists(attempt)) plan.file_noise = noise_from_file(attempt, "noise", DTYPE_F32, noise);
    return plan;
}

static size_t memory_needed(const Plan *plan) {
    const HarmonHead *head = plan->head;
    MarSizes sizes = head->decoder.sizes;
    int rows = sizes.buffer_rows + plan->rounds.size;
    size_t most = transformer_memory(&head->decoder.transformer, plan->branches * rows);
    for (int round = 0; round < plan->rounds.count; round++) {
        int sampled = max_int(1, rounds_sampled(&plan->rounds, round)),
            steps = rounds_diffusion_steps(&plan->rounds, round);
        size_t sampling = mar_sample_memory(&head->diffusion, plan->branches * sampled, steps);
        if (sampling > most) most = sampling;
    }
    size_t tables_and_parcels = sizeof(float) * rows * (3 * sizes.width + plan->branches * sizes.text_width);
    size_t more_weights = rounds_are_capped(&plan->rounds) ? 0 : head->unquantised_bytes;
    return more_weights + tables_and_parcels + most;
}

static void prepare_sampler(Ops *ops, Plan *plan, int round) {
    int steps = rounds_diffusion_steps(&plan->rounds, round);
    if (steps == plan->diffusion_steps) return;
    plan->diffusion_steps = steps;
    rounds_schedule(&plan->rounds, round, &plan->ddpm);
    tensor_free(&plan->times);
    plan->times = mar_embed_times(ops, &plan->head->diffusion, &plan->ddpm);
}

static void set_up(Attempt *attempt, Plan *plan) {
    Ops *ops = attempt->ops;
    const HarmonHead *head = plan->head;
    MarSizes sizes = head->decoder.sizes;
    attempt_enter(attempt, "setup");
    plan->positions = mar_positions(ops, head->decoder.position_table, sizes, plan->rounds.grid);
    plan->output_positions = mar_positions(ops, head->decoder.output_position_table, sizes, plan->rounds.grid);
    prepare_sampler(ops, plan, 0);
    if (plan->file_noise)
        plan->noise =
            tensor_upload(ops, plan->file_noise, DTYPE_F32, plan->rounds.size, plan->diffusion_steps * sizes.channels);
}

static void trace_schedule(Attempt *attempt, const Rounds *rounds, int round) {
    DdpmSchedule ddpm;
    rounds_schedule(rounds, round, &ddpm);
    trace_ids(attempt, "timesteps", ddpm.timesteps, ddpm.count);
    for (const DdpmStep *step = ddpm.steps; step < ddpm.steps + ddpm.count; step++) {
        float logs[] = {(float)log(step->a), (float)log(step->b), (float)log(step->beta), (float)log(step->beta_low)};
        trace_values(attempt, "schedule", logs, DTYPE_F32, SHAPE(1, 4));
    }
}

static void trace_rounds(Attempt *attempt, const Rounds *rounds) {
    for (int round = 0; round < rounds->count; round++) {
        trace_ids(attempt, "counts", &(int32_t){rounds_sampled(rounds, round)}, 1);
        if (round == 0 || rounds->params->step_annealing) trace_schedule(attempt, rounds, round);
    }
}

static bool are_known_before(const Plan *plan, int round, const int32_t *positions, int count) {
    if (round < 0 || round > plan->rounds.count || count != plan->rounds.size - plan->rounds.masked[round])
        return false;
    for (int at = 0; at < plan->rounds.size; at++)
        if (plan->rounds.round_of[at] < round && *positions++ != at) return false;
    return true;
}

// Puts the tokens of the attempt's checkpoint, if it has one, into the latent. Returns the round to go on from.
static int resume(Attempt *attempt, const Plan *plan, Tensor latent) {
    if (!checkpoint_exists(attempt)) return 0;
    const Blob *saved_round = checkpoint_tensor(attempt->request, "round", DTYPE_I32, 1, 1);
    const Blob *saved = checkpoint_tensor(attempt->request, "tokens", DTYPE_F32, ANY, latent.cols);
    int round = saved_round ? *(const int32_t *)saved_round->data : -1, count = saved ? saved->shape.sizes[0] : 0;
    const Blob *positions = checkpoint_tensor(attempt->request, "positions", DTYPE_I32, count, 1);
    if (!saved || !positions || !are_known_before(plan, round, positions->data, count)) {
        checkpoint_reject(attempt);
        return 0;
    }
    OWNED Tensor known = tensor_indices(attempt->ops, positions->data, count);
    OWNED Tensor tokens = tensor_upload(attempt->ops, saved->data, DTYPE_F32, count, latent.cols);
    op_scatter(attempt->ops, latent, tokens, known);
    return round;
}

static Tensor gather(Ops *ops, Tensor table, Tensor positions) {
    Tensor rows = tensor_new(ops, positions.rows, table.cols);
    op_gather(ops, rows, table, positions);
    return rows;
}

static void send_known_tokens(Attempt *attempt, const Plan *plan, int round, Tensor latent) {
    OWNED Tensor known = positions_of(attempt->ops, plan, KEPT, round, 0), tokens = gather(attempt->ops, latent, known);
    attempt_progress(attempt, "round", round + 1, plan->rounds.count, fraction_before(plan, round));
    attempt->round = round;
    attempt_send(attempt, ROLE_VISION, UNNUMBERED, TENSORS({"tokens", tokens}, {"positions", known}));
}

static void save(Attempt *attempt, const Plan *plan, int round, Tensor latent) {
    OWNED Tensor known = positions_of(attempt->ops, plan, KEPT, round, 0), tokens = gather(attempt->ops, latent, known);
    OWNED Tensor next = tensor_indices(attempt->ops, &(int32_t){round}, 1);
    checkpoint_save(attempt, fraction_before(plan, round),
                    TENSORS({"tokens", tokens}, {"positions", known}, {"round", next}));
}

// Runs the MAR decoder, and returns z.
static Tensor decode(Attempt *attempt, const Plan *plan, int round, Tensor encoding, Tensor llm_out) {
    Ops *ops = attempt->ops;
    attempt_enter(attempt, "decoder");
    OWNED Tensor known = positions_of(ops, plan, KEPT, round, 0),
                 sampled = positions_of(ops, plan, round, round + 1, 0);
    OWNED Tensor rows = positions_of(ops, plan, round, round + 1, plan->head->decoder.sizes.buffer_rows), fused = {0};
    MarDecoderInput input = {encoding, llm_out, known, sampled, rows, plan->positions, plan->output_positions};
    Tensor z = mar_decode(ops, &plan->head->decoder, input, harmon_traces_round(attempt) ? &fused : NULL);
    harmon_trace_round(attempt, "fused", fused);
    for (int branch = 0; branch < plan->branches; branch++)
        harmon_trace_round(attempt, branch ? "z_neg" : "z", tensor_rows(z, branch * sampled.rows, sampled.rows));
    return z;
}

static float guidance_scale(const Job *job, const Plan *plan, int round) {
    const ImagineParams *params = job->params;
    if (params->cfg_schedule == CFG_CONSTANT) return (float)job->cfg;
    int left =
        max_int(1, plan->rounds.masked[round + 1]); // upstream counts one token as unknown even after the last round
    return (float)(1 + (job->cfg - 1) * (plan->rounds.size - left) / plan->rounds.size);
}

// Samples the round's tokens with the diffusion head, into the latent.
static void sample(Attempt *attempt, Plan *plan, int round, Tensor z, Tensor latent) {
    Ops *ops = attempt->ops;
    const Job *job = attempt->job;
    attempt_enter(attempt, "sampler");
    prepare_sampler(ops, plan, round);
    OWNED Tensor sampled = positions_of(ops, plan, round, round + 1, 0), predictions = {0};
    OWNED Tensor noise = tensor_new(ops, sampled.rows, plan->ddpm.count * latent.cols);
    if (tensor_present(plan->noise))
        op_gather(ops, noise, tensor_cols(plan->noise, 0, noise.cols), sampled);
    else
        op_normal(ops, noise, random_stream(job->seed, RANDOM_NOISE), sampled);
    bool is_traced = harmon_traces_round(attempt);
    DiffusionSampling sampling = {&plan->ddpm, plan->times, noise, guidance_scale(job, plan, round),
                                  (float)job->temperature};
    OWNED Tensor tokens = mar_sample(ops, &plan->head->diffusion, z, sampling, is_traced ? &predictions : NULL);
    if (is_traced)
        trace_tensor(attempt, "head_out", round, predictions, SHAPE(plan->ddpm.count, tokens.rows, predictions.cols));
    harmon_trace_round(attempt, "tokens", tokens);
    op_scatter(ops, latent, tokens, sampled);
}

// An edit's latent starts as its picture's, and its rounds leave out the kept tokens.
static Tensor receive_start(Attempt *attempt, Plan *plan) {
    OWNED Tensor positions = inpainting_receive_kept(attempt);
    if (attempt_failed(attempt)) return (Tensor){0};
    int32_t *kept = must_alloc(sizeof *kept * (positions.rows + 1));
    tensor_download(attempt->ops, positions, kept);
    if (!rounds_keep(&plan->rounds, kept, positions.rows, job_strength(attempt->job)))
        fault(&attempt->error, "another worker sent kept positions that do not fit the grid");
    free(kept);
    return attempt_receive(attempt, "start", UNNUMBERED, DTYPE_F32, plan->rounds.size,
                           plan->head->decoder.sizes.channels);
}

void harmon_imagine_head(Attempt *attempt, void *self) {
    OWNED_PLAN Plan plan = plan_new(attempt, self);
    MarSizes sizes = plan.head->decoder.sizes;
    if (!attempt_admit(attempt, memory_needed(&plan))) return;
    set_up(attempt, &plan);
    OWNED Tensor latent = job_inpaints(attempt->job) ? receive_start(attempt, &plan)
                                                     : tensor_new(attempt->ops, plan.rounds.size, sizes.channels);
    if (attempt_failed(attempt)) return;
    if (attempt_is_traced(attempt)) trace_rounds(attempt, &plan.rounds);

    for (int round = rounds_next(&plan.rounds, resume(attempt, &plan, latent)); round < plan.rounds.count;) {
        send_known_tokens(attempt, &plan, round, latent);
        int rows = sizes.buffer_rows + plan.rounds.size - plan.rounds.masked[round];
        OWNED Tensor encoding = attempt_receive(attempt, "enc", UNNUMBERED, DTYPE_F32, rows, sizes.width);
        OWNED Tensor llm_out =
            attempt_receive(attempt, "llm_out", UNNUMBERED, DTYPE_F32, plan.branches * rows, sizes.text_width);
        if (attempt_failed(attempt)) return;

        OWNED Tensor z = decode(attempt, &plan, round, encoding, llm_out);
        tensor_free(&encoding);
        tensor_free(&llm_out);
        if (!attempt_yield(attempt)) return;

        sample(attempt, &plan, round, z, latent);
        round = rounds_next(&plan.rounds, round + 1);
        save(attempt, &plan, round, latent);
    }

    // The branches share one latent, so only one picture is decoded.
    FeatureMap map = {latent, plan.rounds.grid.rows, plan.rounds.grid.cols};
    attempt_progress(attempt, "round", plan.rounds.count, plan.rounds.count, fraction_before(&plan, plan.rounds.count));
    pictures_trace(attempt, "latent", UNNUMBERED, map);
    pictures_send_map(attempt, ROLE_VAE, "latent", UNNUMBERED, map);
}
