// Time by kernel. With $LATENT_GPU_PROFILE set to a folder, a worker replays no graphs, and adds a line for each launch
// to the file there that has its process id for a name:
//
//     kernel_norm 2 1 256 3.104
//
// The numbers are the grid and the block's threads, or a cuBLAS call's rows, outputs and depth; and then microseconds.
// A time runs from one launch's end to the next one's, so a kernel that is quicker than its launch shows the launch.
#pragma once

#include "workers/kernels/cuda/gpu.h"

typedef struct Profile Profile;

// NULL if no profile is wanted. The other functions then do nothing.
Profile *profile_open(cudaStream_t stream);
void profile_close(Profile *profile);

// Call this just before a launch. `name` must last.
void profile_launch(Profile *profile, const char *name, int a, int b, int c);

// Waits for the launches so far, and writes their lines.
void profile_write(Profile *profile);
