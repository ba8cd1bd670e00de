// The head role: an Euler sampler for the rectified flow, with CFG over the contexts that the text role has prefilled.
#include <stdlib.h>

#include "workers/job/extras.h"
#include "workers/models/bagel/branches.h"
#include "workers/models/bagel/taylorseer.h"
#include "workers/models/common/image/pictures.h"
#include "workers/models/common/noise.h"

int bagel_step_count(const Job *job) {
    return job->steps - 1;
}

double bagel_time_at(const Job *job, int step) {
    double shift = params_of(job)->timestep_shift,
           left = job_strength(job) * (1 - (double)step / bagel_step_count(job));
    return left == 1 ? 1 : shift * left / (1 + (shift - 1) * left);
}

static int branches_at(const Job *job, int step) {
    const BagelParams *params = job->params;
    double time = bagel_time_at(job, step);
    if (job->cfg <= 1 || time <= params->cfg_interval.values[0] || time > params->cfg_interval.values[1]) return 1;
    return params->cfg_image > 1 ? 3 : 2;
}

int bagel_max_branches(const Job *job) {
    int most = 1;
    for (int step = 0; step < bagel_step_count(job); step++) most = max_int(most, branches_at(job, step));
    return most;
}

FeatureMap bagel_initial_noise(Attempt *attempt, PatchGrid grid) {
    Tensor noise = noise_normal(attempt, "latent_noise", SHAPE(grid_count(grid), TOKEN_VALUES), RANDOM_NOISE, 0);
    return (FeatureMap){noise, grid.rows, grid.cols};
}

typedef struct {
    Attempt *attempt;
    const Job *job;
    Branches branches;
    Tensor thought;    // its ids, for checkpoints
    Logprobs logprobs; // the thought's
    int steps, first_guided_step;

    // With a mask or a strength: the picture's tokens, the noise, and the positions that the mask keeps.
    Tensor clean, noise, kept;

    // With TaylorSeer. A series is too large for a checkpoint, which holds the latents that it was made from instead.
    TaylorSeries series[BRANCH_COUNT];
    Tensor *history; // for each step, its latent while a series depends on that step
} Flow;

static Flow flow_new(Attempt *attempt, const Mot *mot) {
    Flow flow = {attempt, attempt->job, branches_new(attempt, mot), .logprobs = logprobs_begin(attempt),
                 .steps = bagel_step_count(attempt->job)};
    while (flow.first_guided_step < flow.steps && branches_at(flow.job, flow.first_guided_step) == 1)
        flow.first_guided_step++;
    flow.history = must_alloc((size_t)flow.steps * sizeof *flow.history);
    return flow;
}

static void flow_free(Flow *flow) {
    branches_free(&flow->branches);
    tensor_free(&flow->thought);
    tensor_free(&flow->clean);
    tensor_free(&flow->noise);
    tensor_free(&flow->kept);
    logprobs_clear(&flow->logprobs);
    for (int branch = 0; branch < BRANCH_COUNT; branch++) taylor_free(&flow->series[branch]);
    for (int step = 0; step < flow->steps; step++) tensor_free(&flow->history[step]);
    free(flow->history);
}

// A step as a branch's series counts it.
static int series_step(const Flow *flow, int branch, int step) {
    return branch == BRANCH_FULL ? step : step - flow->first_guided_step;
}

// Whether another branch always has the full branch's velocity. Series that begin at different steps forecast apart.
static bool copies_full(const Flow *flow, int branch) {
    return branches_repeats_full(&flow->branches, branch) &&
           (!params_of(flow->job)->taylorseer || flow->first_guided_step == 0);
}

// The branches that need a forward pass at a step.
static BranchSet passes_at(const Flow *flow, int step) {
    BranchSet set = 0;
    for (int branch = branches_at(flow->job, step) - 1; branch >= 0; branch--) {
        bool is_forecast = params_of(flow->job)->taylorseer && !taylor_is_full(series_step(flow, branch, step));
        if (!is_forecast && !copies_full(flow, branch)) set |= 1U << branch;
    }
    return set;
}

