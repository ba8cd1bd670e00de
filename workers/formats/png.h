// PNG files in memory.
#pragma once

#include "workers/formats/picture.h"

// The key of the iTXt chunk that records the job.
#define PNG_RECORD_KEY "latent"

typedef enum { ALPHA_OVER_WHITE, ALPHA_DROP } AlphaRule;

// Any PNG as upright RGB, with its stored values: gamma and colour profiles are not applied. Errors name `name`.
bool png_decode(Picture *picture, const void *bytes, size_t size, AlphaRule alpha, const char *name, Error *error);

// The size that a file states, without its pixels. False if it is not a PNG.
bool png_size(const void *bytes, size_t size, int *width, int *height);

// The record in a file, wherever an editor has moved it. The caller frees it.
char *png_record(const void *bytes, size_t size, const char *name, Error *error);

// A file holding the picture and `record`, UTF-8 text. The caller frees it.
char *png_encode(const Picture *picture, const char *record, size_t *size, Error *error);
