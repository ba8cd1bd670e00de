// Changes the speed of 16-bit mono speech and keeps its pitch. The samples depend on how the input is cut into pieces.
#pragma once

#include <sonic.h>

#include "proto/util/buffer.h"

// Set `rate` and `speed`, and leave the rest zero.
typedef struct {
    int rate;
    double speed;
    sonicStream stream;
} Tempo;

// Both append to `output`. The first may hold a few pitch periods back, and the second ends the sound.
bool tempo_add(Tempo *tempo, int16_t *samples, int count, Buffer *output, Error *error);
bool tempo_finish(Tempo *tempo, Buffer *output, Error *error);

void tempo_release(Tempo *tempo);
