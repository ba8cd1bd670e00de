// A sound file and the record in its tags, read in this process so that the fuzzer sees what it covers.
#include <math.h>

#include "tests/fuzz/support.h"
#include "workers/formats/readers/sound_concat.h"
#include "workers/formats/readers/sound_decoder.h"

enum { RATE = 8000 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Error error = {0};
    Track track = {.name = "sound", .wanted_rate = RATE};
    if (outcome(sound_read_file((InputFile){bytes, size, track.name}, &track, &error), &error)) {
        assert(track.info.seconds > 0 && track.info.seconds <= MAX_SOUND_SECONDS);
        assert(fabs((double)track.samples.size / sizeof(float) - track.info.seconds * RATE) <= track.segment_count + 1);
    }
    track_clear(&track);
    OWNED_TEXT char *record = sound_find_record((InputFile){bytes, size, "sound"}, &error);
    outcome(error.kind == ERROR_NONE, &error);
    return 0;
}
