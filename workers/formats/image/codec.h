// The interface between picture_file.c and each picture format.
#pragma once

#include "proto/util/buffer.h"
#include "workers/formats/image/picture.h"
#include "workers/formats/input/reader.h"

// The key or tag under which a picture file stores the record of the job that made it.
#define RECORD_KEY "latent"

// A colour space given by the code points of ITU-T H.273, as in PNG's cICP and HEIF's nclx. Zeros mean unspecified.
typedef struct {
    int primaries, transfer;
} CodePoints;

// What the four bytes of a pixel mean.
typedef struct {
    enum { CHANNELS_RGBA, CHANNELS_PREMULTIPLIED, CHANNELS_CMYK } channels;
    CodePoints code_points; // used only if there is no ICC profile
    int orientation;        // the EXIF orientation, from 1 to 8
} PixelFormat;

// A decoder's output. The caller passes it zero-initialised, and clears it even after a failure.
typedef struct {
    Picture picture; // four bytes a pixel; grey is repeated in the first three
    PixelFormat format;
    Buffer exif, profile; // empty if the file has none
} DecodedPicture;

bool check_picture_limits(InputFile file, size_t width, size_t height, Error *error);

// Checks the size against the limits, and allocates the pixels.
bool decoded_allocate(DecodedPicture *decoded, InputFile file, size_t width, size_t height, Error *error);
void decoded_clear(DecodedPicture *decoded);

// A reader program prints the pixels, the ICC profile and then this struct. Asked for "size", it prints only the
// struct.
typedef struct {
    int width, height;
    PixelFormat format;
} ReaderSummary;

typedef struct {
    const char *format;
    bool (*recognises)(InputFile file);
    bool (*size)(InputFile file, int *width, int *height);
    bool (*decode)(InputFile file, DecodedPicture *decoded, Error *error);
    char *(*record)(InputFile file, Error *error); // returns NULL with no error if there is none
    char *(*encode)(const Picture *picture, const char *record, int quality, size_t *size, Error *error);
} Codec;

extern const Codec PNG_CODEC, JPEG_CODEC, WEBP_CODEC;
