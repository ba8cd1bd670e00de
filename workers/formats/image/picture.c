#include "workers/formats/image/picture.h"

#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

#include "workers/formats/input/stop_check.h"

bool picture_allocate(Picture *picture, int width, int height, Error *error) {
    *picture = (Picture){width, height, .rgb = malloc((size_t)3 * width * height)};
    return picture->rgb || fault(error, "out of memory for a picture of %d x %d", width, height);
}

void picture_free(Picture *picture) {
    free(picture->rgb);
    free(picture->alpha);
    *picture = (Picture){0};
}

void picture_replace(Picture *picture, Picture *replacement) {
    picture_free(picture);
    *picture = *replacement;
    *replacement = (Picture){0};
}

bool picture_add_alpha(Picture *picture, Error *error) {
    picture->alpha = malloc((size_t)picture->width * picture->height);
    return picture->alpha || fault(error, "out of memory for a picture of %d x %d", picture->width, picture->height);
}

// Allocates a picture with the channels of `like`.
static bool allocate_like(Picture *picture, const Picture *like, int width, int height, Error *error) {
    if (picture_allocate(picture, width, height, error) && (!like->alpha || picture_add_alpha(picture, error)))
        return true;
    picture_free(picture);
    return false;
}

static void copy_pixel(Picture *to, int to_x, int to_y, const Picture *from, int x, int y) {
    size_t target = (size_t)to_y * to->width + to_x, source = (size_t)y * from->width + x;
    memcpy(to->rgb + 3 * target, from->rgb + 3 * source, 3);
    if (to->alpha) to->alpha[target] = from->alpha[source];
}

bool picture_crop(Picture *picture, PictureRegion region, Error *error) {
    OWNED_PICTURE Picture cropped = {0};
    if (!allocate_like(&cropped, picture, region.width, region.height, error)) return false;
    for (int y = 0; y < region.height; y++)
        for (int x = 0; x < region.width; x++)
            copy_pixel(&cropped, x, y, picture, min_int(max_int(region.left + x, 0), picture->width - 1),
                       min_int(max_int(region.top + y, 0), picture->height - 1));
    picture_replace(picture, &cropped);
    return true;
}

static int read_orientation(const uint8_t *exif, size_t size) {
    enum { MAX_EXIF_BYTES = 0xFFFE }; // libexif reads no further
    static const char HEADER[6] = "Exif";
    if (size >= sizeof HEADER && memcmp(exif, HEADER, sizeof HEADER) == 0) {
        exif += sizeof HEADER;
        size -= sizeof HEADER;
    }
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

bool picture_apply_orientation(Picture *picture, int orientation, Error *error) {
    if (orientation < 2 || orientation > 8) return true;
    bool transposed = orientation >= 5;
    bool from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    Picture upright = {0};
    if (!allocate_like(&upright, picture, transposed ? picture->height : picture->width,
                       transposed ? picture->width : picture->height, error))
        return false;
    for (int row = 0; row < upright.height; row++) {
        if (!should_continue(error)) {
            picture_free(&upright);
            return false;
        }
        for (int col = 0; col < upright.width; col++) {
            int x = transposed ? row : col, y = transposed ? col : row;
            if (from_right) x = picture->width - 1 - x;
            if (from_bottom) y = picture->height - 1 - y;
            copy_pixel(&upright, col, row, picture, x, y);
        }
    }
    picture_replace(picture, &upright);
    return true;
}

bool picture_apply_exif(Picture *picture, const uint8_t *exif, size_t size, Error *error) {
    return picture_apply_orientation(picture, read_orientation(exif, size), error);
}
