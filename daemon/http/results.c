// A job's results, and its preview while it runs.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/http/jobs.h"
#include "daemon/http/pictures.h"
#include "daemon/http/routes.h"
#include "daemon/http/server/auth.h"
#include "daemon/http/sounds.h"
#include "daemon/store/files/results.h"
#include "daemon/store/jobs/listing.h"
#include "proto/job/job.h"
#include "proto/job/wav_header.h"
#include "proto/sound/tags.h"
#include "proto/util/units.h"

#define TEXT_TYPE "text/plain; charset=utf-8"
enum { MAX_HASHED_BYTES = 16 << 20, BLOCK_BYTES = 64 << 10 };

typedef struct {
    cJSON *job;
    int number;
    PictureOptions options;
    int sound_format;
} ResultRequest;

static void release(void *state) {
    ResultRequest *wanted = state;
    json_free(&wanted->job);
}

// Parses a single range of bytes, which media players ask for. Any other Range gets the whole file, as HTTP allows.
static bool find_range(const char *range, int64_t size, int64_t *first, int64_t *last) {
    static const char unit[] = "bytes=";
    if (!range || strncmp(range, unit, strlen(unit)) != 0 || range[strlen(unit)] == '-') return false;
    char *end;
    int64_t from = strtoll(range + strlen(unit), &end, 10), to = size - 1;
    if (*end++ != '-') return false;
    if (*end) to = strtoll(end, &end, 10);
    if (*end || from < 0 || from > to || from >= size) return false;
    *first = from;
    *last = to < size ? to : size - 1;
    return true;
}

static const char *media_type(const char *kind) {
    if (strcmp(kind, "png") == 0) return "image/png";
    if (strcmp(kind, "sound") == 0) return "audio/wav";
    if (strcmp(kind, "tensors") == 0) return "application/octet-stream";
    return TEXT_TYPE;
}

// Returns the result file's descriptor, or -1. A long sound is requested in many ranges, so only its size is checked.
static int open_checked(const Store *store, const ResultRequest *wanted, const cJSON *result, Error *error) {
    int64_t id = json_whole(wanted->job, "id"), size = json_whole(result, "size");
    OWNED_TEXT char *path = store_result_path(store, id, wanted->number, json_text(result, "kind", ""));
    OWNED_TEXT char *bytes =
        size <= MAX_HASHED_BYTES ? results_read(store, id, wanted->number, result, &(size_t){0}, error) : NULL;
    if (error->kind != ERROR_NONE) return -1;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        results_explain_loss(id, strerror(errno), error);
    else if (status.st_size != size)
        results_explain_loss(id, "its file has changed", error);
    if (error->kind == ERROR_NONE) return descriptor;
    if (descriptor >= 0) close(descriptor);
    return -1;
}

// A stored sound, served as a WAV file with its true lengths and its tags.
typedef struct {
    int descriptor;
    size_t stored_size, first;
    WavHeader header;
    Buffer trailer;
} WholeSound;

static ssize_t read_sound(void *context, uint64_t position, char *block, size_t room) {
    const WholeSound *sound = context;
    size_t at = sound->first + position;
    if (at >= sound->stored_size && at < sound->stored_size + sound->trailer.size) {
        size_t left = sound->stored_size + sound->trailer.size - at, count = left < room ? left : room;
        memcpy(block, sound->trailer.bytes + (at - sound->stored_size), count);
        return (ssize_t)count;
    }
    ssize_t count = pread(sound->descriptor, block, room, (off_t)at);
    for (ssize_t i = 0; i < count && at + (size_t)i < sizeof sound->header; i++)
        block[i] = ((const char *)&sound->header)[at + (size_t)i];
    return count > 0 ? count : MHD_CONTENT_READER_END_WITH_ERROR;
}

static void release_sound(void *context) {
    WholeSound *sound = context;
    close(sound->descriptor);
    buffer_clear(&sound->trailer);
    free(sound);
}

// The response takes the descriptor and the trailer, unless NULL is returned.
static struct MHD_Response *response_of_sound(WholeSound whole, uint64_t length) {
    if (pread(whole.descriptor, &whole.header, sizeof whole.header, 0) != sizeof whole.header) return NULL;
    whole.header = wav_header_with_trailer(whole.header.rate, whole.stored_size, whole.trailer.size);
    WholeSound *sound = must_alloc(sizeof *sound);
    *sound = whole;
    struct MHD_Response *response =
        MHD_create_response_from_callback(length, BLOCK_BYTES, read_sound, sound, release_sound);
    if (!response) free(sound);
    return response;
}

