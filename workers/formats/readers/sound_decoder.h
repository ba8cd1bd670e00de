// Decodes one sound file with FFmpeg.
#pragma once

#include "workers/formats/readers/sound_track.h"

// Adds the file's main audio stream to the track. Refuses the file if any of that stream is missing or damaged.
bool sound_decode_part(InputFile file, Track *track, Error *error);

// Returns the record in the file's tags, or NULL with no error if it has none. The caller frees it.
char *sound_find_record(InputFile file, Error *error);
