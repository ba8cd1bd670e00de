// PNG, through libpng. The library reports errors by longjmp, so each function that calls setjmp owns no resources.
#include <png.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "workers/formats/image/codec.h"
#include "workers/formats/input/stop_check.h"

// EXIF takes at most 64 KB, which is twice that in hexadecimal.
enum { MAX_TEXT_BYTES = 160 << 10, MAX_INFLATED_TEXTS = 8 };

// A picture that is larger than any model draws is a photograph. There zlib's search for matches gains little, and
// is slow.
enum { MAX_SEARCHED_PIXELS = 2048 * 2048 };

typedef struct {
    InputFile file;
    size_t at;
    Error *error;
    DecodedPicture *decoded;
    int inflated_texts;
} PngReader;

static void on_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message; // warnings concern chunks that do not affect the pixels
}

static void on_read_error(png_structp png, png_const_charp message) {
    const PngReader *reader = png_get_error_ptr(png);
    refuse(reader->error, "%s is a damaged PNG file: %s", reader->file.name, message);
    png_longjmp(png, 1);
}

// libpng allocates and clears the length that a chunk states, up to 2 GB, before it reads any of it. Only the pixels
// are streamed.
static bool is_chunk_cut_short(png_structp png, png_const_bytep header, size_t bytes_left) {
    return (png_get_io_state(png) & PNG_IO_CHUNK_HDR) && memcmp(header + 4, "IDAT", 4) != 0 &&
           png_get_uint_32(header) > bytes_left;
}

static void read_bytes(png_structp png, png_bytep to, size_t size) {
    PngReader *reader = png_get_io_ptr(png);
    if (size > reader->file.size - reader->at) png_error(png, "it is cut short");
    memcpy(to, reader->file.bytes + reader->at, size);
    reader->at += size;
    if (is_chunk_cut_short(png, to, reader->file.size - reader->at)) png_error(png, "it is cut short");
}

// Copies as much of a tEXt, zTXt or iTXt chunk's text as fits. `text` starts zeroed.
static void read_text(const png_unknown_chunk *chunk, char text[MAX_TEXT_BYTES + 1]) {
    const char *data = (const char *)chunk->data;
    size_t size = chunk->size, at = strnlen(data, size) + 1;
    bool is_compressed = chunk->name[0] == 'z';
    if (is_compressed) at++; // past the method
    if (chunk->name[0] == 'i' && at < size) {
        is_compressed = data[at];
        at += 2; // past the flag and the method, and then the language and the translated keyword
        for (int i = 0; i < 2 && at < size; i++) at += strnlen(data + at, size - at) + 1;
    }
    if (at >= size) return;
    if (is_compressed) // a failure keeps what was inflated before it
        (void)uncompress((Bytef *)text, &(uLongf){MAX_TEXT_BYTES}, chunk->data + at, size - at);
    else
        memcpy(text, data + at, size - at < MAX_TEXT_BYTES ? size - at : MAX_TEXT_BYTES);
}

// Reads EXIF from a text chunk, as ImageMagick, GIMP and exiv2 write it: a line with its type, a line with its length,
// and then hexadecimal.
static bool read_raw_profile(const png_unknown_chunk *chunk, Buffer *exif, Error *error) {
    OWNED_TEXT char *text = must_alloc(MAX_TEXT_BYTES + 1), *bytes = must_alloc(MAX_TEXT_BYTES / 2);
    read_text(chunk, text);
    int start = 0;
    size_t size = 0;
    if (sscanf(text, " %*s %*[0-9]%n", &start) == EOF || start == 0) return true;
    // A truncated text may end in half a byte. The conversion then fails, but keeps the earlier bytes.
    (void)!sodium_hex2bin((uint8_t *)bytes, MAX_TEXT_BYTES / 2, text + start, strlen(text + start), " \r\n", &size,
                          &(const char *){NULL});
    bool is_exif = size >= 4 && (memcmp(bytes, "Exif", 4) == 0 || memcmp(bytes, "II*", 4) == 0 ||
                                 memcmp(bytes, "MM\0*", 4) == 0); // APP1 may hold XMP instead
    return !is_exif || buffer_append(exif, bytes, size, error);
}