// A file too large to state its length has none, since the tags would be played as samples.
static Buffer wav_trailer(const cJSON *job, size_t stored_size, Error *error) {
    OWNED_JSON cJSON *tags = tags_of_job(job, NULL);
    Buffer trailer = {0};
    if (!tags_append_wav_chunk(tags, &trailer, error) || stored_size + trailer.size >= WAV_UNKNOWN_SIZE)
        buffer_clear(&trailer);
    return trailer;
}

static void send_file(Exchange *exchange, const ResultRequest *wanted, const cJSON *result, Error *error) {
    const char *kind = json_text(result, "kind", "");
    bool is_pcm = wanted->sound_format == SOUND_PCM, is_wav = wanted->sound_format == SOUND_WAV;
    size_t stored_size = (size_t)json_whole(result, "size");
    Buffer trailer = is_wav ? wav_trailer(wanted->job, stored_size, error) : (Buffer){0};
    int descriptor = open_checked(exchange->http->requests->store, wanted, result, error);
    if (descriptor < 0) {
        buffer_clear(&trailer);
        return;
    }
    int64_t skipped = is_pcm ? sizeof(WavHeader) : 0, size = (int64_t)(stored_size + trailer.size) - skipped, first = 0,
            last = size - 1;
    bool is_part = find_range(exchange_header(exchange, "Range"), size, &first, &last);
    uint64_t length = (uint64_t)(last + 1 - first);
    struct MHD_Response *response =
        is_wav ? response_of_sound((WholeSound){descriptor, stored_size, (size_t)first, .trailer = trailer}, length)
               : MHD_create_response_from_fd_at_offset64(length, descriptor, (uint64_t)(skipped + first));
    if (!response) {
        close(descriptor);
        buffer_clear(&trailer);
    }
    respond_with(&exchange->response, is_part ? MHD_HTTP_PARTIAL_CONTENT : MHD_HTTP_OK,
                 is_pcm ? SOUND_TYPES[SOUND_PCM] : media_type(kind), response);
    OWNED_TEXT char *range = must_format("bytes %" PRId64 "-%" PRId64 "/%" PRId64, first, last, size);
    if (is_part) response_header(&exchange->response, "Content-Range", range);
    response_header(&exchange->response, "Accept-Ranges", "bytes");
    response_header(&exchange->response, "Cache-Control",
                    exchange_query(exchange, "sha256") ? "private, max-age=86400, immutable" : "no-store");
    exchange->http->counters.sent_bytes += (double)length;
}

static void send_rendered(Exchange *exchange, Error *error) {
    const ResultRequest *wanted = exchange->state;
    Buffer picture = {0};
    if (!picture_render(exchange, wanted->job, wanted->number, wanted->options, &picture, error)) return;
    OWNED_TEXT char *type = must_format("image/%s", PICTURE_FORMATS[wanted->options.format]);
    respond_bytes(&exchange->response, MHD_HTTP_OK, type, picture.bytes, picture.size);
    buffer_clear(&picture);
}

static bool serve_sound(Exchange *exchange, ResultRequest *wanted, const cJSON *result, Error *error) {
    const char *format = exchange_query(exchange, "format") ? exchange_query(exchange, "format") : "wav";
    if (exchange_query(exchange, "size") || exchange_query(exchange, "quality"))
        return refuse(error, "only a picture has a size or a quality");
    bool is_vtt = strcasecmp(format, "vtt") == 0, is_subtitles = is_vtt || strcasecmp(format, "srt") == 0;
    while (!is_subtitles && strcasecmp(format, SOUND_FORMATS[wanted->sound_format]) != 0)
        if (!SOUND_FORMATS[++wanted->sound_format])
            return refuse(error, "a sound's format must be mp3, opus, ogg, flac, aac, m4a, m4b, wav or pcm, or srt or "
                                 "vtt for its subtitles");
    if (wanted->sound_format >= SOUND_WAV) {
        send_file(exchange, wanted, result, error);
        return error->kind == ERROR_NONE;
    }
    int descriptor = open_checked(exchange->http->requests->store, wanted, result, error);
    if (descriptor >= 0 && is_subtitles) sound_serve_subtitles(exchange, &wanted->job, descriptor, is_vtt, error);
    if (descriptor >= 0 && !is_subtitles)
        sound_serve_encoded(exchange, &wanted->job, descriptor, wanted->sound_format, error);
    return error->kind == ERROR_NONE;
}

