// What DistributedDataParallel, torch.compile, FSDP and activation checkpointing put into the names of tensors. Each
// may wrap the whole model or any module in it.
#pragma once

#include "workers/formats/weights/tensor_index.h"

// The caller frees the result.
char *wrappers_drop(const char *name);

// Renames the tensors of a sorted index, except those whose new name is taken, and sorts it again.
bool wrappers_drop_all(TensorIndex *index, Error *error);