// The branches whose forecasts from `next_step` on depend on their pass at an earlier step.
static BranchSet passes_to_replay(const Flow *flow, int next_step, int step) {
    if (!params_of(flow->job)->taylorseer || next_step == flow->steps) return 0;
    BranchSet set = 0;
    for (int branch = branches_at(flow->job, next_step) - 1; branch >= 0; branch--)
        if (taylor_depends_on(series_step(flow, branch, next_step), series_step(flow, branch, step)))
            set |= 1U << branch;
    return set ? set & passes_at(flow, step) : 0;
}

// Progress is the share of the job's forward passes that come before the step.
static PassProgress progress_at(const Flow *flow, int step) {
    int before = 0, all = 0;
    for (int i = 0; i < flow->steps; i++) {
        int passes = __builtin_popcount(passes_at(flow, i));
        if (i < step) before += passes;
        all += passes;
    }
    return (PassProgress){step, (double)before / all, 1.0 / all};
}

// Takes the outputs of the set's passes.
static void update_series(Flow *flow, BranchSet set, int step, Tensor outputs[BRANCH_COUNT]) {
    for (int branch = 0; branch < BRANCH_COUNT; branch++)
        if (has_branch(set, branch))
            taylor_update(flow->attempt->ops, &flow->series[branch], series_step(flow, branch, step), &outputs[branch]);
}

// Keeps the latent of `step` if a series now depends on it, and frees what no later step needs.
static void update_history(Flow *flow, FeatureMap x, int step) {
    if (passes_to_replay(flow, step + 1, step)) flow->history[step] = tensor_copy(flow->attempt->ops, x.values);
    for (int earlier = 0; earlier < step; earlier++)
        if (flow->history[earlier].rows > 0 && !passes_to_replay(flow, step + 1, earlier))
            tensor_free(&flow->history[earlier]);
    for (int branch = branches_at(flow->job, step + 1); branch < BRANCH_COUNT; branch++)
        taylor_free(&flow->series[branch]);
}

static Tensor forecast_velocity(Flow *flow, int branch, int step) {
    Ops *ops = flow->attempt->ops;
    OWNED Tensor features = taylor_forecast(ops, &flow->series[branch], series_step(flow, branch, step));
    return bagel_velocity(ops, flow->branches.mot, features);
}

static Tensor guided_velocity(Flow *flow, FeatureMap x, int step) {
    static const char *const TRACE_NAMES[] = {"v_full", "v_no_text", "v_no_image"};
    Attempt *attempt = flow->attempt;
    const BagelParams *params = flow->job->params;
    Tensor outputs[BRANCH_COUNT] = {0}, guided = {0};
    BranchSet passes = passes_at(flow, step);
    if (branches_forward(&flow->branches, passes, x, step, progress_at(flow, step), outputs)) {
        if (params->taylorseer) update_series(flow, passes, step, outputs);
        int count = branches_at(flow->job, step);
        for (int branch = 0; branch < count; branch++) { // each output becomes a velocity, if it is not one yet
            if (copies_full(flow, branch))
                outputs[branch] = tensor_copy(attempt->ops, outputs[BRANCH_FULL]);
            else if (params->taylorseer)
                outputs[branch] = forecast_velocity(flow, branch, step);
            if (step == 0) trace_matrix(attempt, TRACE_NAMES[branch], UNNUMBERED, outputs[branch]);
        }
        FlowGuidance guidance = {(float)flow->job->cfg, (float)params->cfg_image, params->cfg_renorm_type,
                                 (float)params->cfg_renorm_min};
        guided = bagel_guide(attempt->ops, outputs, count, guidance);
        if (step == 0) trace_matrix(attempt, "v_guided", UNNUMBERED, guided);
    }
    for (int branch = 0; branch < BRANCH_COUNT; branch++) tensor_free(&outputs[branch]);
    return guided;
}

