// A causal transformer between its embeddings and its head, and its binding under Hugging Face's names and config keys.
#pragma once

#include "workers/layers/transformer.h"
#include "workers/layers/weights.h"

typedef struct {
    Tensor embeddings; // [vocabulary, width]
    Transformer transformer;
    Linear head;
    int context; // the most positions that it takes
} LanguageModel;

// The model_types that are bound.
typedef enum { LANGUAGE_LLAMA_OR_QWEN2, LANGUAGE_CHAMELEON, LANGUAGE_BAGEL } LanguageKind;

// In the names of its second expert's tensors.
#define BAGEL_EXPERT "_moe_gen"

// Tensor names start with `prefix`. Errors about a key of the config, `json`, spell it after `config_name`.
void language_model_bind(LanguageModel *model, Weights *weights, const char *prefix, const cJSON *json,
                         const char *config_name, LanguageKind kind);
