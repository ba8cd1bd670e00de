// Tensors that no role reads. Many checkpoints hold some that take no part in a result, such as a training loss's. One
// that was meant to take part would leave the job with other weights than its owner trained, so the model is refused.
#pragma once

#include "workers/models/family.h"

// In both, `weights` has bound every role that the model can play.

// Refuses an adapter, and names that a training tool's wrapper has changed.
bool unread_check_names(const Model *model, const Weights *weights, Error *error);

// Refuses an unread tensor in a layer that is read, and one of a fine-tune whose base may be standing in for it.
bool unread_check_places(const Model *model, const Weights *weights, Error *error);

// The name most like a missing one: among the model's own unread tensors, or else among all. NULL if it has none.
const char *unread_nearest_found(const Weights *weights, const char *missing);
