// A job's sound and its segments in pieces, which can be read while they are being made.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/http/jobs.h"
#include "daemon/http/routes.h"
#include "daemon/store/files/spool.h"
#include "daemon/store/jobs/listing.h"
#include "proto/job/wav_header.h"
#include "proto/sound/segments.h"
#include "proto/util/units.h"

enum { MAX_PIECE_SECONDS = 60, MAX_START_SECONDS = 1 << 30 };

// Returns 0 unless the path names one job, and the client may see it.
static int64_t job_in_path(Exchange *exchange, Error *error) {
    OWNED_MESSAGE Message *request = request_about_path(exchange, MESSAGE_GET, error);
    int id = 0;
    if (request) parse_whole(exchange->captures[0], "a job's id", 1, INT32_MAX, &id, error);
    return id;
}

// Appends as much of the range as has been written, which is nothing if there is no file yet.
static bool append_range(const Exchange *exchange, SpoolRange range, Buffer *bytes, Error *error) {
    while (range.size > 0) {
        OWNED_MESSAGE Message *read = message_new(MESSAGE_RESULT);
        if (!spool_read(exchange->http->requests->store, range, read, error)) break;
        const Blob *piece = message_blob(read, "data");
        if (piece->size == 0 || !buffer_append(bytes, piece->data, piece->size, error)) break;
        range.offset += piece->size;
        range.size -= piece->size;
    }
    return error->kind == ERROR_NONE;
}

static double take_seconds(const Exchange *exchange, const char *name, double absent, Error *error) {
    const char *text = exchange_query(exchange, name);
    if (!text) return absent;
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || *end || !(seconds >= 0 && seconds <= MAX_START_SECONDS))
        refuse(error, "%s must be a time in seconds, such as 12.5, not \"%.60s\"", name, text);
    return seconds;
}

// `wav` holds the stored header, and gains the samples and their length.
static bool cut_sound(const Exchange *exchange, int64_t job, double start, double end, Buffer *wav, Error *error) {
    uint32_t rate = ((const WavHeader *)wav->bytes)->rate;
    size_t first = sizeof(int16_t) * (size_t)llround(start * rate),
           last = sizeof(int16_t) * (size_t)llround(end * rate);
    if (!append_range(exchange, (SpoolRange){job, SPOOL_SOUND, sizeof(WavHeader) + first, last - first}, wav, error))
        return false;
    *(WavHeader *)wav->bytes = wav_header_of_size(rate, wav->size);
    return true;
}

void serve_sound_piece(Exchange *exchange, Error *error) {
    int64_t job = job_in_path(exchange, error);
    double start = take_seconds(exchange, "start", 0, error);
    double end = take_seconds(exchange, "end", start + MAX_PIECE_SECONDS, error);
    if (end < start || end > start + MAX_PIECE_SECONDS)
        refuse(error, "end must be from 0 to %d seconds after start", MAX_PIECE_SECONDS);
    Buffer wav = {0};
    if (error->kind != ERROR_NONE) return;
    if (append_range(exchange, (SpoolRange){job, SPOOL_SOUND, 0, sizeof(WavHeader)}, &wav, error) &&
        wav.size < sizeof(WavHeader))
        deny(&exchange->response, MHD_HTTP_CONFLICT, error, "job %s has made no sound", exchange->captures[0]);
    if (error->kind == ERROR_NONE && cut_sound(exchange, job, start, end, &wav, error))
        respond_bytes(&exchange->response, MHD_HTTP_OK, "audio/wav", wav.bytes, wav.size);
    buffer_clear(&wav);
}

static bool add_segment(void *list, const TimedSegment *segment, Error *error) {
    (void)error;
    cJSON *entry = cJSON_CreateObject();
    json_set_number(entry, "number", segment->number);
    if (segment->chapter > 0) json_set_number(entry, "chapter", segment->chapter);
    json_set_text(entry, "text", segment->text);
    json_set_number(entry, "start", segment->start);
    json_set_number(entry, "end", segment->end);
    cJSON_AddItemToArray(list, entry);
    return true;
}

// A new attempt cuts the file back to its checkpoint, so an offset that was given out may be past the end for a while.
static bool check_offset(const Exchange *exchange, int64_t job, size_t offset, Error *error) {
    Buffer before = {0};
    if (offset > 0 && append_range(exchange, (SpoolRange){job, SPOOL_SEGMENTS, offset - 1, 1}, &before, error) &&
        before.size > 0 && *before.bytes != '\n')
        refuse(error, "no segment begins at that offset; give the `next` of an earlier answer, or begin again at 0");
    buffer_clear(&before);
    return error->kind == ERROR_NONE;
}

// Reads the whole lines of one piece, or the one line that is longer than that.
static void read_segments(const Exchange *exchange, int64_t job, size_t offset, cJSON *answer, Error *error) {
    SegmentParser parser = {add_segment, cJSON_AddArrayToObject(answer, "segments"), {0}};
    size_t fed = 0;
    bool has_more;
    do {
        Buffer piece = {0};
        SpoolRange range = {job, SPOOL_SEGMENTS, offset + fed, SPOOL_PIECE_BYTES};
        has_more = append_range(exchange, range, &piece, error) &&
                   segment_parser_feed(&parser, piece.bytes, piece.size, error) && piece.size == range.size;
        fed += piece.size;
        buffer_clear(&piece);
    } while (has_more && parser.line.size == fed);
    json_set_number(answer, "next", (double)(offset + fed - parser.line.size));
    cJSON_AddBoolToObject(answer, "more", has_more);
    segment_parser_release(&parser);
}

void list_segments(Exchange *exchange, Error *error) {
    Store *store = exchange->http->requests->store;
    int64_t job = job_in_path(exchange, error);
    OWNED_MESSAGE Message *query = message_new(MESSAGE_GET);
    if (!job || !take_count_parameter("offset", exchange_query(exchange, "offset"), query, error)) return;
    size_t offset = (size_t)json_whole(query->header, "offset");
    OWNED_JSON cJSON *counts = listing_counts(store, (Selection){.first = job, .last = job});
    if (!db_finish(store->db, error) || !check_offset(exchange, job, offset, error)) return;
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    read_segments(exchange, job, offset, answer, error);
    cJSON_AddBoolToObject(answer, "ended", json_whole(counts, "queued") + json_whole(counts, "running") == 0);
    if (error->kind == ERROR_NONE) respond_json(&exchange->response, MHD_HTTP_OK, answer);
}
