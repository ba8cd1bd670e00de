// `usage` as every route but the chat's has it.
#pragma once

#include "proto/util/json.h"

// Returns the new member.
cJSON *usage_add(cJSON *object, int input_tokens, int output_tokens);

// Clients' types demand a `usage` of pictures and speech too. Those are not counted in tokens here, so it is all zeros.
void usage_add_uncounted(cJSON *object);
