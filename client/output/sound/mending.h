// Speaking a book over its earlier sound file mends that file: the job takes its seed and the segments that were
// redone in it, so that only what has been edited sounds different, and the rest is reused.
#pragma once

#include "client/job/spec.h"

// Changes the job of a run that speaks a file, and leaves any other alone. It also names the segments of `redo` by
// their ids, which later edits do not move.
bool mending_adapt(const JobSpec *spec, cJSON *job, Error *error);
