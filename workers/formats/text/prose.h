// A text as the segments that are spoken one by one.
#pragma once

#include "proto/util/error.h"

typedef struct {
    char *text;
    bool ends_paragraph;
    int chapter;      // from 1, or 0 in a text that has no table of contents
    int offset, size; // in bytes, among those of all the segments
} Segment;

// Zeroed, it is empty. Its size is the sum of its segments' sizes.
typedef struct {
    Segment *segments;
    int count, capacity, size;
} Prose;

// Both add valid UTF-8 as it is, as one segment.
void prose_add(Prose *prose, const char *text, int size, bool ends_paragraph);
void prose_add_whole(Prose *prose, const char *text);
void prose_clear(Prose *prose);

// A copy without what Python calls whitespace at either end. The caller frees it.
char *prose_strip(const char *text);
