#include "daemon/http/sounds.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/store/files/results.h"
#include "proto/job/wav_header.h"
#include "proto/sound/subtitles.h"
#include "proto/sound/tags.h"

enum { ENCODERS_AT_ONCE = 16, PIECE_BYTES = 64 << 10 };

const char *const SOUND_FORMATS[] = {"mp3", "opus", "ogg", "flac", "aac", "m4a", "m4b", "wav", "pcm", NULL};
const char *const SOUND_TYPES[] = {"audio/mpeg", "audio/ogg", "audio/ogg", "audio/flac", "audio/aac",
                                   "audio/mp4",  "audio/mp4", "audio/wav", "audio/pcm"};

// Each step reads at most one piece of a file, so a long book holds up nothing else.
typedef struct {
    cJSON *job;
    int format;
    double seconds;
    int sound, segments, cover; // descriptors, each -1 unless there is more to read
    SegmentParser parser;
    Digester digester; // of the segments
    Subtitles subtitles;
    cJSON *chapters;
    char *tags; // until the encoder has been fed them
} Download;

static void close_file(int *descriptor) {
    if (*descriptor >= 0) close(*descriptor);
    *descriptor = -1;
}

static void release(void *state) {
    Download *download = state;
    close_file(&download->sound);
    close_file(&download->segments);
    close_file(&download->cover);
    segment_parser_release(&download->parser);
    buffer_clear(&download->subtitles.text);
    json_free(&download->job);
    json_free(&download->chapters);
    free(download->tags);
}

static const cJSON *stored_result(const Download *download, int number) {
    return cJSON_GetArrayItem(json_get(download->job, "results"), number);
}

static Download *begin(Exchange *exchange, Step *step, cJSON **job, int descriptor, Error *error) {
    Download *download = exchange_continue(exchange, step, sizeof *download, release);
    *download =
        (Download){json_move(job), .sound = descriptor, .segments = -1, .cover = -1, .digester = digester_new()};
    WavHeader header = {0};
    if (pread(descriptor, &header, sizeof header, 0) < 0) fault(error, "cannot read the sound: %s", strerror(errno));
    download->seconds = wav_seconds(header.rate, (size_t)json_whole(stored_result(download, 0), "size"));
    return download;
}

static void open_segments(const Exchange *exchange, Download *download, SegmentVisitor *visit, void *context,
                          Error *error) {
    if (!job_has_segments(download->job)) return;
    int64_t id = json_whole(download->job, "id");
    OWNED_TEXT char *path = store_result_path(exchange->http->requests->store, id, SEGMENTS_RESULT, "segments");
    download->parser = (SegmentParser){visit, .context = context};
    download->segments = open(path, O_RDONLY | O_CLOEXEC);
    if (download->segments < 0) results_explain_loss(id, strerror(errno), error);
}

// Closes the file at its end.
static size_t read_piece(int *descriptor, char piece[PIECE_BYTES], Error *error) {
    ssize_t size = read(*descriptor, piece, PIECE_BYTES);
    if (size < 0) fault(error, "cannot read the result: %s", strerror(errno));
    if (size <= 0) close_file(descriptor);
    return size > 0 ? (size_t)size : 0;
}

static void parse_segments(Exchange *exchange, Download *download, Error *error) {
    char piece[PIECE_BYTES];
    size_t size = read_piece(&download->segments, piece, error);
    digester_add(&download->digester, piece, size);
    segment_parser_feed(&download->parser, piece, size, error);
    if (size == 0 &&
        !json_text_is(stored_result(download, SEGMENTS_RESULT), "sha256", digester_result(download->digester).hex))
        results_explain_loss(json_whole(download->job, "id"), "its file has changed", error);
    exchange_wake(exchange);
}

static void send_subtitles(Exchange *exchange, Error *error) {
    Download *download = exchange->state;
    if (stream_backlog(&exchange->response) >= BACKLOG_BYTES) return;
    if (download->segments >= 0) parse_segments(exchange, download, error);
    if (error->kind != ERROR_NONE) return;
    Buffer *text = &download->subtitles.text;
    stream_begin_bytes(&exchange->response,
                       download->subtitles.is_vtt ? "text/vtt; charset=utf-8" : "application/x-subrip");
    stream_write(&exchange->response, text->bytes, text->size);
    buffer_clear(text);
    if (download->segments < 0) stream_end(&exchange->response);
}

