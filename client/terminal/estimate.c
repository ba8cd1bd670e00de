#include "client/terminal/estimate.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "proto/util/text.h"

enum { MIN_NOTICE_SECONDS = 20 };

// With no more digits than an estimate deserves. The caller frees it.
static char *rough_duration(double seconds) {
    static const struct {
        double seconds, most;
        const char *name;
    } UNITS[] = {{1, 90, "s"}, {60, 90, "min"}, {3600, 48, "h"}, {86400, INFINITY, "days"}};
    int unit = 0;
    while (unit + 1 < COUNT_OF(UNITS) && seconds >= UNITS[unit].most * UNITS[unit].seconds) unit++;
    double count = fmax(seconds / UNITS[unit].seconds, 0.1);
    return must_format("%.*f %s", count < 9.95, count, UNITS[unit].name);
}

static char *estimate_text(const cJSON *estimate) {
    OWNED_TEXT char *all = rough_duration(json_number(estimate, "seconds", 0)),
                    *one = rough_duration(json_number(estimate, "job_seconds", 0)),
                    *quicker = rough_duration(json_number(estimate, "preset_seconds", 0));
    OWNED_TEXT char *alone = json_number(estimate, "jobs", 1) > 1 ? must_format(" (%s for one alone)", one) : NULL;
    const char *preset = json_text(estimate, "preset", "");
    OWNED_TEXT char *advice =
        is_plain_name(preset) ? must_format("; with --preset %s one takes about %s", preset, quicker) : NULL;
    return must_format("%s %s%s%s", json_flag(estimate, "is_measured") ? "about" : "very roughly", all,
                       alone ? alone : "", advice ? advice : "");
}

char *estimate_notice(const cJSON *answer) {
    const cJSON *estimate = json_get(answer, "estimate");
    if (json_number(estimate, "seconds", 0) < MIN_NOTICE_SECONDS) return NULL;
    OWNED_TEXT char *text = estimate_text(estimate);
    return must_format("this will take %s", text);
}

bool estimate_print_dry_run(const cJSON *answer, Error *error) {
    const cJSON *estimate = json_get(answer, "estimate");
    int jobs = json_int(answer, "jobs", 0);
    OWNED_TEXT char *text = estimate ? estimate_text(estimate) : must_copy("a time that cannot be told beforehand");
    return (printf("%d job%s would take %s\n", jobs, plural(jobs), text) >= 0 && fflush(stdout) == 0) ||
           fault(error, "cannot write: %s", strerror(errno));
}
