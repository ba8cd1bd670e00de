// Classifier-free guidance: Ho and Salimans, "Classifier-Free Diffusion Guidance" (2022).
#pragma once

#include "workers/kernels/ops.h"

enum { MAX_BRANCHES = 3 };

// How the branches of one job are mixed. The first branch is the conditional one.
typedef struct {
    float scale;          // for two branches: unconditional + scale * (conditional - unconditional)
    const float *weights; // in place of that, for any number: the sum of each branch times its weight
} Guidance;

// Mixing takes a step for each branch, in order, so that a batch can take each step for all of its jobs at once.
// Without weights, a single branch is copied.
void guidance_mix(Ops *ops, Tensor out, const Tensor *branches, int count, Guidance guidance, int step);