void sound_serve_subtitles(Exchange *exchange, cJSON **job, int descriptor, bool as_vtt, Error *error) {
    Download *download = begin(exchange, send_subtitles, job, descriptor, error);
    download->subtitles.is_vtt = as_vtt;
    if (subtitles_begin(&download->subtitles, download->job, download->seconds, error))
        open_segments(exchange, download, subtitles_add, &download->subtitles, error);
}

// Returns the cover's size, which is 0 if there is none.
static size_t open_cover(const Exchange *exchange, Download *download, Error *error) {
    const char *digest = json_text(json_get(download->job, "files"), COVER_INPUT, "");
    if (!is_digest(digest)) return 0;
    OWNED_TEXT char *path = store_input_path(exchange->http->requests->store, digest);
    struct stat status;
    download->cover = open(path, O_RDONLY | O_CLOEXEC);
    if (download->cover >= 0 && fstat(download->cover, &status) == 0) return (size_t)status.st_size;
    fault(error, "the job's cover is lost: %s", strerror(errno));
    return 0;
}

static bool start_encoder(Exchange *exchange, Download *download, Error *error) {
    if (converters_count(&exchange->http->converters, "encode") >= ENCODERS_AT_ONCE) return false;
    chapters_finish(download->chapters, download->job, download->seconds);
    OWNED_JSON cJSON *tags = tags_of_job(download->job, download->chapters);
    download->tags = cJSON_PrintUnformatted(tags);
    OWNED_TEXT char *cover_bytes = must_format("%zu", open_cover(exchange, download, error)),
                    *tag_bytes = must_format("%zu", strlen(download->tags));
    if (error->kind != ERROR_NONE) return false;
    exchange_start_converter(exchange,
                             (const char *[]){"encode", SOUND_FORMATS[download->format], cover_bytes, tag_bytes, NULL});
    return true;
}

// The encoder takes the cover, the tags and the sound, in that order.
static void feed(Converter *encoder, Download *download, Error *error) {
    char piece[PIECE_BYTES];
    size_t size = download->cover >= 0 ? read_piece(&download->cover, piece, error) : 0;
    if (size == 0 && download->tags) {
        converter_feed(encoder, download->tags, strlen(download->tags));
        free(download->tags);
        download->tags = NULL;
        return;
    }
    if (size == 0) size = read_piece(&download->sound, piece, error);
    converter_feed(encoder, piece, size);
    if (size == 0) converter_end_input(encoder);
}

static void send_encoded(Exchange *exchange, Error *error) {
    Download *download = exchange->state;
    if (download->segments >= 0) parse_segments(exchange, download, error);
    if (download->segments >= 0 || error->kind != ERROR_NONE) return;
    if (!exchange->converter && !start_encoder(exchange, download, error)) return;
    Converter *encoder = exchange->converter;
    bool is_behind = stream_backlog(&exchange->response) >= BACKLOG_BYTES;
    converter_hold_output(encoder, is_behind);
    if (is_behind) return;
    if (converter_wants_input(encoder)) feed(encoder, download, error);
    bool has_ended = converter_has_ended(encoder, error);
    Buffer *output = converter_output(encoder);
    if (error->kind != ERROR_NONE || (output->size == 0 && !has_ended)) return;
    stream_begin_bytes(&exchange->response, SOUND_TYPES[download->format]);
    stream_write(&exchange->response, output->bytes, output->size);
    buffer_clear(output);
    if (has_ended) stream_end(&exchange->response);
}

void sound_serve_encoded(Exchange *exchange, cJSON **job, int descriptor, int format, Error *error) {
    Download *download = begin(exchange, send_encoded, job, descriptor, error);
    download->format = format;
    download->chapters = cJSON_CreateArray();
    if (job_contents(download->job)) open_segments(exchange, download, chapters_add, download->chapters, error);
}