static bool has_keyword(const png_unknown_chunk *chunk, const char *keyword) {
    return chunk->size > strlen(keyword) && memcmp(chunk->data, keyword, strlen(keyword) + 1) == 0;
}

// Handles text and cICP chunks here, because libpng would inflate every text however large, and only its newer releases
// know cICP.
static int on_chunk(png_structp png, png_unknown_chunkp chunk) {
    enum { FAILED = -1, UNKNOWN = 0, HANDLED = 1, ANCILLARY_BIT = 0x20 };
    PngReader *reader = png_get_user_chunk_ptr(png);
    DecodedPicture *decoded = reader->decoded;
    if (memcmp(chunk->name, "cICP", 4) == 0 && chunk->size == 4)
        decoded->format.code_points = (CodePoints){chunk->data[0], chunk->data[1]};
    bool is_raw_profile = has_keyword(chunk, "Raw profile type exif") || has_keyword(chunk, "Raw profile type APP1");
    if (is_raw_profile && decoded->exif.size == 0 && reader->inflated_texts++ < MAX_INFLATED_TEXTS &&
        !read_raw_profile(chunk, &decoded->exif, reader->error))
        return FAILED;
    return chunk->name[0] & ANCILLARY_BIT ? HANDLED : UNKNOWN;
}

static bool read_pixels(png_structp png, png_infop info, PngReader *reader, DecodedPicture *decoded) {
    if (setjmp(png_jmpbuf(png))) return false;
    png_set_read_fn(png, reader, read_bytes);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_IF_SAFE, (png_const_bytep) "tEXt\0zTXt\0iTXt\0cICP", 4);
    png_set_read_user_chunk_fn(png, reader, on_chunk);
    png_read_info(png, info);
    size_t width = png_get_image_width(png, info), height = png_get_image_height(png, info);
    if (!decoded_allocate(decoded, reader->file, width, height, reader->error)) return false;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xFF, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < height; row++) {
            if (!should_continue(reader->error)) return false;
            png_read_row(png, decoded->picture.rgb + 4 * width * row, NULL);
        }
    png_read_end(png, info);
    return true;
}

// An eXIf chunk outranks EXIF in a text, and cICP outranks a profile.
static bool copy_metadata(png_structp png, png_infop info, DecodedPicture *decoded, Error *error) {
    png_uint_32 size;
    png_bytep bytes;
    if (png_get_eXIf_1(png, info, &size, &bytes)) {
        buffer_clear(&decoded->exif);
        if (!buffer_append(&decoded->exif, bytes, size, error)) return false;
    }
    return decoded->format.code_points.primaries ||
           !png_get_iCCP(png, info, &(png_charp){NULL}, &(int){0}, &bytes, &size) ||
           buffer_append(&decoded->profile, bytes, size, error);
}

static bool decode(InputFile file, DecodedPicture *decoded, Error *error) {
    PngReader reader = {file, .error = error, .decoded = decoded};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, on_read_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool done = info ? read_pixels(png, info, &reader, decoded) : fault(error, "out of memory reading %s", file.name);
    done = done && copy_metadata(png, info, decoded, error);
    png_destroy_read_struct(&png, &info, NULL);
    return done;
}

static bool read_header(png_structp png, png_infop info, PngReader *reader) {
    if (setjmp(png_jmpbuf(png))) return false;
    png_set_read_fn(png, reader, read_bytes);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); // skips texts and other metadata
    png_read_info(png, info);
    return true;
}

static bool read_size(InputFile file, int *width, int *height) {
    PngReader reader = {file, .error = &(Error){0}};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, on_read_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool is_read = info && read_header(png, info, &reader);
    if (is_read) {
        *width = (int)png_get_image_width(png, info);
        *height = (int)png_get_image_height(png, info);
    }
    png_destroy_read_struct(&png, &info, NULL);
    return is_read;
}

