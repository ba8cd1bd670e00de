// Decodes and encodes picture files in memory. A file's format is recognised by its content.
#pragma once

#include "workers/formats/image/picture.h"
#include "workers/formats/input/reader.h"

// How to remove transparency, which differs between models' reference code: composite over white with one of two
// roundings, or drop the alpha channel. ALPHA_KEEP instead gives the picture an `alpha`, unless it is wholly opaque.
typedef enum { ALPHA_OVER_WHITE, ALPHA_OVER_WHITE_ROUNDED_DOWN, ALPHA_DROP, ALPHA_KEEP } AlphaRule;

// Decodes the file's first picture as upright sRGB. With no colour profile, or an sRGB one, the stored values are kept.
bool picture_file_decode(InputFile file, AlphaRule alpha, Picture *picture, Error *error);

// Reads the size from the header, before any rotation. Returns false if the header is damaged or the size is over the
// limit.
bool picture_file_size(InputFile file, int *width, int *height);

// Whether a file that starts with these bytes is of a format that can hold a record.
bool picture_file_can_record(InputFile start);

// Returns the record that the file was encoded with, or NULL with no error if it has none. The caller frees the record.
char *picture_file_record(InputFile file, Error *error);

// Encodes the picture as "png", "jpeg" or "webp", embedding `record`, which is UTF-8 text or NULL. The caller frees the
// result.
char *picture_file_encode(const Picture *picture, const char *format, const char *record, int quality, size_t *size,
                          Error *error);
