// How a model samples a conversation, as the `conversation_default` of its fields (docs/protocol.md, "Descriptions").
#pragma once

#include "workers/models/family.h"

// For each task that takes messages: what the model's generation_config.json says, and else a temperature of 0.7.
void conversations_describe(cJSON *description, const Model *model);
