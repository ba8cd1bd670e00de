// What each picture format supplies to picture_file.c.
#pragma once

#include "proto/buffer.h"
#include "workers/formats/picture_file.h"

// The key or tag under which a file holds its record.
#define RECORD_KEY "latent"

// A codec fills in a zeroed one, and its caller frees the parts, after a failure too.
typedef struct {
    Picture picture; // with four bytes a pixel: RGBA
    Buffer exif;     // empty without one
    bool is_grey_and_alpha;
} Decoded;

// Checks the limits first.
bool decoded_allocate(Decoded *decoded, PictureFile file, size_t width, size_t height, Error *error);

typedef struct {
    const char *format;
    bool (*recognises)(PictureFile file);
    bool (*size)(PictureFile file, int *width, int *height);
    bool (*decode)(PictureFile file, Decoded *decoded, Error *error);
    char *(*record)(PictureFile file, Error *error); // NULL without an error if there is none
    char *(*encode)(const Picture *picture, const char *record, int quality, size_t *size, Error *error);
} Codec;

extern const Codec PNG_CODEC, JPEG_CODEC, WEBP_CODEC;
