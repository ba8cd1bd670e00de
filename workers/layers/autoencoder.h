// One half of a convolutional picture autoencoder: the encoder or the decoder, as a list of steps.
#pragma once

#include "workers/layers/weights.h"

// Rows are pixels, top to bottom.
typedef struct {
    Tensor values; // [height * width, channels]
    int height, width;
} FeatureMap;

typedef struct CoderStep CoderStep;

typedef struct {
    CoderStep *steps;
    int count;
    int middle_end; // the steps before this one end with the middle blocks
    int channels;   // after the last step
} Coder;

// Under the names of the latent-diffusion KL autoencoder, after `prefix`. Each level but one halves or doubles the map.
// The encoder gives the mean of the latent; nothing is sampled.
void coder_bind_encoder(Coder *coder, Weights *weights, const char *prefix, int levels, int latent_channels);
void coder_bind_decoder(Coder *coder, Weights *weights, const char *prefix, int levels, int latent_channels);
void coder_release(Coder *coder);

// The most bytes that its maps take at once, from one of this many positions and channels.
size_t coder_memory(const Coder *coder, size_t positions, size_t channels);

// Runs steps [first, end) on a map that owns its tensor, replacing it.
void coder_run(Ops *ops, const Coder *coder, int first, int end, FeatureMap *map);
