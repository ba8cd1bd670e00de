// What a sound file says of itself. Tags are a JSON object, which the encoder maps to each format's own:
//
//     {"title": "...", "artist": "...", "album": "...", "genre": "...", "track": "3/12", "record": "{...}",
//      "chapters": [{"number": 3, "title": "...", "start": 0, "end": 61.2}]}
//
// Every member is optional. None depends on when or as which job the sound was made, so equal jobs give equal files.
// `job` is always a job as it is listed in full.
#pragma once

#include "proto/sound/segments.h"

// The name of the cover among a job's files.
#define COVER_INPUT "cover.0"
// What stands in a record for a text that was too long to keep.
#define PROMPT_DIGEST "prompt_sha256"

// A job's `contents`, or NULL.
const cJSON *job_contents(const cJSON *job);

// A SegmentVisitor that notes in a JSON array where each chapter starts.
bool chapters_add(void *chapters, const TimedSegment *segment, Error *error);

// Gives the noted chapters their titles and ends, so that they cover a sound of that length with no gap.
void chapters_finish(cJSON *chapters, const cJSON *job, double seconds);

// The tags of the whole sound, whose `chapters` may be NULL, and those of one chapter's file. The caller frees them.
cJSON *tags_of_job(const cJSON *job, const cJSON *chapters);
cJSON *tags_of_chapter(const cJSON *job, const cJSON *chapter);

// Appends the tags, except for chapters, as a WAV file's LIST chunk. That goes after the samples, so that they still
// start at byte 44. Without tags it appends nothing.
bool tags_append_wav_chunk(const cJSON *tags, Buffer *chunk, Error *error);
