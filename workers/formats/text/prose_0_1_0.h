// Cuts a text as latentd 0.1.0 did. That release's checkpoints count these segments, so they must not change.
#pragma once

#include "workers/formats/text/prose.h"

// Takes valid UTF-8 in NFC.
void prose_add_split_0_1_0(Prose *prose, const char *text);
