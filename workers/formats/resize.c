#include "workers/formats/resize.h"

#include <math.h>
#include <stdlib.h>

// One axis of a resize: the picture's samples lie `margin` into a line of `padded`, and the rest of it is grey. That
// becomes `outputs` samples, of which only the `kept` in the middle are computed.
typedef struct {
    Filter filter;
    int padded, outputs, kept, margin;
    uint8_t grey;
} Axis;

enum { WEIGHT_BITS = 22 };

static double bicubic(double x) {
    x = fabs(x);
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double box(double x) {
    return x > -0.5 && x <= 0.5;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x) {
    return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct {
    double (*weigh)(double x);
    double reach;
} FILTERS[] = {[FILTER_BOX] = {box, 0.5}, [FILTER_BICUBIC] = {bicubic, 2}, [FILTER_LANCZOS] = {lanczos, 3}};

typedef struct {
    int first, count; // in the picture's samples
    int32_t start;    // the rounding, and what the padding adds
    int32_t *weights;
} Taps;

static void find_taps(Taps *taps, Axis axis, int samples, int output) {
    double ratio = (double)axis.padded / axis.outputs, scale = fmax(ratio, 1), centre = (output + 0.5) * ratio;
    double inverse = 1 / scale, total = 0, reach = FILTERS[axis.filter].reach * scale;
    int low = max_int(0, (int)(centre - reach + 0.5)), high = min_int(axis.padded, (int)(centre + reach + 0.5));
    for (int i = low; i < high; i++) total += FILTERS[axis.filter].weigh((i - centre + 0.5) * inverse);
    *taps = (Taps){max_int(0, min_int(low - axis.margin, samples - 1)), 0, 1 << (WEIGHT_BITS - 1), taps->weights};
    for (int i = low; i < high; i++) {
        int32_t weight =
            (int32_t)lround(FILTERS[axis.filter].weigh((i - centre + 0.5) * inverse) / total * (1 << WEIGHT_BITS));
        if (i >= axis.margin && i < axis.margin + samples)
            taps->weights[taps->count++] = weight;
        else
            taps->start += weight * axis.grey;
    }
}

static uint8_t apply_taps(const Taps *taps, const uint8_t *line, size_t step) {
    int32_t sum = taps->start;
    for (int i = 0; i < taps->count; i++) sum += taps->weights[i] * line[(taps->first + i) * step];
    return (uint8_t)min_int(max_int(sum, 0) >> WEIGHT_BITS, 255);
}

// At an unchanged length only one tap is not zero, so that pass copies.
static bool resize_axis(Picture *picture, Axis axis, bool across, Error *error) {
    OWNED_PICTURE Picture resized = {0};
    if (!picture_allocate(&resized, across ? axis.kept : picture->width, across ? picture->height : axis.kept, error))
        return false;
    int samples = across ? picture->width : picture->height, lines = across ? picture->height : picture->width;
    size_t from_row = (size_t)3 * picture->width, to_row = (size_t)3 * resized.width;
    Taps taps = {.weights = must_alloc(sizeof(int32_t) * samples)};
    for (size_t output = 0; output < (size_t)axis.kept; output++) {
        find_taps(&taps, axis, samples, (axis.outputs - axis.kept) / 2 + (int)output);
        for (size_t line = 0; line < (size_t)lines; line++) {
            const uint8_t *from = picture->rgb + line * (across ? from_row : 3);
            uint8_t *to = resized.rgb + (across ? line * to_row + 3 * output : output * to_row + 3 * line);
            for (int channel = 0; channel < 3; channel++)
                to[channel] = apply_taps(&taps, from + channel, across ? 3 : from_row);
        }
    }
    free(taps.weights);
    picture_replace(picture, &resized);
    return true;
}

bool picture_resize(Picture *picture, int width, int height, Filter filter, Error *error) {
    return resize_axis(picture, (Axis){filter, picture->width, width, .kept = width}, true, error) &&
           resize_axis(picture, (Axis){filter, picture->height, height, .kept = height}, false, error);
}

bool picture_resize_cropped(Picture *picture, int width, int height, int side, Filter filter, Error *error) {
    return resize_axis(picture, (Axis){filter, picture->width, width, .kept = side}, true, error) &&
           resize_axis(picture, (Axis){filter, picture->height, height, .kept = side}, false, error);
}

bool picture_resize_to_cover(Picture *picture, int width, int height, Filter filter, Error *error) {
    double scale = fmax((double)width / picture->width, (double)height / picture->height);
    Axis across = {filter, picture->width, max_int(width, (int)lrint(scale * picture->width)), .kept = width};
    Axis down = {filter, picture->height, max_int(height, (int)lrint(scale * picture->height)), .kept = height};
    return resize_axis(picture, across, true, error) && resize_axis(picture, down, false, error);
}

bool picture_resize_padded(Picture *picture, int side, uint8_t grey, Error *error) {
    int padded = max_int(picture->width, picture->height);
    return resize_axis(picture, (Axis){FILTER_BICUBIC, padded, side, side, (padded - picture->width) / 2, grey}, true,
                       error) &&
           resize_axis(picture, (Axis){FILTER_BICUBIC, padded, side, side, (padded - picture->height) / 2, grey}, false,
                       error);
}

static double torch_bicubic(double x) {
    x = fabs(x);
    return x <= 1 ? (1.25 * x - 2.25) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.75;
}

typedef struct {
    int samples[4];
    double weights[4];
} FourTaps;

static FourTaps four_taps(int output, int outputs, int samples) {
    FourTaps taps;
    double place = (output + 0.5) * samples / outputs - 0.5;
    for (int i = 0, at = (int)floor(place) - 1; i < 4; i++, at++) {
        taps.samples[i] = max_int(0, min_int(at, samples - 1));
        taps.weights[i] = torch_bicubic(place - at);
    }
    return taps;
}

void resize_values(float *out, int out_side, const float *values, int side) {
    for (int y = 0; y < out_side; y++) {
        FourTaps down = four_taps(y, out_side, side);
        for (int x = 0; x < out_side; x++) {
            FourTaps across = four_taps(x, out_side, side);
            for (int channel = 0; channel < 3; channel++) {
                double sum = 0;
                for (int i = 0; i < 16; i++)
                    sum += down.weights[i / 4] * across.weights[i % 4] *
                           values[3 * (down.samples[i / 4] * side + across.samples[i % 4]) + channel];
                *out++ = (float)sum;
            }
        }
    }
}
