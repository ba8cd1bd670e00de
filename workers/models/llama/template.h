// What a model's chat template says, without running its Jinja: that it is ChatML, and its own system message.
#pragma once

#include "proto/error.h"

// The system message of a conversation that gives none, or "". Any other template is refused. The caller frees it.
char *template_default_system(const char *folder, Error *error);
