// Weights in 8-bit floating point, plain or with scales. No kernel reads them, so they are widened to BF16 once, into a
// converted file. Until then they are bytes, which binding refuses.
#pragma once

#include "workers/formats/weights/converted.h"

// Whether a config's `quantization_config` describes nothing but such weights.
bool fp8_is_described(const cJSON *quantization);

// Gives each fp8 tensor its scales, which leave the index, as do those of activations. `quantization` may be NULL. Call
// this before any tensor is inherited, so that a base's scales never meet a fine-tune's weights.
bool fp8_attach_scales(WeightFiles *weights, const cJSON *quantization, Error *error);

// Points every fp8 tensor at its widened copy. `revision` changes when the weights do, and `should_stop` may be NULL.
bool fp8_widen(WeightFiles *weights, const char *revision, bool (*should_stop)(void *context), void *context,
               Error *error);

// For describing and checking a model: gives every fp8 tensor the type that it will have, and zeros for values.
bool fp8_stand_in(WeightFiles *weights, Error *error);
