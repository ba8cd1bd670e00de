#include "workers/formats/image/picture_file.h"

#include <stdlib.h>
#include <string.h>

#include "workers/formats/image/codec.h"
#include "workers/formats/image/colour.h"
#include "workers/formats/input/signature.h"
#include "workers/formats/input/stop_check.h"

#define READABLE "PNG, JPEG, WebP, HEIC, AVIF, GIF, BMP or TIFF"

static const Codec *const CODECS[] = {&PNG_CODEC, &JPEG_CODEC, &WEBP_CODEC};

// The formats with no in-process codec. The first match wins.
static const struct {
    Signature signature;
    const char *reader; // the reader program, or NULL if the format is refused
    const char *description;
} OTHERS[] = {
    {SIGNATURE("????ftypcrx "), NULL, "a camera's raw file"},
    {SIGNATURE("II*\0????CR"), NULL, "a camera's raw file"},
    {SIGNATURE("IIRO"), NULL, "a camera's raw file"},
    {SIGNATURE("IIU\0"), NULL, "a camera's raw file"},
    {SIGNATURE("FUJIFILMCCD-RAW"), NULL, "a camera's raw file"},
    {SIGNATURE("????ftyphe"), "heif", NULL},
    {SIGNATURE("????ftypavi"), "avif", NULL},
    {SIGNATURE("????ftypmif1????avif"), "avif", NULL},
    {SIGNATURE("????ftypmif1????mif1avif"), "avif", NULL},
    {SIGNATURE("????ftypmif"), "heif", NULL},
    {SIGNATURE("????ftypmsf"), "heif", NULL},
    {SIGNATURE("GIF8?a"), "gif", NULL},
    {SIGNATURE("BM?????????????\0\0\0"), "bmp", NULL},
    {SIGNATURE("II*\0"), "tiff", NULL},
    {SIGNATURE("II+\0"), "tiff", NULL},
    {SIGNATURE("MM\0*"), "tiff", NULL},
    {SIGNATURE("MM\0+"), "tiff", NULL},
    {SIGNATURE("????ftyp"), NULL, "an MP4 or QuickTime file"},
    {SIGNATURE("\x1A\x45\xDF\xA3"), NULL, "a WebM or Matroska file"},
    {SIGNATURE("\xFF\x0A"), NULL, "a JPEG XL file"},
    {SIGNATURE("????JXL "), NULL, "a JPEG XL file"},
    {SIGNATURE("????jP  "), NULL, "a JPEG 2000 file"},
    {SIGNATURE("\xFF\x4F\xFF\x51"), NULL, "a JPEG 2000 file"},
    {SIGNATURE("II\xBC"), NULL, "a JPEG XR file"},
    {SIGNATURE("%PDF"), NULL, "a PDF file"},
    {SIGNATURE("%!PS"), NULL, "a PostScript file"},
    {SIGNATURE("8BPS"), NULL, "a Photoshop file"},
    {SIGNATURE("gimp xcf"), NULL, "a GIMP file"},
    {SIGNATURE("\0\0\1\0"), NULL, "an ICO file"},
    {SIGNATURE("icns"), NULL, "an ICNS file"},
    {SIGNATURE("\x76\x2F\x31\x01"), NULL, "an OpenEXR file"},
    {SIGNATURE("#?RADIANCE"), NULL, "a Radiance HDR file"},
    {SIGNATURE("DDS "), NULL, "a DDS file"},
    {SIGNATURE("qoif"), NULL, "a QOI file"},
    {SIGNATURE("P?\n"), NULL, "a Netpbm file"},
    {SIGNATURE("PK\3\4"), NULL, "a ZIP archive"},
    {SIGNATURE("<svg"), NULL, "an SVG file"},
    {SIGNATURE("<?xml"), NULL, "an SVG or other XML file"},
    {SIGNATURE("<!DOCTYPE html"), NULL, "a web page"},
    {SIGNATURE("<!doctype html"), NULL, "a web page"},
    {SIGNATURE("<html"), NULL, "a web page"},
};

static const Codec *codec_of(InputFile file) {
    enum { SIGNATURE_BYTES = 12 };
    for (int i = 0; i < COUNT_OF(CODECS) && file.size >= SIGNATURE_BYTES; i++)
        if (CODECS[i]->recognises(file)) return CODECS[i];
    return NULL;
}

static const char *reader_of(InputFile file, Error *error) {
    for (int i = 0; i < COUNT_OF(OTHERS); i++) {
        if (!signature_matches(OTHERS[i].signature, file.bytes, file.size)) continue;
        if (!OTHERS[i].reader) refuse(error, "%s is %s; convert it to " READABLE, file.name, OTHERS[i].description);
        return OTHERS[i].reader;
    }
    refuse(error, "%s is not a " READABLE " file; convert it to one of those", file.name);
    return NULL;
}

