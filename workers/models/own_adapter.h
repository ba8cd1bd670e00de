// A model whose files hold a LoRA adapter: a trainer's checkpoint that was never merged, or an adapter that has been
// given a base. Its pairs apply to every job, and the tensors that it saves whole become the model's own, so those may
// have been resized.
#pragma once

#include "workers/models/family.h"

// Call it once the model's files and its base are open. It does nothing if they hold no such adapter.
bool own_adapter_adopt(Model *model, Error *error);