// A step without a pass takes no time, so no checkpoint is made before it.
static void save(const Flow *flow, int32_t next_step, FeatureMap x, Tensor estimate) {
    if (next_step < flow->steps && !passes_at(flow, next_step)) return;
    int cols = x.width * TOKEN_VALUES, count = 3;
    OWNED Tensor step = tensor_indices(flow->attempt->ops, &next_step, 1);
    NamedTensor tensors[5 + BRANCH_COUNT * TAYLOR_TERMS] = {{"step", step},
                                                            {"latent", tensor_reshape(x.values, x.height, cols)},
                                                            {"estimate", tensor_reshape(estimate, x.height, cols)}};
    if (flow->thought.rows > 0) tensors[count++] = (NamedTensor){"thought", flow->thought};
    char *names[COUNT_OF(tensors)] = {0};
    for (int earlier = 0; earlier < next_step; earlier++) {
        if (flow->history[earlier].rows == 0) continue;
        names[count] = numbered_name("latent", earlier);
        tensors[count] = (NamedTensor){names[count], tensor_reshape(flow->history[earlier], x.height, cols)};
        count++;
    }
    logprobs_checkpoint(flow->attempt, progress_at(flow, next_step).fraction, tensors, flow->logprobs);
    for (int i = 0; i < count; i++) free(names[i]);
}

// A latent of the same shape as `x`. If the checkpoint has none such, the attempt fails.
static Tensor load_latent(Attempt *attempt, int number, FeatureMap x) {
    OWNED_TEXT char *name = numbered_name("latent", number);
    const Blob *latent = checkpoint_tensor(attempt->request, name, DTYPE_F32, x.height, x.width * TOKEN_VALUES);
    if (latent) return tensor_upload(attempt->ops, latent->data, DTYPE_F32, x.height * x.width, TOKEN_VALUES);
    checkpoint_reject(attempt);
    return (Tensor){0};
}

// Builds the series again, by running the passes that they depend on.
static void replay(Flow *flow, FeatureMap x, int next_step) {
    PassProgress progress = {next_step, .fraction = progress_at(flow, next_step).fraction};
    for (int step = 0; step < next_step && !attempt_failed(flow->attempt); step++) {
        BranchSet passes = passes_to_replay(flow, next_step, step);
        if (!passes) continue;
        flow->history[step] = load_latent(flow->attempt, step, x);
        FeatureMap earlier = {flow->history[step], x.height, x.width};
        Tensor outputs[BRANCH_COUNT] = {0};
        if (branches_forward(&flow->branches, passes, earlier, step, progress, outputs))
            update_series(flow, passes, step, outputs);
        for (int branch = 0; branch < BRANCH_COUNT; branch++) tensor_free(&outputs[branch]);
    }
}

// Returns the next step. If an earlier attempt had begun the flow, its latent replaces `x`.
static int restore(Flow *flow, FeatureMap *x) {
    const Blob *saved_step = checkpoint_tensor(flow->attempt->request, "step", DTYPE_I32, 1, 1);
    if (!saved_step) return 0;
    int step = *(const int32_t *)saved_step->data;
    if (step < 0 || step > flow->steps) {
        checkpoint_reject(flow->attempt);
        return 0;
    }
    tensor_replace(&x->values, load_latent(flow->attempt, UNNUMBERED, *x));
    replay(flow, *x, step);
    return step;
}

// The KV pages are the contexts', one block's, and for each branch a copy of the page in which it forks. A branch's
// series comes with the output of its latest pass, and with a latent for each term.
static size_t flow_memory(const Attempt *attempt, const Backbone *backbone) {
    const Job *job = attempt->job;
    int block = MARKERS + grid_count(bagel_output_grid(job));
    int tokens = bagel_estimate_contexts(job, backbone) + block + BRANCH_COUNT * KV_PAGE_TOKENS;
    size_t bytes = sequence_memory(attempt->ops, &backbone->text.language, tokens, block);
    if (!params_of(job)->taylorseer) return bytes;
    size_t term_bytes = sizeof(float) * block * (backbone->text.language.embeddings.cols + TOKEN_VALUES);
    return bytes + term_bytes * (TAYLOR_TERMS + 1) * bagel_max_branches(job);
}

static void keep_tensors(const Flow *flow, FeatureMap x) {
    Ops *ops = flow->attempt->ops;
    OWNED_MAP FeatureMap latent = grid_join(ops, x.values, (PatchGrid){x.height, x.width}, TOKEN_SIDE);
    bagel_unscale_latent(ops, latent.values);
    tensor_file_output(flow->attempt, (TensorFile){flow->logprobs, .latent = latent});
}

