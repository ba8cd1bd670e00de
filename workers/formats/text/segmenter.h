// Cuts prose into segments of a few sentences.
//
// Checkpoints count the segments, and an edited book reuses those whose text is the same. So a text's segments must not
// change, and whether a place is a cut depends only on the text near it.
#pragma once

#include "workers/formats/text/prose.h"

// Takes valid UTF-8, and unwraps it first (unwrap.h).
bool prose_add_split(Prose *prose, const char *text, Error *error);
