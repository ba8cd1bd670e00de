#include "workers/formats/image/resize.h"

#include <math.h>
#include <stdlib.h>

#include "workers/formats/input/stop_check.h"

// One axis of a resize. The input is a line of `padded` samples, in which the picture starts at `margin` and the rest
// is grey. The line is resampled to `outputs` samples, of which only the middle `kept` are computed.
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
    return x > -0.5 && x <= 0.5 ? 1 : 0;
}

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x) {
    return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct {
    double (*weigh)(double x);
    double support;
} FILTERS[] = {[FILTER_BOX] = {box, 0.5}, [FILTER_BICUBIC] = {bicubic, 2}, [FILTER_LANCZOS] = {lanczos, 3}};

typedef struct {
    int first, count; // in the picture's samples
    int32_t start;    // the initial sum: the rounding term plus the padding's contribution
    int32_t *weights;
} Taps;

static void find_taps(Taps *taps, Axis axis, int samples, int output) {
    double ratio = (double)axis.padded / axis.outputs, scale = fmax(ratio, 1), centre = (output + 0.5) * ratio;
    double inverse = 1 / scale, total = 0, support = FILTERS[axis.filter].support * scale;
    int low = max_int(0, (int)(centre - support + 0.5)), high = min_int(axis.padded, (int)(centre + support + 0.5));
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

static uint8_t to_byte(int32_t sum) {
    return (uint8_t)min_int(max_int(sum, 0) >> WEIGHT_BITS, 255);
}

// The taps of every output that is kept.
typedef struct {
    Taps *taps;
    int32_t *weights;
} AxisTaps;

static bool find_axis_taps(AxisTaps *found, Axis axis, int samples, Error *error) {
    double support = FILTERS[axis.filter].support * fmax((double)axis.padded / axis.outputs, 1);
    size_t most = (size_t)min_int((int)(2 * support) + 2, samples);
    found->taps = calloc((size_t)axis.kept, sizeof(Taps));
    found->weights = malloc(sizeof(int32_t) * most * axis.kept);
    if (!found->taps || !found->weights) return fault(error, "out of memory for resizing a picture");
    for (int output = 0; output < axis.kept; output++) {
        found->taps[output].weights = found->weights + most * output;
        find_taps(&found->taps[output], axis, samples, (axis.outputs - axis.kept) / 2 + output);
    }
    return true;
}

static void resize_horizontally(Picture *resized, const Picture *picture, const Taps *all_taps, size_t y) {
    uint8_t *to = resized->rgb + 3 * y * resized->width;
    for (const Taps *taps = all_taps; taps < all_taps + resized->width; taps++) {
        const uint8_t *from = picture->rgb + 3 * (y * picture->width + taps->first);
        int32_t red = taps->start, green = taps->start, blue = taps->start;
        for (int i = 0; i < taps->count; i++, from += 3) {
            red += taps->weights[i] * from[0];
            green += taps->weights[i] * from[1];
            blue += taps->weights[i] * from[2];
        }
        *to++ = to_byte(red);
        *to++ = to_byte(green);
        *to++ = to_byte(blue);
    }
}

// With a constant `count` the compiler vectorises these loops.
enum { BLOCK_BYTES = 64 };
static inline __attribute__((always_inline)) void resize_block(uint8_t *restrict to, const uint8_t *restrict from,
                                                               size_t stride, const Taps *taps, int count) {
    int32_t sums[BLOCK_BYTES];
    for (int at = 0; at < count; at++) sums[at] = taps->start;
    for (int i = 0; i < taps->count; i++, from += stride)
        for (int at = 0; at < count; at++) sums[at] += taps->weights[i] * from[at];
    for (int at = 0; at < count; at++) to[at] = to_byte(sums[at]);
}

static void resize_vertically(Picture *resized, const Picture *picture, const Taps *all_taps, size_t y) {
    size_t stride = (size_t)3 * picture->width, whole = stride - stride % BLOCK_BYTES;
    const uint8_t *from = picture->rgb + stride * all_taps[y].first;
    uint8_t *to = resized->rgb + stride * y;
    for (size_t at = 0; at < whole; at += BLOCK_BYTES)
        resize_block(to + at, from + at, stride, &all_taps[y], BLOCK_BYTES);
    resize_block(to + whole, from + whole, stride, &all_taps[y], (int)(stride - whole));
}

static bool resize_axis(Picture *picture, Axis axis, bool is_horizontal, Error *error) {
    int samples = is_horizontal ? picture->width : picture->height;
    if (axis.padded == samples && axis.outputs == samples && axis.kept == samples) return true;
    OWNED_PICTURE Picture resized = {0};
    AxisTaps found = {0};
    bool done = picture_allocate(&resized, is_horizontal ? axis.kept : picture->width,
                                 is_horizontal ? picture->height : axis.kept, error) &&
                find_axis_taps(&found, axis, samples, error);
    for (size_t y = 0; done && y < (size_t)resized.height; y++) {
        (is_horizontal ? resize_horizontally : resize_vertically)(&resized, picture, found.taps, y);
        done = should_continue(error);
    }
    if (done) picture_replace(picture, &resized);
    free(found.taps);
    free(found.weights);
    return done;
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
    Axis x = {filter, picture->width, max_int(width, (int)lrint(scale * picture->width)), .kept = width};
    Axis y = {filter, picture->height, max_int(height, (int)lrint(scale * picture->height)), .kept = height};
    return resize_axis(picture, x, true, error) && resize_axis(picture, y, false, error);
}

bool picture_shrink_to_fit(Picture *picture, int width, int height, Filter filter, Error *error) {
    double scale = fmin((double)width / picture->width, (double)height / picture->height);
    return scale >= 1 || picture_resize(picture, max_int(1, (int)lround(picture->width * scale)),
                                        max_int(1, (int)lround(picture->height * scale)), filter, error);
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

void interpolate_bicubic(float *out, int out_side, const float *values, int side) {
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
