#include "workers/formats/image/codec.h"

#include <stdlib.h>

bool check_picture_limits(InputFile file, size_t width, size_t height, Error *error) {
    if (width == 0 || height == 0) return refuse(error, "%s has no pixels; export it again", file.name);
    return (width <= MAX_PICTURE_SIDE && height <= MAX_PICTURE_SIDE &&
            width * height <= (size_t)MAX_PICTURE_MEGAPIXELS * 1000000) ||
           refuse(error, "%s is %zu x %zu, past the limit of %d megapixels and %d a side; shrink it", file.name, width,
                  height, MAX_PICTURE_MEGAPIXELS, MAX_PICTURE_SIDE);
}

bool decoded_allocate(DecodedPicture *decoded, InputFile file, size_t width, size_t height, Error *error) {
    if (!check_picture_limits(file, width, height, error)) return false;
    decoded->picture = (Picture){(int)width, (int)height, .rgb = malloc(4 * width * height)};
    return decoded->picture.rgb || fault(error, "out of memory reading %s", file.name);
}

void decoded_clear(DecodedPicture *decoded) {
    free(decoded->picture.rgb);
    buffer_clear(&decoded->exif);
    buffer_clear(&decoded->profile);
    *decoded = (DecodedPicture){0};
}
