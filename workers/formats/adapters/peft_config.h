// PEFT's adapter_config.json.
#pragma once

#include "proto/util/json.h"

#define PEFT_CONFIG_FILE "adapter_config.json"

typedef struct PeftConfig PeftConfig;

// Refuses any method but plain LoRA and rsLoRA, by its name.
PeftConfig *peft_config_read(const char *path, Error *error);
void peft_config_free(PeftConfig **config);

// The factor on B * A for a module whose matrices have that rank. It refuses a rank other than the config's.
bool peft_config_scale(const PeftConfig *config, const char *module, int rank, float *scale, Error *error);

// Whether the module is, or lies in, one of `modules_to_save`.
bool peft_config_saves(const PeftConfig *config, const char *module);

// The model that it was trained on, or NULL.
const char *peft_config_base(const PeftConfig *config);
