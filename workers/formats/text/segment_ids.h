// Ids for a text's segments that survive edits elsewhere in it, as their numbers do not.
#pragma once

#include "workers/formats/text/prose.h"

// The start of the text's digest, and for a text that has come before, a dot and how often.
typedef struct {
    char text[24];
} SegmentId;

// One for each segment. The caller frees them.
SegmentId *segment_ids(const Prose *prose);

// The index of the segment that has this id, or this number from 1; or else -1.
int segment_named(const Prose *prose, const SegmentId *ids, const char *name);
