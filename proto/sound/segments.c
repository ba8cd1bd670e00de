#include "proto/sound/segments.h"

#include <string.h>

enum { MAX_LINE_BYTES = 4 << 20, MAX_SECONDS = 1 << 30 };

static bool visit_line(const SegmentParser *parser, Error *error) {
    OWNED_JSON cJSON *line = cJSON_ParseWithLength(parser->line.bytes, parser->line.size);
    if (cJSON_IsObject(line) && !json_get(line, "start")) return true;
    TimedSegment segment = {json_int(line, "number", 0), json_int(line, "chapter", 0), json_text(line, "text", NULL),
                            json_number(line, "start", -1), json_number(line, "end", -1)};
    if (!segment.text || segment.start < 0 || segment.end < segment.start || segment.end > MAX_SECONDS)
        return fault(error, "the job's list of segments is damaged");
    return parser->visit(parser->context, &segment, error);
}

bool segment_parser_feed(SegmentParser *parser, const char *bytes, size_t size, Error *error) {
    for (size_t at = 0; at < size;) {
        const char *newline = memchr(bytes + at, '\n', size - at);
        size_t end = newline ? (size_t)(newline - bytes) + 1 : size;
        if (parser->line.size > MAX_LINE_BYTES) return fault(error, "the job's list of segments is damaged");
        if (!buffer_append(&parser->line, bytes + at, end - at, error)) return false;
        if (newline && !visit_line(parser, error)) return false;
        if (newline) parser->line.size = 0;
        at = end;
    }
    return true;
}

void segment_parser_release(SegmentParser *parser) {
    buffer_clear(&parser->line);
}

bool job_has_segments(const cJSON *job) {
    const cJSON *fields = json_get(json_get(job, "record"), "job");
    if (!json_text_is(job, "state", "done"))
        return json_get(fields, "prompt") && !cJSON_IsFalse(json_get(fields, "prose"));
    return json_text_is(cJSON_GetArrayItem(json_get(job, "results"), SEGMENTS_RESULT), "kind", "segments");
}
