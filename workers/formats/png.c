// libpng reports errors by longjmp, so each direction is one function that sets the jump and owns nothing.
#include "workers/formats/png.h"

#include <png.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const uint8_t *at, *end;
    const char *name;
    Error *error;
} Reading;

static void on_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message; // about chunks that do not affect the pixels
}

static void on_read_error(png_structp png, png_const_charp message) {
    const Reading *reading = png_get_error_ptr(png);
    refuse(reading->error, "%s is a damaged PNG file: %s", reading->name, message);
    png_longjmp(png, 1);
}

static void read_bytes(png_structp png, png_bytep to, size_t size) {
    Reading *reading = png_get_io_ptr(png);
    if (size > (size_t)(reading->end - reading->at)) png_error(png, "it is cut short");
    memcpy(to, reading->at, size);
    reading->at += size;
}

// Leaves RGBA in the picture's memory.
static bool read_pixels(png_structp png, png_infop info, Reading *reading, Picture *picture) {
    if (setjmp(png_jmpbuf(png))) return false;
    png_set_read_fn(png, reading, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "zTXt\0iTXt\0iCCP",
                                3); // unused, and may inflate hugely
    png_read_info(png, info);
    size_t width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    if (width > MAX_PICTURE_SIDE || height > MAX_PICTURE_SIDE ||
        width * height > (size_t)MAX_PICTURE_MEGAPIXELS * 1000000)
        return refuse(reading->error, "%s is %zu x %zu, past the limit of %d megapixels and %d a side; shrink it",
                      reading->name, width, height, MAX_PICTURE_MEGAPIXELS, MAX_PICTURE_SIDE);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xFF, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    *picture = (Picture){(int)width, (int)height, malloc(4 * width * height)};
    if (!picture->rgb) return fault(reading->error, "out of memory reading %s", reading->name);
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < height; row++) png_read_row(png, picture->rgb + 4 * width * row, NULL);
    png_read_end(png, info);
    return true;
}

static void remove_alpha(Picture *picture, AlphaRule rule) {
    for (size_t i = 0; i < (size_t)picture->width * picture->height; i++) {
        int alpha = rule == ALPHA_DROP ? 255 : picture->rgb[4 * i + 3];
        for (size_t channel = 0; channel < 3; channel++)
            picture->rgb[3 * i + channel] =
                (uint8_t)((picture->rgb[4 * i + channel] * alpha + 255 * (255 - alpha) + 127) / 255);
    }
}

bool png_decode(Picture *picture, const void *bytes, size_t size, AlphaRule alpha, const char *name, Error *error) {
    *picture = (Picture){0};
    if (size < 8 || png_sig_cmp(bytes, 0, 8) != 0)
        return refuse(error, "%s is not a PNG file; convert it to PNG", name);
    Reading reading = {bytes, (const uint8_t *)bytes + size, name, error};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reading, on_read_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool decoded = info ? read_pixels(png, info, &reading, picture) : fault(error, "out of memory reading %s", name);
    if (decoded) remove_alpha(picture, alpha);
    png_uint_32 exif_size;
    png_bytep exif;
    if (decoded && png_get_eXIf_1(png, info, &exif_size, &exif))
        decoded = picture_orient(picture, exif, exif_size, error);
    png_destroy_read_struct(&png, &info, NULL);
    if (!decoded) picture_free(picture);
    return decoded;
}

bool png_size(const void *bytes, size_t size, int *width, int *height) {
    png_image image = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_memory(&image, bytes, size)) return false;
    *width = (int)image.width;
    *height = (int)image.height;
    png_image_free(&image);
    return true;
}

static char *find_record(png_structp png, png_infop info) {
    png_textp texts;
    for (int i = 0, count = png_get_text(png, info, &texts, NULL); i < count; i++)
        if (strcmp(texts[i].key, PNG_RECORD_KEY) == 0) return must_copy(texts[i].text);
    return NULL;
}

static char *read_record(png_structp png, png_infop info, Reading *reading) {
    if (setjmp(png_jmpbuf(png))) return NULL;
    png_set_read_fn(png, reading, read_bytes);
    png_set_user_limits(png, MAX_PICTURE_SIDE, MAX_PICTURE_SIDE);
    png_read_info(png, info);
    char *record = find_record(png, info);
    if (record) return record;
    for (size_t rows = (size_t)png_set_interlace_handling(png) * png_get_image_height(png, info); rows > 0; rows--)
        png_read_row(png, NULL, NULL);
    png_read_end(png, info);
    record = find_record(png, info);
    if (!record)
        refuse(reading->error, "%s records no job; latent did not make it, or an editor has removed its text",
               reading->name);
    return record;
}

char *png_record(const void *bytes, size_t size, const char *name, Error *error) {
    if (size < 8 || png_sig_cmp(bytes, 0, 8) != 0) {
        refuse(error, "%s is not a PNG file; give a picture as latent saved it", name);
        return NULL;
    }
    Reading reading = {bytes, (const uint8_t *)bytes + size, name, error};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reading, on_read_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    char *record = info ? read_record(png, info, &reading) : NULL;
    if (!info) fault(error, "out of memory reading %s", name);
    png_destroy_read_struct(&png, &info, NULL);
    return record;
}

static void on_write_error(png_structp png, png_const_charp message) {
    fault(png_get_error_ptr(png), "cannot encode the picture: %s", message);
    png_longjmp(png, 1);
}

static bool write_pixels(png_structp png, png_infop info, FILE *file, const Picture *picture, const char *record) {
    if (setjmp(png_jmpbuf(png))) return false;
    png_init_io(png, file);
    png_set_IHDR(png, info, (png_uint_32)picture->width, (png_uint_32)picture->height, 8, PNG_COLOR_TYPE_RGB,
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_text text = {
        .compression = PNG_ITXT_COMPRESSION_NONE, .key = (png_charp)PNG_RECORD_KEY, .text = (png_charp)record};
    png_set_text(png, info, &text, 1);
    png_write_info(png, info);
    for (size_t row = 0; row < (size_t)picture->height; row++)
        png_write_row(png, picture->rgb + 3 * row * picture->width);
    png_write_end(png, NULL);
    return true;
}

char *png_encode(const Picture *picture, const char *record, size_t *size, Error *error) {
    char *bytes = NULL;
    FILE *file = open_memstream(&bytes, size);
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, error, on_write_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool written = file && info && write_pixels(png, info, file, picture, record);
    png_destroy_write_struct(&png, &info);
    if (file && fclose(file) == 0 && written) return bytes;
    fault(error, "out of memory encoding the picture");
    free(bytes);
    return NULL;
}
