#include "workers/formats/audio/tempo.h"

enum { BLOCK_SAMPLES = 4096 };

static bool drain(Tempo *tempo, bool has_written, Buffer *output, Error *error) {
    if (!has_written) return fault(error, "out of memory for changing the speech's speed");
    int16_t block[BLOCK_SAMPLES];
    for (int count; (count = sonicReadShortFromStream(tempo->stream, block, BLOCK_SAMPLES)) > 0;)
        if (!buffer_append(output, block, sizeof *block * count, error)) return false;
    return true;
}

bool tempo_add(Tempo *tempo, int16_t *samples, int count, Buffer *output, Error *error) {
    if (tempo->speed == 1) return buffer_append(output, samples, sizeof *samples * count, error);
    if (!tempo->stream && (tempo->stream = sonicCreateStream(tempo->rate, 1))) {
        sonicSetSpeed(tempo->stream, (float)tempo->speed);
        sonicSetQuality(tempo->stream, 1);
    }
    return drain(tempo, tempo->stream && sonicWriteShortToStream(tempo->stream, samples, count), output, error);
}

bool tempo_finish(Tempo *tempo, Buffer *output, Error *error) {
    return !tempo->stream || drain(tempo, sonicFlushStream(tempo->stream), output, error);
}

void tempo_release(Tempo *tempo) {
    if (tempo->stream) sonicDestroyStream(tempo->stream);
    tempo->stream = NULL;
}
