// The files that torch.save writes, read in place and without running any of their pickle.
#pragma once

#include "workers/formats/weights/tensor_index.h"
#include "workers/formats/weights/training/sets.h"

// Recognises a file by its first bytes. That includes the format from before PyTorch 1.6, which torch_index then
// refuses by name.
bool torch_recognises(const char *bytes, size_t size);

// Adds the tensors of one of the file's state dicts: the wanted one, or else its `model`, `module` or `state_dict`, or
// else its top level, or else as weight_sets_choose decides. `*key` becomes its name or stays NULL; the caller frees
// it.
bool torch_index_set(TensorIndex *index, const char *bytes, size_t size, const char *file, WeightSets *sets, char **key,
                     Error *error);
// The same, with no set wanted.
bool torch_index(TensorIndex *index, const char *bytes, size_t size, const char *file, Error *error);
