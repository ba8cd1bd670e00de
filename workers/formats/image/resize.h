// Resizes pictures exactly as the published models' preprocessing does.
#pragma once

#include "workers/formats/image/picture.h"

typedef enum { FILTER_BOX, FILTER_BICUBIC, FILTER_LANCZOS } Filter;

// The picture_resize functions match Pillow bit for bit, and change the picture in place.
bool picture_resize(Picture *picture, int width, int height, Filter filter, Error *error);

// Resizes and takes a centre crop of `side` x `side`. Pixels outside the crop are never computed.
bool picture_resize_cropped(Picture *picture, int width, int height, int side, Filter filter, Error *error);

// Scales the picture, keeping its aspect ratio, until it covers the given size, and takes a centre crop.
bool picture_resize_to_cover(Picture *picture, int width, int height, Filter filter, Error *error);

// Scales the picture down, keeping its aspect ratio, if it is larger than the given size.
bool picture_shrink_to_fit(Picture *picture, int width, int height, Filter filter, Error *error);

// Pads the picture to a square with `grey` and resizes that bicubically, without building the padded picture.
bool picture_resize_padded(Picture *picture, int side, uint8_t grey, Error *error);

// PyTorch's bicubic interpolation, without antialiasing, of a square of RGB floats.
void interpolate_bicubic(float *out, int out_side, const float *values, int side);
