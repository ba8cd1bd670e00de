// A Llama or Qwen2 language model, under the tensor names and config keys that Hugging Face gives it.
#pragma once

#include "workers/layers/transformer.h"
#include "workers/layers/weights.h"

typedef struct {
    Tensor embeddings; // [vocabulary, width]
    Transformer transformer;
    Linear head;
    int context; // the most positions that it takes
} LanguageModel;

// Tensor names start with `prefix`. Errors about a key of the config, `json`, spell it after `config_name`.
void language_model_bind(LanguageModel *model, Weights *weights, const char *prefix, const cJSON *json,
                         const char *config_name);

// out[i] = the embedding of ids[i].
void language_model_embed(Ops *ops, const LanguageModel *model, Tensor out, const int32_t *ids);
