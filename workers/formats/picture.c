#include "workers/formats/picture.h"

#include <libexif/exif-data.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool picture_allocate(Picture *picture, int width, int height, Error *error) {
    *picture = (Picture){width, height, malloc((size_t)3 * width * height)};
    return picture->rgb || fault(error, "out of memory for a picture of %d x %d", width, height);
}

void picture_free(Picture *picture) {
    free(picture->rgb);
    *picture = (Picture){0};
}

static void swap(Picture *a, Picture *b) {
    Picture held = *a;
    *a = *b;
    *b = held;
}

static int read_orientation(const uint8_t *exif, size_t size) {
    enum { MAX_EXIF_BYTES = 0xFFFE }; // libexif reads no further
    static const char HEADER[6] = "Exif";
    if (size >= sizeof HEADER && memcmp(exif, HEADER, sizeof HEADER) == 0) exif += sizeof HEADER, size -= sizeof HEADER;
    if (size > MAX_EXIF_BYTES) size = MAX_EXIF_BYTES;
    uint8_t *block = must_alloc(sizeof HEADER + size);
    memcpy(mempcpy(block, HEADER, sizeof HEADER), exif, size);
    ExifData *data = exif_data_new_from_data(block, (unsigned)(sizeof HEADER + size));
    const ExifEntry *entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : NULL;
    bool valid = entry && entry->format == EXIF_FORMAT_SHORT && entry->size >= 2;
    int orientation = valid ? exif_get_short(entry->data, exif_data_get_byte_order(data)) : 1;
    exif_data_unref(data);
    free(block);
    return orientation;
}

bool picture_orient(Picture *picture, const uint8_t *exif, size_t size, Error *error) {
    int orientation = read_orientation(exif, size);
    if (orientation < 2 || orientation > 8) return true;
    bool transposed = orientation >= 5;
    bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    OWNED_PICTURE Picture upright = {0};
    if (!picture_allocate(&upright, transposed ? picture->height : picture->width,
                          transposed ? picture->width : picture->height, error))
        return false;
    uint8_t *to = upright.rgb;
    for (int row = 0; row < upright.height; row++)
        for (int col = 0; col < upright.width; col++, to += 3) {
            int x = transposed ? row : col, y = transposed ? col : row;
            if (from_right) x = picture->width - 1 - x;
            if (from_bottom) y = picture->height - 1 - y;
            memcpy(to, picture->rgb + 3 * ((size_t)y * picture->width + x), 3);
        }
    swap(picture, &upright);
    return true;
}

// One axis of a resize: the picture's samples lie `margin` into a line of `padded`, and the rest of it is grey.
typedef struct {
    int padded, margin, outputs;
    uint8_t grey;
} Axis;

enum { WEIGHT_BITS = 22 };

static double bicubic(double x) {
    x = fabs(x);
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

typedef struct {
    int first, count; // in the picture's samples
    int32_t start;    // the rounding, and what the padding adds
    int32_t *weights;
} Taps;

static void find_taps(Taps *taps, Axis axis, int samples, int output) {
    double ratio = (double)axis.padded / axis.outputs, scale = fmax(ratio, 1), centre = (output + 0.5) * ratio;
    double inverse = 1 / scale, total = 0;
    int low = max_int(0, (int)(centre - 2 * scale + 0.5)), high = min_int(axis.padded, (int)(centre + 2 * scale + 0.5));
    for (int i = low; i < high; i++) total += bicubic((i - centre + 0.5) * inverse);
    *taps = (Taps){max_int(0, min_int(low - axis.margin, samples - 1)), 0, 1 << (WEIGHT_BITS - 1), taps->weights};
    for (int i = low; i < high; i++) {
        int32_t weight = (int32_t)lround(bicubic((i - centre + 0.5) * inverse) / total * (1 << WEIGHT_BITS));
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

// At an unchanged length the taps are 0, 1, 0, 0, so that pass copies.
static bool resize_axis(Picture *picture, Axis axis, bool across, Error *error) {
    OWNED_PICTURE Picture resized = {0};
    if (!picture_allocate(&resized, across ? axis.outputs : picture->width, across ? picture->height : axis.outputs,
                          error))
        return false;
    int samples = across ? picture->width : picture->height, lines = across ? picture->height : picture->width;
    size_t from_row = (size_t)3 * picture->width, to_row = (size_t)3 * resized.width;
    Taps taps = {.weights = must_alloc(sizeof(int32_t) * samples)};
    for (size_t output = 0; output < (size_t)axis.outputs; output++) {
        find_taps(&taps, axis, samples, (int)output);
        for (size_t line = 0; line < (size_t)lines; line++) {
            const uint8_t *from = picture->rgb + line * (across ? from_row : 3);
            uint8_t *to = resized.rgb + (across ? line * to_row + 3 * output : output * to_row + 3 * line);
            for (int channel = 0; channel < 3; channel++)
                to[channel] = apply_taps(&taps, from + channel, across ? 3 : from_row);
        }
    }
    free(taps.weights);
    swap(picture, &resized);
    return true;
}

bool picture_resize(Picture *picture, int width, int height, Error *error) {
    return resize_axis(picture, (Axis){.padded = picture->width, .outputs = width}, true, error) &&
           resize_axis(picture, (Axis){.padded = picture->height, .outputs = height}, false, error);
}

bool picture_resize_padded(Picture *picture, int side, uint8_t grey, Error *error) {
    int padded = max_int(picture->width, picture->height);
    return resize_axis(picture, (Axis){padded, (padded - picture->width) / 2, side, grey}, true, error) &&
           resize_axis(picture, (Axis){padded, (padded - picture->height) / 2, side, grey}, false, error);
}