// The straight path from the picture to the noise: (1 - time) * clean + time * noise.
static Tensor noised_picture(const Flow *flow, double time) {
    Ops *ops = flow->attempt->ops;
    Tensor noised = tensor_new(ops, flow->clean.rows, TOKEN_VALUES);
    op_scale(ops, noised, flow->clean, (float)(1 - time));
    op_axpy(ops, noised, noised, flow->noise, (float)time);
    return noised;
}

// Moves the start of the flow from the noise in `x` to the noised picture.
static void start_from_picture(Flow *flow, FeatureMap *x) {
    Attempt *attempt = flow->attempt;
    flow->kept = inpainting_receive_kept(attempt);
    OWNED Tensor clean = attempt_receive(attempt, "clean", UNNUMBERED, DTYPE_F32, x->height, x->width * TOKEN_VALUES);
    if (attempt_failed(attempt)) return;
    flow->clean = tensor_copy(attempt->ops, tensor_reshape(clean, x->values.rows, TOKEN_VALUES));
    flow->noise = tensor_move(&x->values);
    x->values = noised_picture(flow, bagel_time_at(flow->job, 0));
}

// Puts the kept tokens back on the picture's path, as in Avrahami et al., "Blended Latent Diffusion" (2023).
static void hold_kept_tokens(const Flow *flow, Tensor latent, double time) {
    Ops *ops = flow->attempt->ops;
    if (flow->kept.rows == 0) return;
    OWNED Tensor noised = noised_picture(flow, time), held = tensor_new(ops, flow->kept.rows, TOKEN_VALUES);
    op_gather(ops, held, noised, flow->kept);
    op_scatter(ops, latent, held, flow->kept);
}

static void sample(Flow *flow) {
    Attempt *attempt = flow->attempt;
    const Job *job = flow->job;
    Ops *ops = attempt->ops;
    if (!branches_receive(&flow->branches)) return;
    flow->thought = attempt_receive(attempt, "thought", UNNUMBERED, DTYPE_I32, ANY, 1);
    if (!logprobs_receive(attempt, UNNUMBERED, &flow->logprobs)) return;
    OWNED_MAP FeatureMap x = job->images.count > 0 ? bagel_receive_tokens(attempt, "start", UNNUMBERED,
                                                                          flow->branches.mot->latent_positions.side)
                                                   : bagel_initial_noise(attempt, bagel_output_grid(job));
    if (job_inpaints(job)) start_from_picture(flow, &x);
    if (attempt_failed(attempt)) return;
    for (int step = 0; step < flow->steps; step++)
        trace_values(attempt, "timesteps", &(float){(float)bagel_time_at(job, step)}, DTYPE_F32, SHAPE(1));

    for (int step = restore(flow, &x); step < flow->steps; step++) {
        OWNED Tensor velocity = guided_velocity(flow, x, step); // [tokens, TOKEN_VALUES]
        if (attempt_failed(attempt)) return;
        update_history(flow, x, step);
        double time = bagel_time_at(job, step), next_time = bagel_time_at(job, step + 1);
        OWNED Tensor estimate = tensor_new(ops, velocity.rows, velocity.cols);
        op_axpy(ops, estimate, x.values, velocity, (float)-time);              // the clean latent, for previews
        op_axpy(ops, x.values, x.values, velocity, (float)(next_time - time)); // the Euler step
        hold_kept_tokens(flow, estimate, 0);
        hold_kept_tokens(flow, x.values, next_time);
        save(flow, step + 1, x, estimate);
    }
    if (attempt_failed(attempt)) return;
    attempt_progress(attempt, "step", flow->steps, flow->steps, 1);
    if (job->keep_tensors) keep_tensors(flow, x);
    pictures_send_map(attempt, ROLE_VAE, "latent", UNNUMBERED, x);
}

void bagel_sample_flow(Attempt *attempt, void *self) {
    const Backbone *backbone = self;
    __attribute__((cleanup(flow_free))) Flow flow = flow_new(attempt, &backbone->mot);
    extras_want(attempt, bagel_max_branches(attempt->job) - 1);
    if (!attempt_admit(attempt, flow_memory(attempt, backbone))) return;
    if (attempt_is_extra(attempt))
        branches_serve(&flow.branches);
    else
        sample(&flow);
}
