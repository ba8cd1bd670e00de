#include "proto/sound/subtitles.h"

#include <math.h>
#include <string.h>

#define WORD_JOINER "\u2060"
#define ENTITY_CHARACTERS "#0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

static bool append(Buffer *buffer, const char *text, Error *error) {
    return buffer_append(buffer, text, strlen(text), error);
}

// SubRip has no escapes, and players obey HTML's tags and entities in it, and SubStation's braces and backslashes. An
// invisible character breaks each of those up. Returns NULL if the character at `text` needs nothing.
static const char *escape_for_srt(const char *text) {
    switch (*text) {
    case '<': return "<" WORD_JOINER;
    case '{': return "{" WORD_JOINER;
    case '\\': return "\\" WORD_JOINER;
    case '-': return text[1] == '>' ? "-" WORD_JOINER : NULL; // or it could pass for a line of times
    case '&': return text[1 + strspn(text + 1, ENTITY_CHARACTERS)] == ';' ? "&" WORD_JOINER : NULL;
    default: return NULL;
    }
}

static const char *escape_for_vtt(const char *text) {
    switch (*text) {
    case '<': return "&lt;";
    case '>': return "&gt;";
    case '&': return "&amp;";
    default: return NULL;
    }
}

static bool is_blank(char character) {
    return character && ((unsigned char)character <= ' ' || character == '\x7F');
}

static const char *after_blanks(const char *text) {
    while (is_blank(*text)) text++;
    return text;
}

// The text goes on one line, since an empty line would end the cue.
static bool append_text(Subtitles *subtitles, const char *text, Error *error) {
    for (const char *at = after_blanks(text); *at;) {
        const char *escaped = subtitles->is_vtt ? escape_for_vtt(at) : escape_for_srt(at), *next = after_blanks(at + 1);
        if (!buffer_append(&subtitles->text, escaped ? escaped : at, escaped ? strlen(escaped) : 1, error) ||
            (next > at + 1 && *next && !append(&subtitles->text, " ", error)))
            return false;
        at = next;
    }
    return true;
}

static char *timestamp(const Subtitles *subtitles, double seconds) {
    long long time = llround(1000 * (seconds + subtitles->delay));
    return must_format("%02lld:%02lld:%02lld%c%03lld", time / 3600000, time / 60000 % 60, time / 1000 % 60,
                       subtitles->is_vtt ? '.' : ',', time % 1000);
}

bool subtitles_add(void *subtitles, const TimedSegment *segment, Error *error) {
    Buffer *text = &((Subtitles *)subtitles)->text;
    if (!*after_blanks(segment->text)) return true;
    OWNED_TEXT char *start = timestamp(subtitles, segment->start), *end = timestamp(subtitles, segment->end),
                    *heading = must_format("%d\n%s --> %s\n", segment->number, start, end);
    return append(text, heading, error) && append_text(subtitles, segment->text, error) && append(text, "\n\n", error);
}

bool subtitles_check_job(const cJSON *job, Error *error) {
    const cJSON *fields = json_get(json_get(job, "record"), "job");
    double id = json_number(job, "id", 0);
    if (job_has_segments(job)) return true;
    if (!json_get(fields, "prompt")) return refuse(error, "job %.0f speaks no text, so it has no subtitles", id);
    if (!json_text_is(job, "state", "done")) return refuse(error, "job %.0f has no subtitles until it is done", id);
    return !json_flag(fields, "prose") ||
           refuse(error, "job %.0f was begun by latentd 0.1.0, which kept no times; speak it again for subtitles", id);
}

bool subtitles_begin(Subtitles *subtitles, const cJSON *job, double seconds, Error *error) {
    if (!subtitles_check_job(job, error) || (subtitles->is_vtt && !append(&subtitles->text, "WEBVTT\n\n", error)))
        return false;
    TimedSegment whole = {.number = 1, .text = json_text(job, "prompt", ""), .end = seconds};
    return job_has_segments(job) || subtitles_add(subtitles, &whole, error);
}
