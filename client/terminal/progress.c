#include "client/terminal/progress.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/text.h"

enum { MAX_BAR = 30, MIN_BAR = 8, STAGE_COLUMNS = 15, EXCERPT_BYTES = 72 };

char *value_text(const cJSON *value) {
    if (!cJSON_IsString(value)) return value ? cJSON_PrintUnformatted(value) : must_copy("");
    return text_escape(value->valuestring, strlen(value->valuestring), ESCAPE_ALL);
}

char *prompt_excerpt(const cJSON *job) {
    const char *prompt = json_text(job, "title", json_text(job, "prompt", ""));
    bool is_long = strlen(prompt) > EXCERPT_BYTES;
    OWNED_TEXT char *start =
        text_escape(prompt, is_long ? utf8_complete_length(prompt, EXCERPT_BYTES) : strlen(prompt), ESCAPE_ALL);
    return must_format("%s%s", start, is_long ? "..." : "");
}

static char *waiting_text(const cJSON *waiting) {
    OWNED_TEXT char *need = value_text(json_get(waiting, "waiting_for"));
    return must_format("waiting for %s", need);
}

char *progress_status(const cJSON *job) {
    OWNED_TEXT char *unit = value_text(json_get(job, "unit")), *reason = value_text(json_get(job, "error"));
    if (*reason) return must_format("failed: %s", reason);
    if (json_flag(job, "paused")) return must_copy("paused until `latent resume`");
    if (json_get(job, "waiting_for")) return waiting_text(job);
    if (json_get(job, "position")) return must_format("number %.0f in the queue", json_number(job, "position", 0));
    if (*unit) return must_format("%s %d/%d", unit, json_int(job, "step", 0), json_int(job, "steps", 0));
    return json_get(job, "state") && !json_text_is(job, "state", "running") ? value_text(json_get(job, "state"))
                                                                            : must_copy("starting");
}

char *progress_rate(const cJSON *job) {
    double rate = json_number(job, "rate", 0);
    OWNED_TEXT char *unit = value_text(json_get(job, "unit"));
    if (rate <= 0) return must_copy("");
    return rate < 1 ? must_format("%.1f s/%s", 1 / rate, unit)
                    : must_format("%.*f %ss/s", rate < 10 ? 1 : 0, rate, unit);
}

char *progress_time_left(const cJSON *job) {
    if (!json_get(job, "seconds_left")) return must_copy("");
    OWNED_TEXT char *duration = duration_text(fmax(json_number(job, "seconds_left", 0), 1));
    return must_format("%s left", duration);
}

char *progress_bar(double fraction, int width) {
    fraction = fmax(0, fmin(fraction, 1));
    int filled = (int)(fraction * width);
    char *bar = must_format("[%*s] %3.0f%%  ", width, "", 100 * fraction);
    memset(bar + 1, '=', (size_t)filled);
    if (filled < width) bar[1 + filled] = '>';
    return bar;
}

char *progress_line(const cJSON *job, const char *time, int columns) {
    enum { WORD_COLUMNS = 56, RATE_COLUMNS = 16 }; // reserved, so that the bar keeps its length as the words change
    bool has_rate = columns - WORD_COLUMNS - RATE_COLUMNS > MIN_BAR;
    int width = min_int(MAX_BAR, columns - 1 - WORD_COLUMNS - (has_rate ? RATE_COLUMNS : 0));
    bool has_bar = json_get(job, "unit") && width >= MIN_BAR;
    OWNED_TEXT char *bar = has_bar ? progress_bar(json_number(job, "progress", 0), width) : must_copy("");
    OWNED_TEXT char *status = progress_status(job), *stage = value_text(json_get(job, "stage"));
    OWNED_TEXT char *rate = has_rate ? progress_rate(job) : must_copy("");
    OWNED_TEXT char *line =
        must_format("%s%s  %-*s  %s%s%s", bar, status, STAGE_COLUMNS, stage, rate, *rate ? "  " : "", time);
    return must_format("%.*s", max_int(columns - 1, 0), line);
}

char *progress_sentence(const cJSON *job) {
    OWNED_TEXT char *stage = value_text(json_get(job, "stage")), *rate = progress_rate(job),
                    *time = progress_time_left(job);
    char *sentence = progress_status(job);
    const char *parts[] = {stage, rate, time};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (*parts[i]) text_list_add(&sentence, parts[i]);
    return sentence;
}

static const char *const STATES[] = {"done", "running", "queued", "failed", "cancelled"};

char *counts_text(const cJSON *counts) {
    char *text = NULL;
    int paused = json_int(counts, "paused", 0);
    for (int i = 0; i < COUNT_OF(STATES); i++) {
        OWNED_TEXT char *part = must_format(strcmp(STATES[i], "queued") == 0 && paused ? "%d %s (%d paused)" : "%d %s",
                                            json_int(counts, STATES[i], 0), STATES[i], paused);
        if (json_int(counts, STATES[i], 0) > 0) text_list_add(&text, part);
    }
    return text ? text : must_copy("no jobs");
}

int counts_total(const cJSON *counts) {
    int total = 0;
    for (int i = 0; i < COUNT_OF(STATES); i++) total += json_int(counts, STATES[i], 0);
    return total;
}

int counts_unfinished(const cJSON *counts) {
    return json_int(counts, "queued", 0) + json_int(counts, "running", 0);
}

char *stall_reason(const cJSON *status) {
    const char *queue = json_text(status, "queue", "open");
    if (json_get(status, "waiting_for") && !json_get(status, "event")) return waiting_text(status);
    if (json_get(status, "trouble") || strcmp(queue, "open") == 0) return value_text(json_get(status, "trouble"));
    return must_format("the queue is %s until `latent resume`", strcmp(queue, "paused") == 0 ? "paused" : "draining");
}