static bool read_picture_options(const Exchange *exchange, PictureOptions *options, Error *error) {
    const char *format = exchange_query(exchange, "format"), *quality = exchange_query(exchange, "quality");
    *options = (PictureOptions){.quality = BEST_QUALITY};
    while (format && strcasecmp(format, PICTURE_FORMATS[options->format]) != 0)
        if (!PICTURE_FORMATS[++options->format]) return refuse(error, "format must be png, jpeg or webp");
    if (quality && options->format == 0) return refuse(error, "quality is for a format of jpeg or webp");
    return (!quality || parse_whole(quality, "quality", 0, BEST_QUALITY, &options->quality, error)) &&
           picture_options_set_size(options, exchange_query(exchange, "size"), error);
}

// A picture's or a sound's digest stands in for a key, since an <img> cannot send one. A short text's digest could be
// guessed.
static bool digest_grants_access(const cJSON *result, const char *digest) {
    return digest && is_digest(digest) &&
           (json_text_is(result, "kind", "png") || json_text_is(result, "kind", "sound")) &&
           is_digest(json_text(result, "sha256", "")) &&
           sodium_memcmp(digest, json_text(result, "sha256", ""), DIGEST_LENGTH) == 0;
}

static bool check_ownership(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *request = request_about_path(exchange, MESSAGE_GET, error);
    return request;
}

static void begin_rendering(Exchange *exchange, ResultRequest *wanted) {
    ResultRequest *kept = exchange_continue(exchange, send_rendered, sizeof *kept, release);
    *kept = *wanted;
    kept->job = json_move(&wanted->job);
}

// A response that takes several steps takes the job out of `wanted`.
static void begin_response(Exchange *exchange, ResultRequest *wanted, Error *error) {
    const char *digest = exchange_query(exchange, "sha256");
    int id = 0;
    if (parse_whole(exchange->captures[0], "", 1, INT32_MAX, &id, &(Error){0}) &&
        parse_whole(exchange->captures[1], "", 0, INT32_MAX, &wanted->number, &(Error){0}))
        wanted->job = listing_job(exchange->http->requests->store, id, true);
    if (!db_finish(exchange->http->requests->store->db, error)) return;
    const cJSON *result = cJSON_GetArrayItem(json_get(wanted->job, "results"), wanted->number);
    if (!digest_grants_access(result, digest) &&
        (!auth_check_access(exchange, error) || !check_ownership(exchange, error)))
        return;
    if (wanted->job && !json_text_is(wanted->job, "state", "done"))
        deny(&exchange->response, MHD_HTTP_CONFLICT, error, "job %d has no results, as its state is %s", id,
             json_text(wanted->job, "state", ""));
    else if (!result || (digest && !json_text_is(result, "sha256", digest)))
        deny(&exchange->response, MHD_HTTP_NOT_FOUND, error, "there is no such result; /v1/jobs/ID lists a job's");
    else if (json_text_is(result, "kind", "sound"))
        serve_sound(exchange, wanted, result, error);
    else if (read_picture_options(exchange, &wanted->options, error) && picture_options_are_default(&wanted->options))
        send_file(exchange, wanted, result, error);
    else if (!json_text_is(result, "kind", "png"))
        refuse(error, "only a picture has another size or format, and a sound another format");
    else if (error->kind == ERROR_NONE)
        begin_rendering(exchange, wanted);
}

void serve_result(Exchange *exchange, Error *error) {
    ResultRequest wanted = {0};
    begin_response(exchange, &wanted, error);
    release(&wanted);
}

void serve_preview(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *request = request_about_path(exchange, MESSAGE_STATUS, error);
    if (!request) return;
    cJSON_AddTrueToObject(request->header, "preview");
    OWNED_MESSAGE Message *status = exchange_ask(exchange, request, error);
    if (!status) return;
    const Blob *rgb = message_blob(status, "rgb"), *text = message_blob(status, "text");
    Buffer png = {0};
    if (rgb && picture_of_preview(rgb, 0, &png, error))
        respond_bytes(&exchange->response, MHD_HTTP_OK, "image/png", png.bytes, png.size);
    if (!rgb && text) respond_bytes(&exchange->response, MHD_HTTP_OK, TEXT_TYPE, text->data, text->size);
    if (!rgb && !text) respond_bytes(&exchange->response, MHD_HTTP_NO_CONTENT, NULL, "", 0);
    buffer_clear(&png);
}
