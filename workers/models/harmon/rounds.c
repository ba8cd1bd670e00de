// By default the rounds are upstream's. Two published methods let a picture do with fewer rounds and sampler steps:
//
// - Step annealing: Zhao et al., "DiSA: Diffusion Step Annealing in Autoregressive Image Generation" (2025). The known
//   tokens constrain the later ones, which therefore need fewer steps.
// - The staged order: "Generation then Reconstruction" (GtR, arXiv 2510.17171). Most rounds go to a quarter of the
//   tokens, spread over the grid, and half the tokens come last, when their four neighbours are known.
#include "workers/models/harmon/rounds.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "workers/models/common/noise.h"

enum { STAGES = 3 };

enum { FINAL_DIFFUSION_STEPS = 5 }; // of annealing

static bool is_permutation(const int32_t *order, int size) {
    bool *is_seen = must_alloc(sizeof *is_seen * size);
    int count = 0;
    while (count < size && order[count] >= 0 && order[count] < size && !is_seen[order[count]])
        is_seen[order[count++]] = true;
    free(is_seen);
    return count == size;
}

// A random order of the grid's positions, which the rounds consume from its end. The caller frees it.
static int32_t *draw_order(Attempt *attempt, int size) {
    int32_t *order = must_alloc(sizeof *order * size);
    const void *given = noise_file_exists(attempt) ? noise_from_file(attempt, "order", DTYPE_I32, SHAPE(size)) : NULL;
    if (given) {
        memcpy(order, given, sizeof *order * size);
        if (is_permutation(order, size)) return order;
        refuse(&attempt->error, NOISE_FILE "'s order must hold each of 0 to %d once", size - 1);
    }
    random_permutation(random_stream(attempt->job->seed, RANDOM_ORDER), order, size);
    return order;
}

static void pace_by_cosine(Rounds *rounds) {
    for (int round = 1; round < rounds->count; round++) {
        // Two thirds of the way through, the product is an integer but for rounding, so the order of operations
        // matters.
        int left = (int)floor(rounds->masked[0] * cos(M_PI / 2 * round / rounds->count));
        rounds->masked[round] = max_int(1, min_int(rounds->masked[round - 1] - 1, left));
    }
}

// The first two stages are alternate diagonals of a checkerboard's black squares, and the last is its white squares.
static int stage_of(PatchGrid grid, int position) {
    int diagonal = position / grid.cols + position % grid.cols;
    return diagonal % 2 ? 2 : diagonal % 4 / 2;
}

// Sorts the order stably, with the first stage at its end, and sets how many tokens are unknown after each stage.
static void sort_by_stage(int32_t *order, int size, PatchGrid grid, int masked_after[STAGES]) {
    int count = 0;
    int32_t *sorted = must_alloc(sizeof *sorted * size);
    for (int stage = STAGES - 1; stage >= 0; stage--) {
        masked_after[stage] = count;
        for (int i = 0; i < size; i++)
            if (stage_of(grid, order[i]) == stage) sorted[count++] = order[i];
    }
    memcpy(order, sorted, sizeof *order * size);
    free(sorted);
}

// The stages share 16 rounds as 11, 3 and 2, and 32 as 24, 6 and 2. Each spreads its tokens evenly over its rounds, and
// a stage with no round leaves its tokens to the next.
static void pace_by_stage(Rounds *rounds, const int masked_after[STAGES]) {
    int last = rounds->count < 8 ? 1 : 2, middle = min_int(rounds->count - last, max_int(1, 3 * rounds->count / 16));
    int lengths[STAGES] = {rounds->count - middle - last, middle, last};
    int32_t *masked = rounds->masked;
    for (int stage = 0; stage < STAGES; stage++) {
        int64_t tokens = masked[0] - masked_after[stage];
        for (int done = 1; done <= lengths[stage]; done++)
            masked[done] = masked[0] - (int32_t)(tokens * done / lengths[stage]);
        masked += lengths[stage];
    }
}

bool rounds_are_capped(const Rounds *rounds) {
    Numbers given = rounds->params->diffusion_timesteps;
    return given.count > 0 ? given.values[given.count - 1] <= TIMESTEP_CAP : rounds->params->step_annealing;
}

