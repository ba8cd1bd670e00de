#include "client/progress.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "proto/text.h"

#define REDRAW_SECONDS 0.1
#define PLAIN_TOKEN_SECONDS 5.0
enum { MAX_BAR = 30, MIN_BAR = 8, STAGE_COLUMNS = 15 };

Progress progress_start(bool quiet) {
    const char *terminal = getenv("TERM");
    bool on_terminal = isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
    return (Progress){
        .quiet = quiet, .on_terminal = on_terminal, .stage = "loading", .fraction = -1, .started_at = now_seconds()};
}

char *duration_text(double seconds) {
    long whole = lround(seconds);
    if (whole < 60) return must_format("%ld s", whole);
    if (whole < 3600) return must_format("%ld min %02ld s", whole / 60, whole % 60);
    return must_format("%ld h %02ld min", whole / 3600, whole / 60 % 60);
}

// Seconds for the whole job at the pace so far, or 0 if that is not known yet.
static double pace(const Progress *progress) {
    double done = progress->fraction - progress->first_fraction;
    return progress->fraction > 0 && done > 0 ? (progress->fraction_at - progress->first_at) / done : 0;
}

static char *count_text(const Progress *progress) {
    if (progress->ahead > 0) return must_format("waiting behind %d other jobs", progress->ahead);
    return progress->steps ? must_format("%s %d/%d", progress->unit, progress->step, progress->steps)
                           : must_copy("starting");
}

static char *time_text(const Progress *progress) {
    double left = pace(progress) * (1 - progress->fraction) - (now_seconds() - progress->fraction_at);
    bool is_known = pace(progress) > 0;
    OWNED_TEXT char *duration = duration_text(is_known ? fmax(left, 1) : now_seconds() - progress->started_at);
    return must_format("%s %s", duration, is_known ? "left" : "so far");
}

static void print_plain(Progress *progress) {
    OWNED_TEXT char *count = count_text(progress);
    OWNED_TEXT char *time = time_text(progress);
    fprintf(stderr, "%s, %s\n", count, time);
    progress->drawn_at = now_seconds();
}

static void set_label(char *label, size_t size, const char *text) {
    OWNED_TEXT char *safe = text_escape(text, strlen(text), ESCAPE_ALL);
    snprintf(label, size, "%s", safe);
}

void progress_update(Progress *progress, const cJSON *event) {
    int ahead = json_int(event, "ahead", 0);
    bool moved_up = ahead > 0 && ahead != progress->ahead, stepped = json_get(event, "unit") != NULL;
    progress->ahead = ahead;
    if (json_get(event, "stage")) set_label(progress->stage, sizeof progress->stage, json_text(event, "stage", ""));
    if (stepped) {
        set_label(progress->unit, sizeof progress->unit, json_text(event, "unit", ""));
        progress->step = json_int(event, "step", 0);
        progress->steps = json_int(event, "steps", 0);
    }
    bool timed = json_get(event, "fraction") != NULL;
    if (timed) {
        bool is_first = progress->fraction < 0;
        progress->fraction = fmin(json_number(event, "fraction", 0), 1);
        progress->fraction_at = now_seconds();
        if (is_first) progress->first_fraction = progress->fraction;
        if (is_first) progress->first_at = progress->fraction_at;
    }
    if (progress->quiet || progress->on_terminal) return;
    bool is_due = now_seconds() - fmax(progress->drawn_at, progress->started_at) > PLAIN_TOKEN_SECONDS;
    if (moved_up || timed || (stepped && is_due)) print_plain(progress);
}

static int terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

void progress_tick(Progress *progress) {
    if (progress->quiet || !progress->on_terminal || now_seconds() - progress->drawn_at < REDRAW_SECONDS) return;
    OWNED_TEXT char *count = count_text(progress);
    OWNED_TEXT char *time = time_text(progress);
    OWNED_TEXT char *words =
        must_format("%s  %-*s  %s", count, STAGE_COLUMNS, progress->ahead ? "" : progress->stage, time);
    enum { WORD_COLUMNS = 56 }; // reserved, so that the bar keeps its length as the words change
    int columns = terminal_columns() - 1, width = min_int(MAX_BAR, columns - WORD_COLUMNS);
    char bar[MAX_BAR + 16] = "";
    if (progress->fraction >= 0 && width >= MIN_BAR) {
        int filled = (int)(progress->fraction * width);
        snprintf(bar, sizeof bar, "[%*s] %3.0f%%  ", width, "", 100 * progress->fraction);
        memset(bar + 1, '=', (size_t)filled);
        if (filled < width) bar[1 + filled] = '>';
    }
    fprintf(stderr, "\r%s%.*s\033[K", bar, max_int(0, columns - (int)strlen(bar)), words);
    progress->drawn = true;
    progress->drawn_at = now_seconds();
}

void progress_clear(Progress *progress, bool for_good) {
    if (progress->drawn) fputs("\r\033[K", stderr);
    progress->drawn = false;
    progress->quiet |= for_good;
}
