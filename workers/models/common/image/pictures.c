#include "workers/models/common/image/pictures.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/job.h"
#include "workers/formats/image/resize.h"

static bool is_at_hand(const Job *job, int index) {
    return index < job_picture_count(job) && job_picture(job, index).bytes;
}

bool pictures_read(Attempt *attempt, int index, AlphaRule over_white, Picture *picture) {
    if (!is_at_hand(attempt->job, index))
        return fault(&attempt->error, "picture %d did not come with the job", index + 1);
    AlphaRule alpha = attempt->job->alpha == JOB_ALPHA_DROP ? ALPHA_DROP : over_white;
    return picture_file_decode(job_picture(attempt->job, index), alpha, picture, &attempt->error);
}

bool pictures_size(const Attempt *attempt, int index, int *width, int *height) {
    return is_at_hand(attempt->job, index) && picture_file_size(job_picture(attempt->job, index), width, height);
}

static void read_channels(Config config, const char *key, float *channels) {
    const cJSON *given = json_get(config.json, key);
    for (int channel = 0; given && channel < 3; channel++) {
        const cJSON *value = cJSON_IsArray(given) ? cJSON_GetArrayItem(given, channel) : given;
        if (cJSON_IsNumber(value))
            channels[channel] = (float)value->valuedouble;
        else
            refuse(config.error, "%s%s must be three numbers", config.name, key);
    }
}

PixelScale pixel_scale_read(Config config, PixelScale usual) {
    enum { PILLOW_LANCZOS = 1 };
    if (json_int(config.json, "resample", PILLOW_LANCZOS) != PILLOW_LANCZOS)
        refuse(config.error, "%sresample must be 1, for Lanczos", config.name);
    PixelScale scale = usual;
    scale.factor = config_positive(config, "rescale_factor", usual.factor);
    read_channels(config, "image_mean", scale.mean);
    read_channels(config, "image_std", scale.std);
    return scale;
}

FeatureMap pictures_upload(Ops *ops, const Picture *picture, PixelScale scale) {
    int pixels = picture->width * picture->height;
    float *values = ops_host_alloc(ops, (size_t)3 * pixels, sizeof(float));
    float scaled[3][UINT8_MAX + 1];
    for (int channel = 0; channel < 3; channel++)
        for (int byte = 0; byte <= UINT8_MAX; byte++)
            scaled[channel][byte] = ((float)(byte * scale.factor) - scale.mean[channel]) / scale.std[channel];
    for (int i = 0; values && i < 3 * pixels; i += 3)
        for (int channel = 0; channel < 3; channel++) values[i + channel] = scaled[channel][picture->rgb[i + channel]];
    FeatureMap map = {tensor_upload(ops, values, DTYPE_F32, pixels, 3), picture->height, picture->width};
    free(values);
    return map;
}

static bool quantise(Picture *picture, const float *values, float byte_offset, Error *error) {
    for (int i = 0; i < 3 * picture->width * picture->height; i++) {
        if (!isfinite(values[i]))
            return fault(error,
                         "the picture's values are not finite; lower cfg or temperature, or check the checkpoint");
        picture->rgb[i] = (uint8_t)fminf(fmaxf(127.5F * values[i] + byte_offset, 0), 255);
    }
    return true;
}

bool pictures_download(Attempt *attempt, FeatureMap map, float byte_offset, Picture *picture) {
    int side = attempt->job->output_size;
    float *values = ops_host_alloc(attempt->ops, (size_t)3 * (map.values.rows + side * side), sizeof(float));
    if (!values) return false;
    float *resized = values + (size_t)3 * map.values.rows;
    tensor_download(attempt->ops, map.values, values);
    if (side > 0) interpolate_bicubic(resized, side, values, map.width);
    bool done = picture_allocate(picture, side ? side : map.width, side ? side : map.height, &attempt->error) &&
                quantise(picture, side ? resized : values, byte_offset, &attempt->error);
    free(values);
    return done;
}

void pictures_emit(Attempt *attempt, const Picture *picture) {
    OWNED_TEXT char *record = attempt_record(attempt);
    size_t size;
    OWNED_TEXT char *file = picture_file_encode(picture, "png", record, BEST_QUALITY, &size, &attempt->error);
    if (file) attempt_output(attempt, "png", file, size);
}

void pictures_output(Attempt *attempt, FeatureMap map, float byte_offset) {
    OWNED_PICTURE Picture picture = {0};
    if (pictures_download(attempt, map, byte_offset, &picture)) pictures_emit(attempt, &picture);
}

void pictures_send_map(Attempt *attempt, Role to, const char *name, int number, FeatureMap map) {
    if (attempt_failed(attempt)) return;
    attempt_send(attempt, to, number,
                 TENSORS({name, tensor_reshape(map.values, map.height, map.width * map.values.cols)}));
}

FeatureMap pictures_receive_map(Attempt *attempt, const char *name, int number, int channels) {
    OWNED Tensor parcel = attempt_receive(attempt, name, number, DTYPE_F32, ANY, ANY);
    if (attempt_failed(attempt)) return (FeatureMap){0};
    if (parcel.rows == 0 || parcel.cols % channels != 0)
        fault(&attempt->error, "another worker sent a %s that is not a grid of tokens", name);
    if (attempt_failed(attempt)) return (FeatureMap){0};
    int height = parcel.rows, width = parcel.cols / channels;
    return (FeatureMap){tensor_copy(attempt->ops, tensor_reshape(parcel, height * width, channels)), height, width};
}

void pictures_trace(Attempt *attempt, const char *name, int number, FeatureMap map) {
    trace_tensor(attempt, name, number, map.values, SHAPE(map.height, map.width, map.values.cols));
}

void pictures_autoencode(Attempt *attempt, const Autoencoder *half, FeatureMap *map, const char *middle, int number) {
    autoencoder_run(attempt->ops, half, 0, half->middle_end, map);
    if (middle) pictures_trace(attempt, middle, number, *map);
    autoencoder_run(attempt->ops, half, half->middle_end, half->count, map);
}

static Digest cache_key(const Job *job, int index, const char *settings) {
    OWNED_TEXT char *all = must_format("%d %d %d %d %s", (int)job->alpha, job->width, job->height, job->image_size,
                                       settings ? settings : "");
    InputFile file = job_picture(job, index);
    Digester digester = digester_new();
    digester_add(&digester, all, strlen(all) + 1);
    if (file.bytes) digester_add(&digester, file.bytes, file.size);
    return digester_result(digester);
}

Tensor pictures_encode_cached(Attempt *attempt, PictureEncoder *encode, const void *self, int index,
                              const char *settings, PatchGrid *grid) {
    EncoderOutput entry = {.key = cache_key(attempt->job, index, settings)};
    if (!attempt_is_traced(attempt)) entry.output = attempt_find_encoded(attempt, entry.key, &entry.grid);
    if (!tensor_present(entry.output)) {
        attempt_enter(attempt, "picture encoder");
        entry.output = encode(attempt, self, index, &entry.grid);
        attempt_keep_encoded(attempt, entry);
    }
    if (grid) *grid = entry.grid;
    return entry.output;
}
