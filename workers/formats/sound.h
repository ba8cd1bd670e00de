// Sound files, through libsndfile: WAV, FLAC, Ogg, MP3 and whatever else it reads.
#pragma once

#include "proto/error.h"

enum { MAX_SOUND_SECONDS = 600 };

typedef struct {
    const uint8_t *bytes;
    size_t size;
    const char *name; // for errors
} SoundFile;

typedef struct {
    double seconds;
    int rate;
} SoundFacts;

// What its header states. Refuses a file that is no sound, is empty or is too long.
bool sound_measure(SoundFile file, SoundFacts *facts, Error *error);

// The mean of its channels, resampled to `rate`. The caller frees it.
float *sound_decode(SoundFile file, int rate, int *count, Error *error);

// Copies a stream of sound (proto/sound_stream.h) from one descriptor into another, as "wav", "rf64", "flac", "ogg",
// "opus" or "mp3". A pipe gets the last three as they are made, and the others at the end.
bool sound_convert(int from, int to, const char *format, Error *error);
