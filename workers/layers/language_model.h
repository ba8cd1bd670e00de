// A causal transformer between its embeddings and its head, and its binding under Hugging Face's names and config keys.
#pragma once

#include "workers/layers/language_layers.h"

typedef struct {
    Tensor embeddings; // [vocabulary, width]
    Transformer transformer;
    Linear head;
    int context; // the most positions that it takes
} LanguageModel;

// Tensor names start with `prefix`. Errors about a key of the config, `json`, spell it after `config_name`.
void language_model_bind(LanguageModel *model, Weights *weights, const char *prefix, const cJSON *json,
                         const char *config_name, LanguageKind kind);
