// A picture's file with the record in it, and an EXIF block.
#include <string.h>

#include "tests/fuzz/support.h"
#include "workers/formats/image/picture_file.h"

enum { LARGEST_DECODED_SIDE = 512 }; // larger ones only take longer

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Error error = {0};
    InputFile file = {bytes, size, "picture"};
    OWNED_TEXT char *record = picture_file_record(file, &error);
    outcome(error.kind == ERROR_NONE, &error);

    OWNED_PICTURE Picture decoded = {0};
    int width, height;
    bool has_size = picture_file_size(file, &width, &height);
    if (!has_size || max_int(width, height) <= LARGEST_DECODED_SIDE) {
        bool is_decoded = picture_file_decode(file, ALPHA_OVER_WHITE, &decoded, &error);
        assert(error.kind != ERROR_FAILED);
        if (outcome(is_decoded, &error)) assert(has_size && decoded.width * decoded.height == width * height);
    }

    OWNED_PICTURE Picture turned = {0};
    if (!picture_allocate(&turned, 3, 2, &error)) return 0;
    memset(turned.rgb, 0, 3 * 2 * 3);
    outcome(picture_apply_exif(&turned, bytes, size, &error), &error);
    assert(turned.width * turned.height == 3 * 2);
    return 0;
}
