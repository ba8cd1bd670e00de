// Pictures as 8-bit RGB.
#pragma once

#include "proto/util/error.h"

enum { MAX_PICTURE_SIDE = 32768, MAX_PICTURE_MEGAPIXELS = 128 };

// A zero-initialised Picture is empty.
typedef struct {
    int width, height;
    uint8_t *rgb;   // [height, width, 3]
    uint8_t *alpha; // [height, width], or NULL; only ALPHA_KEEP decodes it, and only PNG encodes it
} Picture;

typedef struct {
    int width, height;
} PictureSize;

typedef struct {
    int left, top, width, height;
} PictureRegion;

#define OWNED_PICTURE __attribute__((cleanup(picture_free)))

// Leaves the pixels uninitialised.
bool picture_allocate(Picture *picture, int width, int height, Error *error);
void picture_free(Picture *picture);

// Frees `picture`'s pixels and moves those of `replacement` into it.
void picture_replace(Picture *picture, Picture *replacement);

// Cuts the picture to the region. Where that reaches past an edge, the edge's pixels are repeated.
bool picture_crop(Picture *picture, PictureRegion region, Error *error);

// Gives the picture an uninitialised alpha channel.
bool picture_add_alpha(Picture *picture, Error *error);

// Rotates and flips the picture upright, given its TIFF or EXIF orientation. Values outside 2 to 8 change nothing.
bool picture_apply_orientation(Picture *picture, int orientation, Error *error);

// Does the same with the orientation in an EXIF block, if there is one. The block may or may not start with "Exif".
bool picture_apply_exif(Picture *picture, const uint8_t *exif, size_t size, Error *error);
