// The rectified flow: where it starts, its times, and its guidance.
#pragma once

#include "workers/models/bagel/grid.h"

// Adds `sign` times the shift that lies between the VAE's values and the flow's.
void latent_shift(Ops *ops, Tensor latent, float sign);

// The noise that a picture of this grid starts from.
Tensor flow_start(Attempt *attempt, PatchGrid grid);

// One fewer than the job's `steps`, as upstream counts them.
int flow_updates(const Attempt *attempt);

// From 1 before the first update to 0 after the last.
double flow_time(const Attempt *attempt, int update);

// How many of the branches an update needs, in their order; and the most that any does.
int flow_branches(const Attempt *attempt, int update);
int flow_most_branches(const Attempt *attempt);

// The velocity to follow, from those of the first `count` branches.
Tensor flow_guide(Attempt *attempt, const Tensor *velocities, int count);
