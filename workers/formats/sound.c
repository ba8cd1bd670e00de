#include "workers/formats/sound.h"

#include <errno.h>
#include <math.h>
#include <sndfile.h>
#include <soxr.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/buffer.h"
#include "proto/file.h"
#include "proto/sound_stream.h"

enum { BLOCK_VALUES = 16384, LOWEST_RATE = 1000, HIGHEST_RATE = 768000 };

typedef struct {
    SoundFile file;
    sf_count_t at;
} Cursor;

static sf_count_t cursor_size(void *cursor) {
    return (sf_count_t)((Cursor *)cursor)->file.size;
}

static sf_count_t cursor_tell(void *cursor) {
    return ((Cursor *)cursor)->at;
}

static sf_count_t cursor_seek(sf_count_t offset, int whence, void *cursor) {
    sf_count_t from = whence == SEEK_CUR ? cursor_tell(cursor) : whence == SEEK_END ? cursor_size(cursor) : 0, to;
    if (__builtin_add_overflow(from, offset, &to) || to < 0) return -1;
    return ((Cursor *)cursor)->at = to;
}

static sf_count_t cursor_read(void *to, sf_count_t count, void *context) {
    Cursor *cursor = context;
    sf_count_t left = cursor_size(cursor) - cursor->at;
    if (count > left) count = left;
    if (count <= 0) return 0;
    memcpy(to, cursor->file.bytes + cursor->at, (size_t)count);
    cursor->at += count;
    return count;
}

static bool check_length(const char *name, double frames, int rate, Error *error) {
    if (frames == 0) return refuse(error, "%s holds no sound", name);
    return frames <= (double)MAX_SOUND_SECONDS * rate ||
           refuse(error, "%s is longer than the limit of %d minutes; cut it", name, MAX_SOUND_SECONDS / 60);
}

// A file that was written to a pipe may not state its length.
static double stated_frames(SF_INFO info) {
    return info.frames == SF_COUNT_MAX ? 1 : (double)info.frames;
}

static SNDFILE *open_sound(Cursor *cursor, SF_INFO *info, Error *error) {
    SF_VIRTUAL_IO reading = {cursor_size, cursor_seek, cursor_read, NULL, cursor_tell};
    const char *name = cursor->file.name;
    SNDFILE *sound = sf_open_virtual(&reading, SFM_READ, info, cursor);
    if (!sound)
        refuse(error, "%s cannot be read as sound; convert it to WAV, FLAC, Ogg or MP3. %s", name, sf_strerror(NULL));
    else if (info->samplerate < LOWEST_RATE || info->samplerate > HIGHEST_RATE)
        refuse(error, "%s has %d samples a second; resample it to between %d and %d", name, info->samplerate,
               LOWEST_RATE, HIGHEST_RATE);
    else if (check_length(name, stated_frames(*info), info->samplerate, error))
        return sound;
    if (sound) sf_close(sound);
    return NULL;
}

bool sound_measure(SoundFile file, SoundFacts *facts, Error *error) {
    SF_INFO info = {0};
    SNDFILE *sound = open_sound(&(Cursor){file, 0}, &info, error);
    if (sound) *facts = (SoundFacts){stated_frames(info) / info.samplerate, info.samplerate};
    if (sound) sf_close(sound);
    return sound != NULL;
}

static bool read_mono(SNDFILE *sound, SF_INFO info, const char *name, Buffer *mono, Error *error) {
    float block[BLOCK_VALUES];
    for (sf_count_t count; (count = sf_readf_float(sound, block, BLOCK_VALUES / info.channels)) > 0;) {
        for (int i = 0; i < count; i++) {
            float sum = 0;
            for (int channel = 0; channel < info.channels; channel++) sum += block[i * info.channels + channel];
            if (!isfinite(sum)) return refuse(error, "%s has samples that are not finite; export it again", name);
            block[i] = sum / (float)info.channels;
        }
        if (!buffer_append(mono, block, (size_t)count * sizeof(float), error) ||
            !check_length(name, (double)mono->size / sizeof(float), info.samplerate, error))
            return false;
    }
    if (sf_error(sound)) return refuse(error, "%s is damaged; export it again. %s", name, sf_strerror(sound));
    return check_length(name, (double)mono->size / sizeof(float), info.samplerate, error);
}

