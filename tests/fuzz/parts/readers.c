// Runs the picture readers in this process, so that the fuzzer sees what they cover. It stands in for their process.c,
// and fuzz.mk renames each one's main and sends the calls of reader_run here.
#include <stdlib.h>
#include <string.h>

#include "proto/util/buffer.h"
#include "workers/formats/readers/process.h"

typedef int Main(int argc, char **argv);
Main avif_main, bmp_main, gif_main, heif_main, tiff_main;

static InputFile input;
static Buffer output;
static Error *failure;

bool process_begin(int argc, char **argv, InputFile *file, Error *error) {
    (void)argc, (void)argv, (void)error;
    *file = input;
    return true;
}

bool process_raise_limits(size_t bytes, int seconds, Error *error) {
    (void)bytes, (void)seconds, (void)error;
    return true;
}

bool process_print(const void *bytes, size_t size, Error *error) {
    return size == 0 || buffer_append(&output, bytes, size, error);
}

int process_end(const Error *error) {
    error_forward(failure, error);
    return (int)error->kind;
}

static Main *main_of(const char *format) {
    static const struct {
        const char *format;
        Main *main;
    } READERS[] = {{"avif", avif_main}, {"bmp", bmp_main}, {"gif", gif_main}, {"heif", heif_main}, {"tiff", tiff_main}};
    for (int i = 0; i < COUNT_OF(READERS); i++)
        if (strcmp(READERS[i].format, format) == 0) return READERS[i].main;
    abort();
}

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for it
char *__wrap_reader_run(const char *format, InputFile file, const char *argument, size_t *size, Error *error) {
    input = file;
    output = (Buffer){0};
    failure = error;
    if (main_of(format)(3, (char *[]){"reader", (char *)file.name, (char *)argument, NULL}) != 0) buffer_clear(&output);
    *size = output.size;
    return output.bytes;
}

// libheif 1.15 leaks on two of its own errors: an empty buffer that dav1d has refused, and a colour profile with an
// unknown code point. A real reader exits after its one picture.
// NOLINTBEGIN(bugprone-reserved-identifier): LeakSanitizer's name for it
const char *__lsan_default_suppressions(void) {
    return "leak:libdav1d.so\nleak:libheif.so";
}
// NOLINTEND(bugprone-reserved-identifier)
