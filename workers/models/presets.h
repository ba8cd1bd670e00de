// Presets: named sets of field values, with a precision, that trade quality for time. `best` is the model's defaults.
#pragma once

#include "workers/models/family.h"

// A task has presets if it lists one of these. Its other fields take part through their `fast` and `balanced`.
// int4 is quicker than int8 only where the time goes into reading weights, as it does token by token.
extern const Field PRESET_FIELD, TOKEN_PRESET_FIELD;

// Works the presets out from the description's defaults, as they now stand.
void presets_describe(cJSON *description, const Family *family);
