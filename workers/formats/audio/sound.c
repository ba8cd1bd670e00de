#include "workers/formats/audio/sound.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "proto/util/buffer.h"
#include "proto/util/file.h"
#include "workers/formats/image/picture_file.h"
#include "workers/formats/image/resize.h"

bool sound_measure(InputFile file, SoundInfo *info, Error *error) {
    size_t size;
    OWNED_TEXT char *printed = reader_run("sound", file, "0", &size, error);
    if (!printed) return false;
    if (size != sizeof *info) return fault(error, "the reader of %s is of another release", file.name);
    memcpy(info, printed, sizeof *info);
    return true;
}

float *sound_decode(InputFile file, int rate, int *count, Error *error) {
    size_t size;
    OWNED_TEXT char *argument = must_format("%d", rate);
    void *samples = reader_run("sound", file, argument, &size, error);
    if (samples) *count = (int)(size / sizeof(float));
    return samples;
}

char *sound_file_record(int descriptor, const char *name, Error *error) {
    size_t size;
    OWNED_TEXT char *printed = reader_run_on_descriptor("record", descriptor, name, "", &size, error);
    return printed && size > 0 ? must_copy(printed) : NULL;
}

// Reads no further, because the rest is the encoder's.
static bool read_exactly(Buffer *into, size_t size, Error *error) {
    char block[64 << 10];
    while (into->size < size) {
        size_t left = size - into->size;
        ssize_t count = read(STDIN_FILENO, block, left < sizeof block ? left : sizeof block);
        if (count <= 0)
            return fault(error, "cannot read the cover: %s", count < 0 ? strerror(errno) : "it is cut short");
        if (!buffer_append(into, block, (size_t)count, error)) return false;
    }
    return true;
}

// Any picture becomes an upright JPEG of moderate size, which every player can show. Returns the descriptor of a file
// that holds it, or -1.
static int convert_cover(InputFile file, Picture *picture, Error *error) {
    enum { MAX_SIDE = 1400, QUALITY = 90 };
    if (!picture_file_decode(file, ALPHA_OVER_WHITE, picture, error) ||
        !picture_shrink_to_fit(picture, MAX_SIDE, MAX_SIDE, FILTER_LANCZOS, error))
        return -1;
    size_t size;
    OWNED_TEXT char *jpeg = picture_file_encode(picture, "jpeg", NULL, QUALITY, &size, error);
    if (!jpeg) return -1;
    int descriptor = memfd_create("cover", 0);
    if (descriptor >= 0 && descriptor_write(descriptor, jpeg, size, "the cover", error) &&
        lseek(descriptor, 0, SEEK_SET) == 0)
        return descriptor;
    fault(error, "cannot write the cover: %s", strerror(errno));
    if (descriptor >= 0) close(descriptor);
    return -1;
}

void sound_convert(const char *format, int cover_bytes, int tag_bytes, Error *error) {
    OWNED_TEXT char *program = sibling_program("../lib/latentd/write-sound", error);
    Buffer given = {0};
    bool is_read = program && read_exactly(&given, (size_t)cover_bytes, error);
    OWNED_PICTURE Picture picture = {0};
    Error problem = {0};
    InputFile file = {(const uint8_t *)given.bytes, given.size, "the cover"};
    int descriptor = is_read && file.size > 0 ? convert_cover(file, &picture, &problem) : -1;
    buffer_clear(&given);
    if (!is_read) return;
    if (problem.kind != ERROR_NONE) log_line("the sound is saved without its cover: %s", problem.text);
    OWNED_TEXT char *tags = must_format("%d", tag_bytes), *cover = must_format("%d", descriptor),
                    *width = must_format("%d", picture.width), *height = must_format("%d", picture.height);
    execl(program, program, format, tags, cover, width, height, NULL);
    fault(error, "cannot start %s: %s; install latentd again", program, strerror(errno));
}
