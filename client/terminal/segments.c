#include "client/terminal/segments.h"

#include <stdio.h>
#include <string.h>

#include "client/job/segment_listing.h"
#include "proto/job/types/contents.h"
#include "proto/wire/message.h"

enum { SPOKEN_BYTES_A_SECOND = 15 };

typedef struct {
    int count;
    size_t bytes;
} Tally;

static void print_line(const char *text) {
    OWNED_TEXT char *safe = text_escape(text, strlen(text), ESCAPE_ALL);
    puts(safe);
}

// Counts the segments of one chapter from `*next` on, and moves past them. Chapter 0 is a text that has none.
static Tally take_chapter(const cJSON **next, int chapter, bool prints) {
    Tally tally = {0};
    for (; *next && json_int(*next, "chapter", 0) == chapter; *next = (*next)->next) {
        const char *text = json_text(*next, "text", "");
        tally.count++;
        tally.bytes += strlen(text);
        if (!prints) continue;
        printf("%6d  ", json_int(*next, "number", 0));
        print_line(text);
    }
    return tally;
}

static char *speech_time(Tally tally) {
    return duration_text((double)tally.bytes / SPOKEN_BYTES_A_SECOND);
}

// Prints either the chapters' segments, or a table with a row for each chapter.
static Tally print_chapters(const cJSON *job, const cJSON *segments, bool is_table) {
    Range range = range_read(json_get(job, "chapters"));
    const cJSON *contents = json_get(job, "contents"), *entry, *next = segments->child;
    Tally all = take_chapter(&next, 0, !is_table);
    if (contents && is_table) puts("chapter  segments       speech  title");
    int chapter = 0;
    cJSON_ArrayForEach (entry, contents) {
        if (++chapter < range.first || chapter > range.last) continue;
        if (!is_table) {
            printf("chapter %d: ", chapter);
            print_line(json_text(entry, "title", ""));
        }
        Tally own = take_chapter(&next, chapter, !is_table);
        all = (Tally){all.count + own.count, all.bytes + own.bytes};
        OWNED_TEXT char *time = speech_time(own);
        if (is_table) printf("%7d  %8d  %11s  ", chapter, own.count, time);
        print_line(is_table ? json_text(entry, "title", "") : "");
    }
    return all;
}

// A failure to write shows when the estimate is printed after this.
bool segments_print(const cJSON *description, const cJSON *job, bool is_quiet, Error *error) {
    if (!json_text_is(job, "task", "speak")) return true;
    OWNED_JSON cJSON *segments = segment_listing(description, job, error);
    if (!segments) return false;
    if (!is_quiet) print_chapters(job, segments, false);
    static const char *const tags[] = {"title", "author"};
    for (int i = 0; i < COUNT_OF(tags); i++) {
        if (!json_get(job, tags[i])) continue;
        printf("%s: ", tags[i]);
        print_line(json_text(job, tags[i], ""));
    }
    Tally all = print_chapters(job, segments, true);
    OWNED_TEXT char *time = speech_time(all);
    printf("%d segment%s, about %s of speech\n", all.count, plural(all.count), time);
    return true;
}
