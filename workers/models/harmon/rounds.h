// The plan of `imagine`'s rounds: which tokens each round samples, and at which timesteps. It follows from the job
// and its mask alone, so a worker that resumes a job makes the same plan.
#pragma once

#include "workers/models/harmon/harmon.h"

// The round of a token that an edit keeps, which is known before the first.
enum { KEPT = -1 };

typedef struct {
    const ImagineParams *params;
    int count;
    int size; // of the grid, in tokens
    PatchGrid grid;
    int32_t *order;    // [size]: the positions in a random order, which the rounds consume from its end
    int32_t *masked;   // [count + 1]: how many tokens are unknown before each round
    int32_t *round_of; // [size]: the round that samples each position
} Rounds;

// A fault in the order of the job's noise file fails the attempt.
Rounds rounds_plan(Attempt *attempt);
void rounds_free(Rounds *rounds);

// Plans again for an edit. The rounds sample only the share `strength` of the positions that are not in `kept`. False
// if those are not positions of the grid, or leave none.
bool rounds_keep(Rounds *rounds, const int32_t *kept, int count, double strength);

static inline int rounds_sampled(const Rounds *rounds, int round) {
    return rounds->masked[round] - rounds->masked[round + 1];
}

// The first round from `round` on that samples any token, or `count`. A small grid leaves some rounds with none.
int rounds_next(const Rounds *rounds, int round);

// Whether every round starts at TIMESTEP_CAP or below.
bool rounds_are_capped(const Rounds *rounds);

// The sampler steps that a round asks for. No round asks for more than the first.
int rounds_diffusion_steps(const Rounds *rounds, int round);

// The sampler's schedule in a round. Capping its timesteps may leave fewer steps than the round asks for.
void rounds_schedule(const Rounds *rounds, int round, DdpmSchedule *schedule);
