// Saves a job's sound, or a stretch of it, as a file with tags.
#pragma once

#include "client/output/sound/copy.h"

#define SOUND_FORMAT_NAMES "wav, flac, ogg, opus, mp3, aac, m4a or m4b"

// The format with that name, and the one that a file's name asks for. Each returns NULL if there is none.
const char *sound_format_named(const char *name);
const char *sound_format(const char *path);

// The samples by which a file of that format is late. The other formats tell a player what to skip.
int sound_format_delay(const char *format);

// A job's sound, which is written out once, from start to end. Set the first three members, and leave the rest zero.
typedef struct {
    Connection *connection;
    const Message *answer; // from sound_request
    const char *format;
    SoundCopy copy;
    Message *cover;
} SoundSource;

bool sound_source_open(SoundSource *source, Error *error);
void sound_source_release(SoundSource *source);

// Writes a whole file, of the sound from where the last one ended up to `end` seconds, or with INFINITY of all the
// rest.
bool sound_source_write(SoundSource *source, double end, const cJSON *tags, int descriptor, Error *error);

// Saves the sound in the format that the path's extension asks for, or else as WAV.
bool sound_save(Connection *connection, const Message *answer, const char *path, Error *error);
