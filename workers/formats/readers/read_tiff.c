// A TIFF of one page, through libtiff.
#include <tiffio.h>

#include "workers/formats/readers/cursor.h"
#include "workers/formats/readers/picture_main.h"

enum { REASON_BYTES = 1024 }; // as TIFFRGBAImageBegin demands

static char first_error[REASON_BYTES];

static void on_error(const char *module, const char *format, va_list arguments) {
    (void)module;
    if (!*first_error) vsnprintf(first_error, sizeof first_error, format, arguments);
}

static tmsize_t read_bytes(thandle_t cursor, void *to, tmsize_t size) {
    return (tmsize_t)cursor_read(cursor, to, (size_t)size);
}

static toff_t seek(thandle_t cursor, toff_t offset, int whence) {
    return (toff_t)cursor_seek(cursor, (int64_t)offset, whence);
}

static int close_nothing(thandle_t cursor) {
    (void)cursor;
    return 0;
}

static toff_t size_of(thandle_t cursor) {
    return ((Cursor *)cursor)->file.size;
}

static int map(thandle_t cursor, void **bytes, toff_t *size) {
    *bytes = (void *)((Cursor *)cursor)->file.bytes;
    *size = size_of(cursor);
    return true;
}

// libtiff would premultiply straight alpha, and convert CMYK to RGB without its profile. Labelling the four channels as
// premultiplied RGBA makes it pass them through unchanged.
static bool keep_channels(TIFF *tiff, PixelFormat *format) {
    uint16_t photometric = 0, samples = 0, inks = 0, extra_count = 0, *extras = NULL;
    TIFFGetField(tiff, TIFFTAG_PHOTOMETRIC, &photometric);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_SAMPLESPERPIXEL, &samples);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_INKSET, &inks);
    TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &extra_count, &extras);
    bool is_cmyk = photometric == PHOTOMETRIC_SEPARATED && inks == INKSET_CMYK && samples == 4;
    if (is_cmyk) format->channels = CHANNELS_CMYK;
    if (extra_count > 0 && extras[0] == EXTRASAMPLE_ASSOCALPHA) format->channels = CHANNELS_PREMULTIPLIED;
    if (is_cmyk && !TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_RGB)) return false;
    if (!is_cmyk && (extra_count != 1 || extras[0] != EXTRASAMPLE_UNASSALPHA)) return true;
    return TIFFSetField(tiff, TIFFTAG_EXTRASAMPLES, 1, (uint16_t[]){EXTRASAMPLE_ASSOCALPHA});
}

// An unspecified fourth channel is not alpha, though libtiff treats it as alpha.
static void drop_unspecified_channel(TIFF *tiff, const Picture *picture) {
    uint16_t count = 0, *extras = NULL;
    if (!TIFFGetField(tiff, TIFFTAG_EXTRASAMPLES, &count, &extras) || count == 0 ||
        extras[0] != EXTRASAMPLE_UNSPECIFIED)
        return;
    for (size_t i = 0; i < (size_t)picture->width * picture->height; i++) picture->rgb[4 * i + 3] = 255;
}

static bool read_pixels(PictureReader *reader, TIFF *tiff) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "libtiff's packed ABGR is RGBA in memory");
    DecodedPicture *decoded = &reader->decoded;
    TIFFRGBAImage image;
    *first_error = '\0';
    if (!keep_channels(tiff, &decoded->format) || !TIFFRGBAImageBegin(&image, tiff, true, first_error))
        return refuse_picture(reader, first_error);
    // libtiff can flip a picture but not transpose it, so the rows stay as they are stored.
    decoded->format.orientation = image.req_orientation = image.orientation;
    bool is_read = TIFFRGBAImageGet(&image, (uint32_t *)decoded->picture.rgb, image.width, image.height);
    TIFFRGBAImageEnd(&image);
    if (!is_read || *first_error) return refuse_picture(reader, first_error);
    drop_unspecified_channel(tiff, &decoded->picture);
    uint32_t size;
    void *profile;
    return !TIFFGetField(tiff, TIFFTAG_ICCPROFILE, &size, &profile) ||
           buffer_append(&decoded->profile, profile, size, reader->error);
}

// DNG, NEF, ARW and their like are TIFF files whose first page is a thumbnail.
static bool is_raw(TIFF *tiff) {
    uint32_t type;
    return TIFFGetField(tiff, TIFFTAG_DNGVERSION, &(uint8_t *){NULL}) ||
           (TIFFGetField(tiff, TIFFTAG_SUBFILETYPE, &type) && type & FILETYPE_REDUCEDIMAGE);
}

// Thumbnails and masks are no pages. This leaves the first directory current.
static bool has_more_pages(TIFF *tiff) {
    if (TIFFLastDirectory(tiff)) return false;
    while (TIFFReadDirectory(tiff)) {
        uint32_t type = 0;
        TIFFGetField(tiff, TIFFTAG_SUBFILETYPE, &type);
        if (!(type & (FILETYPE_REDUCEDIMAGE | FILETYPE_MASK))) return true;
    }
    return !TIFFSetDirectory(tiff, 0);
}

static void read_tiff(PictureReader *reader) {
    TIFFSetWarningHandler(NULL);
    TIFFSetErrorHandler(on_error);
    Cursor cursor = {reader->file, 0};
    TIFF *tiff = TIFFClientOpen("it", "r", &cursor, read_bytes, read_bytes, seek, close_nothing, size_of, map, NULL);
    uint32_t width, height;
    if (!tiff || !TIFFGetField(tiff, TIFFTAG_IMAGEWIDTH, &width) || !TIFFGetField(tiff, TIFFTAG_IMAGELENGTH, &height))
        refuse_picture(reader, first_error);
    else if (is_raw(tiff))
        refuse(reader->error, "%s is a camera's raw file, or starts with a thumbnail; export it as JPEG or PNG",
               reader->file.name);
    else if (has_more_pages(tiff))
        refuse(reader->error, "%s has several pages; give each as a picture of its own", reader->file.name);
    else if (picture_begin(reader, width, height))
        read_pixels(reader, tiff);
    if (tiff) TIFFClose(tiff);
}

int main(int argc, char **argv) {
    return picture_main(argc, argv, "TIFF", read_tiff);
}
