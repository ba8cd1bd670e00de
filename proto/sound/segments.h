// Reads a job's `segments` result: JSON Lines that say when each piece of its text is spoken. A book's are too large to
// hold, so they are fed in pieces of any size.
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/json.h"

enum { SEGMENTS_RESULT = 1 };

typedef struct {
    int number, chapter; // both count from 1; the chapter is 0 in a job without `contents`
    const char *text;
    double start, end; // seconds into the sound
} TimedSegment;

typedef bool SegmentVisitor(void *context, const TimedSegment *segment, Error *error);

// Set the first two members, and leave `line` zero.
typedef struct {
    SegmentVisitor *visit;
    void *context;
    Buffer line; // the start of a line whose end has not come yet
} SegmentParser;

// Visits the segment of each line that these bytes complete.
bool segment_parser_feed(SegmentParser *parser, const char *bytes, size_t size, Error *error);
void segment_parser_release(SegmentParser *parser);

// Whether a job, as listed in full, has that result, or is unfinished and may yet have it.
bool job_has_segments(const cJSON *job);
