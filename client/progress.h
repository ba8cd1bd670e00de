// Shows a job's progress on standard error: one redrawn line on a terminal, plain lines elsewhere.
#pragma once

#include "proto/json.h"

typedef struct {
    bool quiet, on_terminal;
    bool drawn; // the line is on the screen
    char stage[32], unit[16];
    int step, steps;
    int ahead; // jobs before this one, while it waits
    // The share of the job that was done at a time, first and latest; `fraction` is negative until it is known.
    double first_fraction, first_at, fraction, fraction_at;
    double started_at, drawn_at;
} Progress;

Progress progress_start(bool quiet);

// Takes the header of a `progress` or an `alive` message.
void progress_update(Progress *progress, const cJSON *event);

// Redraws the line if that is due. Call it often.
void progress_tick(Progress *progress);

// Clears the line, so that something else can be written; the next tick draws it again unless `for_good`.
void progress_clear(Progress *progress, bool for_good);

// "42 s", "3 min 05 s", "2 h 10 min". The caller frees it.
char *duration_text(double seconds);
