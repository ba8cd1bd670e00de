// Fetches a job's segments, a piece at a time, and saves them as they are or as subtitles. `answer` is always that of
// sound_request. Of an unfinished job, only the segments whose sound it describes are taken.
#pragma once

#include "client/connection/connection.h"

// Returns the chapters of the sound (proto/sound/tags.h), which are none unless the job has `contents`. The caller
// frees them.
cJSON *segments_fetch_chapters(Connection *connection, const Message *answer, Error *error);

// Saves the segments as the path's extension says: as subtitles that are `delay` samples late, or else as JSON Lines.
bool segments_save(Connection *connection, const Message *answer, const char *path, int delay, Error *error);

bool is_subtitles_name(const char *path);