static void notice_conflicts(Attempt *attempt, const Rounds *rounds) {
    if (rounds->params->step_annealing && !rounds_are_capped(rounds))
        attempt_notice(attempt, "step_annealing does not cap diffusion_timesteps; end them at %d, or errors grow large",
                       TIMESTEP_CAP);
    if (rounds->params->order == ORDER_STAGED && rounds->count == 1)
        attempt_notice(attempt, "order has no effect when steps is 1");
}

// Shares the first `unknown` positions of the order among the rounds.
static void pace(Rounds *rounds, int unknown) {
    int32_t *order = must_alloc(sizeof *order * unknown);
    memcpy(order, rounds->order, sizeof *order * unknown);
    rounds->masked[0] = unknown;
    if (rounds->params->order == ORDER_STAGED) {
        int masked_after[STAGES];
        sort_by_stage(order, unknown, rounds->grid, masked_after);
        pace_by_stage(rounds, masked_after);
    } else {
        pace_by_cosine(rounds);
    }
    for (int at = 0; at < rounds->size; at++) rounds->round_of[at] = KEPT;
    for (int round = 0; round < rounds->count; round++)
        for (int i = rounds->masked[round + 1]; i < rounds->masked[round]; i++) rounds->round_of[order[i]] = round;
    free(order);
}

Rounds rounds_plan(Attempt *attempt) {
    const Job *job = attempt->job;
    PatchGrid grid = harmon_canvas(job);
    Rounds rounds = {job->params, job->steps, grid_count(grid), grid, .order = draw_order(attempt, grid_count(grid))};
    rounds.masked = must_alloc(sizeof(int32_t) * (rounds.count + 1));
    rounds.round_of = must_alloc(sizeof(int32_t) * rounds.size);
    pace(&rounds, rounds.size);
    notice_conflicts(attempt, &rounds);
    return rounds;
}

bool rounds_keep(Rounds *rounds, const int32_t *kept, int count, double strength) {
    for (int i = 0; i < count; i++) {
        if (kept[i] < 0 || kept[i] >= rounds->size) return false;
        rounds->round_of[kept[i]] = KEPT;
    }
    int marked = 0;
    for (int i = 0; i < rounds->size; i++)
        if (rounds->round_of[rounds->order[i]] != KEPT) rounds->order[marked++] = rounds->order[i];
    if (marked > 0) pace(rounds, max_int(1, (int)lrint(strength * marked)));
    return marked > 0;
}

void rounds_free(Rounds *rounds) {
    free(rounds->order);
    free(rounds->masked);
    free(rounds->round_of);
}

int rounds_next(const Rounds *rounds, int round) {
    while (round < rounds->count && rounds_sampled(rounds, round) == 0) round++;
    return round;
}

int rounds_diffusion_steps(const Rounds *rounds, int round) {
    const ImagineParams *params = rounds->params;
    int first = params->diffusion_timesteps.count ? params->diffusion_timesteps.count : params->diffusion_steps;
    if (!params->step_annealing || rounds->count == 1 || first <= FINAL_DIFFUSION_STEPS) return first;
    // DiSA's code divides first and in floating point, which decides the count where the product is a whole number.
    double share_left = (double)(rounds->count - 1 - round) / (rounds->count - 1);
    return FINAL_DIFFUSION_STEPS + (int)(share_left * (first - FINAL_DIFFUSION_STEPS));
}

void rounds_schedule(const Rounds *rounds, int round, DdpmSchedule *schedule) {
    Numbers given = rounds->params->diffusion_timesteps;
    int steps = rounds_diffusion_steps(rounds, round);
    if (given.count > 0) {
        ddpm_space_evenly(schedule, steps, given.count - 1); // places in the list, for now
        for (int i = 0; i < steps; i++) schedule->timesteps[i] = (int32_t)given.values[schedule->timesteps[i]];
    } else {
        ddpm_space_evenly(schedule, steps, DDPM_TRAINING_STEPS - 1);
        if (rounds->params->step_annealing) ddpm_cap(schedule, TIMESTEP_CAP);
    }
    ddpm_derive_steps(schedule);
}
