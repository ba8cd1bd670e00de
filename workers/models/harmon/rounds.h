// The plan of an `imagine` job: which grid positions each round draws, and with what noise.
#pragma once

#include "workers/models/harmon/harmon.h"

typedef struct {
    int count;        // of rounds
    int positions;    // in the grid
    int32_t *unknown; // [count + 1]: how many positions are unknown before each round
    int32_t *order;   // [positions], consumed from its end
    uint64_t noise_stream;
    Tensor given_noise; // [positions, draws], if the job came with a file of draws
} Rounds;

// Each token takes `steps` draws of `channels` values. A fault in the file of draws fails the attempt.
void rounds_plan(Rounds *rounds, Attempt *attempt, int steps, int channels);
void rounds_release(Rounds *rounds);

static inline int rounds_drawn(const Rounds *rounds, int round) {
    return rounds->unknown[round] - rounds->unknown[round + 1];
}

// Positions in ascending order: those known before a round, and those that it draws, each plus `offset`.
Tensor rounds_known_positions(Ops *ops, const Rounds *rounds, int round);
Tensor rounds_new_positions(Ops *ops, const Rounds *rounds, int round, int offset);

// Whether these ascending positions are the ones known before a round.
bool rounds_are_known(const Rounds *rounds, int round, const int32_t *positions, int count);

float rounds_guidance(const Rounds *rounds, const Attempt *attempt, int round);

// [positions, draws]
Tensor rounds_noise(Ops *ops, const Rounds *rounds, Tensor positions, int draws);
