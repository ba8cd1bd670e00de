#include "workers/models/preview.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "workers/kernels/random.h"

// A probe is a square of equal tokens, because a token's pixels depend on its neighbours too. Where many are
// needed, each is one token.
enum { PROBE_SIDE = 2, PROBES_ACROSS = 8, MANY_PROBES = 128 };

typedef struct {
    int count;        // a power of two above the number of channels
    int32_t *numbers; // shuffled, so that no channel's signs form a pattern in space
} Probes;

// Walsh functions: over all probes each channel's signs are orthogonal to every other's, so averages solve for the map.
static float sign_of(int probe, int channel) {
    return __builtin_parity((unsigned)(probe & (channel + 1))) ? -1 : 1;
}

static int probe_at(const Probes *probes, const FeatureMap *map, int position) {
    int side = map->width / PROBES_ACROSS;
    return probes->numbers[position / map->width / side * PROBES_ACROSS + position % map->width / side];
}

static FeatureMap probe_grid(Ops *ops, const Probes *probes, int channels, float scale) {
    int side = probes->count < MANY_PROBES ? PROBE_SIDE : 1;
    FeatureMap map = {.height = probes->count / PROBES_ACROSS * side, .width = PROBES_ACROSS * side};
    int tokens = map.height * map.width;
    float *values = ops_host_alloc(ops, (size_t)tokens * channels, sizeof(float));
    for (int i = 0; values && i < tokens * channels; i++)
        values[i] = scale * sign_of(probe_at(probes, &map, i / channels), i % channels);
    map.values = tensor_upload(ops, values, DTYPE_F32, tokens, channels);
    free(values);
    return map;
}

static void average(Palette *palette, const Probes *probes, const FeatureMap *map, const float (*pixels)[3],
                    float spread) {
    palette->colours = must_alloc(sizeof *palette->colours * (palette->channels + 1));
    for (int pixel = 0; pixel < map->values.rows; pixel++)
        for (int channel = 0; channel <= palette->channels; channel++) {
            float sign = channel < palette->channels ? sign_of(probe_at(probes, map, pixel), channel) / spread : 1;
            for (int i = 0; i < 3; i++)
                palette->colours[channel][i] += sign * pixels[pixel][i] / (float)map->values.rows;
        }
}

bool palette_measure(Palette *palette, Ops *ops, const Coder *decoder, int channels, float spread, float scale) {
    Probes probes = {.count = PROBES_ACROSS};
    while (probes.count <= channels) probes.count *= 2;
    probes.numbers = must_alloc(sizeof(int32_t) * probes.count);
    random_permutation(random_stream(0, DRAW_ORDER), probes.numbers, probes.count);
    FeatureMap map = probe_grid(ops, &probes, channels, scale);
    coder_run(ops, decoder, 0, decoder->count, &map);
    void *pixels = ops_host_alloc(ops, (size_t)3 * map.values.rows, sizeof(float));
    if (pixels) {
        tensor_download(ops, map.values, pixels);
        palette->channels = channels;
        average(palette, &probes, &map, pixels, spread);
    }
    tensor_free(&map.values);
    free(probes.numbers);
    free(pixels);
    return palette->colours != NULL;
}

void palette_free(Palette *palette) {
    free(palette->colours);
    *palette = (Palette){0};
}

static void colour_of(const Palette *palette, const float *token, uint8_t *rgb) {
    for (int i = 0; i < 3; i++) {
        float value = palette->colours[palette->channels][i];
        for (int channel = 0; channel < palette->channels; channel++)
            value += token[channel] * palette->colours[channel][i];
        rgb[i] = (uint8_t)fminf(fmaxf(127.5F * value + 128, 0), 255);
    }
}

void palette_paint(const Palette *palette, Picture *picture, const float *tokens, const int32_t *positions, int count) {
    int width = picture->width, pixels = width * picture->height, end = 0;
    int *spreading = must_alloc(sizeof(int) * pixels);
    bool *painted = must_alloc((size_t)pixels);
    memset(picture->rgb, 128, (size_t)3 * pixels);
    for (int i = 0; i < count; i++) {
        if (positions[i] < 0 || positions[i] >= pixels || painted[positions[i]]) continue;
        colour_of(palette, tokens + (size_t)i * palette->channels, picture->rgb + 3 * positions[i]);
        painted[spreading[end++] = positions[i]] = true;
    }
    for (int next = 0; next < end; next++) {
        int from = spreading[next];
        int around[] = {from - width, from + width, from % width ? from - 1 : -1, (from + 1) % width ? from + 1 : -1};
        for (const int *to = around; to < around + COUNT_OF(around); to++) {
            if (*to < 0 || *to >= pixels || painted[*to]) continue;
            memcpy(picture->rgb + 3 * *to, picture->rgb + 3 * from, 3);
            painted[spreading[end++] = *to] = true;
        }
    }
    free(spreading);
    free(painted);
}

void palette_paint_in_order(const Palette *palette, Picture *picture, const float *tokens, int count) {
    memset(picture->rgb, 128, (size_t)3 * picture->width * picture->height);
    for (size_t i = 0; i < (size_t)count; i++) colour_of(palette, tokens + i * palette->channels, picture->rgb + 3 * i);
}
