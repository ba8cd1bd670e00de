#include "workers/formats/image/mask.h"

#include <stdlib.h>

#include "workers/formats/input/stop_check.h"

// Levels beyond these count as black and as white, so that a JPEG's ringing neither spoils kept pixels nor lets the old
// ones show through. The levels between them make a soft edge.
enum { BLACK = 64, WHITE = 192 };

// Resampling and lossy formats leave an opaque picture's alpha a little below 255.
enum { OPAQUE = 248 };

void mask_free(Mask *mask) {
    free(mask->weights);
    *mask = (Mask){0};
}

static bool has_transparency(const Picture *picture) {
    for (size_t i = 0; picture->alpha && i < (size_t)picture->width * picture->height; i++)
        if (picture->alpha[i] < OPAQUE) return true;
    return false;
}

// The brightest channel stands for a pixel, so that a red brush marks as a white one does.
static int brightness(const uint8_t *rgb) {
    return max_int(rgb[0], max_int(rgb[1], rgb[2]));
}

static uint8_t weight_of(int level) {
    return (uint8_t)((min_int(max_int(level, BLACK), WHITE) - BLACK) * UINT8_MAX / (WHITE - BLACK));
}

static bool check_size(InputFile file, const Picture *mask, PictureSize picture, Error *error) {
    if (mask->width == picture.width && mask->height == picture.height) return true;
    bool is_turned = mask->width == picture.height && mask->height == picture.width;
    return refuse_field(error, "mask", "the mask %s is %d x %d, but the picture is %d x %d%s", file.name, mask->width,
                        mask->height, picture.width, picture.height,
                        is_turned ? " when upright; turn the mask as the picture is shown" : "; give both one size");
}

bool mask_decode(InputFile file, PictureSize picture, Mask *mask, Error *error) {
    OWNED_PICTURE Picture decoded = {0};
    if (!picture_file_decode(file, ALPHA_KEEP, &decoded, error) || !check_size(file, &decoded, picture, error))
        return false;
    size_t pixels = (size_t)decoded.width * decoded.height;
    *mask = (Mask){decoded.width, decoded.height, malloc(pixels)};
    if (!mask->weights) return fault(error, "out of memory for the mask %s", file.name);
    bool is_in_alpha = has_transparency(&decoded);
    int highest = 0;
    for (size_t row = 0; row < pixels; row += (size_t)decoded.width) {
        if (!should_continue(error)) return false;
        for (size_t i = row; i < row + decoded.width; i++) {
            int level = is_in_alpha ? UINT8_MAX - decoded.alpha[i] : brightness(decoded.rgb + 3 * i);
            mask->weights[i] = weight_of(level);
            highest = max_int(highest, level);
        }
    }
    if (highest >= WHITE) return true;
    if (is_in_alpha)
        return refuse_field(error, "mask",
                            "the mask %s leaves nothing to redraw: it has transparency, but no alpha below %d of 255; "
                            "erase fully what should change",
                            file.name, UINT8_MAX - highest);
    return refuse_field(error, "mask",
                        "the mask %s leaves nothing to redraw: it is opaque, and no brighter than %d of 255; make "
                        "what should change white, or transparent",
                        file.name, highest);
}

bool mask_touches(const Mask *mask, PictureRegion region) {
    for (size_t y = (size_t)region.top; y < (size_t)region.top + region.height; y++)
        for (int x = region.left; x < region.left + region.width; x++)
            if (mask->weights[y * mask->width + x]) return true;
    return false;
}

double mask_soft_share(const Mask *mask) {
    size_t pixels = (size_t)mask->width * mask->height, soft = 0;
    for (size_t i = 0; i < pixels; i++) soft += mask->weights[i] > 0 && mask->weights[i] < UINT8_MAX;
    return (double)soft / (double)pixels;
}

static void composite_row(const Mask *mask, const Picture *drawn, Picture *picture, size_t y) {
    for (size_t i = y * mask->width; i < (y + 1) * mask->width; i++) {
        int weight = mask->weights[i];
        if (weight == 0) continue;
        int over = weight * UINT8_MAX, under = (UINT8_MAX - weight) * (picture->alpha ? picture->alpha[i] : UINT8_MAX);
        int both = over + under;
        for (size_t at = 3 * i; at < 3 * i + 3; at++)
            picture->rgb[at] = (uint8_t)((over * drawn->rgb[at] + under * picture->rgb[at] + both / 2) / both);
        if (picture->alpha) picture->alpha[i] = (uint8_t)((both + UINT8_MAX / 2) / UINT8_MAX);
    }
}

bool mask_composite(const Mask *mask, const Picture *drawn, Picture *picture, Error *error) {
    for (size_t y = 0; y < (size_t)mask->height; y++) {
        if (!should_continue(error)) return false;
        composite_row(mask, drawn, picture, y);
    }
    return true;
}
