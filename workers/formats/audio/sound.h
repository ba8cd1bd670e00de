// Sound files. FFmpeg decodes and encodes them, in separate programs (input/reader.h).
#pragma once

#include "workers/formats/input/reader.h"

enum { MAX_SOUND_SECONDS = 600 };

typedef struct {
    double seconds;
} SoundInfo;

// Decodes the whole file, because headers are often absent or wrong. Refuses a file that is not sound, or is empty, too
// long, damaged or truncated.
bool sound_measure(InputFile file, SoundInfo *info, Error *error);

// Returns the mean of the file's channels, resampled to `rate`. The caller frees the samples.
float *sound_decode(InputFile file, int rate, int *count, Error *error);

// Returns the record in the tags of an open regular file, or NULL with no error if it has none. The caller frees it.
char *sound_file_record(int descriptor, const char *name, Error *error);

// Encodes standard input, which holds `cover_bytes` of a picture file, then `tag_bytes` of tags (proto/sound/tags.h),
// then a WAV stream (proto/job/wav_header.h). Into a pipe, "mp3", "aac", "ogg" and "opus" are streamed, and "flac",
// "m4a", "m4b" and "rf64" are written at the end. The encoder replaces this process, so the call returns only on
// failure.
void sound_convert(const char *format, int cover_bytes, int tag_bytes, Error *error);
