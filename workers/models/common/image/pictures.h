// A job's pictures on their way into and out of tensors, whose values are nominally -1 to 1.
#pragma once

#include "workers/formats/image/picture_file.h"
#include "workers/models/family.h"

// Decodes the job's picture number `index`, by `over_white` unless its `alpha` is drop. False means that the
// attempt has failed.
bool pictures_read(Attempt *attempt, int index, AlphaRule over_white, Picture *picture);

// The size that the file states. False if reading it would fail.
bool pictures_size(const Attempt *attempt, int index, int *width, int *height);

// A byte becomes (byte * factor - mean) / std.
typedef struct {
    double factor;
    float mean[3], std[3];
} PixelScale;

#define PLAIN_PIXELS ((PixelScale){1 / 255.0, {0.5F, 0.5F, 0.5F}, {0.5F, 0.5F, 0.5F}})

// From the config of one of transformers' image processors, which must resample with Lanczos. `usual` fills in what
// it omits.
PixelScale pixel_scale_read(Config config, PixelScale usual);

FeatureMap pictures_upload(Ops *ops, const Picture *picture, PixelScale scale);

// Emits the map as a PNG that records the job, at its `output_size` if it has one. A value becomes the byte
// 127.5 * value + byte_offset, rounded down.
#define ROUNDED_BYTES 128.0F
#define TRUNCATED_BYTES 127.5F
void pictures_output(Attempt *attempt, FeatureMap map, float byte_offset);

// The two halves of that. False means that the attempt has failed.
bool pictures_download(Attempt *attempt, FeatureMap map, float byte_offset, Picture *picture);
void pictures_emit(Attempt *attempt, const Picture *picture);

// A map travels as [height, width * channels]. Receiving any other shape fails the attempt.
void pictures_send_map(Attempt *attempt, Role to, const char *name, int number, FeatureMap map);
FeatureMap pictures_receive_map(Attempt *attempt, const char *name, int number, int channels);

// Runs a whole encoder or decoder on a map. Unless `middle` is NULL, the map after the middle blocks is traced so.
void pictures_autoencode(Attempt *attempt, const Autoencoder *half, FeatureMap *map, const char *middle, int number);

// Encodes the job's picture `index`. It may set `*grid`.
typedef Tensor PictureEncoder(Attempt *attempt, const void *self, int index, PatchGrid *grid);

// The same through the encoder cache. The output may depend on the job's alpha, width, height and image_size, and on
// `settings`, which may be NULL. A traced attempt always encodes, since it wants the encoder's inner tensors too.
Tensor pictures_encode_cached(Attempt *attempt, PictureEncoder *encode, const void *self, int index,
                              const char *settings, PatchGrid *grid);

// Traces a map as [height, width, channels].
void pictures_trace(Attempt *attempt, const char *name, int number, FeatureMap map);
