// The encoder that sound_convert runs. As a separate program, it spares every worker loading libsndfile and its codecs.
#include <errno.h>
#include <sndfile.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/job/wav_header.h"
#include "proto/util/file.h"

enum { BLOCK_BYTES = 16384 };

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
    short block[1024]; // small, because a listener may be waiting for the stream
    for (sf_count_t count; (count = (sf_count_t)fread(block, sizeof *block, COUNT_OF(block), stream)) > 0;)
        if (sf_write_short(sound, block, count) != count)
            return fault(error, "cannot write the sound: %s", sf_strerror(sound));
    return !ferror(stream) || fault(error, "cannot read the sound: %s", strerror(errno));
}

// A pipe cannot seek back to fill in the header, so only a constant bit rate lets a player work out an MP3's duration.
static void make_rate_constant(SNDFILE *sound) {
    sf_command(sound, SFC_SET_COMPRESSION_LEVEL, &(double){0.5}, sizeof(double));
    sf_command(sound, SFC_SET_BITRATE_MODE, &(int){SF_BITRATE_MODE_CONSTANT}, sizeof(int));
}

static bool encode(int from, int to, const char *format, bool is_pipe, Error *error) {
    FILE *stream = fdopen(from, "rb");
    if (!stream) return fault(error, "cannot read the sound: %s", strerror(errno));
    WavHeader header;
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
    char block[BLOCK_BYTES];
    if (fseek(file, 0, SEEK_SET) != 0) return fault(error, "cannot read the sound: %s", strerror(errno));
    for (size_t size; (size = fread(block, 1, sizeof block, file)) > 0;)
        if (!descriptor_write(to, block, size, "the sound", error)) return false;
    return !ferror(file) || fault(error, "cannot read the sound: %s", strerror(errno));
}

static bool convert(int from, int to, const char *format, Error *error) {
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

int main(int argc, char **argv) {
    Error error = {0};
    if (argc == 2)
        convert(STDIN_FILENO, STDOUT_FILENO, argv[1], &error);
    else
        refuse(&error, "`latent-worker encode` runs this program; you should not need to");
    if (error.kind != ERROR_NONE) log_failure("%s", error.text);
    return (int)error.kind;
}
