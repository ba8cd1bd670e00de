// SigLIP at a picture's own aspect ratio, and the connector that takes its rows to the backbone.
#pragma once

#include "workers/layers/transformer.h"
#include "workers/models/bagel/grid.h"

typedef struct {
    int patch;
    Linear embedding;
    bool embeds_by_channel; // its weight is a convolution's: (channel, y, x)
    PositionTable positions, backbone_positions;
    Transformer transformer;
    Linear connector_first, connector_second;
} Siglip;

void siglip_bind(Siglip *siglip, Weights *weights, const Model *model);

// The side of a patch in pixels, as the checkpoint has it.
int siglip_patch(const Checkpoint *checkpoint);

// The backbone's rows for a picture of whole patches. Traces go under its `number`.
Tensor siglip_see(const Siglip *siglip, Attempt *attempt, FeatureMap pixels, int number);
