#include "workers/formats/readers/picture_main.h"

#include <string.h>

#include "workers/formats/readers/process.h"

// The memory and time allowed for each pixel. libheif needs the most, for 10 bits with alpha.
enum { BYTES_PER_PIXEL = 32, PIXELS_PER_SECOND = 2000000 };

bool picture_begin(PictureReader *reader, size_t width, size_t height) {
    if (!check_picture_limits(reader->file, width, height, reader->error)) return false;
    reader->decoded.picture = (Picture){(int)width, (int)height, .rgb = NULL};
    return reader->wants_pixels &&
           process_raise_limits(BYTES_PER_PIXEL * width * height, (int)(width * height / PIXELS_PER_SECOND),
                                reader->error) &&
           decoded_allocate(&reader->decoded, reader->file, width, height, reader->error);
}

bool refuse_picture(const PictureReader *reader, const char *reason) {
    return refuse(reader->error, "%s is a damaged or unusual %s file: %.*s", reader->file.name, reader->format,
                  (int)strcspn(reason, "\n"), reason);
}

static bool print_picture(const DecodedPicture *decoded, Error *error) {
    const Picture *picture = &decoded->picture;
    ReaderSummary summary = {picture->width, picture->height, decoded->format};
    return (!picture->rgb || process_print(picture->rgb, (size_t)4 * picture->width * picture->height, error)) &&
           process_print(decoded->profile.bytes, decoded->profile.size, error) &&
           process_print(&summary, sizeof summary, error);
}

int picture_main(int argc, char **argv, const char *format, void (*read)(PictureReader *reader)) {
    Error error = {0};
    PictureReader reader = {.format = format, .error = &error};
    if (process_begin(argc, argv, &reader.file, &error)) {
        reader.wants_pixels = strcmp(argv[2], "pixels") == 0;
        read(&reader);
    }
    if (error.kind == ERROR_NONE) print_picture(&reader.decoded, &error);
    decoded_clear(&reader.decoded);
    return process_end(&error);
}