static char *find_record(png_structp png, png_infop info) {
    png_textp texts;
    for (int i = 0, count = png_get_text(png, info, &texts, NULL); i < count; i++)
        if (strcmp(texts[i].key, RECORD_KEY) == 0) return must_copy(texts[i].text);
    return NULL;
}

// Finds the record, which an editor may have moved after the pixel data.
static char *search_chunks(png_structp png, png_infop info, PngReader *reader) {
    if (setjmp(png_jmpbuf(png))) return NULL;
    png_set_read_fn(png, reader, read_bytes);
    png_set_user_limits(png, MAX_PICTURE_SIDE, MAX_PICTURE_SIDE);
    png_read_info(png, info);
    char *record = find_record(png, info);
    if (record) return record;
    for (size_t rows = (size_t)png_set_interlace_handling(png) * png_get_image_height(png, info); rows > 0; rows--)
        png_read_row(png, NULL, NULL);
    png_read_end(png, info);
    return find_record(png, info);
}

static char *read_record(InputFile file, Error *error) {
    PngReader reader = {file, .error = error};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, on_read_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    char *record = info ? search_chunks(png, info, &reader) : NULL;
    if (!info) fault(error, "out of memory reading %s", file.name);
    png_destroy_read_struct(&png, &info, NULL);
    return record;
}

static void on_write_error(png_structp png, png_const_charp message) {
    fault(png_get_error_ptr(png), "cannot encode the picture: %s", message);
    png_longjmp(png, 1);
}

// A row of the picture as PNG stores it. With alpha, that is interleaved in `rgba`.
static const uint8_t *stored_row(const Picture *picture, size_t row, uint8_t *rgba) {
    size_t width = (size_t)picture->width;
    const uint8_t *rgb = picture->rgb + 3 * row * width;
    if (!picture->alpha) return rgb;
    for (size_t x = 0; x < width; x++) {
        memcpy(rgba + 4 * x, rgb + 3 * x, 3);
        rgba[4 * x + 3] = picture->alpha[row * width + x];
    }
    return rgba;
}

static bool write_pixels(png_structp png, png_infop info, FILE *file, const Picture *picture, const char *record,
                         uint8_t *rgba) {
    if (setjmp(png_jmpbuf(png))) return false;
    png_init_io(png, file);
    png_set_IHDR(png, info, (png_uint_32)picture->width, (png_uint_32)picture->height, 8,
                 picture->alpha ? PNG_COLOR_TYPE_RGB_ALPHA : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if ((size_t)picture->width * picture->height > MAX_SEARCHED_PIXELS) {
        png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_PAETH);
        png_set_compression_strategy(png, Z_RLE);
    }
    png_text text = {.compression = PNG_ITXT_COMPRESSION_NONE, .key = (png_charp)RECORD_KEY, .text = (png_charp)record};
    if (record) png_set_text(png, info, &text, 1);
    png_write_info(png, info);
    for (size_t row = 0; row < (size_t)picture->height; row++) {
        if (!should_continue(png_get_error_ptr(png))) return false;
        png_write_row(png, stored_row(picture, row, rgba));
    }
    png_write_end(png, NULL);
    return true;
}

static char *encode(const Picture *picture, const char *record, int quality, size_t *size, Error *error) {
    (void)quality;
    char *bytes = NULL;
    FILE *file = open_memstream(&bytes, size);
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, error, on_write_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    OWNED_TEXT char *rgba = must_alloc((size_t)4 * picture->width);
    bool written = file && info && write_pixels(png, info, file, picture, record, (uint8_t *)rgba);
    png_destroy_write_struct(&png, &info);
    if (file && fclose(file) == 0 && written) return bytes;
    fault(error, "out of memory encoding the picture");
    free(bytes);
    return NULL;
}

static bool recognises(InputFile file) {
    return png_sig_cmp(file.bytes, 0, 8) == 0;
}

const Codec PNG_CODEC = {"png", recognises, read_size, decode, read_record, encode};
