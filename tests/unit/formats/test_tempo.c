// Changing speech's speed keeps its pitch.
#include <math.h>

#include "tests/unit/support.h"
#include "workers/formats/audio/tempo.h"

enum { RATE = 24000, PIECE = 1920, PIECES = 100, PITCH = 140 };

static double pitch_of(const int16_t *samples, size_t count) {
    int rises = 0;
    for (size_t i = 1; i < count; i++)
        if (samples[i - 1] < 0 && samples[i] >= 0) rises++;
    return (double)rises * RATE / (double)count;
}

static void the_length_changes_and_the_pitch_stays(void **state) {
    (void)state;
    static const double speeds[] = {0.25, 0.7, 1, 1.3, 2.5, 4};
    for (int i = 0; i < COUNT_OF(speeds); i++) {
        Tempo tempo = {.rate = RATE, .speed = speeds[i]};
        Buffer output = {0};
        for (int first = 0; first < PIECE * PIECES; first += PIECE) {
            int16_t piece[PIECE];
            for (int n = 0; n < PIECE; n++) piece[n] = (int16_t)(9000 * sin(2 * M_PI * PITCH * (first + n) / RATE));
            assert_true(tempo_add(&tempo, piece, PIECE, &output, &(Error){0}));
        }
        assert_true(tempo_finish(&tempo, &output, &(Error){0}));
        size_t count = output.size / sizeof(int16_t);
        assert_float_equal(count * speeds[i] / (PIECE * PIECES), 1, 0.02);
        assert_float_equal(pitch_of((const int16_t *)output.bytes, count) / PITCH, 1, 0.02);
        buffer_clear(&output);
        tempo_release(&tempo);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_length_changes_and_the_pitch_stays)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
