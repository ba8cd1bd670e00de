#include "client/output/sound/file.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "client/output/sound/segments.h"
#include "proto/job/wav_header.h"
#include "proto/sound/tags.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

const char *sound_format_named(const char *name) {
    static const char *const FORMATS[] = {"wav", "flac", "ogg", "opus", "mp3", "aac", "m4a", "m4b"};
    for (int i = 0; i < COUNT_OF(FORMATS); i++)
        if (strcasecmp(name, FORMATS[i]) == 0) return FORMATS[i];
    return NULL;
}

const char *sound_format(const char *path) {
    return *path_extension(path) ? sound_format_named(path_extension(path) + 1) : NULL;
}

int sound_format_delay(const char *format) {
    enum { AAC_PRIMING_SAMPLES = 1024 };
    return format && strcmp(format, "aac") == 0 ? AAC_PRIMING_SAMPLES : 0;
}

static bool is_wav(const char *format) {
    return strcmp(format, "wav") == 0;
}

static bool fetch_cover(SoundSource *source, Error *error) {
    const cJSON *job = json_get(source->answer->header, "job");
    if (is_wav(source->format) || !json_get(json_get(job, "files"), COVER_INPUT)) return true;
    OWNED_MESSAGE Message *request = message_new(MESSAGE_GET);
    json_set_copy(request->header, "id", json_get(job, "id"));
    cJSON_AddTrueToObject(request->header, "cover");
    source->cover = connection_request(source->connection, request, error);
    return source->cover && (message_blob(source->cover, "data") || fault(error, "the daemon's answer holds no cover"));
}

bool sound_source_open(SoundSource *source, Error *error) {
    source->copy.descriptor = -1; // each file gets a header of its own
    return sound_copy_until(&source->copy, source->connection, source->answer, sizeof(WavHeader), error) &&
           fetch_cover(source, error);
}

void sound_source_release(SoundSource *source) {
    sound_copy_release(&source->copy);
    message_free(&source->cover);
}

static bool copy_samples(SoundSource *source, size_t end, WavHeader header, int descriptor, Error *error) {
    source->copy.descriptor = descriptor;
    return descriptor_write(descriptor, &header, sizeof header, "the sound", error) &&
           sound_copy_until(&source->copy, source->connection, source->answer, end, error);
}

static bool encode(SoundSource *source, const char *format, size_t end, const cJSON *tags, int descriptor,
                   Error *error) {
    const Blob *cover = source->cover ? message_blob(source->cover, "data") : &(Blob){0};
    OWNED_TEXT char *text = cJSON_PrintUnformatted(tags), *cover_bytes = must_format("%zu", cover->size),
                    *tag_bytes = must_format("%zu", strlen(text));
    Subprocess encoder = {0};
    const char *command[] = {"latent-worker", "encode", format, cover_bytes, tag_bytes, NULL};
    if (!subprocess_start_into(&encoder, command, descriptor, error)) return false;
    bool is_fed =
        descriptor_write(encoder.input, cover->data, cover->size, "the cover", error) &&
        descriptor_write(encoder.input, text, strlen(text), "the tags", error) &&
        copy_samples(source, end, wav_header(sound_rate(source->answer), WAV_UNKNOWN_SIZE), encoder.input, error);
    return (subprocess_wait(&encoder) || fault(error, "`latent-worker encode` failed")) && is_fed;
}

// The offset in the stored sound of the sample at that time, or of its end.
static size_t offset_of(const Message *answer, double seconds) {
    double samples = round(fmin(seconds, sound_seconds(answer)) * sound_rate(answer));
    return sizeof(WavHeader) + sizeof(int16_t) * (size_t)samples;
}

bool sound_source_write(SoundSource *source, double end, const cJSON *tags, int descriptor, Error *error) {
    size_t end_offset = offset_of(source->answer, end);
    if (end_offset < source->copy.written) end_offset = source->copy.written;
    if (!is_wav(source->format)) return encode(source, source->format, end_offset, tags, descriptor, error);
    size_t size = sizeof(WavHeader) + end_offset - source->copy.written;
    Buffer trailer = {0};
    bool is_written = tags_append_wav_chunk(tags, &trailer, error);
    WavHeader header = wav_header_with_trailer(sound_rate(source->answer), size, trailer.size);
    if (is_written && size + trailer.size >= WAV_UNKNOWN_SIZE)
        is_written = encode(source, "rf64", end_offset, tags, descriptor, error);
    else if (is_written)
        is_written = copy_samples(source, end_offset, header, descriptor, error) &&
                     descriptor_write(descriptor, trailer.bytes, trailer.size, "the sound", error);
    buffer_clear(&trailer);
    return is_written;
}

static bool write_whole(const void *context, int descriptor, Error *error) {
    SoundSource source = *(const SoundSource *)context;
    OWNED_JSON cJSON *chapters =
        is_wav(source.format) ? NULL : segments_fetch_chapters(source.connection, source.answer, error);
    OWNED_JSON cJSON *tags = tags_of_job(json_get(source.answer->header, "job"), chapters);
    bool is_written = error->kind == ERROR_NONE && sound_source_open(&source, error) &&
                      sound_source_write(&source, INFINITY, tags, descriptor, error);
    sound_source_release(&source);
    return is_written;
}

bool sound_save(Connection *connection, const Message *answer, const char *path, Error *error) {
    const char *format = sound_format(path);
    return save_with(path, write_whole, &(SoundSource){connection, answer, .format = format ? format : "wav"}, error);
}