// As librosa has it: soxr's high quality, with a zero where that gives one sample less than the length rounded up.
static float *resample(const float *samples, size_t count, int from, int to, int *made, Error *error) {
    *made = (int)((count * (size_t)to + (size_t)from - 1) / (size_t)from);
    float *resampled = calloc((size_t)*made, sizeof(float));
    soxr_error_t problem = resampled ? NULL : "out of memory";
    if (resampled && from == to) return memcpy(resampled, samples, count * sizeof(float));
    soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
    if (resampled)
        problem = soxr_oneshot(from, to, 1, samples, count, NULL, resampled, (size_t)*made, NULL, NULL, &quality, NULL);
    if (!problem) return resampled;
    fault(error, "cannot resample the sound: %s", problem);
    free(resampled);
    return NULL;
}

float *sound_decode(SoundFile file, int rate, int *count, Error *error) {
    SF_INFO info = {0};
    Cursor cursor = {file, 0};
    SNDFILE *sound = open_sound(&cursor, &info, error);
    Buffer mono = {0};
    float *samples =
        sound && read_mono(sound, info, file.name, &mono, error) && mono.bytes
            ? resample((const float *)mono.bytes, mono.size / sizeof(float), info.samplerate, rate, count, error)
            : NULL;
    if (sound) sf_close(sound);
    buffer_clear(&mono);
    return samples;
}

static int format_named(const char *name) {
    static const struct {
        const char *name;
        int format;
    } FORMATS[] = {{"wav", SF_FORMAT_WAV | SF_FORMAT_PCM_16},   {"rf64", SF_FORMAT_RF64 | SF_FORMAT_PCM_16},
                   {"flac", SF_FORMAT_FLAC | SF_FORMAT_PCM_16}, {"ogg", SF_FORMAT_OGG | SF_FORMAT_VORBIS},
                   {"opus", SF_FORMAT_OGG | SF_FORMAT_OPUS},    {"mp3", SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III}};
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcmp(name, FORMATS[i].name) == 0) return FORMATS[i].format;
    return 0;
}

static bool copy_samples(FILE *stream, SNDFILE *sound, Error *error) {
    short block[1024]; // small, since a listener may be waiting for it
    for (sf_count_t count; (count = (sf_count_t)fread(block, sizeof *block, COUNT_OF(block), stream)) > 0;)
        if (sf_write_short(sound, block, count) != count)
            return fault(error, "cannot write the sound: %s", sf_strerror(sound));
    return !ferror(stream) || fault(error, "cannot read the sound: %s", strerror(errno));
}

// With no way back to its header, only a constant rate tells a player how long an MP3 is.
static void make_rate_constant(SNDFILE *sound) {
    sf_command(sound, SFC_SET_COMPRESSION_LEVEL, &(double){0.5}, sizeof(double));
    sf_command(sound, SFC_SET_BITRATE_MODE, &(int){SF_BITRATE_MODE_CONSTANT}, sizeof(int));
}

static bool encode(int from, int to, const char *format, bool is_pipe, Error *error) {
    FILE *stream = fdopen(from, "rb");
    if (!stream) return fault(error, "cannot read the sound: %s", strerror(errno));
    SoundHeader header;
    bool has_header = fread(&header, sizeof header, 1, stream) == 1;
    SF_INFO info = {.samplerate = has_header ? (int)header.rate : 0, .channels = 1, .format = format_named(format)};
    SNDFILE *sound = has_header ? sf_open_fd(to, SFM_WRITE, &info, false) : NULL;
    if (sound) {
        if (is_pipe && strcmp(format, "mp3") == 0) make_rate_constant(sound);
        copy_samples(stream, sound, error);
        int status = sf_close(sound);
        if (status != 0) fault(error, "cannot write the sound: %s", sf_error_number(status));
    } else {
        fault(error, "cannot write the sound as %.60s: %s", format,
              has_header ? sf_strerror(NULL) : "it has no header");
    }
    fclose(stream);
    return error->kind == ERROR_NONE;
}

static bool copy_file(FILE *file, int to, Error *error) {
    char block[BLOCK_VALUES];
    if (fseek(file, 0, SEEK_SET) != 0) return fault(error, "cannot read the sound: %s", strerror(errno));
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        if (!descriptor_write(to, block, size, "the sound", error)) return false;
    return !ferror(file) || fault(error, "cannot read the sound: %s", strerror(errno));
}

bool sound_convert(int from, int to, const char *format, Error *error) {
    bool is_pipe = lseek(to, 0, SEEK_CUR) < 0;
    int container = format_named(format) & SF_FORMAT_TYPEMASK;
    if (!is_pipe || container == SF_FORMAT_OGG || container == SF_FORMAT_MPEG)
        return encode(from, to, format, is_pipe, error);
    FILE *whole = tmpfile();
    if (!whole) return fault(error, "cannot make a temporary file for the sound: %s", strerror(errno));
    bool is_copied = encode(from, fileno(whole), format, false, error) && copy_file(whole, to, error);
    fclose(whole);
    return is_copied;
}
