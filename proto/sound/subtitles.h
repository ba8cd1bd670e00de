// Subtitles in SubRip's format or as WebVTT. Each segment is one cue, under its own number, because only a segment's
// ends have known times.
#pragma once

#include "proto/sound/segments.h"

typedef struct {
    bool is_vtt;
    double delay; // seconds by which the sound's format makes it late
    Buffer text;  // what has been made, which the caller takes and clears as it goes
} Subtitles;

// Refuses a job, as listed in full, whose words have no known times.
bool subtitles_check_job(const cJSON *job, Error *error);

// Makes the file's header. For a job that has no segments, it also makes the one cue, which lasts `seconds`.
bool subtitles_begin(Subtitles *subtitles, const cJSON *job, double seconds, Error *error);

// A SegmentVisitor that adds a cue to the Subtitles.
bool subtitles_add(void *subtitles, const TimedSegment *segment, Error *error);