static bool decode_in_reader(InputFile file, bool wants_pixels, DecodedPicture *decoded, Error *error) {
    const char *reader = reader_of(file, error);
    size_t size;
    char *printed = reader ? reader_run(reader, file, wants_pixels ? "pixels" : "size", &size, error) : NULL;
    if (!printed) return false;
    ReaderSummary summary = {0};
    if (size >= sizeof summary) {
        size -= sizeof summary;
        memcpy(&summary, printed + size, sizeof summary);
    }
    *decoded = (DecodedPicture){{summary.width, summary.height, .rgb = (uint8_t *)printed}, summary.format, {0}, {0}};
    size_t pixel_bytes = wants_pixels ? (size_t)4 * summary.width * summary.height : 0;
    if (summary.width <= 0 || summary.height <= 0 || pixel_bytes > size)
        return fault(error, "the reader of %s is of another release", file.name);
    return size == pixel_bytes || buffer_append(&decoded->profile, printed + pixel_bytes, size - pixel_bytes, error);
}

static uint8_t flatten(int value, int alpha, AlphaRule rule) {
    if (rule == ALPHA_OVER_WHITE) return (uint8_t)((value * alpha + 255 * (255 - alpha) + 127) / 255);
    return (uint8_t)(rule == ALPHA_DROP ? value : (1 - alpha / 255.0) * 255 + alpha / 255.0 * value);
}

static bool remove_alpha(Picture *picture, AlphaRule rule, Error *error) {
    for (size_t y = 0, width = (size_t)picture->width; y < (size_t)picture->height; y++) {
        if (!should_continue(error)) return false;
        for (size_t i = y * width; i < (y + 1) * width; i++) {
            int alpha = picture->rgb[4 * i + 3];
            for (size_t channel = 0; channel < 3; channel++)
                picture->rgb[3 * i + channel] = flatten(picture->rgb[4 * i + channel], alpha, rule);
        }
    }
    return true;
}

static bool keep_alpha(Picture *picture, Error *error) {
    size_t pixels = (size_t)picture->width * picture->height, opaque = 0;
    while (opaque < pixels && picture->rgb[4 * opaque + 3] == UINT8_MAX) opaque++;
    if (opaque == pixels) return true;
    if (!picture_add_alpha(picture, error)) return false;
    for (size_t i = 0; i < pixels; i++) picture->alpha[i] = picture->rgb[4 * i + 3];
    return true;
}

bool picture_file_decode(InputFile file, AlphaRule alpha, Picture *picture, Error *error) {
    const Codec *codec = codec_of(file);
    DecodedPicture decoded = {0};
    bool done = (codec ? codec->decode(file, &decoded, error) : decode_in_reader(file, true, &decoded, error)) &&
                colour_to_srgb(&decoded, error);
    if (done && alpha == ALPHA_KEEP) done = keep_alpha(&decoded.picture, error);
    done = done && remove_alpha(&decoded.picture, alpha == ALPHA_KEEP ? ALPHA_DROP : alpha, error);
    if (done && decoded.exif.size > 0)
        done = picture_apply_exif(&decoded.picture, (const uint8_t *)decoded.exif.bytes, decoded.exif.size, error);
    done = done && picture_apply_orientation(&decoded.picture, decoded.format.orientation, error);
    *picture = (Picture){0};
    if (done) picture_replace(picture, &decoded.picture);
    decoded_clear(&decoded);
    return done;
}

bool picture_file_size(InputFile file, int *width, int *height) {
    const Codec *codec = codec_of(file);
    Error error = {0};
    if (codec)
        return codec->size(file, width, height) && check_picture_limits(file, (size_t)*width, (size_t)*height, &error);
    DecodedPicture decoded = {0};
    bool done = decode_in_reader(file, false, &decoded, &error);
    *width = decoded.picture.width;
    *height = decoded.picture.height;
    decoded_clear(&decoded);
    return done;
}

bool picture_file_can_record(InputFile start) {
    return codec_of(start) != NULL;
}

char *picture_file_record(InputFile file, Error *error) {
    const Codec *codec = codec_of(file);
    if (!codec) refuse(error, "%s is not a PNG, JPEG or WebP file, and only those record a job", file.name);
    return codec ? codec->record(file, error) : NULL;
}

char *picture_file_encode(const Picture *picture, const char *format, const char *record, int quality, size_t *size,
                          Error *error) {
    for (int i = 0; i < COUNT_OF(CODECS); i++)
        if (strcmp(CODECS[i]->format, format) == 0) return CODECS[i]->encode(picture, record, quality, size, error);
    refuse(error, "a picture's format is png, jpeg or webp, not \"%.60s\"", format);
    return NULL;
}
