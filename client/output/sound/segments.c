#include "client/output/sound/segments.h"

#include <strings.h>

#include "client/output/sound/copy.h"
#include "proto/sound/subtitles.h"
#include "proto/sound/tags.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

typedef bool PieceTaker(void *context, const Blob *piece, Error *error);

static bool fetch(Connection *connection, const Message *sound, PieceTaker *take, void *context, Error *error) {
    const cJSON *job = json_get(sound->header, "job");
    if (!job_has_segments(job)) return true;
    Digester digester = digester_new();
    for (size_t offset = 0;;) {
        OWNED_MESSAGE Message *answer =
            result_request_piece(connection, json_whole(job, "id"), SEGMENTS_RESULT, offset, error);
        if (!answer) return false;
        const Blob *piece = message_blob(answer, "data");
        if (piece->size == 0) return result_check_digest(job, SEGMENTS_RESULT, digester, error);
        if (!take(context, piece, error)) return false;
        digester_add(&digester, piece->data, piece->size);
        offset += piece->size;
    }
}

static bool parse_piece(void *parser, const Blob *piece, Error *error) {
    return segment_parser_feed(parser, piece->data, piece->size, error);
}

static bool visit_all(Connection *connection, const Message *answer, SegmentVisitor *visit, void *context,
                      Error *error) {
    SegmentParser parser = {visit, .context = context};
    bool is_read = fetch(connection, answer, parse_piece, &parser, error);
    segment_parser_release(&parser);
    return is_read;
}

cJSON *segments_fetch_chapters(Connection *connection, const Message *answer, Error *error) {
    const cJSON *job = json_get(answer->header, "job");
    OWNED_JSON cJSON *chapters = cJSON_CreateArray();
    Error problem = {0};
    if (job_contents(job) && !visit_all(connection, answer, chapters_add, chapters, &problem)) {
        // An unfinished job has no list until its first segment is done.
        bool is_early = !json_text_is(job, "state", "done") && !chapters->child && problem.kind == ERROR_FAILED;
        if (is_early) return json_move(&chapters);
        error_forward(error, &problem);
        return NULL;
    }
    chapters_finish(chapters, job, sound_seconds(answer));
    return json_move(&chapters);
}

typedef struct {
    Connection *connection;
    const Message *answer;
    const char *path;
    Subtitles subtitles;
    int descriptor;
} SegmentsFile;

static bool write_piece(void *context, const Blob *piece, Error *error) {
    const SegmentsFile *file = context;
    return descriptor_write(file->descriptor, piece->data, piece->size, file->path, error);
}

static bool flush_subtitles(SegmentsFile *file, Error *error) {
    Buffer *text = &file->subtitles.text;
    bool is_written = descriptor_write(file->descriptor, text->bytes, text->size, file->path, error);
    buffer_clear(text);
    return is_written;
}

static bool write_cue(void *context, const TimedSegment *segment, Error *error) {
    SegmentsFile *file = context;
    bool is_done = json_text_is(json_get(file->answer->header, "job"), "state", "done");
    if (!is_done && segment->start >= sound_seconds(file->answer)) return true;
    return subtitles_add(&file->subtitles, segment, error) && flush_subtitles(file, error);
}

static bool write_file(const void *context, int descriptor, Error *error) {
    SegmentsFile file = *(const SegmentsFile *)context;
    file.descriptor = descriptor;
    if (!is_subtitles_name(file.path)) return fetch(file.connection, file.answer, write_piece, &file, error);
    bool is_written =
        subtitles_begin(&file.subtitles, json_get(file.answer->header, "job"), sound_seconds(file.answer), error) &&
        flush_subtitles(&file, error) && visit_all(file.connection, file.answer, write_cue, &file, error);
    buffer_clear(&file.subtitles.text);
    return is_written;
}

static bool is_vtt_name(const char *path) {
    return strcasecmp(path_extension(path), ".vtt") == 0;
}

bool is_subtitles_name(const char *path) {
    return is_vtt_name(path) || strcasecmp(path_extension(path), ".srt") == 0;
}

bool segments_save(Connection *connection, const Message *answer, const char *path, int delay, Error *error) {
    Subtitles subtitles = {is_vtt_name(path), .delay = (double)delay / sound_rate(answer)};
    return save_with(path, write_file, &(SegmentsFile){connection, answer, path, .subtitles = subtitles}, error);
}
