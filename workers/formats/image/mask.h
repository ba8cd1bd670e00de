// Masks, which say where a picture is to be redrawn.
#pragma once

#include "workers/formats/image/picture_file.h"

// A zero-initialised Mask is empty.
typedef struct {
    int width, height;
    uint8_t *weights; // [height, width]: from 0, which keeps a pixel, to 255, which replaces it
} Mask;

#define OWNED_MASK __attribute__((cleanup(mask_free)))
void mask_free(Mask *mask);

// A file with transparency marks what is transparent, and any other what is white. It is refused unless it has the
// upright picture's size and marks some pixel fully.
bool mask_decode(InputFile file, PictureSize picture, Mask *mask, Error *error);

// Whether any pixel of the region has a weight.
bool mask_touches(const Mask *mask, PictureRegion region);

// The share of its pixels that are neither kept nor replaced, but blended.
double mask_soft_share(const Mask *mask);

// Composites the opaque `drawn` over `picture`, with the mask as its alpha. All three have one size.
bool mask_composite(const Mask *mask, const Picture *drawn, Picture *picture, Error *error);
