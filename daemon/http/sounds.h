// Sounds in the format that a client wants.
#pragma once

#include "daemon/http/server/exchange.h"

// The formats before SOUND_WAV go through an encoder. SOUND_PCM is the stored samples, without their header.
enum { SOUND_MP3, SOUND_OPUS, SOUND_OGG, SOUND_FLAC, SOUND_WAV, SOUND_PCM };
extern const char *const SOUND_FORMATS[]; // ends with NULL
extern const char *const SOUND_TYPES[];

// Streams a stored sound through the encoder, as fast as the client takes it. Call it in each step. It reads the file
// from its present offset.
void sound_send_encoded(Exchange *exchange, int descriptor, int format, Error *error);
