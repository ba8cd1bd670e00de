// Work on a picture asks at every row whether to go on, and stops cleanly wherever it is told to.
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"
#include "tests/unit/support.h"
#include "workers/formats/image/mask.h"
#include "workers/formats/image/picture_file.h"
#include "workers/formats/image/resize.h"
#include "workers/formats/input/stop_check.h"

enum { SIDE = 24, QUALITY = 90, TURNED = 6 };

static bool count_down(void *checks_left) {
    return (*(int *)checks_left)-- <= 0;
}

static Picture white_picture(void) {
    Picture picture;
    assert_true(picture_allocate(&picture, SIDE, SIDE, &(Error){0}));
    memset(picture.rgb, UINT8_MAX, (size_t)3 * SIDE * SIDE);
    return picture;
}

static bool inpaint(InputFile file, Error *error) {
    OWNED_PICTURE Picture picture = {0}, drawn = white_picture();
    OWNED_MASK Mask mask = {0};
    if (!picture_file_decode(file, ALPHA_KEEP, &picture, error) ||
        !picture_apply_orientation(&picture, TURNED, error) ||
        !picture_resize(&drawn, 1, SIDE, FILTER_LANCZOS, error) ||
        !picture_resize(&drawn, SIDE, SIDE, FILTER_LANCZOS, error) ||
        !mask_decode(file, (PictureSize){SIDE, SIDE}, &mask, error) || !mask_composite(&mask, &drawn, &picture, error))
        return false;
    OWNED_TEXT char *result = picture_file_encode(&picture, "png", NULL, QUALITY, &(size_t){0}, error);
    return result != NULL;
}

static void every_pass_can_be_stopped(void **format) {
    // Two for each decoding, two resizes, and turning, weighing the mask, compositing and encoding.
    enum { PASSES = 2 * 2 + 2 + 4 };
    OWNED_PICTURE Picture white = white_picture();
    InputFile file = {.name = "white"};
    OWNED_TEXT char *bytes = picture_file_encode(&white, *format, NULL, QUALITY, &file.size, &(Error){0});
    file.bytes = (const uint8_t *)bytes;
    int allowed = 0, checks_left = 0;
    stop_check_install(count_down, &checks_left);
    for (Error error = {0}; !inpaint(file, &error); checks_left = ++allowed, error = (Error){0})
        assert_error(&error, ERROR_INTERRUPTED, "stopped");
    stop_check_install(NULL, NULL);
    assert_true(allowed >= PASSES * SIDE);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test_prestate(every_pass_can_be_stopped, "png"),
                                       cmocka_unit_test_prestate(every_pass_can_be_stopped, "jpeg")};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
