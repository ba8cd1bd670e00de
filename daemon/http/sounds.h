// Sounds in the format that a client wants.
#pragma once

#include "daemon/http/server/exchange.h"

// The formats before SOUND_WAV go through an encoder. SOUND_PCM is the stored samples, without their header.
enum { SOUND_MP3, SOUND_OPUS, SOUND_OGG, SOUND_FLAC, SOUND_AAC, SOUND_M4A, SOUND_M4B, SOUND_WAV, SOUND_PCM };
extern const char *const SOUND_FORMATS[]; // ends with NULL
extern const char *const SOUND_TYPES[];

// These take over the exchange, and stream a finished job's sound, with its tags, cover and chapters, or its subtitles,
// as fast as the client takes them. They take the job, as listed in full, and the descriptor of its stored sound.
void sound_serve_encoded(Exchange *exchange, cJSON **job, int descriptor, int format, Error *error);
void sound_serve_subtitles(Exchange *exchange, cJSON **job, int descriptor, bool as_vtt, Error *error);
